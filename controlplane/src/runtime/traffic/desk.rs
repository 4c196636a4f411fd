//! The part of the main loop that tells the controllers what the engine and the agents have.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::{Arc, Mutex},
};

use blixt_controller::Key;
use futures::channel::mpsc::{self, UnboundedReceiver, UnboundedSender};
use kube::api::ObjectMeta;

use super::{Shared, lock};
use crate::{
    Id, Kind, Notice,
    engine::{Engine, Rollout},
    fleet::Progress,
    store::Store,
    traffic::{self, Assessment, Clusters, Matches},
};

/// A BackendRouting, and how far the agents have got with it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Brief {
    pub(super) assessment: Assessment,
    pub(super) rollout: Rollout,
    /// No agent still sends flows as it did before.
    pub(super) released: bool,
}

/// The latest word on each object of a kind, for its controller.
pub(super) struct Briefs<T> {
    latest: Mutex<BTreeMap<Key, T>>,
    subscriber: Mutex<Option<UnboundedSender<Key>>>,
}

impl<T> Default for Briefs<T> {
    fn default() -> Self {
        Self { latest: Mutex::default(), subscriber: Mutex::default() }
    }
}

impl<T: Clone + PartialEq> Briefs<T> {
    pub(super) fn get(&self, object: &ObjectMeta) -> Option<T> {
        lock(&self.latest).get(&Key::of(object)).cloned()
    }

    /// The objects that get a new brief from now on. There is one subscriber at a time.
    pub(super) fn subscribe(&self) -> UnboundedReceiver<Key> {
        let (sender, receiver) = mpsc::unbounded();
        *lock(&self.subscriber) = Some(sender);
        receiver
    }

    /// Gives the object's controller a turn if the brief is new, or if it `must_run`.
    fn set(&self, id: &Id, brief: Option<T>, must_run: bool) {
        let key = Key::new(&id.namespace, &id.name);
        let mut latest = lock(&self.latest);
        if latest.get(&key) == brief.as_ref() && !must_run {
            return;
        }
        match brief {
            Some(brief) => latest.insert(key.clone(), brief),
            None => latest.remove(&key),
        };
        if let Some(subscriber) = &*lock(&self.subscriber) {
            subscriber.unbounded_send(key).ok();
        }
    }
}

/// What a turn leaves for the rest of the loop.
#[derive(Default)]
pub(crate) struct Findings {
    /// The splits whose Events may differ.
    pub(crate) splits: BTreeSet<Id>,
    pub(crate) notices: Vec<(Id, Notice)>,
}

pub(crate) struct Desk {
    shared: Arc<Shared>,
    clusters: Clusters,
    /// The objects to look at in the next turn, each with whether its controller must run even if
    /// the brief is the same: it reads Services and routings whole, and the store holds only parts.
    stale: BTreeMap<Id, bool>,
    /// Each routing, with the generation of the configuration that holds its last change.
    routings: BTreeMap<Id, (Assessment, u64)>,
    /// The routings that wait for the agents.
    waiting: BTreeSet<Id>,
    progress: Progress,
    /// The Events that each Service has had for its present faults.
    noticed: BTreeMap<Id, Vec<Notice>>,
}

impl Desk {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            clusters: Clusters::default(),
            stale: BTreeMap::new(),
            routings: BTreeMap::new(),
            waiting: BTreeSet::new(),
            progress: Progress::default(),
            noticed: BTreeMap::new(),
        }
    }

    pub(crate) fn clusters(&self) -> &Clusters {
        &self.clusters
    }

    /// To be called both before and after an object is stored or removed.
    pub(crate) fn touch(&mut self, store: &Store, id: &Id) {
        for concerned in traffic::concerned(store, id) {
            *self.stale.entry(concerned).or_default() |=
                matches!(id.kind, Kind::Service | Kind::BackendRouting);
        }
    }

    /// Whether a cluster's objects of a kind are known.
    pub(crate) fn set_known(&mut self, store: &Store, cluster: &str, kind: Kind, known: bool) {
        if self.clusters.set_known(cluster, kind, known) {
            self.touch_all(store);
        }
    }

    pub(crate) fn deregister(&mut self, store: &Store, cluster: &str) {
        self.clusters.remove(cluster);
        self.touch_all(store);
    }

    fn touch_all(&mut self, store: &Store) {
        for id in traffic::concerned_with_clusters(store) {
            self.stale.entry(id.clone()).or_default();
        }
    }

    /// `changed` are the objects with a new verdict, and `generation` has all changes so far.
    pub(crate) fn turn(
        &mut self,
        engine: &Engine,
        changed: &BTreeSet<Id>,
        generation: u64,
        progress: &Progress,
    ) -> Findings {
        let store = engine.store();
        if !self.routings.is_empty() {
            for id in changed {
                self.touch(store, id);
            }
        }
        if self.progress != *progress {
            // With no agent left, those that were acknowledged are not any more.
            if mem::replace(&mut self.progress, progress.clone()).deserted != progress.deserted {
                self.waiting.extend(self.routings.keys().cloned());
            }
            for id in mem::take(&mut self.waiting) {
                self.stale.entry(id).or_default();
            }
        }

        let mut findings = Findings::default();
        for (id, must_run) in mem::take(&mut self.stale) {
            match id.kind {
                Kind::BackendRouting => self.brief_routing(engine, &id, generation, must_run),
                Kind::TrafficTopology => {
                    self.shared.topologies.set(
                        &id,
                        Matches::of(store, &self.clusters, &id),
                        must_run,
                    );
                }
                Kind::TrafficSplit => _ = findings.splits.insert(id),
                _ => {
                    let notices = self.clusters.notices(store, &id);
                    let before = self.noticed.remove(&id).unwrap_or_default();
                    let fresh = notices.iter().filter(|it| !before.contains(it));
                    findings.notices.extend(fresh.map(|it| (id.clone(), it.clone())));
                    self.noticed.extend((!notices.is_empty()).then_some((id, notices)));
                }
            }
        }
        findings
    }

    fn brief_routing(&mut self, engine: &Engine, id: &Id, generation: u64, must_run: bool) {
        let before = self.routings.remove(id);
        let Some(assessment) = Assessment::of(engine, &self.clusters, id) else {
            return self.shared.routings.set(id, None, false);
        };
        let unchanged = before.as_ref().filter(|(it, _)| *it == assessment);
        let due = unchanged.map_or(generation, |(_, due)| *due);
        let (rollout, released) = (self.progress.rollout(due), self.progress.released >= due);
        let is_pending = rollout != Rollout::Acknowledged;
        if is_pending || !released {
            self.waiting.insert(id.clone());
        }
        self.routings.insert(id.clone(), (assessment.clone(), due));
        // A new leader would otherwise take Ready away until the agents have answered.
        if is_pending && self.progress.starting {
            return;
        }
        self.shared.routings.set(id, Some(Brief { assessment, rollout, released }), must_run);
    }
}
