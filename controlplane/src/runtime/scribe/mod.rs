//! Decides what to write to the API server, and when. It does no I/O itself.
//!
//! Nothing is queued but names. A write is worked out from the latest state as it is sent, and
//! only if the object differs, so an idle cluster gets none.

mod record;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use tokio::time::Instant;

pub(super) use self::record::Observed;
use self::record::{Record, Review, is_parent};
use super::write::{Receipt, Write};
use crate::{Id, Notice, engine::Engine, fleet::Progress};

const WRITES_IN_FLIGHT: usize = 16;
/// Bounds the time that a turn spends here, during which no endpoint gets to the agents.
const REVIEWS_PER_TURN: usize = 64;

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

    /// The verdicts on `objects` may have changed, through nothing that the agents must acknowledge.
    pub(super) fn stirred(&mut self, objects: BTreeSet<Id>, now: Instant) {
        for id in objects {
            if let Some(record) = self.records.get_mut(&id) {
                record.due.1 = now;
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
            let parents = self.records.keys().filter(|id| is_parent(id.kind));
            self.stirred(parents.cloned().collect(), now);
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
        let Some(record) = self.records.get_mut(&receipt.id) else { return Vec::new() };
        let id = receipt.id.clone();
        let (notices, retry) = record.written(receipt, now);
        self.timers.extend(retry.map(|at| (at, id.clone())));
        self.dirty.insert(id);
        notices
    }
}
