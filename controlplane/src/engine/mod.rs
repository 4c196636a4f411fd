//! The control plane's state, without any I/O: objects go in, and changes of configuration and
//! verdicts on objects come out. The running controller and offline translation both drive it.

mod announcers;
mod budget;
mod gateway_status;
mod table;
#[cfg(test)]
mod tests;
mod verdict;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use blixt_proto::model::{Address, Cluster, Config, Delta, Frontend};

use self::{announcers::Announcement, table::Table};
pub(crate) use self::{
    announcers::{Announcer, LinkFaults},
    verdict::{Finalizer, Lending, Rollout, Verdict},
};
use crate::{
    addresses::{self, Allocation, Assignment, Conflicts, PoolUse, Source},
    index::Index,
    object::{Body, Gateway, Id, Kind, ListenerSet, Node, Object},
    store::{Lookup, Store, View},
    translate::{Plan, Port, Served, translate},
};

/// The work that changed objects have left for [`Engine::settle`].
#[derive(Default)]
struct Stale {
    gateways: BTreeSet<Id>,
    services: BTreeSet<Id>,
    allocation: bool,
    classes: bool,
    nodes: bool,
    /// What the status of each Gateway that is new to us says that it has.
    recorded: BTreeMap<Id, Assignment>,
}

/// What has changed since it was last asked for.
#[derive(Debug, Default)]
pub(crate) struct Changes {
    pub(crate) delta: Delta,
    /// The objects whose [`Verdict`] may differ.
    pub(crate) objects: BTreeSet<Id>,
    /// Those whose verdict may differ because an address has another [`Announcer`].
    pub(crate) moved: BTreeSet<Id>,
}

#[derive(Default)]
pub(crate) struct Engine {
    store: Store,
    plans: BTreeMap<Id, Plan>,
    /// Each Gateway, under the look-ups that its translation made.
    readers: Index<Lookup, Id>,
    /// Each Gateway, under the routes and ListenerSets that its plan covers.
    covering: Index<Id, Id>,
    allocation: Allocation,
    /// Each Gateway, under its addresses.
    holders: Index<IpAddr, Id>,
    announcements: BTreeMap<IpAddr, Announcement>,
    /// What the agents have found on their links.
    faults: LinkFaults,
    /// Every conflict that they have reported. They ask only about addresses that a Gateway has.
    conflicts: Conflicts,
    table: Table,
    config: Config,
    stale: Stale,
    changes: Changes,
}

impl Engine {
    pub(crate) fn new(seed: u64) -> Self {
        Self { config: Config { seed, ..Config::default() }, ..Self::default() }
    }

    pub(crate) fn store(&self) -> &Store {
        &self.store
    }

    pub(crate) fn config(&self) -> &Config {
        &self.config
    }

    pub(crate) fn holders(&self, ip: IpAddr) -> impl Iterator<Item = &Id> {
        self.holders.get(&ip)
    }

    pub(crate) fn pools(&self) -> &BTreeMap<Id, PoolUse> {
        &self.allocation.pools
    }

    /// Stores an object, or removes it. Nothing follows from that until [`settle`](Self::settle).
    pub(crate) fn set(&mut self, id: &Id, mut object: Option<Object>) {
        if let Some(object) = &mut object {
            self.carry_over(id, object);
        }
        let mut node_addresses = self.node_addresses(id);
        let lookups = self.store.set(id, object);
        if lookups.is_empty() {
            return;
        }
        for lookup in lookups {
            self.stale.gateways.extend(self.readers.get(&lookup).cloned());
            match lookup {
                Lookup::Children(service, Kind::EndpointSlice) => {
                    self.stale.services.insert(service)
                }
                Lookup::Children(class, Kind::Gateway) => self.changes.objects.insert(class),
                _ => false,
            };
        }
        match id.kind {
            Kind::Gateway => _ = self.stale.gateways.insert(id.clone()),
            Kind::AddressPool => self.stale.allocation = true,
            Kind::Namespace => self.stale.allocation |= self.serves_namespace(&id.name),
            Kind::Node => {
                node_addresses.append(&mut self.node_addresses(id));
                self.stale.nodes = true;
                self.stale.allocation = self.stale.allocation
                    || node_addresses.into_iter().any(|ip| self.bears_on_allocation(ip));
            }
            Kind::CustomResourceDefinition | Kind::GatewayConfig => self.stale.classes = true,
            _ => {}
        }
        if id.kind.has_status() {
            self.changes.objects.insert(id.clone());
        }
    }

