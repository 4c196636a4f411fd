//! The listeners that the agents get, kept within what every agent can hold and can read.
//!
//! Room goes to whoever has it already, so the listener that crosses a limit is the one that
//! falls short, and it is tried again when room is freed.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use blixt_proto::{
    model::{Delta, Frontend, Listener},
    v1::Capability,
};

use super::{
    State,
    limits::{Scope, Shortfall, Usage, fit},
};
use crate::{
    index::Index,
    ir::{self, Port},
    store::Id,
};

struct Row {
    owner: Id,
    listener: Arc<ir::Listener>,
    usage: Usage,
}

#[derive(Default)]
pub(super) struct ListenerTable {
    rows: BTreeMap<Frontend, Row>,
    by_owner: Index<Id, Frontend>,
    by_service: Index<Id, Frontend>,
    shortfalls: BTreeMap<Frontend, Shortfall>,
    used: Usage,
    used_by: BTreeMap<Id, Usage>,
    /// Each capability that some agent lacks, with one such node.
    missing: BTreeMap<Capability, String>,
    /// Those that fall short may fit now.
    needs_retry: bool,
    /// What was built or removed since the last publication, even if it came out the same.
    built: BTreeMap<Frontend, Option<Arc<Listener>>>,
}

impl State {
    /// Takes each capability that some agent lacks, with the name of one such node.
    pub fn set_missing_capabilities(&mut self, missing: BTreeMap<Capability, String>) {
        self.listeners.needs_retry |= missing != self.listeners.missing;
        self.listeners.missing = missing;
    }

    /// Why an owner's port is not served in full.
    pub(crate) fn shortfall(&self, owner: &Id, port: Port) -> Option<&Shortfall> {
        self.frontends(owner, port).find_map(|it| self.listeners.shortfalls.get(&it))
    }

    /// Publishes the listeners of `owners`, and those that lead to the endpoints of `services`.
    pub(crate) fn publish_listeners(&mut self, owners: BTreeSet<Id>, services: &BTreeSet<Id>) {
        let mut wanted: Vec<_> = owners.iter().map(|owner| (owner, self.wanted(owner))).collect();
        wanted.sort_by_key(|(owner, _)| self.balancers.get(owner).map(|it| &it.seniority));
        // A frontend may pass from one owner to another, so all removals come first.
        for (owner, wanted) in &wanted {
            let stale = self.listeners.by_owner.get(owner).filter(|it| !wanted.contains_key(it));
            for frontend in stale.copied().collect::<Vec<_>>() {
                self.listeners.remove(frontend);
            }
        }
        for (owner, wanted) in wanted {
            for (frontend, listener) in wanted {
                if self.listeners.insert(owner, frontend, listener) {
                    self.build(frontend);
                }
            }
        }

        let users = services.iter().flat_map(|service| self.listeners.by_service.get(service));
        for frontend in users.copied().collect::<BTreeSet<_>>() {
            self.build(frontend);
        }
        if self.listeners.needs_retry {
            let short = self.listeners.shortfalls.iter();
            let waiting = short.filter(|(_, it)| **it != Shortfall::OwnEndpoints);
            for frontend in waiting.map(|(frontend, _)| *frontend).collect::<Vec<_>>() {
                self.build(frontend);
            }
            self.listeners.needs_retry = false;
        }

        let mut listeners = mem::take(&mut self.listeners.built);
        listeners.retain(|frontend, new| self.config.listeners.get(frontend) != new.as_ref());
        self.publish(Delta { listeners, ..Delta::default() });
        self.changes.owners.extend(owners);
        self.has_published = true;
    }

    /// The port, on each of the owner's addresses.
    fn frontends(&self, owner: &Id, port: Port) -> impl Iterator<Item = Frontend> {
        let frontend = move |ip: &IpAddr| Frontend {
            address: SocketAddr::new(*ip, port.number),
            protocol: port.protocol,
        };
        self.holders.keys_of(owner).iter().map(frontend)
    }

