//! The agent's Prometheus metrics. Most are read from the maps when they are asked for.

use std::{fmt, io, sync::Arc};

use blixt_ebpf::{counters::Counters, reason::Reason};
use blixt_proto::model::Frontend;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{
        TypedMetric,
        counter::{ConstCounter, Counter},
        gauge::ConstGauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use crate::{agent::Agent, api, cluster::Health, node::Model};

/// How the control plane's updates have fared.
pub(crate) struct Updates {
    pub(crate) duration: Histogram,
    pub(crate) rejected: Counter,
}

impl Default for Updates {
    fn default() -> Self {
        Self {
            duration: Histogram::new(exponential_buckets(0.0001, 4.0, 9)),
            rejected: Counter::default(),
        }
    }
}

pub(crate) fn registry(agent: &Arc<Agent>) -> Arc<Registry> {
    let Updates { duration, rejected } = &agent.updates;
    let mut registry = Registry::with_prefix("blixt_dataplane");
    registry.register(
        "apply_duration_seconds",
        "Time to write an update to the maps",
        duration.clone(),
    );
    registry.register(
        "rejected_updates",
        "Updates from the control plane that were rejected",
        rejected.clone(),
    );
    registry.register_collector(Box::new(Live(Arc::clone(agent))));
    Arc::new(registry)
}

type Labels = Vec<(&'static str, String)>;

struct Live(Arc<Agent>);

impl fmt::Debug for Live {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Live")
    }
}

impl Collector for Live {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        self.listeners(&mut encoder)?;
        self.node(&mut encoder)
    }
}

impl Live {
    fn listeners(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let node = self.0.node.blocking_lock();
        let listeners = node.listeners.iter();
        let listeners: Vec<_> =
            listeners.map(|(at, it)| (*at, it.model.clone(), it.plan.listener.id)).collect();
        drop(node);
        let read = |(frontend, model, id): (Frontend, Model, u64)| {
            let origin = model.decode().map(|it| it.origin).unwrap_or_default();
            let (gateway, name) = (escape(&origin.gateway), escape(&origin.listener));
            Ok(Reading { frontend, gateway, name, id, counters: self.0.maps.counters_of(id)? })
        };
        let readings: Vec<_> =
            listeners.into_iter().map(read).collect::<io::Result<_>>().map_err(failed)?;
        let traffic = || {
            readings.iter().flat_map(|it @ Reading { counters, .. }| {
                [("from_clients", counters.from_clients), ("from_backends", counters.from_backends)]
                    .map(|(direction, traffic)| {
                        ([it.labels(), vec![("direction", direction.into())]].concat(), traffic)
                    })
            })
        };

        let packets =
            traffic().map(|(labels, traffic)| (labels, ConstCounter::new(traffic.packets)));
        family(encoder, "listener_packets", "Packets of a listener's flows", packets)?;
        let bytes = traffic().map(|(labels, traffic)| (labels, ConstCounter::new(traffic.bytes)));
        family(encoder, "listener_bytes", "Bytes of those packets, from the IP header on", bytes)?;
        let opened = readings.iter().map(|it| (it.labels(), ConstCounter::new(it.counters.flows)));
        family(encoder, "listener_flows_opened", "Flows opened", opened)?;
        let census = self.0.census.borrow().clone();
        let held = |id| ConstGauge::new(census.get(id).copied().unwrap_or(0));
        let flows = readings.iter().map(|it| (it.labels(), held(&it.id)));
        family(encoder, "listener_flows", "Flows tracked at the last sweep", flows)
    }

    fn node(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let drops = Reason::ALL.iter().map(|reason| {
            Ok((
                vec![("reason", reason.name().into())],
                ConstCounter::new(self.0.maps.drops_for(*reason)?),
            ))
        });
        let drops: Vec<_> = drops.collect::<io::Result<_>>().map_err(failed)?;
        family(encoder, "drops", "Packets that were not forwarded", drops)?;

        let node = self.0.node.blocking_lock();
        let tables = api::tables(&node, &self.0.options).map_err(failed)?;
        let gauge = |name: &str, value| (vec![("table", name.into())], ConstGauge::new(value));
        let used = tables.iter().map(|table| gauge(&table.name, table.used));
        family(encoder, "table_entries", "Entries in use", used)?;
        let capacity = tables.iter().map(|table| gauge(&table.name, table.capacity));
        family(encoder, "table_capacity", "Entries that there is room for", capacity)?;

        let announced = node.addresses.served().map(|(address, ifindex)| {
            (vec![("address", address.ip.to_string())], ConstGauge::new(u64::from(ifindex != 0)))
        });
        family(
            encoder,
            "address_announced",
            "Whether this node answers ARP or NDP for it",
            announced,
        )?;

        let peers = node.peers.members.values().map(|peer| {
            let is_up = peer.liveness.health == Health::Up;
            (vec![("peer", escape(&peer.label()))], ConstGauge::new(u64::from(is_up)))
        });
        family(encoder, "peer_up", "Whether another node answers this one's probes", peers)?;

        let session = self.0.session.borrow().clone();
        let single = |value: u64| [(vec![], ConstGauge::new(value))];
        family(
            encoder,
            "applied_generation",
            "The generation that the maps hold",
            single(session.generation),
        )?;
        let is_connected = single(session.stream.is_some().into());
        family(
            encoder,
            "controlplane_connected",
            "Whether a control plane is connected",
            is_connected,
        )
    }
}

/// A listener at the time of a scrape. There are thousands, so its labels are made as they are written.
struct Reading {
    frontend: Frontend,
    gateway: String,
    name: String,
    id: u64,
    counters: Counters,
}

impl Reading {
    fn labels(&self) -> Labels {
        vec![
            ("gateway", self.gateway.clone()),
            ("listener", self.name.clone()),
            ("protocol", self.frontend.protocol.to_string()),
            ("address", self.frontend.address.to_string()),
        ]
    }
}

fn family<M: EncodeMetric + TypedMetric>(
    encoder: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    series: impl IntoIterator<Item = (Labels, M)>,
) -> fmt::Result {
    let mut family = encoder.encode_descriptor(name, help, None, M::TYPE)?;
    series
        .into_iter()
        .try_for_each(|(labels, metric)| metric.encode(family.encode_family(&labels)?))
}

/// The encoder writes label values as they are.
fn escape(value: &str) -> String {
    value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
}

#[expect(clippy::needless_pass_by_value, reason = "for `map_err`")]
fn failed(error: io::Error) -> fmt::Error {
    tracing::warn!(%error, "cannot read the maps for metrics");
    fmt::Error
}
