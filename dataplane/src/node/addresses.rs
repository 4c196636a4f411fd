//! `ADDRESSES`, and what goes with each: its share of flows, its route and its announcement.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    net::IpAddr,
    sync::Arc,
};

use blixt_ebpf::{
    config::{self, Address as Entry},
    flow::Usage,
    host,
};
use blixt_proto::model::Address;

use super::{Listeners, Wiring};
use crate::{
    kernel::Maps,
    network::{Announcer, Changes, HostRoute},
};

pub(crate) struct Addresses {
    maps: Arc<Maps>,
    node_name: String,
    /// Those that the control plane named.
    managed: BTreeMap<IpAddr, Address>,
    /// Those in the map, which also has the addresses of manual listeners.
    entries: BTreeMap<IpAddr, Entry>,
    routes: BTreeMap<IpAddr, HostRoute>,
    route_mtu: u32,
    announcer: Announcer,
}

impl Addresses {
    pub(super) fn recover(maps: Arc<Maps>, node_name: &str) -> io::Result<Self> {
        let entries: BTreeMap<IpAddr, Entry> =
            maps.addresses.entries()?.into_iter().map(|(ip, entry)| (ip.into(), entry)).collect();
        let recall = |(ip, entry): (&IpAddr, &Entry)| {
            let has = |flag| entry.flags & flag != 0;
            let owner = has(Entry::OWNED).then(|| node_name.to_owned());
            has(Entry::MANAGED)
                .then(|| (*ip, Address { ip: *ip, borrowed: !has(Entry::EXCLUSIVE), owner }))
        };
        Ok(Self {
            managed: entries.iter().filter_map(recall).collect(),
            node_name: node_name.to_owned(),
            routes: BTreeMap::new(),
            route_mtu: 0,
            announcer: Announcer::new()?,
            entries,
            maps,
        })
    }

    pub(crate) fn node_name(&self) -> &str {
        &self.node_name
    }

    pub(crate) fn managed(&self) -> impl ExactSizeIterator<Item = &Address> {
        self.managed.values()
    }

    /// The control plane's addresses that this node is to announce.
    pub(super) fn owned(&self) -> impl Iterator<Item = &IpAddr> {
        const BOTH: u16 = Entry::MANAGED | Entry::OWNED;
        self.entries.iter().filter(|(_, entry)| entry.flags & BOTH == BOTH).map(|(ip, _)| ip)
    }

    /// What is known of an address in the map, and the device on which it is announced.
    pub(crate) fn describe(&self, ip: IpAddr) -> Option<(Address, u32)> {
        let entry = self.entries.get(&ip)?;
        let address = self.managed.get(&ip).cloned().unwrap_or_else(|| Address {
            ip,
            borrowed: entry.flags & Entry::EXCLUSIVE == 0,
            owner: (entry.flags & Entry::OWNED != 0).then(|| self.node_name.clone()),
        });
        Some((address, entry.announce_ifindex))
    }

