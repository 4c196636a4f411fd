//! One object's way through its writes: finalizer on, Service, status, finalizer off.

use std::{collections::BTreeMap, mem, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::Value;
use tokio::time::Instant;

use crate::{
    Id, Kind, Notice, Reason,
    engine::{Announcer, Engine, Finalizer, Lending, Rollout, Verdict},
    fleet::{GRACE, Progress},
    names::DATAPLANE_FINALIZER,
    object::Meta,
    runtime::write::{Action, Outcome, Receipt, Step},
};

/// How long a status waits for the agents before it says that it is waiting for them.
pub(super) const HOLD: Duration = Duration::from_secs(2);
/// How long an object is left alone while the watch brings its next version.
const ECHO: Duration = Duration::from_secs(5);
pub(super) const SHORTEST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(16);

/// What the API server last showed of the parts that we write.
pub(crate) struct Observed {
    pub(super) version: &'static str,
    pub(super) resource_version: String,
    finalizers: Vec<String>,
    /// As text, which takes a fraction of a tree's memory.
    status: Box<str>,
}

impl Observed {
    pub(crate) fn new(version: &'static str, metadata: ObjectMeta, status: &Value) -> Self {
        Self {
            version,
            resource_version: metadata.resource_version.unwrap_or_default(),
            finalizers: metadata.finalizers.unwrap_or_default(),
            status: status.to_string().into(),
        }
    }
}

pub(super) struct Record {
    pub(super) observed: Observed,
    /// The generation of the configuration that holds its last change, and the time of that.
    pub(super) due: (u64, Instant),
    pub(super) writing: bool,
    /// `observed` is known to be out of date.
    pub(super) outdated_until: Option<Instant>,
    /// For each step that is failing, its backoff and the end of that.
    failing: BTreeMap<Step, (Duration, Instant)>,
    /// The Events that are sent already.
    notices: Vec<Notice>,
    lent: Option<Lent>,
}

/// The last write to a Gateway's Service. Every edit of the Service is answered with another, so a
/// provider that rewrites one of our labels would keep both of us busy without a pause.
struct Lent {
    lending: Box<Lending>,
    pause: Duration,
    /// The same thing is not written again before this.
    until: Instant,
}

impl Lent {
    fn new(lending: Box<Lending>, last: Option<Self>, now: Instant) -> Self {
        let last = last.filter(|it| it.repeats(&lending) && now < it.until + LONGEST_BACKOFF);
        let pause = last
            .map_or(Duration::ZERO, |it| (it.pause * 2).clamp(SHORTEST_BACKOFF, LONGEST_BACKOFF));
        Self { lending, pause, until: now + pause }
    }

    fn repeats(&self, lending: &Lending) -> bool {
        match (&*self.lending, lending) {
            (Lending::Apply(_, before), Lending::Apply(_, manifests)) => before == manifests,
            (Lending::Delete(_), Lending::Delete(_)) => true,
            _ => false,
        }
    }

    fn is_due(&self, lending: &Lending, now: Instant) -> bool {
        *self.lending != *lending && (self.until <= now || !self.repeats(lending))
    }
}

pub(super) enum Review {
    Write(Action),
    /// Until the fleet progresses, or else until the time, if there is one.
    Wait(Option<Instant>),
    /// With the Events that no write carries.
    Done(Vec<Notice>),
}

pub(super) fn is_parent(kind: Kind) -> bool {
    matches!(kind, Kind::Gateway | Kind::ListenerSet)
}

impl Record {
    pub(super) fn new(observed: Observed, now: Instant) -> Self {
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

    /// Returns the Events that follow from a write, and when it may be tried again.
    pub(super) fn written(
        &mut self,
        receipt: Receipt,
        now: Instant,
    ) -> (Vec<Notice>, Option<Instant>) {
        let Receipt { resource_version, action, outcome, .. } = receipt;
        self.writing = false;
        let earlier = self.failing.remove(&action.step()).map(|(backoff, _)| backoff);
        let outcome = match outcome {
            Ok(outcome) => outcome,
            Err(error) => {
                let backoff = earlier.map_or(SHORTEST_BACKOFF, |it| LONGEST_BACKOFF.min(it * 2));
                self.failing.insert(action.step(), (backoff, now + backoff));
                let notice = earlier.is_none().then(|| Notice::warning(Reason::WriteFailed, error));
                return (Vec::from_iter(notice), Some(now + backoff));
            }
        };
        // The watch may have been quicker than the response.
        let current = self.observed.resource_version == resource_version;
        if current && outcome != Outcome::Unchanged {
            self.outdated_until = Some(now + ECHO);
        }
        match action {
            Action::Lend(lending) => {
                let lent = Lent::new(lending, self.lent.take(), now);
                return (Vec::new(), Some(self.lent.insert(lent).until));
            }
            Action::Status { status, notices, .. } if outcome != Outcome::Conflict => {
                if current && outcome == Outcome::Unchanged {
                    // An older CRD prunes fields that we set. To try again would be a busy loop.
                    self.observed.status = status.to_string().into();
                }
                return (self.fresh(notices), None);
            }
            _ => {}
        }
        (Vec::new(), None)
    }

    /// Remembers `notices` as sent, and returns those that were not before.
    fn fresh(&mut self, mut notices: Vec<Notice>) -> Vec<Notice> {
        let sent = mem::replace(&mut self.notices, notices.clone());
        notices.retain(|notice| !sent.contains(notice));
        notices
    }

    /// The next step for this object. One that is failing is passed over, and holds up no other.
    pub(super) fn review(
        &mut self,
        engine: &Engine,
        id: &Id,
        meta: &Meta,
        progress: &Progress,
        now: Instant,
    ) -> Review {
        let (generation, changed) = self.due;
        let announcers = || engine.announcers_of(id).filter(|_| is_parent(id.kind));
        let awaited = announcers().find(|(_, announcer)| **announcer == Announcer::Awaited);
        let rollout = match (progress.rollout(generation), awaited) {
            (Rollout::Acknowledged, Some((ip, _))) => {
                Rollout::Pending(format!("Waiting for a node to announce {ip}"))
            }
            (rollout, _) => rollout,
        };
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
        let is_due = |it: &Lending| self.lent.as_ref().is_none_or(|lent| lent.is_due(it, now));
        if let Some(lending) = lending.filter(|it| is_due(it) && may(Step::Lend)) {
            return Review::Write(Action::Lend(lending.into()));
        }

        let pending = rollout != Rollout::Acknowledged;
        let vanishing = meta.deleting
            && matches!(finalizer, Some(Finalizer::Release(name)) if *finalizers == [name]);
        let has_status = status.is_some();
        if let Some(status) = status.filter(|_| !vanishing && may(Step::Status)) {
            // A new leader would otherwise unprogram every Gateway until the agents have answered.
            let unannounced = announcers().any(|(_, announcer)| announcer.node().is_none());
            if progress.starting && is_parent(id.kind) && (pending || unannounced) {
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
