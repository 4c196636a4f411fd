//! The node's devices, and its path to a backend.

use std::{collections::BTreeMap, net::IpAddr};

use anyhow::{Context, ensure};
use blixt_ebpf::{
    config::{Backend, Path, Uplink},
    host,
};
use bytemuck::Zeroable;
use rtnetlink::packet_route::link::InfoKind;

use super::links::SecondCards;
use crate::{
    Options,
    kernel::{Hooks, Table},
    network::{Detector, Device, Devices, HostPair, HostRoute, Masquerade, Netlink, Route},
    plan,
};

pub(crate) struct Wiring {
    pub(crate) netlink: Netlink,
    pub(crate) devices: Devices,
    pub(crate) hooks: Hooks,
    pub(crate) masquerade: Masquerade,
    pub(super) detector: Detector,
    pub(super) second_cards: SecondCards,
    pub(super) pair: HostPair,
    /// `UPLINKS`, and what it holds.
    pub(super) uplinks: (Table<u32, Uplink>, BTreeMap<u32, Uplink>),
    /// This node's key in `PEERS`.
    node: u64,
    /// The devices that had the node's addresses when the agent started, as they were then.
    first_uplinks: Devices,
    pub(super) node_addresses: Vec<IpAddr>,
    interfaces: Vec<String>,
}

impl Wiring {
    pub(super) fn new(
        options: &Options,
        (netlink, mut devices): (Netlink, Devices),
        hooks: Hooks,
        uplinks: Table<u32, Uplink>,
    ) -> Self {
        devices.retain(|_, device| options.node_address.iter().any(|ip| device.has(*ip)));
        Self {
            netlink,
            hooks,
            masquerade: Masquerade::new(options.nat_ports.clone()),
            detector: Detector::default(),
            second_cards: SecondCards::default(),
            uplinks: (uplinks, BTreeMap::new()),
            node: plan::node_id(&options.node_name),
            first_uplinks: devices,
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
        self.detector.retain(|ifindex| self.devices.contains_key(&ifindex));
        Ok(())
    }

    /// A node address that is gone, and the new address that its device has in its place.
    pub(crate) fn changed_address(&self) -> Option<(IpAddr, IpAddr)> {
        let is_gone = |ip: &IpAddr| !self.devices.values().any(|device| device.has(*ip));
        self.node_addresses.iter().copied().filter(is_gone).find_map(|old| {
            let (ifindex, was) = self.first_uplinks.iter().find(|(_, device)| device.has(old))?;
            let mut addresses = self.devices.get(ifindex)?.addresses.iter();
            // One that stands alone in its prefix floats between nodes, as kube-vip's does.
            let new = addresses.find(|it| {
                it.addr().is_ipv4() == old.is_ipv4()
                    && !was.has(it.addr())
                    && (it.prefix_len() < it.max_prefix_len()
                        || was.addresses.contains(&old.into()))
            })?;
            Some((old, new.addr()))
        })
    }

    pub(super) fn forget(&mut self) {
        self.devices.clear();
    }

    pub(crate) fn is_uplink(&self, device: &Device) -> bool {
        let has_node_address = self.node_addresses.iter().any(|address| device.has(*address));
        !device.is_loopback && (has_node_address || self.interfaces.contains(&device.name))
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
        HostRoute { ifindex: self.pair.host, mtu: self.narrowest(), source, is_by_rule: false }
    }

    pub(crate) fn name_of(&self, ifindex: u32) -> String {
        self.devices.get(&ifindex).map(|device| device.name.clone()).unwrap_or_default()
    }

    /// The device by which a backend's packets leave and the source that it sees, after the stack
    /// if they pass that.
    pub(crate) fn last_hop(&self, Backend { path, address, .. }: &Backend) -> (u32, IpAddr) {
        let is_masqueraded = self.masquerade.error().is_none();
        match (path.ifindex == self.pair.host).then(|| self.netlink.route_to((*address).into())) {
            Some(Some(Route::Device { ifindex, source, .. })) if is_masqueraded => {
                (ifindex, source)
            }
            Some(Some(Route::Device { ifindex, .. })) => (ifindex, path.source.into()),
            _ => (path.ifindex, path.source.into()),
        }
    }

    /// Finds the path to a backend on `node`, and hooks the device that its replies come in by. A
    /// backend whose replies would go unseen is as good as unreachable, and must not hold up the others.
    pub(super) async fn open_path(&mut self, address: IpAddr, node: u64) -> Path {
        self.try_path(address, node).await.unwrap_or_else(|error| {
            tracing::warn!(%address, "no path to an endpoint: {error:#}");
            Path::zeroed()
        })
    }

    async fn try_path(&mut self, address: IpAddr, node: u64) -> anyhow::Result<Path> {
        let route = self.netlink.route_to(address).context("the node has no route to it")?;
        let Route::Device { ifindex, next_hop, source, mtu } = route else {
            return Ok(self.through_stack(address));
        };
        ensure!(ifindex != self.pair.host, "it is an address that Blixt itself serves");
        if !self.devices.contains_key(&ifindex) {
            self.survey().await?;
        }
        let device = self.devices.get(&ifindex).context("its device is gone")?;
        // The pod network enforces its policy between the stack and its pods, so no flow goes round.
        if node != 0 && node == self.node || self.leads_to_pods(device, address, next_hop) {
            self.masquerade.require();
            return Ok(self.through_stack(address));
        }
        let mtu = mtu.map_or(device.mtu, |mtu| mtu.min(device.mtu));
        let next_hop = device.mac.map_or(Zeroable::zeroed(), |_| next_hop.into());
        self.attach_for_backend(ifindex)?;
        Ok(Path { ifindex, mtu, next_hop, source: source.into() })
    }

    /// Whether a route ends at a virtual device of the pod network. Cilium's has the node itself as
    /// its gateway, and may lead to other nodes' pods too.
    fn leads_to_pods(&self, device: &Device, address: IpAddr, next_hop: IpAddr) -> bool {
        let is_virtual = match &device.kind {
            Some(InfoKind::Veth | InfoKind::Bridge | InfoKind::Netkit) => true,
            Some(InfoKind::Other(kind)) => kind == "openvswitch",
            _ => false,
        };
        is_virtual
            && (next_hop == address || device.has(next_hop))
            && !self.is_uplink(device)
            && self.uplink_beside(device).is_none()
    }

    fn through_stack(&self, address: IpAddr) -> Path {
        let source: IpAddr =
            if address.is_ipv4() { host::SOURCE_V4.into() } else { host::SOURCE_V6.into() };
        Path {
            ifindex: self.pair.host,
            mtu: u32::MAX,
            next_hop: address.into(),
            source: source.into(),
        }
    }
}