    pub(crate) fn describe_all(&self) -> impl Iterator<Item = (Address, u32)> {
        self.entries.keys().filter_map(|ip| self.describe(*ip))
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

    /// Brings every address in line with a changed network.
    pub(super) async fn follow(
        &mut self,
        changes: &Changes,
        listeners: &Listeners,
        wiring: &Wiring,
    ) -> anyhow::Result<()> {
        if changes.may_have_unrouted(wiring.pair.host, &wiring.node_addresses) {
            let found = wiring.netlink.host_routes(wiring.pair.host).await?;
            // The default is no route that `sync` wants, so it replaces those that we did not set.
            let known = |ip| (ip, self.routes.get(&ip).copied().unwrap_or_default());
            self.routes = found.into_iter().map(known).collect();
        }
        let served = listeners.iter().map(|(frontend, _)| frontend.address.ip());
        Ok(self.sync(served.chain(self.all()).collect(), listeners, wiring).await?)
    }

    fn all(&self) -> Vec<IpAddr> {
        let known = self.entries.keys().chain(self.routes.keys()).chain(self.managed.keys());
        known.copied().chain(HOST_SOURCES).collect()
    }

    /// Makes the map, the routes and the announcements what they should be for some addresses.
    pub(super) async fn sync(
        &mut self,
        mut addresses: BTreeSet<IpAddr>,
        listeners: &Listeners,
        wiring: &Wiring,
    ) -> io::Result<()> {
        if self.route_mtu != wiring.narrowest() {
            self.route_mtu = wiring.narrowest();
            addresses.extend(self.all());
        }
        for ip in addresses {
            let entry = self.wanted(ip, listeners, wiring);
            self.write(ip, entry)?;
            // The provider of a borrowed address decides how the node's own packets reach it.
            let is_routed = entry.is_some_and(|entry| entry.flags & Entry::EXCLUSIVE != 0)
                || HOST_SOURCES.contains(&ip);
            let route = (is_routed && wiring.has_family_of(ip)).then(|| wiring.host_route(ip));
            self.route(ip, route, wiring).await;
            let place = entry.map(|entry| (entry.announce_ifindex, entry.mac));
            self.announcer.set(ip, place.filter(|(ifindex, _)| *ifindex != 0));
        }
        Ok(())
    }

    fn wanted(&self, ip: IpAddr, listeners: &Listeners, wiring: &Wiring) -> Option<Entry> {
        let flags = if let Some(address) = self.managed.get(&ip) {
            let exclusive = if address.borrowed { 0 } else { Entry::EXCLUSIVE };
            let owned =
                if address.owner.as_ref() == Some(&self.node_name) { Entry::OWNED } else { 0 };
            Entry::MANAGED | exclusive | owned
        } else {
            let is_announced =
                listeners.on(ip).map(|it| it.plan.has(config::Listener::ANNOUNCED)).max()?;
            if is_announced { Entry::EXCLUSIVE | Entry::OWNED } else { 0 }
        };
        let place = if flags & Entry::OWNED == 0 { None } else { wiring.place_for(ip) };
        let (announce_ifindex, mac) = place.unwrap_or_default();
        Some(Entry { announce_ifindex, mac, flags })
    }

    fn write(&mut self, ip: IpAddr, entry: Option<Entry>) -> io::Result<()> {
        let (old, key) = (self.entries.get(&ip).copied(), ip.into());
        if old == entry {
            return Ok(());
        }
        if let Some(entry) = entry {
            if old.is_none() {
                self.maps.usage.set(&key, &Usage::default())?;
            }
            self.maps.addresses.set(&key, &entry)?;
            self.entries.insert(ip, entry);
        } else {
            self.maps.addresses.remove(&key)?;
            self.maps.usage.remove(&key)?;
            self.entries.remove(&ip);
        }
        Ok(())
    }

    /// A failure here affects only clients on this node, and is tried again at the next change.
    async fn route(&mut self, ip: IpAddr, route: Option<HostRoute>, wiring: &Wiring) {
        if self.routes.get(&ip) == route.as_ref() {
            return;
        }
        self.routes.remove(&ip);
        let result = match route {
            Some(route) => wiring.netlink.set_host_route(ip, route).await,
            None => wiring.netlink.remove_host_route(ip, wiring.pair.host).await,
        };
        match result {
            Ok(()) => self.routes.extend(route.map(|route| (ip, route))),
            Err(error) => tracing::warn!(address = %ip, %error, "cannot change the route"),
        }
    }

    pub(super) fn announce_again(&mut self) {
        self.announcer.repeat();
    }

    pub(super) fn stop_announcing(&mut self) {
        for ip in std::mem::take(&mut self.entries).into_keys() {
            self.announcer.set(ip, None);
        }
    }
}

/// Routed like addresses, so that replies from backends on the node's own address find the programs.
const HOST_SOURCES: [IpAddr; 2] = [IpAddr::V4(host::SOURCE_V4), IpAddr::V6(host::SOURCE_V6)];
