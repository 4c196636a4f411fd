//! The loop that owns the engine, the fleet and the scribe.
//!
//! Each turn takes whatever input is waiting, so changes are batched under load and pass at once
//! otherwise, with no timer on their way to the agents. A turn never waits for the network.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use tokio::{
    sync::mpsc,
    task::yield_now,
    time::{Instant, sleep_until},
};

use super::{
    Input, Metrics, agents::Agents, events::Events, scribe::Scribe, watch::Seen, write::Writer,
};
use crate::{
    Id, Kind, Notice, Reason,
    engine::Engine,
    fleet::{Fleet, Placement, Report},
    object::Node,
};

const BATCH: usize = 1024;
/// How often the loop says what its start is waiting for.
const REMINDER: Duration = Duration::from_secs(10);

pub(super) struct Reconciler {
    engine: Engine,
    fleet: Fleet,
    scribe: Scribe,
    agents: Agents,
    writer: Writer,
    events: Events,
    metrics: Arc<Metrics>,
    /// The kinds that have yet to be listed. To publish before that would remove live listeners.
    unlisted: BTreeSet<&'static str>,
    /// The announced addresses of the first publication.
    inherited: BTreeSet<IpAddr>,
    /// Something has happened that may change the owner of an address.
    fleet_changed: bool,
}

impl Reconciler {
    pub(super) fn new(
        seed: u64,
        agents: Agents,
        writer: Writer,
        events: Events,
        metrics: Arc<Metrics>,
    ) -> Self {
        let kinds = Kind::BUILT_IN.into_iter().chain(Kind::CUSTOM).map(Kind::name);
        Self {
            engine: Engine::new(seed),
            fleet: Fleet::default(),
            scribe: Scribe::default(),
            agents,
            writer,
            events,
            metrics,
            unlisted: kinds.chain(["Pod"]).collect(),
            inherited: BTreeSet::new(),
            fleet_changed: false,
        }
    }

    pub(super) async fn run(mut self, mut inputs: mpsc::Receiver<Input>) {
        let mut reminder = Instant::now() + REMINDER;
        while !self.unlisted.is_empty() {
            tokio::select! {
                Some(input) = inputs.recv() => self.take(input, Instant::now()),
                () = sleep_until(reminder) => {
                    tracing::warn!(kinds = ?self.unlisted, "publishing nothing until these are listed");
                    reminder += REMINDER;
                }
            }
        }
        tracing::info!("every kind is listed");

        let mut batch = Vec::with_capacity(BATCH);
        loop {
            self.turn(Instant::now());
            let deadline = self.fleet.deadline().into_iter().chain(self.scribe.deadline()).min();
            tokio::select! {
                biased;
                _ = inputs.recv_many(&mut batch, BATCH) => {}
                () = yield_now(), if self.scribe.has_work() => {}
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
            }
            let now = Instant::now();
            batch.drain(..).for_each(|input| self.take(input, now));
        }
    }

    fn take(&mut self, input: Input, now: Instant) {
        match input {
            Input::Applied(seen) => self.apply(*seen, now),
            Input::Deleted(id) => self.delete(&id),
            Input::Listed(kind, objects) => {
                let listed: BTreeSet<_> = objects.iter().map(|seen| &seen.id).collect();
                let gone = self.engine.store().ids(kind).filter(|id| !listed.contains(id));
                for id in gone.cloned().collect::<Vec<_>>() {
                    self.delete(&id);
                }
                for seen in objects {
                    self.apply(seen, now);
                }
                self.unlisted.remove(kind.name());
            }
            Input::Agents(agents) => self.dial(&agents, now),
            Input::Agent { node, session, report } => {
                if self.agents.is_current(&node, session) {
                    self.hear(&node, report, now);
                }
            }
            Input::Written(receipt) => {
                let id = receipt.id.clone();
                if receipt.outcome.is_err() {
                    self.metrics.errors(id.kind, "write").inc();
                }
                for notice in self.scribe.written(receipt, now) {
                    self.notify(&id, notice);
                }
            }
        }
    }

