//! Telling a link that an address is now here. The programs answer the link's questions.

use std::{
    collections::BTreeMap,
    io,
    net::{IpAddr, Ipv6Addr},
};

use blixt_ebpf::{
    Addr, Mac,
    header::{Advertisement, Arp, Ethernet, Ipv6},
};
use bytemuck::bytes_of;
use socket2::{Domain, Socket, Type};

use super::link_layer::{self, BROADCAST};

/// How often an address is announced, a second apart, in case one is lost.
const TIMES: u8 = 3;

/// The addresses that this node announces.
pub(crate) struct Announcer {
    socket: Socket,
    claims: BTreeMap<IpAddr, Claim>,
}

struct Claim {
    ifindex: u32,
    mac: Mac,
    times_left: u8,
    /// Holds the membership through which solicitations get past switches and the NIC.
    _membership: Option<Socket>,
}

impl Announcer {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self { socket: Socket::new(Domain::PACKET, Type::RAW, None)?, claims: BTreeMap::new() })
    }

    /// Starts, moves or with `None` ends an address's announcement.
    pub(crate) fn set(&mut self, address: IpAddr, place: Option<(u32, Mac)>) {
        if self.claims.get(&address).map(|claim| (claim.ifindex, claim.mac)) == place {
            return;
        }
        let Some((ifindex, mac)) = place else {
            tracing::info!(%address, "no longer announcing");
            self.claims.remove(&address);
            return;
        };
        tracing::info!(%address, ifindex, "announcing");
        let membership = match address {
            IpAddr::V4(_) => None,
            IpAddr::V6(address) => join(address, ifindex)
                .inspect_err(
                    |error| tracing::warn!(%address, %error, "cannot listen for solicitations"),
                )
                .ok(),
        };
        let mut claim = Claim { ifindex, mac, times_left: TIMES, _membership: membership };
        claim.announce(&self.socket, address);
        self.claims.insert(address, claim);
    }

    /// Starts an address's announcements over.
    pub(crate) fn restart(&mut self, address: IpAddr) {
        if let Some(claim) = self.claims.get_mut(&address) {
            claim.times_left = TIMES;
            claim.announce(&self.socket, address);
        }
    }

    /// Leaves out an address's further announcements, as they would draw clients from a successor.
    pub(crate) fn stop_repeating(&mut self, address: IpAddr) {
        self.claims.entry(address).and_modify(|claim| claim.times_left = 0);
    }

    /// Sends the announcements that are still due.
    pub(crate) fn repeat(&mut self) {
        for (address, claim) in self.claims.iter_mut().filter(|(_, claim)| claim.times_left > 0) {
            claim.announce(&self.socket, *address);
        }
    }
}

impl Claim {
    fn announce(&mut self, socket: &Socket, address: IpAddr) {
        self.times_left -= 1;
        let (target, source) = (Addr::from(address), self.mac);
        let frame = if address.is_ipv4() {
            let ethernet = Ethernet { destination: BROADCAST, source, ether_type: Ethernet::ARP };
            [bytes_of(&ethernet), bytes_of(&Arp::announcement(target, source))].concat()
        } else {
            let ethernet =
                Ethernet { destination: Ipv6::ALL_NODES_MAC, source, ether_type: Ethernet::IPV6 };
            [bytes_of(&ethernet), bytes_of(&Advertisement::new(target, source, None))].concat()
        };
        if let Err(error) = link_layer::send(socket, self.ifindex, &frame) {
            tracing::warn!(%address, %error, "cannot announce");
        }
    }
}

fn join(address: Ipv6Addr, ifindex: u32) -> io::Result<Socket> {
    let socket = Socket::new(Domain::IPV6, Type::DGRAM, None)?;
    socket.join_multicast_v6(&link_layer::solicited_nodes(address), ifindex)?;
    Ok(socket)
}
