//! The loop that owns the engine, the fleet and the scribe.
//!
//! Each turn takes whatever input is waiting, so changes are batched under load and pass at once
//! otherwise, with no timer on their way to the agents. A turn never waits for the network.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    time::Duration,
};

use blixt_proto::{
    limits::NODES,
    model::{Cluster, Key},
};
use tokio::{
    sync::{mpsc, watch},
    task::yield_now,
    time::{Instant, sleep_until},
};

use super::{
    Input, Metrics,
    agents::Agents,
    events::Events,
    peers::Peers,
    scribe::Scribe,
    traffic::{CLUSTERS, Desk, Findings},
    watch::Seen,
    write::Writer,
};
use crate::{
    Id, Kind, Notice, Reason,
    engine::Engine,
    fleet::{Fleet, Pods, Report, Roster},
    object::{Node, Object},
    traffic::LOCAL,
};

const BATCH: usize = 1024;
/// How often the loop says what its start is waiting for.
const REMINDER: Duration = Duration::from_secs(10);

pub(super) struct Reconciler {
    engine: Engine,
    fleet: Fleet,
    roster: Roster,
    key: Key,
    peers: watch::Sender<Peers>,
    scribe: Scribe,
    desk: Desk,
    agents: Agents,
    writer: Writer,
    events: Events,
    metrics: Arc<Metrics>,
    /// The kinds that have yet to be listed. To publish before that would remove live listeners.
    unlisted: BTreeSet<&'static str>,
    /// Something has happened that may change the announcer of an address.
    fleet_changed: bool,
    /// Something has happened that may change the peers or their key.
    cluster_changed: bool,
}

