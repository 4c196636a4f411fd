//! `ADDRESSES`, and what goes with each: its share of flows, its route and its announcement.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    net::IpAddr,
    sync::Arc,
};

use blixt_ebpf::{
    Mac,
    config::{self, Address as Entry},
    flow::Usage,
    host,
};
use blixt_proto::model::{Address, Frontend};
use ipnet::IpNet;

use super::{
    Listeners, Phase, Wiring,
    claims::{Claims, Standing},
    listeners,
};
use crate::{
    kernel::{Maps, Sieve},
    network::{Announcer, Changes, HostRoute},
};

pub(crate) struct Addresses {
    maps: Arc<Maps>,
    served: Sieve,
    provisional: Sieve,
    /// Those that the control plane named.
    managed: BTreeMap<IpAddr, Address>,
    /// Those in the map, which also has the addresses of manual listeners.
    entries: BTreeMap<IpAddr, Entry>,
    routes: BTreeMap<IpAddr, HostRoute>,
    /// The listeners of borrowed addresses that have a routing rule.
    rules: BTreeSet<Frontend>,
    /// Those whose route could not be changed.
    misrouted: BTreeSet<IpAddr>,
    footing: Footing,
    announcer: Announcer,
}

/// All that entries and routes take from the node's network. While it stays the same, so do they.
#[derive(Default, PartialEq)]
struct Footing {
    /// Those that have carrier.
    uplinks: Vec<(u32, Option<Mac>, Vec<IpNet>)>,
    /// The route that an address of each family gets.
    routes: [Option<HostRoute>; 2],
}

impl Footing {
    fn of(wiring: &Wiring) -> Self {
        let live = wiring.devices.iter().filter(|(_, it)| it.has_carrier && wiring.is_uplink(it));
        Self {
            uplinks: live.map(|(index, it)| (*index, it.mac, it.addresses.clone())).collect(),
            routes: HOST_SOURCES.map(|ip| wiring.has_family_of(ip).then(|| wiring.host_route(ip))),
        }
    }

    fn route(&self, ip: IpAddr) -> Option<HostRoute> {
        self.routes[usize::from(ip.is_ipv6())]
    }
}

impl Addresses {
    pub(super) fn recover(
        maps: Arc<Maps>,
        [mut served, mut provisional]: [Sieve; 2],
    ) -> io::Result<Self> {
        let entries = maps.addresses.entries()?.into_iter();
        let entries: BTreeMap<IpAddr, Entry> =
            entries.map(|(ip, entry)| (ip.into(), entry)).collect();
        for (ip, entry) in &entries {
            served.insert(*ip)?;
            if is_provisional(entry) {
                provisional.insert(*ip)?;
            }
        }
        let managed = entries.iter().filter(|(_, entry)| entry.flags & Entry::MANAGED != 0);
        Ok(Self {
            managed: managed.map(|(ip, entry)| (*ip, describe(*ip, entry))).collect(),
            routes: BTreeMap::new(),
            rules: BTreeSet::new(),
            misrouted: BTreeSet::new(),
            footing: Footing::default(),
            announcer: Announcer::new()?,
            entries,
            maps,
            served,
            provisional,
        })
    }

    pub(crate) fn managed(&self) -> impl ExactSizeIterator<Item = &Address> {
        self.managed.values()
    }

    /// The control plane's addresses that this node announces, with the epochs of its claims.
    pub(super) fn owned(&self) -> impl Iterator<Item = (IpAddr, u32)> {
        const BOTH: u16 = Entry::MANAGED | Entry::OWNED;
        self.entries
            .iter()
            .filter(|(_, it)| it.flags & BOTH == BOTH)
            .map(|(ip, it)| (*ip, it.epoch))
    }

    /// Those of them that the programs have not given up to another node while no agent ran.
    pub(super) fn announced(&self) -> impl Iterator<Item = (IpAddr, u32)> {
        self.owned().filter(|(ip, _)| self.entries[ip].announce_ifindex != 0)
    }

    /// Writes every entry again, after the programs may have given addresses up.
    pub(super) fn restore(&self) -> io::Result<()> {
        self.entries
            .iter()
            .try_for_each(|(ip, entry)| self.maps.addresses.set(&(*ip).into(), entry))
    }

    pub(super) fn is_managed(&self, ip: IpAddr) -> bool {
        self.managed.contains_key(&ip)
    }

    pub(super) fn is_owned(&self, ip: IpAddr) -> bool {
        self.entries.get(&ip).is_some_and(|entry| entry.flags & Entry::OWNED != 0)
    }

    /// The addresses in the map, each with the device on which this node announces it.
    pub(crate) fn served(&self) -> impl ExactSizeIterator<Item = (Address, u32)> {
        self.entries.iter().map(|(ip, entry)| (describe(*ip, entry), entry.announce_ifindex))
    }

