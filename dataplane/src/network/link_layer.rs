//! Packet sockets, and the Ethernet and multicast addresses that ARP and NDP use.

use std::{io, net::Ipv6Addr};

use blixt_ebpf::Mac;
use nix::libc;
use socket2::{SockAddr, SockAddrStorage, Socket};

pub(super) const BROADCAST: Mac = Mac([0xff; 6]);

/// The multicast group that solicitations for an address go to.
pub(super) fn solicited_nodes(address: Ipv6Addr) -> Ipv6Addr {
    const PREFIX: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00, 0);
    Ipv6Addr::from_bits(PREFIX.to_bits() | address.to_bits() & 0xff_ffff)
}

/// The MAC address of a multicast group.
pub(super) fn multicast_mac(group: Ipv6Addr) -> Mac {
    let [.., a, b, c, d] = group.octets();
    Mac([0x33, 0x33, a, b, c, d])
}

/// Sends a whole frame by a device.
pub(super) fn send(socket: &Socket, ifindex: u32, frame: &[u8]) -> io::Result<()> {
    socket.send_to_with_flags(frame, &address(ifindex, 0), libc::MSG_DONTWAIT).map(drop)
}

/// The address of a device, and of a protocol on it in network order.
#[expect(unsafe_code, reason = "no library here builds a link-layer socket address")]
pub(super) fn address(ifindex: u32, ether_type: u16) -> SockAddr {
    let mut storage = SockAddrStorage::zeroed();
    // SAFETY: the storage fits any address, and is filled in as the length says.
    unsafe {
        let link = storage.view_as::<libc::sockaddr_ll>();
        link.sll_family = libc::AF_PACKET.try_into().expect("a small constant");
        (link.sll_ifindex, link.sll_protocol) = (ifindex.cast_signed(), ether_type);
        SockAddr::new(storage, size_of::<libc::sockaddr_ll>().try_into().expect("a small size"))
    }
}
