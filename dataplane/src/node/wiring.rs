//! The node's devices, and its path to a backend.

use std::{collections::BTreeSet, net::IpAddr};

use anyhow::{Context, ensure};
use blixt_ebpf::{Mac, config::Path, host};
use bytemuck::Zeroable;
use ipnet::IpNet;

use crate::{
    Options,
    kernel::Hooks,
    network::{Device, Devices, HostPair, HostRoute, Netlink, Route},
};

pub(crate) struct Wiring {
    pub(crate) netlink: Netlink,
    pub(crate) devices: Devices,
    pub(crate) hooks: Hooks,
    pub(super) pair: HostPair,
    pub(super) node_addresses: Vec<IpAddr>,
    interfaces: Vec<String>,
}

impl Wiring {
    pub(super) fn new(options: &Options, netlink: Netlink, hooks: Hooks) -> Self {
        Self {
            netlink,
            hooks,
            devices: Devices::new(),
            pair: HostPair::default(),
            node_addresses: options.node_address.clone(),
            interfaces: options.interface.clone(),
        }
    }

    /// Refuses options that name no uplink, before anything on the node is touched.
    pub(super) fn check_uplinks(options: &Options, devices: &Devices) -> anyhow::Result<()> {
        let Options { node_address, interface, .. } = options;
        ensure!(
            !node_address.is_empty() || !interface.is_empty(),
            "nowhere to attach: give --node-address or --interface"
        );
        let usable = || devices.values().filter(|device| !device.is_loopback);
        for name in interface {
            ensure!(
                usable().any(|it| it.name == *name),
                "cannot attach to {name:?}: no such uplink"
            );
        }
        ensure!(
            !interface.is_empty() || usable().any(|it| node_address.iter().any(|ip| it.has(*ip))),
            "nowhere to attach: no uplink has one of the addresses {node_address:?}; give --interface"
        );
        Ok(())
    }

    /// Reads the devices again, and mends the host pair if need be.
    pub(super) async fn survey(&mut self) -> anyhow::Result<()> {
        self.devices = self.netlink.devices().await.context("cannot list the devices")?;
        if !self.pair.is_sound(&self.devices) {
            self.pair = HostPair::set_up(&self.netlink).await?;
            self.devices = self.netlink.devices().await.context("cannot list the devices")?;
        }
        Ok(())
    }

    pub(super) fn forget(&mut self) {
        self.devices.clear();
    }

    pub(crate) fn is_uplink(&self, device: &Device) -> bool {
        let has_node_address = self.node_addresses.iter().any(|address| device.has(*address));
        !device.is_loopback && (has_node_address || self.interfaces.contains(&device.name))
    }

    /// The uplinks that can carry ARP and NDP now.
    fn live_uplinks(&self) -> impl Iterator<Item = (u32, Mac, &Device)> {
        let live =
            self.devices.iter().filter(|(_, device)| device.has_carrier && self.is_uplink(device));
        live.filter_map(|(index, device)| Some((*index, device.mac?, device)))
    }

    /// The prefixes in which this node can announce addresses.
    pub(crate) fn links(&self) -> BTreeSet<IpNet> {
        self.live_uplinks()
            .flat_map(|(.., device)| device.addresses.iter().map(IpNet::trunc))
            .collect()
    }

    /// The device on which to announce an address: the uplink on its link, or else the first.
    pub(super) fn place_for(&self, address: IpAddr) -> Option<(u32, Mac)> {
        let (index, mac, _) =
            self.live_uplinks().min_by_key(|(.., device)| !device.is_on_link(address))?;
        Some((index, mac))
    }

    /// The uplink on whose link an address lies.
    pub(crate) fn link_of(&self, address: IpAddr) -> Option<u32> {
        self.live_uplinks().find(|(.., device)| device.is_on_link(address)).map(|(index, ..)| index)
    }

    /// Whether the node is known by this address.
    pub(super) fn is_own(&self, address: IpAddr) -> bool {
        let is_named = |device: &&Device| self.interfaces.contains(&device.name);
        self.node_addresses.contains(&address)
            || self.devices.values().filter(is_named).any(|device| device.has(address))
    }

    /// Whether the node has an address in the family of `address`.
    pub(super) fn has_family_of(&self, address: IpAddr) -> bool {
        let mut own = self.devices.values().flat_map(|device| &device.addresses);
        own.any(|own| own.addr().is_ipv4() == address.is_ipv4())
    }

    /// The smallest MTU between this node and any backend or client.
    pub(super) fn narrowest(&self) -> u32 {
        let hooked =
            self.hooks.attached().keys().filter_map(|hook| self.devices.get(&hook.ifindex));
        hooked.map(|device| device.mtu).min().unwrap_or(0)
    }

    /// The route that takes this node's packets for `address` to the programs.
    pub(super) fn host_route(&self, address: IpAddr) -> HostRoute {
        let is_usable = |own: &IpAddr| {
            own.is_ipv4() == address.is_ipv4()
                && self.devices.values().any(|device| device.has(*own))
        };
        let source = self.node_addresses.iter().copied().find(is_usable);
        HostRoute { ifindex: self.pair.host, mtu: self.narrowest(), source }
    }

    pub(crate) fn name_of(&self, ifindex: u32) -> String {
        self.devices.get(&ifindex).map(|device| device.name.clone()).unwrap_or_default()
    }

    /// Finds the path to a backend, and hooks the device that its replies come in by. A backend
    /// whose replies would go unseen is as good as unreachable, and must not hold up the others.
    pub(super) async fn open_path(&mut self, address: IpAddr) -> Path {
        self.try_path(address).await.unwrap_or_else(|error| {
            tracing::warn!(%address, "no path to an endpoint: {error:#}");
            Path::zeroed()
        })
    }

    async fn try_path(&mut self, address: IpAddr) -> anyhow::Result<Path> {
        match self.netlink.route_to(address).context("the node has no route to it")? {
            Route::Local => Ok(Path {
                ifindex: self.pair.host,
                mtu: u32::MAX,
                next_hop: address.into(),
                source: host_source(address).into(),
            }),
            Route::Device { ifindex, next_hop, source, mtu } => {
                ensure!(ifindex != self.pair.host, "it is an address that Blixt itself serves");
                if !self.devices.contains_key(&ifindex) {
                    self.survey().await?;
                }
                let &Device { mtu: device_mtu, mac, .. } =
                    self.devices.get(&ifindex).context("its device is gone")?;
                self.attach_for_backend(ifindex)?;
                let mtu = mtu.map_or(device_mtu, |mtu| mtu.min(device_mtu));
                let next_hop = mac.map_or(Zeroable::zeroed(), |_| next_hop.into());
                Ok(Path { ifindex, mtu, next_hop, source: source.into() })
            }
        }
    }
}

/// The source that a backend on this node's own `address` sees.
fn host_source(address: IpAddr) -> IpAddr {
    if address.is_ipv4() { host::SOURCE_V4.into() } else { host::SOURCE_V6.into() }
}
