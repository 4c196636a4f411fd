//! The listeners that the agents get, kept within what an agent can hold.
//!
//! Room goes to whoever has it already, so the listener that crosses a limit is the one that
//! falls short, and it is tried again when room is freed.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
};

use blixt_proto::{
    limits,
    model::{Frontend, Listener},
};

use crate::{index::Index, object::Id, store::Store, translate::Served};

/// Upper bounds, in bytes, on what surrounds the names in an encoded message.
const LISTENER_OVERHEAD: usize = 128;
const ITEM_OVERHEAD: usize = 72;
/// What an update needs beside its listeners: addresses, peers and removals.
const UPDATE_OVERHEAD: usize = 6 << 20;

/// Why a listener is not served in full.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Shortfall {
    #[error("uses only some of its endpoints: the limit is {}", limits::ENDPOINTS_PER_LISTENER)]
    OwnEndpoints,
    #[error("uses only some of its endpoints: the cluster's limit is {}", limits::ENDPOINTS)]
    Endpoints,
    #[error("is not served: the cluster is at its limit of {} listeners", limits::LISTENERS)]
    Listeners,
    #[error("is not served: the cluster is at its limit of {} allowed sources", limits::SOURCES)]
    Sources,
    #[error("is not served: the configuration is at its limit of {} bytes", limits::UPDATE_BYTES)]
    Bytes,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Usage {
    listeners: usize,
    endpoints: usize,
    sources: usize,
    bytes: usize,
}

impl Usage {
    fn of(listener: &Listener) -> Self {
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

    fn combine(self, other: Self, operation: fn(usize, usize) -> usize) -> Self {
        Self {
            listeners: operation(self.listeners, other.listeners),
            endpoints: operation(self.endpoints, other.endpoints),
            sources: operation(self.sources, other.sources),
            bytes: operation(self.bytes, other.bytes),
        }
    }

    fn excess(self) -> Option<Shortfall> {
        let checks = [
            (self.listeners > limits::LISTENERS, Shortfall::Listeners),
            (self.sources > limits::SOURCES, Shortfall::Sources),
            (self.bytes > limits::UPDATE_BYTES - UPDATE_OVERHEAD, Shortfall::Bytes),
        ];
        checks.into_iter().find_map(|(exceeded, shortfall)| exceeded.then_some(shortfall))
    }
}

struct Row {
    served: Arc<Served>,
    usage: Usage,
}

/// What has changed since it was last asked for.
#[derive(Default)]
pub(super) struct Changes {
    pub(super) listeners: BTreeMap<Frontend, Option<Arc<Listener>>>,
    /// The Gateways whose shortfalls changed.
    pub(super) gateways: BTreeSet<Id>,
}

#[derive(Default)]
pub(super) struct Table {
    rows: BTreeMap<Frontend, Row>,
    by_gateway: Index<Id, Frontend>,
    by_service: Index<Id, Frontend>,
    shortfalls: BTreeMap<Frontend, Shortfall>,
    used: Usage,
    freed: bool,
    changes: Changes,
}

impl Table {
    /// Makes these the listeners of each of the Gateways, which come in order of seniority.
    pub(super) fn replace(
        &mut self,
        store: &Store,
        gateways: Vec<(&Id, BTreeMap<Frontend, Arc<Served>>)>,
    ) {
        // A frontend may pass from one Gateway to another, so all removals come first.
        for (gateway, wanted) in &gateways {
            let stale = self.by_gateway.get(gateway).filter(|it| !wanted.contains_key(it));
            for frontend in stale.copied().collect::<Vec<_>>() {
                self.remove(frontend);
            }
        }
        for (gateway, wanted) in gateways {
            for (frontend, served) in wanted {
                let usage = match self.rows.get(&frontend) {
                    Some(row) if row.served == served => continue,
                    Some(row) => row.usage,
                    None => Usage::default(),
                };
                self.by_gateway.set(&frontend, [gateway.clone()]);
                self.by_service.set(&frontend, served.services().cloned());
                self.rows.insert(frontend, Row { served, usage });
                self.build(store, frontend);
            }
        }
    }

    /// Reads the endpoints of `services` again.
    pub(super) fn refresh(&mut self, store: &Store, services: &BTreeSet<Id>) {
        let frontends = services.iter().flat_map(|service| self.by_service.get(service));
        for frontend in frontends.copied().collect::<BTreeSet<_>>() {
            self.build(store, frontend);
        }
    }

    /// Gives freed room to those who lack it, and returns the changes. A listener that was built
    /// again is among them even if it came out the same.
    pub(super) fn finish(&mut self, store: &Store) -> Changes {
        if self.freed {
            let waiting = self.shortfalls.iter().filter(|(_, it)| **it != Shortfall::OwnEndpoints);
            for frontend in waiting.map(|(frontend, _)| *frontend).collect::<Vec<_>>() {
                self.build(store, frontend);
            }
            self.freed = false;
        }
        mem::take(&mut self.changes)
    }

    pub(super) fn shortfall(&self, frontend: Frontend) -> Option<Shortfall> {
        self.shortfalls.get(&frontend).copied()
    }

    fn remove(&mut self, frontend: Frontend) {
        let Some(row) = self.rows.remove(&frontend) else { return };
        self.used = self.used.combine(row.usage, usize::saturating_sub);
        self.freed = true;
        self.by_gateway.set(&frontend, []);
        self.by_service.set(&frontend, []);
        self.shortfalls.remove(&frontend);
        self.changes.listeners.insert(frontend, None);
    }

    fn build(&mut self, store: &Store, frontend: Frontend) {
        let Some(row) = self.rows.get_mut(&frontend) else { return };
        let others = self.used.combine(row.usage, usize::saturating_sub);
        let (listener, shortfall) = fit(row.served.listener(store, frontend), others);

        let usage = listener.as_ref().map(Usage::of).unwrap_or_default();
        self.freed |= row.usage.combine(usage, usize::saturating_sub) != Usage::default();
        self.used = others.combine(usage, usize::saturating_add);
        row.usage = usage;

        let before = match shortfall {
            Some(shortfall) => self.shortfalls.insert(frontend, shortfall),
            None => self.shortfalls.remove(&frontend),
        };
        if before != shortfall {
            self.changes.gateways.extend(self.by_gateway.keys_of(&frontend).iter().cloned());
        }
        self.changes.listeners.insert(frontend, listener.map(Arc::new));
    }
}

/// As much of `listener` as fits beside the `others`.
fn fit(mut listener: Listener, others: Usage) -> (Option<Listener>, Option<Shortfall>) {
    let (room, shortfall) = match limits::ENDPOINTS - others.endpoints {
        room @ ..limits::ENDPOINTS_PER_LISTENER => (room, Shortfall::Endpoints),
        _ => (limits::ENDPOINTS_PER_LISTENER, Shortfall::OwnEndpoints),
    };
    let shortfall = (listener.endpoints().count() > room).then(|| {
        trim(&mut listener, room);
        shortfall
    });
    match others.combine(Usage::of(&listener), usize::saturating_add).excess() {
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