    /// Those that the control plane named, and that are not in the map.
    pub(crate) fn unserved(&self) -> impl Iterator<Item = &Address> {
        self.managed.values().filter(|address| !self.entries.contains_key(&address.ip))
    }

    pub(super) fn count_after(&self, changes: &BTreeMap<IpAddr, Option<Address>>) -> usize {
        let replaced = changes.keys().filter(|ip| self.managed.contains_key(ip)).count();
        self.managed.len() - replaced + changes.values().flatten().count()
    }

    /// Notes what the control plane says. [`Addresses::sync`] acts on it.
    pub(super) fn assign(&mut self, changes: BTreeMap<IpAddr, Option<Address>>) {
        for (ip, address) in changes {
            match address {
                Some(address) => self.managed.insert(ip, address),
                None => self.managed.remove(&ip),
            };
        }
    }

    /// Reads the routes again if a change may have removed some, and returns the addresses whose
    /// route may be wrong.
    pub(super) async fn check_routes(
        &mut self,
        changes: &Changes,
        wiring: &Wiring,
    ) -> anyhow::Result<BTreeSet<IpAddr>> {
        let mut doubtful = std::mem::take(&mut self.misrouted);
        if changes.may_have_unrouted(wiring.pair.host, &wiring.node_addresses) {
            let found = wiring.netlink.host_routes(wiring.pair.host).await?;
            // What was found is no route that `sync` wants, so it replaces those that we did not set.
            let known = |(ip, found)| (ip, self.routes.get(&ip).copied().unwrap_or(found));
            self.routes = found.into_iter().map(known).collect();
            self.rules = wiring.netlink.rules().await?;
            doubtful.append(&mut self.all());
        }
        Ok(doubtful)
    }

    fn all(&self) -> BTreeSet<IpAddr> {
        let known = self.entries.keys().chain(self.routes.keys()).chain(self.managed.keys());
        known
            .copied()
            .chain(self.rules.iter().map(|it| it.address.ip()))
            .chain(HOST_SOURCES)
            .collect()
    }

    /// Makes the map, the routes and the announcements what they should be for some addresses.
    /// Returns whether the map changed.
    pub(super) async fn sync(
        &mut self,
        mut addresses: BTreeSet<IpAddr>,
        listeners: &Listeners,
        claims: &Claims,
        wiring: &Wiring,
    ) -> io::Result<bool> {
        let mut is_changed = false;
        let footing = Footing::of(wiring);
        if self.footing != footing {
            addresses.extend(self.all());
        }
        for ip in addresses {
            let entry = self.wanted(ip, listeners, claims, wiring);
            is_changed |= self.write(ip, entry)?;
            let flags = entry.filter(|entry| entry.flags & Entry::TENTATIVE == 0);
            let flags = flags.map_or(0, |entry| entry.flags & (Entry::EXCLUSIVE | Entry::MANAGED));
            let is_by_rule = flags == Entry::MANAGED;
            let route = footing.route(ip).filter(|_| flags != 0 || HOST_SOURCES.contains(&ip));
            self.route(ip, route.map(|route| HostRoute { is_by_rule, ..route }), wiring).await;
            let ruled = listeners.frontends_on(ip).filter(|_| is_by_rule && route.is_some());
            self.set_rules(ip, &ruled.collect(), wiring).await;
            let place = entry.map(|entry| (entry.announce_ifindex, entry.mac));
            self.announcer.set(ip, place.filter(|(ifindex, _)| *ifindex != 0));
        }
        self.footing = footing;
        Ok(is_changed)
    }

    fn wanted(
        &self,
        ip: IpAddr,
        listeners: &Listeners,
        claims: &Claims,
        wiring: &Wiring,
    ) -> Option<Entry> {
        let flag = |is_set, flag| if is_set { flag } else { 0 };
        let claim = claims.get(ip);
        let flags = if let Some(address) = self.managed.get(&ip) {
            // A route into the host pair would cut this node off from a host that has the address.
            let was_exclusive =
                self.entries.get(&ip).is_some_and(|it| it.flags & Entry::EXCLUSIVE != 0);
            let is_tentative = address.announce
                && match claims.standing(ip) {
                    Standing::Blixts => false,
                    Standing::Unknown => !was_exclusive,
                    Standing::Foreign => true,
                    Standing::Stacks => return None,
                };
            let phase = claim.map(|claim| claim.phase);
            Entry::MANAGED
                | flag(!address.borrowed && !is_tentative, Entry::EXCLUSIVE)
                | flag(is_tentative, Entry::TENTATIVE)
                | flag(address.announce, Entry::ANNOUNCED)
                | flag(phase > Some(Phase::Asking), Entry::OWNED)
                | flag(phase.is_some_and(|phase| phase < Phase::Settled), Entry::RECOVERING)
        } else {
            let is_announced =
                listeners.on(ip).map(|it| it.plan.has(config::Listener::ANNOUNCED)).max()?;
            flag(is_announced, Entry::EXCLUSIVE | Entry::ANNOUNCED | Entry::OWNED)
        };
        let place = if flags & Entry::OWNED == 0 { None } else { wiring.place_for(ip) };
        let (announce_ifindex, mac) = place.unwrap_or_default();
        Some(Entry {
            announce_ifindex,
            mac,
            flags,
            epoch: claim.map_or(0, |claim| claim.epoch),
            is_used: 0,
        })
    }

