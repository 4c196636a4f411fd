//! Finding other NICs on an uplink's link. Linux answers ARP for any of its addresses on any NIC (ARP
//! flux), so packets for the uplink may arrive by them.

use std::collections::BTreeMap;

use blixt_ebpf::Mac;
use rtnetlink::packet_route::link::InfoKind;

use super::Interfaces;
use crate::netlink::Device;

const SECONDS_BETWEEN_PROBES: u32 = 5;

/// The NICs that have answered ARP for an uplink's address on its link.
#[derive(Default)]
pub(super) struct SecondNics {
    /// Each NIC's MAC address, with that uplink.
    pub(super) uplinks: BTreeMap<Mac, u32>,
    /// Seconds until the next probe.
    pause: u32,
}

impl Interfaces {
    /// Sends an ARP probe for the node's own address now and then, if it has a NIC that might answer.
    /// It is due every second, and returns whether such a NIC has been found since the last time.
    pub(super) fn look_for_second_nics(&mut self) -> bool {
        let (uplinks, known) = (self.uplinks(), self.second_nics.uplinks.len());
        for (address, mac) in self.neighbours.receive() {
            let mut others = uplinks.0.iter().filter(|it| it.mac != mac);
            if let Some(uplink) =
                others.find(|it| it.addresses.iter().any(|own| own.addr() == address))
                && self.devices.values().any(|device| device.mac == Some(mac))
            {
                self.second_nics.uplinks.insert(mac, uplink.ifindex);
            }
        }
        let might_answer = |device: &Device| {
            let is_nic = match &device.kind {
                None | Some(InfoKind::Bond | InfoKind::Vlan) => true,
                kind => *kind == Some(InfoKind::Veth) && !device.addresses.is_empty(),
            };
            is_nic
                && device.has_carrier
                && device.mac.is_some()
                && device.controller.is_none()
                && !self.is_uplink(device)
                && self.uplink_beside(device).is_none()
        };
        if self.second_nics.pause == 0 && self.devices.values().any(might_answer) {
            self.second_nics.pause = SECONDS_BETWEEN_PROBES;
            for &address in self.options.node_address.iter().filter(|it| it.is_ipv4()) {
                self.neighbours.probe(&uplinks, address);
            }
        }
        self.second_nics.pause = self.second_nics.pause.saturating_sub(1);
        self.second_nics.uplinks.len() > known
    }
}
