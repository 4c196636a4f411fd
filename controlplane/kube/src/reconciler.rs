//! One reconcile of one object: its finalizer, its deadline, and the backoff after a failure.

use std::{
    collections::HashMap,
    error::Error,
    mem,
    sync::{Arc, Mutex},
    time::Duration,
};

use blixt_api::{Event, Reason};
use kube::runtime::controller::Action;
use tokio::time::timeout;

use crate::{
    Backoff, Cache, Handle, Key, RequestError, cache::Entry, describe, error::is_conflict,
    handle::History, lock,
};

const SHORTEST_BACKOFF: Duration = Duration::from_millis(200);
const LONGEST_BACKOFF: Duration = Duration::from_secs(16);
/// A request that is never answered must not keep an object from being reconciled again.
const DEADLINE: Duration = Duration::from_mins(1);
/// A conflict that comes more often than this in a row is more than a slow cache.
const QUIET_CONFLICTS: u32 = 4;

/// Brings the cluster in line with the objects of one kind. Calls for one object never overlap.
pub trait Reconciler: Send + Sync + 'static {
    /// What the objects are parsed as.
    type Object: Send + Sync + 'static;
    /// Why a reconcile failed. It becomes an Event, and the reconcile is repeated with backoff.
    type Error: Error + Send + Sync + 'static;

    /// The reason of that Event.
    const FAILED: Reason = Reason::ReconcileFailed;
    /// Put on every object before it is first reconciled, and taken off once it is finalized.
    const FINALIZER: Option<&'static str> = None;

    /// Acts on an object that exists. Without a finalizer, that includes one that is being deleted.
    fn reconcile(
        &self,
        object: &Handle<Self::Object>,
    ) -> impl Future<Output = Result<Action, Self::Error>> + Send;

    /// Undoes the work for an object that is being deleted and still has the finalizer.
    fn finalize(
        &self,
        _object: &Handle<Self::Object>,
    ) -> impl Future<Output = Result<Cleanup, Self::Error>> + Send {
        async { Ok(Cleanup::Done) }
    }

    /// Hears that an object does not exist, possibly more than once.
    fn deleted(&self, _key: &Key) {}
}

/// How far [`Reconciler::finalize`] got.
pub enum Cleanup {
    /// The finalizer may come off.
    Done,
    /// The finalizer stays, until a later call is done.
    Pending(Action),
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("{0}")]
    Reconcile(#[source] Box<dyn Error + Send + Sync>),
    #[error("cannot change the finalizers")]
    Finalizer(#[from] RequestError),
    #[error("not done after {DEADLINE:?}")]
    Timeout,
}

pub(crate) struct Runner<R: Reconciler> {
    reconciler: R,
    pub(crate) cache: Cache<R::Object>,
    /// By name, and with the UID, as a later object of that name starts afresh.
    histories: Mutex<HashMap<Key, (Option<String>, History)>>,
}

impl<R: Reconciler> Runner<R> {
    pub(crate) fn new(reconciler: R, cache: Cache<R::Object>) -> Self {
        Self { reconciler, cache, histories: Mutex::default() }
    }

    pub(crate) async fn run(&self, entry: Arc<Entry<R::Object>>) -> Action {
        let (key, uid) = (Key::of(&entry.metadata), entry.metadata.uid.clone());
        let history = lock(&self.histories).remove(&key).filter(|(of, _)| *of == uid);
        let history = Mutex::new(history.unwrap_or_default().1);
        let object = Handle { cache: self.cache.clone(), entry, history };

        let action = match object.outdated_for() {
            Some(left) => Action::requeue(left),
            None => match timeout(DEADLINE, self.reconcile(&object)).await {
                Ok(Ok(action)) => {
                    lock(&object.history).failures = None;
                    action
                }
                Ok(Err(failure)) => self.back_off(&key, &object, &failure),
                Err(_) => self.back_off(&key, &object, &Failure::Timeout),
            },
        };

        let outdated_for = object.outdated_for();
        let (is_outdated, is_done) = (outdated_for.is_some(), action == Action::await_change());
        let mut history = mem::take(&mut *lock(&object.history));
        // A reconcile that was cut short may not have come to all of the object's Events.
        if is_done && !is_outdated {
            history.events.prune();
        }
        if is_outdated || history.failures.is_some() || !history.events.is_empty() {
            lock(&self.histories).insert(key, (uid, history));
        }
        // No next version comes if the write failed because its API version was withdrawn.
        outdated_for.filter(|_| is_done).map_or(action, Action::requeue)
    }

    pub(crate) fn forget(&self, key: &Key) {
        lock(&self.histories).remove(key);
        self.reconciler.deleted(key);
    }

    async fn reconcile(&self, object: &Handle<R::Object>) -> Result<Action, Failure> {
        let failed = |error: R::Error| Failure::Reconcile(error.into());
        let is_deleting = object.metadata().deletion_timestamp.is_some();
        match (R::FINALIZER, &object.entry.spec) {
            (Some(name), spec) if is_deleting => {
                // Nothing can be undone for a malformed object, which must not keep it for ever.
                if spec.is_ok()
                    && object.has_finalizer(name)
                    && let Cleanup::Pending(action) =
                        self.reconciler.finalize(object).await.map_err(failed)?
                {
                    return Ok(action);
                }
                object.remove_finalizer(name).await?;
            }
            (_, Err(malformed)) => object.raise(Event::warning(Reason::InvalidSpec, malformed)),
            (Some(name), _) if !object.has_finalizer(name) => object.add_finalizer(name).await?,
            _ => return self.reconciler.reconcile(object).await.map_err(failed),
        }
        Ok(Action::await_change())
    }

    fn back_off(&self, key: &Key, object: &Handle<R::Object>, failure: &Failure) -> Action {
        let first = || Box::new((0, Backoff::new(SHORTEST_BACKOFF, LONGEST_BACKOFF)));
        let (count, mut backoff) = *lock(&object.history).failures.take().unwrap_or_else(first);
        if !is_conflict(failure) || count >= QUIET_CONFLICTS {
            let (kind, error) = (&self.cache.0.kind.kind, describe(failure));
            tracing::warn!(kind, object = %key, error, "the reconcile failed, and is tried again");
            self.cache.0.context.metrics.errors(kind, "write").inc();
            object.raise(Event::warning(R::FAILED, error));
        }
        let delay = backoff.delay();
        lock(&object.history).failures = Some(Box::new((count.saturating_add(1), backoff)));
        Action::requeue(delay)
    }
}
