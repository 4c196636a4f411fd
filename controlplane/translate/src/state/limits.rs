//! How much of a listener fits in what an agent can hold, such that whoever crosses a limit is the
//! one to suffer.

use blixt_proto::{limits, model::Listener, v1::Capability};
use derive_more::Display;

use crate::store::Kind;

/// Upper bounds, in bytes, on what surrounds the names in an encoded message.
const LISTENER_OVERHEAD: usize = 128;
const ITEM_OVERHEAD: usize = 72;
/// What an update needs beside its listeners: addresses, peers and removals.
const UPDATE_OVERHEAD: usize = 6 << 20;

/// One load balancer may use a quarter of each of the cluster's limits.
const OWNER_SHARE: usize = 4;
/// A listener that falls short leaves a sixteenth of the endpoints free. It would otherwise take
/// the place of every pod that goes, and leave none for that pod's replacement.
const RESERVE_SHARE: usize = 16;

/// The listeners that a limit applies to together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
pub(crate) enum Scope {
    /// Those of one object, of this kind.
    #[display("the {_0}")]
    Owner(Kind),
    #[display("the cluster")]
    Cluster,
}

impl Scope {
    fn limits(self) -> Usage {
        let share = match self {
            Self::Owner(_) => OWNER_SHARE,
            Self::Cluster => 1,
        };
        Usage {
            listeners: limits::LISTENERS / share,
            endpoints: limits::ENDPOINTS / share,
            sources: limits::SOURCES / share,
            bytes: (limits::UPDATE_BYTES - UPDATE_OVERHEAD) / share,
        }
    }

    fn excess(self, usage: Usage) -> Option<Shortfall> {
        let Usage { listeners, sources, bytes, .. } = self.limits();
        let checks = [
            (usage.listeners, listeners, "listeners"),
            (usage.sources, sources, "allowed sources"),
            (usage.bytes, bytes, "bytes of configuration"),
        ];
        let (_, limit, unit) = checks.into_iter().find(|(used, limit, _)| used > limit)?;
        Some(Shortfall::Unserved { scope: self, limit, unit })
    }
}

/// Why a listener is not served in full.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Shortfall {
    #[error("uses only some of its endpoints: the limit is {}", limits::ENDPOINTS_PER_LISTENER)]
    OwnEndpoints,
    #[error("uses only some of its endpoints: {scope}'s limit is {limit}")]
    Endpoints { scope: Scope, limit: usize },
    #[error("is not served: {scope} is at its limit of {limit} {unit}")]
    Unserved { scope: Scope, limit: usize, unit: &'static str },
    #[error("waits for an upgrade of the agent on node {node}, which lacks {capability}")]
    Capability { capability: Capability, node: String },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Usage {
    listeners: usize,
    endpoints: usize,
    sources: usize,
    bytes: usize,
}

impl Usage {
    pub(super) fn of(listener: &Listener) -> Self {
        let endpoints = listener.endpoints().count();
        let sources = listener.policy.allowed_sources.as_ref().map_or(0, Vec::len);
        let origin = &listener.origin;
        let names = [&origin.gateway, &origin.listener, &origin.route]
            .into_iter()
            .chain(listener.groups.iter().map(|group| &group.name))
            .chain(listener.endpoints().flat_map(|it| [&it.node, &it.pod]));
        let items = listener.groups.len() + endpoints + sources;
        let bytes =
            LISTENER_OVERHEAD + items * ITEM_OVERHEAD + names.map(String::len).sum::<usize>();
        Self { listeners: 1, endpoints, sources, bytes }
    }

    pub(super) fn combine(self, other: Self, operation: fn(usize, usize) -> usize) -> Self {
        Self {
            listeners: operation(self.listeners, other.listeners),
            endpoints: operation(self.endpoints, other.endpoints),
            sources: operation(self.sources, other.sources),
            bytes: operation(self.bytes, other.bytes),
        }
    }
}

/// As much of `listener` as fits beside the `others` of each scope. Until now it has `held` that
/// much, and fallen short as `before` says.
pub(super) fn fit(
    mut listener: Listener,
    held: Usage,
    before: Option<&Shortfall>,
    others: [(Scope, Usage); 2],
) -> (Option<Listener>, Option<Shortfall>) {
    let waiting = matches!(before, Some(Shortfall::Endpoints { .. }));
    let wanted = listener.endpoints().count();
    let mut room = wanted.min(limits::ENDPOINTS_PER_LISTENER);
    let mut shortfall = (room < wanted).then_some(Shortfall::OwnEndpoints);
    for (scope, others) in others {
        let limit = scope.limits().endpoints;
        let free = limit - others.endpoints;
        let spare = free.saturating_sub(limit / RESERVE_SHARE).max(held.endpoints);
        if room > if waiting { spare } else { free } {
            (room, shortfall) = (spare, Some(Shortfall::Endpoints { scope, limit }));
        }
    }
    if room < wanted {
        trim(&mut listener, room);
    }
    let usage = Usage::of(&listener);
    let mut scopes = others.into_iter();
    match scopes.find_map(|(scope, it)| scope.excess(it.combine(usage, usize::saturating_add))) {
        None => (Some(listener), shortfall),
        excess => (None, excess),
    }
}

/// Keeps `room` endpoints: the active ones first, and shared evenly among the groups, so that no
/// group has to refuse its flows because another one is large.
fn trim(listener: &mut Listener, mut room: usize) {
    let mut groups: Vec<_> = listener.groups.iter_mut().map(|group| &mut group.endpoints).collect();
    groups.sort_by_key(|endpoints| endpoints.len());
    let count = groups.len();
    for (done, endpoints) in groups.into_iter().enumerate() {
        endpoints.sort_by_key(|endpoint| endpoint.draining);
        endpoints.truncate(room / (count - done));
        endpoints.sort_unstable();
        room -= endpoints.len();
    }
}
