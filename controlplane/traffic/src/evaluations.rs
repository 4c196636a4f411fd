//! What the event loop shares with the controllers, which run beside it.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use blixt_kube::{Action, Key, lock};
use blixt_translate::{
    status::{GRACE, Progress, Rollout},
    store::{Id, Meta},
};
use futures::channel::mpsc::{self, UnboundedReceiver, UnboundedSender};
use jiff::Timestamp;
use kube::api::ObjectMeta;

/// What the engine makes of one version of an object, and how far the agents have got with that.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Evaluation<T> {
    meta: Meta,
    pub(crate) value: T,
    /// The generation of the configuration that holds its last change.
    generation: u64,
    pub(crate) rollout: Rollout,
    /// No agent still sends flows as it did before.
    pub(crate) released: bool,
    /// A new leader would take Ready away if it acted before the agents have answered.
    is_provisional: bool,
}

/// The latest evaluation of each object of a kind, for its controller.
#[derive(Clone)]
pub(crate) struct Evaluations<T> {
    latest: Arc<Mutex<BTreeMap<Key, Evaluation<T>>>>,
    triggers: UnboundedSender<Key>,
}

impl<T: Clone + PartialEq> Evaluations<T> {
    /// Also returns the objects to reconcile.
    pub(crate) fn new() -> (Self, UnboundedReceiver<Key>) {
        let (triggers, receiver) = mpsc::unbounded();
        (Self { latest: Arc::default(), triggers }, receiver)
    }

    /// `None` while the engine has another version of the object. Whichever side is behind brings
    /// another reconcile.
    pub(crate) fn get(&self, object: &ObjectMeta) -> Option<Evaluation<T>> {
        let latest = lock(&self.latest);
        latest
            .get(&Key::of(object))
            .filter(|it| it.meta.is_of(object) && !it.is_provisional)
            .cloned()
    }

    /// The evaluation of an object that is being deleted, once the agents have dropped it or have had
    /// their time to. Until then, when to ask again.
    pub(crate) fn released(&self, object: &ObjectMeta) -> Result<Evaluation<T>, Action> {
        let evaluation = self.get(object).ok_or_else(Action::await_change)?;
        let since = object.deletion_timestamp.as_ref().map_or(Timestamp::MIN, |it| it.0);
        match Duration::try_from(Timestamp::now().duration_until(since + GRACE)) {
            Ok(left) if !evaluation.released => Err(Action::requeue(left)),
            _ => Ok(evaluation),
        }
    }

    /// Has the object reconciled if its evaluation is new, or if the job is `forced`. Returns whether it
    /// waits for the agents, which it does only with their `progress`.
    pub(crate) fn set(&self, job: &Job<'_>, value: Option<T>, progress: Option<&Progress>) -> bool {
        let (key, mut latest) = (Key::new(&*job.id.namespace, &*job.id.name), lock(&self.latest));
        let old = latest.remove(&key);
        let Some((meta, value)) = job.meta.zip(value) else { return false };
        let unchanged = old.as_ref().filter(|it| it.meta == *meta && it.value == value);
        let generation = unchanged.map_or(job.generation, |it| it.generation);
        let rollout = progress.map_or(Rollout::Offline, |it| it.rollout(generation));
        let is_pending = matches!(rollout, Rollout::Pending(_));
        let released = progress.is_none_or(|it| it.released >= generation);
        let is_provisional = is_pending && progress.is_some_and(|it| it.starting);
        let new =
            Evaluation { meta: meta.clone(), value, generation, rollout, released, is_provisional };
        if job.forced || old.as_ref() != Some(&new) {
            self.triggers.unbounded_send(key.clone()).ok();
        }
        latest.insert(key, new);
        is_pending || !released
    }
}

/// One object to take an evaluation of.
pub(crate) struct Job<'a> {
    pub(crate) id: &'a Id,
    pub(crate) meta: Option<&'a Meta>,
    pub(crate) generation: u64,
    pub(crate) forced: bool,
}