    fn write(&mut self, ip: IpAddr, entry: Option<Entry>) -> io::Result<bool> {
        let (old, key) = (self.entries.get(&ip).copied(), ip.into());
        if old == entry {
            return Ok(false);
        }
        match [old, entry].map(|it| it.as_ref().is_some_and(is_provisional)) {
            [false, true] => self.provisional.insert(ip)?,
            [true, false] => self.provisional.remove(ip)?,
            _ => {}
        }
        if let Some(entry) = entry {
            if old.is_none() {
                self.served.insert(ip)?;
                self.maps.usage.set(&key, &Usage::default())?;
            }
            self.maps.addresses.set(&key, &entry)?;
            self.entries.insert(ip, entry);
        } else {
            self.maps.addresses.remove(&key)?;
            self.maps.usage.remove(&key)?;
            self.entries.remove(&ip);
            self.served.remove(ip)?;
        }
        Ok(true)
    }

    /// A failure here affects only clients on this node, and is tried again at the next change.
    async fn route(&mut self, ip: IpAddr, route: Option<HostRoute>, wiring: &Wiring) {
        let old = self.routes.get(&ip).copied();
        if old == route {
            return;
        }
        let change = async {
            // Only a route in the same table is replaced.
            if let Some(old) =
                old.filter(|old| route.is_none_or(|it| it.is_by_rule != old.is_by_rule))
            {
                wiring.netlink.remove_host_route(ip, old).await?;
            }
            self.routes.remove(&ip);
            if let Some(route) = route {
                wiring.netlink.set_host_route(ip, route).await?;
                self.routes.insert(ip, route);
            }
            anyhow::Ok(())
        };
        if let Err(error) = change.await {
            tracing::warn!(address = %ip, %error, "cannot change the route");
            self.misrouted.insert(ip);
        }
    }

    /// The same holds for the rules of an address.
    async fn set_rules(&mut self, ip: IpAddr, wanted: &BTreeSet<Frontend>, wiring: &Wiring) {
        let present: BTreeSet<_> = self.rules.range(listeners::on(ip)).copied().collect();
        for frontend in present.symmetric_difference(wanted).copied() {
            let result = if wanted.contains(&frontend) {
                wiring.netlink.add_rule(frontend).await.map(|()| self.rules.insert(frontend))
            } else {
                wiring.netlink.remove_rule(frontend).await.map(|()| self.rules.remove(&frontend))
            };
            if let Err(error) = result {
                tracing::warn!(%frontend, %error, "cannot change the routing rule");
                self.misrouted.insert(ip);
            }
        }
    }

    pub(super) fn announce_again(&mut self) {
        self.announcer.repeat();
    }

    pub(super) fn stop_repeating(&mut self, ip: IpAddr) {
        self.announcer.stop_repeating(ip);
    }

    pub(super) fn announce_anew(&mut self, ip: IpAddr) {
        self.announcer.restart(ip);
    }

    pub(super) fn stop_announcing(&mut self) {
        for ip in std::mem::take(&mut self.entries).into_keys() {
            self.announcer.set(ip, None);
        }
    }
}

/// Whether this node has claimed the address with no peer in sight, and has yet to see a client.
fn is_provisional(entry: &Entry) -> bool {
    entry.flags & Entry::MANAGED != 0 && entry.announce_ifindex != 0 && entry.epoch == 0
}

fn describe(ip: IpAddr, entry: &Entry) -> Address {
    let has = |flag| entry.flags & flag != 0;
    Address {
        ip,
        borrowed: !has(Entry::EXCLUSIVE | Entry::TENTATIVE),
        announce: has(Entry::ANNOUNCED),
    }
}

/// Routed like addresses, so that the replies of flows through the stack find the programs.
const HOST_SOURCES: [IpAddr; 2] = [IpAddr::V4(host::SOURCE_V4), IpAddr::V6(host::SOURCE_V6)];
