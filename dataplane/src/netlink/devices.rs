//! The node's devices and their addresses.

use std::{collections::BTreeMap, net::IpAddr};

use blixt_ebpf::Mac;
use futures::TryStreamExt;
use ipnet::IpNet;
use rtnetlink::packet_route::{
    address::{AddressAttribute, AddressMessage, AddressScope},
    link::{InfoKind, LinkAttribute, LinkFlags, LinkInfo, LinkLayerType, LinkMessage},
};

use super::Netlink;

/// Devices by their index.
pub(crate) type Devices = BTreeMap<u32, Device>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Device {
    pub(crate) name: String,
    pub(crate) mtu: u32,
    /// `None` if its packets have no Ethernet header.
    pub(crate) mac: Option<Mac>,
    pub(crate) has_carrier: bool,
    pub(crate) is_loopback: bool,
    /// `None` for a real NIC.
    pub(crate) kind: Option<InfoKind>,
    /// The bridge or bond that it is part of.
    pub(crate) controller: Option<u32>,
    /// Its global addresses, each with the length of its prefix.
    pub(crate) addresses: Vec<IpNet>,
}

impl Device {
    pub(crate) fn is(&self, kind: InfoKind) -> bool {
        self.kind == Some(kind)
    }

    pub(crate) fn has(&self, address: IpAddr) -> bool {
        self.addresses.iter().any(|own| own.addr() == address)
    }
}

impl From<LinkMessage> for Device {
    fn from(message: LinkMessage) -> Self {
        let is_ethernet = message.header.link_layer_type == LinkLayerType::Ether;
        let mut device = Self {
            has_carrier: message.header.flags.contains(LinkFlags::LowerUp),
            is_loopback: message.header.flags.contains(LinkFlags::Loopback),
            ..Self::default()
        };
        for attribute in message.attributes {
            match attribute {
                LinkAttribute::IfName(name) => device.name = name,
                LinkAttribute::Mtu(mtu) => device.mtu = mtu,
                LinkAttribute::Controller(index) => device.controller = Some(index),
                LinkAttribute::Address(mac) if is_ethernet => {
                    device.mac = mac.try_into().ok().map(Mac);
                }
                LinkAttribute::LinkInfo(info) => {
                    device.kind = info.into_iter().find_map(|it| match it {
                        LinkInfo::Kind(kind) => Some(kind),
                        _ => None,
                    });
                }
                _ => {}
            }
        }
        device
    }
}

/// The node's own end of an address, if it is a global one.
pub(super) fn global_address(message: &AddressMessage) -> Option<IpNet> {
    // `Address` is the peer's wherever there is a `Local` too.
    let (_, address) = message
        .attributes
        .iter()
        .filter_map(|attribute| match attribute {
            AddressAttribute::Local(address) => Some((0, *address)),
            AddressAttribute::Address(address) => Some((1, *address)),
            _ => None,
        })
        .min()?;
    let is_global = message.header.scope == AddressScope::Universe;
    IpNet::new(address, message.header.prefix_len).ok().filter(|_| is_global)
}

impl Netlink {
    pub(crate) async fn devices(&self) -> Result<Devices, rtnetlink::Error> {
        let links = self.0.link().get().execute();
        let mut devices: Devices =
            links.map_ok(|it| (it.header.index, it.into())).try_collect().await?;
        let mut addresses = self.0.address().get().execute();
        while let Some(message) = addresses.try_next().await? {
            if let Some(device) = devices.get_mut(&message.header.index) {
                device.addresses.extend(global_address(&message));
            }
        }
        Ok(devices)
    }
}