    fn node_addresses(&self, id: &Id) -> Vec<IpAddr> {
        self.store.get::<Node>(id).map(|node| node.addresses.clone()).unwrap_or_default()
    }

    fn serves_namespace(&self, namespace: &str) -> bool {
        let mut from_first = self.plans.range(Id::new(Kind::Gateway, namespace, "")..);
        from_first.next().is_some_and(|(gateway, _)| gateway.namespace == namespace)
    }

    /// Whether it matters to any pool or Gateway that a node has this address.
    fn bears_on_allocation(&self, ip: IpAddr) -> bool {
        self.holders(ip).next().is_some()
            || addresses::is_pooled(&self.store, ip)
            || self.plans.values().any(|plan| plan.claim.names(ip))
    }

    /// Applies what depends on whether we have seen the object before.
    fn carry_over(&mut self, id: &Id, object: &mut Object) {
        let known = self.store.object(id).map(|it| &it.meta).filter(|it| it.uid == object.meta.uid);
        // `kubectl replace` drops finalizers. Ours is put back, and traffic must not stop meanwhile.
        let in_use = self.plans.contains_key(id) || self.covering.get(id).next().is_some();
        object.meta.guarded |= in_use && known.is_some_and(|it| it.guarded);

        // The status speaks only at first sight. After that it trails what we have decided.
        if let Body::Gateway(gateway) = &mut object.body {
            let addresses = mem::take(&mut gateway.recorded);
            if known.is_none() {
                let recorded = Assignment { addresses, ..Assignment::default() };
                self.stale.recorded.insert(id.clone(), recorded);
            }
        }
    }

    /// Works out what follows from the objects that were set, and returns whether addresses were
    /// shared out anew or a node changed.
    pub(crate) fn settle(&mut self) -> bool {
        let Stale { gateways, services, mut allocation, classes, nodes, recorded } =
            mem::take(&mut self.stale);
        allocation |= !recorded.is_empty();
        let mut changed = BTreeSet::new();
        for id in gateways {
            let claim = self.plans.get(&id).map(|plan| plan.claim.clone());
            if self.replan(&id) {
                allocation |= claim.as_ref() != self.plans.get(&id).map(|plan| &plan.claim);
                changed.insert(id);
            }
        }
        if allocation {
            changed.append(&mut self.reallocate(&recorded));
        }

        let listeners =
            self.by_seniority(changed.iter()).into_iter().map(|id| (id, self.listeners(id)));
        self.table.replace(&self.store, listeners.collect());
        self.table.refresh(&self.store, &services);
        let table::Changes { mut listeners, gateways } = self.table.finish(&self.store);
        listeners.retain(|frontend, new| self.config.listeners.get(frontend) != new.as_ref());
        self.publish(Delta { listeners, ..Delta::default() });

        for id in changed.union(&gateways) {
            self.touch(id);
        }
        if classes {
            self.changes.objects.extend(self.store.ids(Kind::GatewayClass).cloned());
        }
        allocation || nodes
    }

    pub(crate) fn set_cluster(&mut self, cluster: Cluster) {
        if cluster != self.config.cluster {
            self.publish(Delta { cluster: Some(cluster), ..Delta::default() });
        }
    }

    pub(crate) fn take_changes(&mut self) -> Changes {
        mem::take(&mut self.changes)
    }

    fn publish(&mut self, delta: Delta) {
        self.config.apply(delta.clone());
        self.changes.delta.merge(delta);
    }

    /// Reports the Gateway and its ListenerSets as changed.
    fn touch(&mut self, gateway: &Id) {
        let parents = self.plans.get(gateway).into_iter().flat_map(|plan| plan.parents.keys());
        self.changes.objects.extend(parents.chain([gateway]).cloned());
    }