    fn wanted(&self, owner: &Id) -> BTreeMap<Frontend, Arc<ir::Listener>> {
        let Some(balancer) = self.balancers.get(owner) else { return BTreeMap::new() };
        let mut wanted = BTreeMap::new();
        for listener in &balancer.listeners {
            wanted
                .extend(self.frontends(owner, listener.port).map(|at| (at, Arc::clone(listener))));
        }
        for (port, policy) in balancer.waiting.iter().flat_map(|it| &it.ports) {
            for frontend in self.frontends(owner, *port) {
                if let Some(row) =
                    self.listeners.rows.get(&frontend).filter(|it| it.owner == *owner)
                {
                    let listener =
                        ir::Listener { policy: policy.clone(), ..(*row.listener).clone() };
                    wanted.insert(frontend, Arc::new(listener));
                }
            }
        }
        wanted
    }

    fn build(&mut self, frontend: Frontend) {
        let table = &mut self.listeners;
        let Some(row) = table.rows.get_mut(&frontend) else { return };
        let others = table.used.combine(row.usage, usize::saturating_sub);
        let of_owner = table.used_by.entry(row.owner.clone()).or_default();
        let siblings = of_owner.combine(row.usage, usize::saturating_sub);
        let scopes = [(Scope::Owner(row.owner.kind), siblings), (Scope::Cluster, others)];
        let before = table.shortfalls.remove(&frontend);

        let wanted = row.listener.resolve(&self.store, frontend);
        let published = self.config.listeners.get(&frontend).map(Arc::as_ref);
        // A new leader cannot tell what is in use already, and must withdraw none of that.
        let (readable, held_back) = if self.has_published {
            hold_back(wanted, published, &table.missing)
        } else {
            (Some(wanted), None)
        };
        let fitted = readable.map(|it| fit(it, row.usage, before.as_ref(), scopes));
        let (listener, shortfall) = fitted.unwrap_or_default();
        let shortfall = held_back.or(shortfall);

        let usage = listener.as_ref().map(Usage::of).unwrap_or_default();
        table.needs_retry |= row.usage.combine(usage, usize::saturating_sub) != Usage::default();
        table.used = others.combine(usage, usize::saturating_add);
        *of_owner = siblings.combine(usage, usize::saturating_add);
        row.usage = usage;

        if before != shortfall {
            self.changes.owners.insert(row.owner.clone());
        }
        table.shortfalls.extend(shortfall.map(|it| (frontend, it)));
        table.built.insert(frontend, listener.map(Arc::new));
    }
}

impl ListenerTable {
    /// Returns whether that is a change.
    fn insert(&mut self, owner: &Id, frontend: Frontend, listener: Arc<ir::Listener>) -> bool {
        let usage = match self.rows.get(&frontend) {
            Some(row) if row.listener == listener => return false,
            Some(row) => row.usage,
            None => Usage::default(),
        };
        self.by_owner.set(&frontend, [owner.clone()]);
        self.by_service.set(&frontend, listener.services().cloned());
        self.rows.insert(frontend, Row { owner: owner.clone(), listener, usage });
        true
    }

    fn remove(&mut self, frontend: Frontend) {
        let Some(row) = self.rows.remove(&frontend) else { return };
        self.used = self.used.combine(row.usage, usize::saturating_sub);
        self.needs_retry = true;
        self.by_owner.set(&frontend, []);
        if self.by_owner.get(&row.owner).next().is_none() {
            self.used_by.remove(&row.owner);
        } else if let Some(used) = self.used_by.get_mut(&row.owner) {
            *used = used.combine(row.usage, usize::saturating_sub);
        }
        self.by_service.set(&frontend, []);
        self.shortfalls.remove(&frontend);
        self.built.insert(frontend, None);
    }
}

/// A listener does not start to use a setting that some agent would misread. Until that agent is
/// upgraded, it keeps the settings that it was `published` with, and follows its endpoints.
fn hold_back(
    mut wanted: Listener,
    published: Option<&Listener>,
    missing: &BTreeMap<Capability, String>,
) -> (Option<Listener>, Option<Shortfall>) {
    let published = published.filter(|it| it.origin.gateway == wanted.origin.gateway);
    let in_use = || published.into_iter().flat_map(|it| it.policy.capabilities());
    let mut new = wanted.policy.capabilities().filter(|needed| in_use().all(|it| it != *needed));
    let Some((&capability, node)) = new.find_map(|it| missing.get_key_value(&it)) else {
        return (Some(wanted), None);
    };
    let kept = published.map(|it| {
        wanted.policy = it.policy.clone();
        wanted
    });
    (kept, Some(Shortfall::Capability { capability, node: node.clone() }))
}