impl Reconciler {
    pub(super) fn new(
        seed: u64,
        agents: Agents,
        peers: watch::Sender<Peers>,
        writer: Writer,
        events: Events,
        desk: Desk,
        metrics: Arc<Metrics>,
    ) -> Self {
        let kinds =
            Kind::BUILT_IN.into_iter().chain(Kind::CUSTOM).chain(Kind::TRAFFIC).map(Kind::name);
        Self {
            engine: Engine::new(seed),
            fleet: Fleet::default(),
            roster: Roster::default(),
            key: Key::default(),
            peers,
            scribe: Scribe::default(),
            desk,
            agents,
            writer,
            events,
            metrics,
            unlisted: kinds.chain(["ConfigMap", "Pod", "Secret", CLUSTERS]).collect(),
            fleet_changed: false,
            cluster_changed: false,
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
            let deadlines = [self.fleet.deadline(), self.roster.deadline(), self.scribe.deadline()];
            let deadline = deadlines.into_iter().flatten().min();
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
            Input::Listed(kind, objects) => self.relist(LOCAL, kind, objects, now),
            Input::Offered { cluster, kind, objects } => {
                self.desk.set_known(self.engine.store(), &cluster, kind, objects.is_some());
                self.metrics.clusters(self.desk.clusters());
                self.relist(&cluster, kind, objects.unwrap_or_default(), now);
            }
            Input::Together(inputs) => inputs.into_iter().for_each(|it| self.take(it, now)),
            Input::ClustersListed => _ = self.unlisted.remove(CLUSTERS),
            Input::OutOfReach(cluster) => {
                self.desk.set_known(self.engine.store(), &cluster, Kind::Service, false);
            }
            Input::Confined(cluster, namespaces) => {
                let kinds = Kind::REMOTE.into_iter().chain(Kind::WORKLOADS);
                let ids = kinds.flat_map(|kind| self.engine.store().ids(kind));
                let barred = ids.filter(|id| {
                    id.cluster() == cluster && !namespaces.contains(id.plain_namespace())
                });
                for id in barred.cloned().collect::<Vec<_>>() {
                    self.delete(&id);
                }
            }
            Input::Deregistered(cluster) => {
                self.desk.deregister(self.engine.store(), &cluster);
                self.metrics.clusters(self.desk.clusters());
                for kind in Kind::REMOTE.into_iter().chain(Kind::WORKLOADS) {
                    self.relist(&cluster, kind, Vec::new(), now);
                }
            }
            Input::Pods(pods) => {
                self.dial(&pods, now);
                self.roster.set_pods(pods, now);
                self.heard_of_cluster("Pod");
            }
            Input::FormerPeers(peers) => {
                self.roster.inherit(peers, now);
                self.heard_of_cluster("ConfigMap");
            }
            Input::Key(key) => {
                self.key = key;
                self.heard_of_cluster("Secret");
            }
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

    fn heard_of_cluster(&mut self, kind: &str) {
        self.unlisted.remove(kind);
        self.cluster_changed = true;
    }

    fn relist(&mut self, cluster: &str, kind: Kind, objects: Vec<Seen>, now: Instant) {
        let listed: BTreeSet<_> = objects.iter().map(|seen| &seen.id).collect();
        let known = self.engine.store().ids(kind).filter(|id| id.cluster() == cluster);
        for id in known.filter(|id| !listed.contains(id)).cloned().collect::<Vec<_>>() {
            self.delete(&id);
        }
        for seen in objects {
            self.apply(seen, now);
        }
        if cluster == LOCAL {
            self.unlisted.remove(kind.name());
        }
    }

    fn set(&mut self, id: &Id, object: Option<Object>) {
        self.desk.touch(self.engine.store(), id);
        self.engine.set(id, object);
        self.desk.touch(self.engine.store(), id);
    }

    fn apply(&mut self, Seen { id, object, observed }: Seen, now: Instant) {
        self.set(&id, Some(object));
        if let Some(observed) = observed {
            self.scribe.observe(id, observed, now);
        }
    }

    fn delete(&mut self, id: &Id) {
        self.set(id, None);
        self.scribe.forget(id);
    }

    fn dial(&mut self, pods: &Pods, now: Instant) {
        let agents: BTreeMap<_, _> =
            pods.iter().filter_map(|(node, ip)| Some((node.clone(), (*ip)?))).collect();
        for node in self.agents.dial(&agents) {
            self.fleet.remove(&node, now);
            self.metrics.forget_agent(&node);
        }
        for node in agents.keys() {
            self.fleet.add(node, now);
            self.metrics.agent(node, &self.fleet);
        }
        self.fleet_changed = true;
    }

    fn hear(&mut self, node: &str, report: Report, now: Instant) {
        // The two frequent reports, of a working agent and of a dead one, change no announcer.
        self.fleet_changed |= match report {
            Report::Applied => false,
            Report::Closed => self.fleet.is_connected(node) || self.fleet.is_rejecting(node),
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
        if mem::take(&mut self.fleet_changed) | self.fleet.expire(now) {
            // Announcers first, since a conflict is over once its address has one.
            self.follow_announcers();
            self.engine.set_faults(self.fleet.faults());
        }
        let reallocated = self.engine.settle();
        // A change to a Node is one of the things that share the addresses out anew.
        if mem::take(&mut self.cluster_changed) | self.roster.expire(now) | reallocated {
            self.publish_cluster();
        }
        if reallocated {
            self.follow_announcers();
        }

        let changes = self.engine.take_changes();
        self.fleet.publish(&changes.delta, self.engine.config(), now);
        self.metrics.published(self.fleet.generation());
        if reallocated || !changes.moved.is_empty() {
            self.metrics.addresses(&self.engine);
        }

        let (generation, progress) = (self.fleet.generation(), self.fleet.progress());
        let Findings { splits, notices: of_services } =
            self.desk.turn(&self.engine, &changes.objects, generation, &progress);
        self.scribe.changed(changes.objects, generation, now);
        self.scribe.stirred(splits, now);
        self.scribe.stirred(changes.moved, now);
        self.scribe.advance(progress, now);
        let (writes, notices) = self.scribe.review(&self.engine, now);
        for write in writes {
            self.metrics.writes(write.id.kind).inc();
            self.writer.spawn(write);
        }
        for (id, notice) in notices.into_iter().chain(of_services) {
            self.notify(&id, notice);
        }
    }

    fn publish_cluster(&mut self) {
        let node = |name: &str| self.engine.store().get::<Node>(&Id::global(Kind::Node, name));
        let present = &self.engine.config().cluster.peers;
        let (peers, left_out) = self.roster.peers(present, |name| Some(node(name)?.excluded));
        for node in left_out {
            let message = format!("Blixt takes {NODES} nodes, so this one announces no address");
            self.notify(
                &Id::global(Kind::Node, &node),
                Notice::warning(Reason::NoResources, message),
            );
        }
        self.peers
            .send_replace(peers.iter().map(|(node, it)| (node.clone(), it.address)).collect());
        self.engine.set_cluster(Cluster { peers, key: self.key });
    }

    fn follow_announcers(&mut self) {
        for (ip, announcer) in self.fleet.announcers(self.engine.announcers()) {
            let node = announcer.node().map(str::to_owned);
            tracing::debug!(address = %ip, ?announcer, "the address has a new announcer");
            let Some(former) = self.engine.set_announcer(ip, announcer) else { continue };
            let message = match node {
                Some(node) => format!("{ip} moved from node {former} to node {node}"),
                None => format!("Node {former} lost {ip}, and no other node can announce it"),
            };
            self.metrics.failovers.inc();
            for gateway in self.engine.holders(ip) {
                self.notify(gateway, Notice::warning(Reason::AddressMoved, message.clone()));
            }
        }
    }

    fn notify(&self, id: &Id, notice: Notice) {
        if let Some(object) = self.engine.store().object(id) {
            self.events.send(id, self.scribe.version(id).unwrap_or("v1"), &object.meta.uid, notice);
        }
    }
}