    /// Translates the Gateway again, and returns whether its plan changed.
    fn replan(&mut self, id: &Id) -> bool {
        let view = View::new(&self.store);
        let lost = self.allocation.gateways.get(id).map(|it| it.lost_ports.clone());
        let plan = translate(&view, id, &lost.unwrap_or_default());
        self.readers
            .set(id, view.into_lookups().into_iter().filter(|_| self.store.object(id).is_some()));
        if plan.is_none() {
            // It or its class may have come or gone, which matters even without a plan.
            let sets = self.store.children::<ListenerSet>(id, Kind::ListenerSet).map(|set| set.id);
            self.changes.objects.extend(sets.chain([id]).cloned());
        }
        let old = self.plans.get(id);
        if old == plan.as_ref() {
            return false;
        }

        let both = || old.into_iter().chain(&plan);
        let differs = |route: &&Id| {
            old.and_then(|it| it.routes.get(route))
                != plan.as_ref().and_then(|it| it.routes.get(route))
        };
        let routes = both().flat_map(|it| it.routes.keys()).filter(differs);
        self.changes.objects.extend(routes.chain(both().flat_map(|it| it.parents.keys())).cloned());

        let covered = plan.iter().flat_map(|it| it.routes.keys().chain(it.parents.keys()));
        self.covering.set(id, covered.filter(|it| *it != id).cloned());
        match plan {
            Some(plan) => self.plans.insert(id.clone(), plan),
            None => self.plans.remove(id),
        };
        true
    }

    /// Shares the addresses out again, and returns the Gateways whose assignment changed.
    fn reallocate(&mut self, recorded: &BTreeMap<Id, Assignment>) -> BTreeSet<Id> {
        let gateways = self.by_seniority(self.plans.keys());
        let claims: Vec<_> = gateways.into_iter().map(|id| (id, &self.plans[id].claim)).collect();
        let held = |id: &Id| recorded.get(id).or(self.allocation.gateways.get(id));
        let new = addresses::allocate(&self.store, &claims, &self.conflicts, held);
        let old = mem::replace(&mut self.allocation, new);
        let Allocation { gateways, pools } = &self.allocation;

        let pools = pools.iter().filter(|(id, usage)| old.pools.get(id) != Some(usage));
        self.changes.objects.extend(pools.map(|(id, _)| id.clone()));

        let all = old.gateways.keys().chain(gateways.keys());
        let changed: BTreeSet<_> =
            all.filter(|id| old.gateways.get(id) != gateways.get(id)).cloned().collect();
        for id in &changed {
            self.holders
                .set(id, gateways.get(id).into_iter().flat_map(|it| it.addresses.keys().copied()));
        }

        let sources: BTreeMap<_, _> = gateways.values().flat_map(|it| &it.addresses).collect();
        let announced = sources.iter().filter(|(_, source)| ***source == Source::Announced);
        let mut known = mem::take(&mut self.announcements);
        self.announcements =
            announced.map(|(ip, _)| (**ip, known.remove(ip).unwrap_or_default())).collect();
        for ip in recorded.values().flat_map(|it| it.addresses.keys()) {
            self.announcements.entry(*ip).and_modify(|it| it.has_served = true);
        }

        let current = &self.config.addresses;
        let mut addresses: BTreeMap<_, _> = current.keys().map(|ip| (*ip, None)).collect();
        for (&ip, &source) in sources {
            let (borrowed, announce) = (source == Source::Borrowed, source == Source::Announced);
            addresses.insert(ip, Some(Address { ip, borrowed, announce }));
        }
        addresses.retain(|ip, new| current.get(ip) != new.as_ref());
        self.publish(Delta { addresses, ..Delta::default() });

        for id in &changed {
            let lost = |it: &Allocation| Some(it.gateways.get(id)?.lost_ports.clone());
            if lost(&old).unwrap_or_default() != lost(&self.allocation).unwrap_or_default() {
                self.replan(id);
            }
        }
        changed
    }

    fn by_seniority<'a>(&self, gateways: impl Iterator<Item = &'a Id>) -> Vec<&'a Id> {
        let mut gateways: Vec<_> = gateways.collect();
        gateways.sort_by_cached_key(|id| self.store.get::<Gateway>(id).map(|it| it.seniority()));
        gateways
    }

    /// The port, on each of the Gateway's addresses.
    fn frontends(&self, gateway: &Id, port: Port) -> impl Iterator<Item = Frontend> {
        let frontend = move |ip: &IpAddr| Frontend {
            address: SocketAddr::new(*ip, port.number),
            protocol: port.protocol,
        };
        self.holders.keys_of(gateway).iter().map(frontend)
    }

    fn listeners(&self, gateway: &Id) -> BTreeMap<Frontend, Arc<Served>> {
        let served = self.plans.get(gateway).into_iter().flat_map(|plan| &plan.served);
        served
            .flat_map(|it| self.frontends(gateway, it.port).map(|at| (at, Arc::clone(it))))
            .collect()
    }
}
