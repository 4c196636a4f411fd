//! Decides what to write to the API server, and when. It does no I/O itself.
//!
//! Nothing is queued but names. A write is worked out from the latest state as it is sent, and
//! only if the object differs, so an idle cluster gets none.

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::Value;
use tokio::time::Instant;

use super::write::{Action, Outcome, Receipt, Step, Write};
use crate::{
    Id, Kind, Notice, Reason,
    engine::{Engine, Finalizer, Lending, Rollout, Verdict},
    fleet::{GRACE, Progress},
    names::DATAPLANE_FINALIZER,
    object::Meta,
};

const WRITES_IN_FLIGHT: usize = 16;
/// Bounds the time that a turn spends here, during which no endpoint gets to the agents.
const REVIEWS_PER_TURN: usize = 64;
/// How long a status waits for the agents before it says that it is waiting for them.
const HOLD: Duration = Duration::from_secs(2);
/// How long an object is left alone while the watch brings its next version.
const ECHO: Duration = Duration::from_secs(5);
const SHORTEST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(16);

/// What the API server last showed of the parts that we write.
pub(super) struct Observed {
    version: &'static str,
    resource_version: String,
    finalizers: Vec<String>,
    /// As text, which takes a fraction of a tree's memory.
    status: Box<str>,
}

impl Observed {
    pub(super) fn new(version: &'static str, metadata: ObjectMeta, status: &Value) -> Self {
        Self {
            version,
            resource_version: metadata.resource_version.unwrap_or_default(),
            finalizers: metadata.finalizers.unwrap_or_default(),
            status: status.to_string().into(),
        }
    }
}

struct Record {
    observed: Observed,
    /// The generation of the configuration that holds its last change, and the time of that.
    due: (u64, Instant),
    writing: bool,
    /// `observed` is known to be out of date.
    outdated_until: Option<Instant>,
    /// For each step that is failing, its backoff and the end of that.
    failing: BTreeMap<Step, (Duration, Instant)>,
    /// The Events that are sent already.
    notices: Vec<Notice>,
    lent: Option<Box<Lending>>,
}

enum Review {
    Write(Action),
    /// Until the fleet progresses, or else until the time, if there is one.
    Wait(Option<Instant>),
    /// With the Events that no write carries.
    Done(Vec<Notice>),
}

#[derive(Default)]
pub(super) struct Scribe {
    records: BTreeMap<Id, Record>,
    progress: Progress,
    dirty: BTreeSet<Id>,
    /// Where the last turn stopped in `dirty`. Going on from there starves no object.
    cursor: Option<Id>,
    waiting: BTreeSet<Id>,
    timers: BTreeSet<(Instant, Id)>,
    in_flight: usize,
}

impl Scribe {
    pub(super) fn observe(&mut self, id: Id, observed: Observed, now: Instant) {
        if let Some(record) = self.records.get_mut(&id) {
            (record.observed, record.outdated_until) = (observed, None);
        } else {
            self.records.insert(id.clone(), Record::new(observed, now));
        }
        self.dirty.insert(id);
    }

    pub(super) fn forget(&mut self, id: &Id) {
        self.records.remove(id);
    }

    /// The API version that the object is watched at.
    pub(super) fn version(&self, id: &Id) -> Option<&'static str> {
        Some(self.records.get(id)?.observed.version)
    }

    /// The verdicts on `objects` may have changed, with effect from `generation`.
    pub(super) fn changed(&mut self, objects: BTreeSet<Id>, generation: u64, now: Instant) {
        for id in objects {
            if let Some(record) = self.records.get_mut(&id) {
                record.due = (generation, now);
                self.dirty.insert(id);
            }
        }
    }

    pub(super) fn advance(&mut self, progress: Progress, now: Instant) {
        let before = mem::replace(&mut self.progress, progress);
        if before != self.progress {
            self.dirty.extend(mem::take(&mut self.waiting));
        }
        if (before.deserted, before.starting) != (self.progress.deserted, self.progress.starting) {
            for (id, record) in self.records.iter_mut().filter(|(id, _)| is_parent(id.kind)) {
                record.due.1 = now;
                self.dirty.insert(id.clone());
            }
        }
        while self.deadline().is_some_and(|deadline| deadline <= now) {
            self.dirty.extend(self.timers.pop_first().map(|(_, id)| id));
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.timers.first().map(|(deadline, _)| *deadline)
    }

    pub(super) fn has_work(&self) -> bool {
        !self.dirty.is_empty() && self.in_flight < WRITES_IN_FLIGHT
    }

    /// Looks at some of the changed objects, and returns the writes and Events to send.
    pub(super) fn review(
        &mut self,
        engine: &Engine,
        now: Instant,
    ) -> (Vec<Write>, Vec<(Id, Notice)>) {
        let (mut writes, mut notices) = (Vec::new(), Vec::new());
        for _ in 0..REVIEWS_PER_TURN {
            let Some(id) = self.next_dirty() else { break };
            let (Some(record), Some(object)) =
                (self.records.get_mut(&id), engine.store().object(&id))
            else {
                continue;
            };
            if record.writing {
                continue;
            }
            if let Some(until) = record.outdated_until.filter(|until| now < *until) {
                self.timers.insert((until, id));
                continue;
            }
            match record.review(engine, &id, &object.meta, &self.progress, now) {
                Review::Write(action) => {
                    record.writing = true;
                    self.in_flight += 1;
                    let Observed { version, resource_version, .. } = &record.observed;
                    writes.push(Write {
                        id,
                        version,
                        resource_version: resource_version.clone(),
                        action,
                    });
                }
                Review::Wait(until) => {
                    self.timers.extend(until.map(|until| (until, id.clone())));
                    self.waiting.insert(id);
                }
                Review::Done(fresh) => notices.extend(fresh.into_iter().map(|it| (id.clone(), it))),
            }
        }
        (writes, notices)
    }

    fn next_dirty(&mut self) -> Option<Id> {
        let further = self
            .cursor
            .as_ref()
            .and_then(|cursor| self.dirty.range(cursor..).find(|it| *it != cursor));
        let id = further.or(self.dirty.first()).filter(|_| self.has_work())?.clone();
        self.cursor = self.dirty.take(&id);
        Some(id)
    }

    /// Takes the result of a write, and returns the Events that follow from it.
    pub(super) fn written(&mut self, receipt: Receipt, now: Instant) -> Vec<Notice> {
        self.in_flight -= 1;
        let Receipt { id, resource_version, action, outcome } = receipt;
        let Some(record) = self.records.get_mut(&id) else { return Vec::new() };
        record.writing = false;
        let step = action.step();
        let outcome = match outcome {
            Ok(outcome) => outcome,
            Err(error) => {
                let earlier = record.failing.get(&step).map(|(backoff, _)| *backoff);
                let backoff = earlier.map_or(SHORTEST_BACKOFF, |it| LONGEST_BACKOFF.min(it * 2));
                record.failing.insert(step, (backoff, now + backoff));
                self.timers.insert((now + backoff, id.clone()));
                self.dirty.insert(id);
                return Vec::from_iter(
                    earlier.is_none().then(|| Notice::warning(Reason::WriteFailed, error)),
                );
            }
        };
        record.failing.remove(&step);
        self.dirty.insert(id);
        if outcome != Outcome::Unchanged && record.observed.resource_version == resource_version {
            record.outdated_until = Some(now + ECHO);
        }
        match action {
            Action::Lend(lending) => record.lent = Some(lending),
            Action::Status { status, notices, .. } if outcome != Outcome::Conflict => {
                if outcome == Outcome::Unchanged {
                    // An older CRD prunes fields that we set. To try again would be a busy loop.
                    record.observed.status = status.to_string().into();
                }
                return record.fresh(notices);
            }
            _ => {}
        }
        Vec::new()
    }
}

