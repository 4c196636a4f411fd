//! Which caches are behind, because their watch is failing.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use prometheus_client::metrics::{family::Family, gauge::Gauge};
use tokio::time::Instant;

use crate::lock;

/// A watch that fails for less than this is part of an API server's restart.
pub const STALE_AFTER: Duration = Duration::from_secs(10);

/// The failing watches on one cluster.
#[derive(Clone, Default)]
pub struct StaleCaches {
    failures: Arc<Mutex<BTreeMap<u64, Failure>>>,
    pub(crate) by_kind: Family<[(&'static str, String); 1], Gauge>,
}

struct Failure {
    kind: String,
    since: Instant,
    error: String,
}

impl StaleCaches {
    /// The kinds that have been behind for at least this long, each with its latest error.
    pub fn lasting(&self, at_least: Duration) -> BTreeMap<String, String> {
        let failures = lock(&self.failures);
        let lasting = failures.values().filter(|it| it.since.elapsed() >= at_least);
        lasting.map(|it| (it.kind.clone(), it.error.clone())).collect()
    }

    pub(crate) fn track(&self, kind: &str) -> Staleness {
        static WATCHES: AtomicU64 = AtomicU64::new(0);
        Staleness {
            caches: self.clone(),
            id: WATCHES.fetch_add(1, Ordering::Relaxed),
            kind: kind.into(),
            gauge: self.by_kind.get_or_create_owned(&[("kind", kind.into())]),
        }
    }
}

/// One watch's entry, which ends with the watch.
pub(crate) struct Staleness {
    caches: StaleCaches,
    id: u64,
    kind: String,
    gauge: Gauge,
}

impl Staleness {
    pub(crate) fn fail(&self, error: String) {
        let mut failures = lock(&self.caches.failures);
        let since = failures.get(&self.id).map_or_else(Instant::now, |it| it.since);
        if failures.insert(self.id, Failure { kind: self.kind.clone(), since, error }).is_none() {
            self.gauge.inc();
        }
    }

    pub(crate) fn recover(&self) {
        if lock(&self.caches.failures).remove(&self.id).is_some() {
            self.gauge.dec();
        }
    }

    pub(crate) fn is_failing(&self) -> bool {
        lock(&self.caches.failures).contains_key(&self.id)
    }
}

impl Drop for Staleness {
    fn drop(&mut self) {
        self.recover();
    }
}
