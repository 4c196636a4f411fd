//! The listeners that the agents get, kept within what an agent can hold.
//!
//! Room goes to whoever has it already, so the listener that crosses a limit is the one that
//! falls short, and it is tried again when room is freed.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
};

use blixt_proto::model::{Frontend, Listener};

use super::budget::{Scope, Shortfall, Usage, fit};
use crate::{index::Index, object::Id, store::Store, translate::Served};

struct Row {
    gateway: Id,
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
    used_by: BTreeMap<Id, Usage>,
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
                self.rows.insert(frontend, Row { gateway: gateway.clone(), served, usage });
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
        if self.by_gateway.get(&row.gateway).next().is_none() {
            self.used_by.remove(&row.gateway);
        } else if let Some(used) = self.used_by.get_mut(&row.gateway) {
            *used = used.combine(row.usage, usize::saturating_sub);
        }
        self.by_service.set(&frontend, []);
        self.shortfalls.remove(&frontend);
        self.changes.listeners.insert(frontend, None);
    }

    fn build(&mut self, store: &Store, frontend: Frontend) {
        let Some(row) = self.rows.get_mut(&frontend) else { return };
        let others = self.used.combine(row.usage, usize::saturating_sub);
        let of_gateway = self.used_by.entry(row.gateway.clone()).or_default();
        let siblings = of_gateway.combine(row.usage, usize::saturating_sub);
        let before = self.shortfalls.remove(&frontend);
        let scopes = [(Scope::Gateway, siblings), (Scope::Cluster, others)];
        let (listener, shortfall) =
            fit(row.served.listener(store, frontend), row.usage, before, scopes);

        let usage = listener.as_ref().map(Usage::of).unwrap_or_default();
        self.freed |= row.usage.combine(usage, usize::saturating_sub) != Usage::default();
        self.used = others.combine(usage, usize::saturating_add);
        *of_gateway = siblings.combine(usage, usize::saturating_add);
        row.usage = usage;

        self.shortfalls.extend(shortfall.map(|it| (frontend, it)));
        if before != shortfall {
            self.changes.gateways.insert(row.gateway.clone());
        }
        self.changes.listeners.insert(frontend, listener.map(Arc::new));
    }
}