fn is_parent(kind: Kind) -> bool {
    matches!(kind, Kind::Gateway | Kind::ListenerSet)
}

impl Record {
    fn new(observed: Observed, now: Instant) -> Self {
        Self {
            observed,
            due: (0, now),
            writing: false,
            outdated_until: None,
            failing: BTreeMap::new(),
            notices: Vec::new(),
            lent: None,
        }
    }

    /// Remembers `notices` as sent, and returns those that were not before.
    fn fresh(&mut self, mut notices: Vec<Notice>) -> Vec<Notice> {
        let sent = mem::replace(&mut self.notices, notices.clone());
        notices.retain(|notice| !sent.contains(notice));
        notices
    }

    /// The next step for this object. One that is failing is passed over, and holds up no other.
    fn review(
        &mut self,
        engine: &Engine,
        id: &Id,
        meta: &Meta,
        progress: &Progress,
        now: Instant,
    ) -> Review {
        let (generation, changed) = self.due;
        let rollout = progress.rollout(generation);
        let Verdict { status, finalizer, notices, lending } = engine.verdict(id, &rollout);
        let may = |step| self.failing.get(&step).is_none_or(|(_, until)| *until <= now);
        let finalizers = &self.observed.finalizers;
        let has = |name| finalizers.iter().any(|it| it == name);

        if let Some(Finalizer::Hold(name)) = finalizer
            && !has(name)
            && !meta.deleting
            && may(Step::Finalizers)
        {
            return Review::Write(Action::Finalizers(
                [finalizers.clone(), vec![name.into()]].concat(),
            ));
        }
        if let Some(lending) =
            lending.filter(|it| self.lent.as_deref() != Some(it) && may(Step::Lend))
        {
            return Review::Write(Action::Lend(lending.into()));
        }

        let pending = rollout != Rollout::Acknowledged;
        let vanishing = meta.deleting
            && matches!(finalizer, Some(Finalizer::Release(name)) if *finalizers == [name]);
        let has_status = status.is_some();
        if let Some(status) = status.filter(|_| !vanishing && may(Step::Status)) {
            // A new leader would otherwise unprogram every Gateway until the agents have answered.
            if progress.starting && is_parent(id.kind) && (pending || engine.lacks_owner(id)) {
                return Review::Wait(None);
            }
            let published =
                is_parent(id.kind) || matches!(id.kind, Kind::TcpRoute | Kind::UdpRoute);
            if published && pending && !progress.deserted && now < changed + HOLD {
                return Review::Wait(Some(changed + HOLD));
            }
            let before = serde_json::from_str(&self.observed.status).unwrap_or_default();
            let status = status.merge(&before, meta.generation, Some(Timestamp::now()));
            if status != before {
                return Review::Write(Action::Status { before, status, notices });
            }
        }

        if let Some(Finalizer::Release(name)) = finalizer
            && has(name)
            && may(Step::Finalizers)
        {
            if name == DATAPLANE_FINALIZER
                && progress.released < generation
                && now < changed + GRACE
            {
                return Review::Wait(Some(changed + GRACE));
            }
            return Review::Write(Action::Finalizers(
                finalizers.iter().filter(|it| *it != name).cloned().collect(),
            ));
        }

        if !may(Step::Status) {
            return Review::Done(Vec::new());
        }
        // A status that is already right was written, with its Events, by an earlier leader.
        let fresh = self.fresh(notices);
        match has_status {
            true if pending && is_parent(id.kind) => Review::Wait(None),
            true => Review::Done(Vec::new()),
            false => Review::Done(fresh),
        }
    }
}
