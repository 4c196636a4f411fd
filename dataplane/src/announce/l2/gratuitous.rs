//! Telling a link that an address is now here, by gratuitous ARP or unsolicited neighbour
//! advertisements.

use std::{
    collections::BTreeMap,
    io,
    net::{IpAddr, Ipv6Addr},
};

use blixt_ebpf::Mac;
use socket2::{Domain, Socket, Type};

use crate::packet::{self, Neighbours};

/// How often an address is announced, a second apart, in case one is lost.
const TIMES: u8 = 3;

/// The addresses that this node announces.
#[derive(Default)]
pub(crate) struct Announcements {
    pub(crate) neighbours: Neighbours,
    current: BTreeMap<IpAddr, Announcement>,
}

struct Announcement {
    /// The uplink, and its MAC address.
    place: (u32, Mac),
    times_left: u8,
    /// Stays in the solicited-node multicast group, so that switches and the NIC let solicitations
    /// through.
    _group: Option<Socket>,
}

impl Announcements {
    /// Starts, moves or with `None` ends an address's announcement.
    pub(crate) fn set(&mut self, address: IpAddr, place: Option<(u32, Mac)>) {
        if self.current.get(&address).map(|it| it.place) == place {
            return;
        }
        let Some(place @ (ifindex, _)) = place else {
            tracing::info!(%address, "no longer announcing");
            self.current.remove(&address);
            return;
        };
        tracing::info!(%address, ifindex, "announcing");
        let warn = |error: &_| tracing::warn!(%address, %error, "cannot listen for solicitations");
        let group = match address {
            IpAddr::V4(_) => None,
            IpAddr::V6(address) => join(address, ifindex).inspect_err(warn).ok(),
        };
        self.current.insert(address, Announcement { place, times_left: 0, _group: group });
        self.restart(address);
    }

    /// Starts an address's announcements over.
    pub(super) fn restart(&mut self, address: IpAddr) {
        if let Some(announcement) = self.current.get_mut(&address) {
            announcement.times_left = TIMES - 1;
            self.neighbours.announce(announcement.place, address);
        }
    }

    /// Leaves out an address's further announcements, as they would draw clients from a successor.
    pub(super) fn stop_repeating(&mut self, address: IpAddr) {
        self.current.entry(address).and_modify(|announcement| announcement.times_left = 0);
    }

    /// Sends the announcements that are still due.
    pub(super) fn repeat(&mut self) {
        for (address, announcement) in self.current.iter_mut().filter(|(_, it)| it.times_left > 0) {
            announcement.times_left -= 1;
            self.neighbours.announce(announcement.place, *address);
        }
    }
}

fn join(address: Ipv6Addr, ifindex: u32) -> io::Result<Socket> {
    let socket = Socket::new(Domain::IPV6, Type::DGRAM, None)?;
    socket.join_multicast_v6(&packet::solicited_nodes(address), ifindex)?;
    Ok(socket)
}
