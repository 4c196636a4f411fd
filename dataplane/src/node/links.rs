//! The links that the uplinks are on, and asking the other hosts there.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use blixt_ebpf::Mac;
use ipnet::IpNet;
use rtnetlink::packet_route::link::InfoKind;

use super::Wiring;
use crate::network::{Device, Question, Route};

impl Wiring {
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

    /// The addresses that the stack answers for on those links, each with its uplink's.
    pub(super) fn uplink_addresses(&self) -> BTreeMap<IpAddr, Mac> {
        self.live_uplinks()
            .flat_map(|(_, mac, device)| device.addresses.iter().map(move |it| (it.addr(), mac)))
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

    /// The default gateway and its device, found as the next hop to an address that no network has.
    pub(super) fn gateway(&self) -> Option<(u32, IpAddr)> {
        const NOWHERE: [IpAddr; 2] = [
            IpAddr::V4(Ipv4Addr::new(240, 0, 0, 1)),
            IpAddr::V6(Ipv6Addr::new(0x100, 0, 0, 0, 0, 0, 0, 1)),
        ];
        NOWHERE.into_iter().find_map(|nowhere| match self.netlink.route_to(nowhere)? {
            Route::Device { ifindex, next_hop, .. } if next_hop != nowhere => {
                Some((ifindex, next_hop))
            }
            _ => None,
        })
    }

    /// Asks whether any host has an address that this node wants to announce.
    pub(super) fn probe_for(&mut self, target: IpAddr) {
        if let Some(place) = self.place_for(target) {
            self.detector.ask(&Question { place, target, sender: None });
        }
    }

    /// Asks whether a host is on an uplink's link.
    pub(crate) fn ask_for_neighbour(&mut self, ifindex: u32, target: IpAddr) {
        let question =
            self.live_uplinks().find(|it| it.0 == ifindex).and_then(|(_, mac, device)| {
                let own =
                    device.addresses.iter().filter(|it| it.addr().is_ipv4() == target.is_ipv4());
                let sender = own.min_by_key(|it| !it.contains(&target))?.addr();
                Some(Question { place: (ifindex, mac), target, sender: Some(sender) })
            });
        question.inspect(|question| self.detector.ask(question));
    }

    /// The addresses that other hosts have answered for or announced since the last call. With two
    /// NICs on a link, this node also hears itself.
    pub(super) fn hear_links(&mut self) -> BTreeMap<IpAddr, Mac> {
        let mut hosts = self.detector.hear();
        if !hosts.is_empty() {
            let own: BTreeSet<_> = self.devices.values().filter_map(|device| device.mac).collect();
            for (address, mac) in hosts.extract_if(.., |(_, mac)| own.contains(mac)) {
                let uplink =
                    self.live_uplinks().find(|(_, own, it)| *own != mac && it.has(address));
                if let Some((uplink, ..)) = uplink {
                    self.second_cards.has_news |=
                        self.second_cards.uplinks.insert(mac, uplink).is_none();
                }
            }
        }
        hosts.into_iter().collect()
    }

    /// Asks the link for the node's own address now and then, if it has a NIC that might answer.
    /// It is due every second, and returns whether such a NIC has been found since the last time.
    pub(super) fn look_for_second_cards(&mut self) -> bool {
        const SECONDS_BETWEEN: u32 = 5;
        let might_answer = |device: &Device| {
            let is_card = match &device.kind {
                None | Some(InfoKind::Bond | InfoKind::Vlan) => true,
                kind => *kind == Some(InfoKind::Veth) && !device.addresses.is_empty(),
            };
            is_card
                && device.has_carrier
                && device.mac.is_some()
                && device.controller.is_none()
                && !self.is_uplink(device)
                && self.uplink_beside(device).is_none()
        };
        if self.second_cards.pause == 0 && self.devices.values().any(might_answer) {
            self.second_cards.pause = SECONDS_BETWEEN;
            let own: Vec<_> = self.node_addresses.iter().copied().filter(IpAddr::is_ipv4).collect();
            for address in own {
                self.probe_for(address);
            }
        }
        self.second_cards.pause = self.second_cards.pause.saturating_sub(1);
        mem::take(&mut self.second_cards.has_news)
    }
}

/// The NICs that have answered ARP for an uplink's address on its link.
#[derive(Default)]
pub(super) struct SecondCards {
    /// Each NIC's MAC address, with that uplink.
    pub(super) uplinks: BTreeMap<Mac, u32>,
    has_news: bool,
    /// Seconds until the link is next asked.
    pause: u32,
}