    fn apply(&mut self, Seen { id, object, observed }: Seen, now: Instant) {
        self.engine.set(&id, Some(object));
        if let Some(observed) = observed {
            self.scribe.observe(id, observed, now);
        }
    }

    fn delete(&mut self, id: &Id) {
        self.engine.set(id, None);
        self.scribe.forget(id);
    }

    fn dial(&mut self, agents: &BTreeMap<String, IpAddr>, now: Instant) {
        for node in self.agents.dial(agents) {
            self.fleet.remove(&node, now);
            self.metrics.forget_agent(&node);
        }
        for node in agents.keys() {
            self.fleet.add(node, now);
            self.metrics.agent(node, &self.fleet);
        }
        self.unlisted.remove("Pod");
        self.fleet_changed = true;
    }

    fn hear(&mut self, node: &str, report: Report, now: Instant) {
        // The two frequent reports, of a working agent and of a dead one, change no owner.
        self.fleet_changed |= match report {
            Report::Applied => !self.fleet.is_working(node),
            Report::Closed => self.fleet.is_connected(node),
            _ => true,
        };
        if let Report::Rejected(why) = &report {
            self.metrics.rejected_updates.inc();
            if !self.fleet.is_rejecting(node) {
                let notice =
                    Notice::warning(Reason::ConfigurationRejected, format!("Blixt's agent {why}"));
                self.notify(&Id::global(Kind::Node, node), notice);
            }
        }
        if let Some(latency) = self.fleet.report(node, report, now) {
            self.metrics.programming_duration.observe(latency.as_secs_f64());
        }
        self.metrics.agent(node, &self.fleet);
    }

    fn turn(&mut self, now: Instant) {
        let reallocated = self.engine.settle();
        if self.fleet.generation() == 0 {
            self.inherited = self.engine.announced().clone();
        }
        let expired = self.fleet.expire(now);
        if mem::take(&mut self.fleet_changed) || expired || reallocated {
            self.place();
        }

        let changes = self.engine.take_changes();
        self.fleet.publish(&changes.delta, self.engine.config(), now);
        self.metrics.published(self.fleet.generation());
        if reallocated || !changes.delta.addresses.is_empty() {
            self.metrics.addresses(&self.engine);
        }

        self.scribe.changed(changes.objects, self.fleet.generation(), now);
        self.scribe.advance(self.fleet.progress(), now);
        let (writes, notices) = self.scribe.review(&self.engine, now);
        for write in writes {
            self.metrics.writes(write.id.kind).inc();
            self.writer.spawn(write);
        }
        for (id, notice) in notices {
            self.notify(&id, notice);
        }
    }

    fn place(&mut self) {
        let engine = &self.engine;
        let addresses = engine.announced().iter().map(|&ip| Placement {
            ip,
            owner: engine.owner(ip),
            inherited: self.inherited.contains(&ip),
        });
        let node = |name: &str| engine.store().get::<Node>(&Id::global(Kind::Node, name));
        for (ip, owner) in
            self.fleet.place(addresses, |name| node(name).is_some_and(|it| it.excluded))
        {
            tracing::info!(address = %ip, node = owner, "the address has a new owner");
            if let Some(former) = self.engine.owner(ip) {
                let message = match &owner {
                    Some(node) => format!("{ip} moved from node {former} to node {node}"),
                    None => format!("Node {former} lost {ip}, and no other node can announce it"),
                };
                self.metrics.failovers.inc();
                for gateway in self.engine.holders(ip) {
                    self.notify(gateway, Notice::warning(Reason::AddressMoved, message.clone()));
                }
            }
            self.engine.set_owner(ip, owner);
        }
    }

    fn notify(&self, id: &Id, notice: Notice) {
        if let Some(object) = self.engine.store().object(id) {
            self.events.send(id, self.scribe.version(id).unwrap_or("v1"), &object.meta.uid, notice);
        }
    }
}
