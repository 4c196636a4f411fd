//! Sending and receiving ARP and NDP on the uplinks. Requests from other hosts are answered in eBPF.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    io::{self, Read},
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    num::NonZeroU32,
};

use blixt_ebpf::{
    Addr, Mac,
    checksum::Sum,
    header::{Advertisement, Arp, Ethernet, ICMPV6, Icmp, Ipv6, pseudo_header},
};
use bytemuck::{bytes_of, cast, try_pod_read_unaligned};
use nix::{
    libc,
    sys::socket::{setsockopt, sockopt},
};
use socket2::{Domain, Protocol, SockAddr, SockAddrStorage, SockFilter, Socket, Type};

use crate::uplinks::{Uplink, Uplinks};

const BROADCAST: Mac = Mac([0xff; 6]);
/// A probe for every address at once, and its answers, must fit.
const BUFFER: usize = 8 << 20;
/// Messages read from a socket in one go, so that a flood of them cannot stall the reader.
const BATCH: usize = 16_384;

/// The sockets of each uplink that has been sent on. Each part of the agent has its own.
#[derive(Default)]
pub(crate) struct Neighbours(BTreeMap<u32, Sockets>);

struct Sockets {
    /// Receives ARP, and sends all.
    packets: Socket,
    /// Receives neighbour advertisements. A node without IPv6 has none.
    advertisements: Option<Socket>,
}

impl Neighbours {
    /// Asks whether any host has `target`, and makes one that is about to take it back off. This is
    /// an ARP probe (RFC 5227), or duplicate address detection (DAD, RFC 4862).
    pub(crate) fn probe(&mut self, uplinks: &Uplinks, target: IpAddr) {
        uplinks.for_announcing(target).inspect(|uplink| self.ask(uplink, None, target));
    }

    /// Asks for a neighbour's MAC address, to see whether it is still on the link.
    pub(crate) fn solicit(&mut self, uplink: &Uplink, target: IpAddr) {
        let own = uplink.addresses.iter().filter(|it| it.addr().is_ipv4() == target.is_ipv4());
        if let Some(sender) = own.min_by_key(|it| !it.contains(&target)) {
            self.ask(uplink, Some(sender.addr()), target);
        }
    }

    /// Sends a gratuitous ARP, or an unsolicited neighbour advertisement.
    pub(crate) fn announce(&mut self, (ifindex, source): (u32, Mac), address: IpAddr) {
        let frame = if address.is_ipv4() {
            request(source, Some(address), address)
        } else {
            let ethernet =
                Ethernet { destination: Ipv6::ALL_NODES_MAC, source, ether_type: Ethernet::IPV6 };
            [bytes_of(&ethernet), bytes_of(&Advertisement::new(address.into(), source, None))]
                .concat()
        };
        if let Err(error) = self.send(ifindex, &frame) {
            tracing::warn!(%address, %error, "cannot announce");
        }
    }

    /// A request that cannot be sent is one that goes unanswered.
    fn ask(&mut self, uplink: &Uplink, sender: Option<IpAddr>, target: IpAddr) {
        if let Err(error) = self.send(uplink.ifindex, &request(uplink.mac, sender, target)) {
            tracing::debug!(address = %target, %error, "cannot send ARP or NDP");
        }
    }

    fn send(&mut self, ifindex: u32, frame: &[u8]) -> io::Result<()> {
        let sockets = match self.0.entry(ifindex) {
            Entry::Occupied(sockets) => sockets.into_mut(),
            Entry::Vacant(place) => place.insert(Sockets::open(ifindex)?),
        };
        let to = link_address(ifindex, 0);
        sockets.packets.send_to(frame, &to).map(drop)
    }

    /// The addresses that hosts have answered for or announced since the last call.
    pub(crate) fn receive(&self) -> Vec<(IpAddr, Mac)> {
        let read = |mut socket: &Socket, parse: fn(&[u8]) -> Option<(IpAddr, Mac)>| {
            let mut message = [0; 128];
            let next = |_| socket.read(&mut message).ok().map(|len| parse(&message[..len]));
            (0..BATCH).map_while(next).flatten().collect::<Vec<_>>()
        };
        let both = |Sockets { packets, advertisements }: &Sockets| {
            let v6 = advertisements.as_ref().map(|socket| read(socket, parse_advertisement));
            read(packets, parse_arp).into_iter().chain(v6.unwrap_or_default())
        };
        self.0.values().flat_map(both).collect()
    }

    /// Closes the sockets of the other devices.
    pub(crate) fn retain(&mut self, uplinks: &Uplinks) {
        self.0.retain(|ifindex, _| uplinks.get(*ifindex).is_some());
    }
}

impl Sockets {
    fn open(ifindex: u32) -> io::Result<Self> {
        let packets = Socket::new(Domain::PACKET, Type::RAW.nonblocking(), None)?;
        packets.bind(&link_address(ifindex, Ethernet::ARP))?;
        setsockopt(&packets, sockopt::SndBufForce, &BUFFER)?;
        setsockopt(&packets, sockopt::RcvBufForce, &BUFFER)?;
        let v6 = Socket::new(Domain::IPV6, Type::RAW.nonblocking(), Some(Protocol::ICMPV6)).ok();
        if let Some(socket) = &v6 {
            socket.attach_filter(&advertisements_from_the_link())?;
            socket.bind_device_by_index_v6(NonZeroU32::new(ifindex))?;
            setsockopt(socket, sockopt::RcvBufForce, &BUFFER)?;
        }
        Ok(Self { packets, advertisements: v6 })
    }
}

/// A classic BPF filter for ICMPv6, which checks the type and the hop limit.
fn advertisements_from_the_link() -> [SockFilter; 6] {
    const LOAD_BYTE: u16 = 0x30;
    const SKIP_UNLESS: u16 = 0x15;
    const RETURN: u16 = 0x06;
    [
        SockFilter::new(LOAD_BYTE, 0, 0, 0),
        SockFilter::new(SKIP_UNLESS, 0, 3, Icmp::V6_ADVERTISEMENT.into()),
        SockFilter::new(LOAD_BYTE, 0, 0, (libc::SKF_NET_OFF + 7).cast_unsigned()),
        SockFilter::new(SKIP_UNLESS, 0, 1, Advertisement::HOP_LIMIT.into()),
        SockFilter::new(RETURN, 0, 0, u32::MAX),
        SockFilter::new(RETURN, 0, 0, 0),
    ]
}

/// The types of the NDP options that carry a MAC address, each with its length in words of eight.
const SOURCE_OPTION: [u8; 2] = [1, 1];
const TARGET_OPTION: [u8; 2] = [2, 1];

/// An ARP request or a neighbour solicitation.
fn request(source: Mac, sender: Option<IpAddr>, target: IpAddr) -> Vec<u8> {
    let IpAddr::V6(target) = target else {
        let sender = sender.unwrap_or(Ipv4Addr::UNSPECIFIED.into());
        let ethernet = Ethernet { destination: BROADCAST, source, ether_type: Ethernet::ARP };
        let arp = Arp::request(sender.into(), source, target.into());
        return [bytes_of(&ethernet), bytes_of(&arp)].concat();
    };
    let group = solicited_nodes(target);
    let (from, to) = (sender.map(Addr::from).unwrap_or_default(), Addr::v6(group));
    // A probe must not have the option.
    let option = sender.map(|_| [&SOURCE_OPTION[..], &source.0].concat());
    let body = [&target.octets()[..], &option.unwrap_or_default()].concat();
    let len = u16::try_from(size_of::<Icmp>() + body.len()).expect("a short message");

    let mut icmp = Icmp { kind: Icmp::V6_SOLICITATION, code: 0, checksum: 0, rest: 0 };
    let words = body.as_chunks().0.iter().map(|word| Sum::of(&u32::from_ne_bytes(*word)));
    let headers = pseudo_header(from, to, ICMPV6, len).plus(Sum::of(&icmp));
    icmp.checksum = words.fold(headers, Sum::plus).checksum();
    let ip = Ipv6 { hop_limit: Advertisement::HOP_LIMIT, ..Ipv6::new(from, to, ICMPV6, len) };
    let destination = multicast_mac(group);
    let ethernet = Ethernet { destination, source, ether_type: Ethernet::IPV6 };
    [bytes_of(&ethernet), bytes_of(&ip), bytes_of(&icmp), &body].concat()
}

fn parse_arp(frame: &[u8]) -> Option<(IpAddr, Mac)> {
    let arp = frame.get(size_of::<Ethernet>()..)?.get(..size_of::<Arp>())?;
    let Arp { kind, sender, sender_mac, .. } = try_pod_read_unaligned(arp).ok()?;
    [Arp::REQUEST, Arp::REPLY].contains(&kind).then(|| (Addr::v4(cast(sender)).into(), sender_mac))
}

fn parse_advertisement(message: &[u8]) -> Option<(IpAddr, Mac)> {
    let (target, options) = message.get(size_of::<Icmp>()..)?.split_first_chunk::<16>()?;
    let mac = options.as_chunks::<8>().0.iter().find_map(|it| it.strip_prefix(&TARGET_OPTION))?;
    Some((Ipv6Addr::from(*target).into(), Mac(mac.try_into().ok()?)))
}

/// The multicast group that solicitations for an address go to.
pub(crate) fn solicited_nodes(address: Ipv6Addr) -> Ipv6Addr {
    const PREFIX: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00, 0);
    Ipv6Addr::from_bits(PREFIX.to_bits() | address.to_bits() & 0xff_ffff)
}

/// The MAC address of a multicast group.
fn multicast_mac(group: Ipv6Addr) -> Mac {
    let [.., a, b, c, d] = group.octets();
    Mac([0x33, 0x33, a, b, c, d])
}

/// The address of a device, and of a protocol on it in network order.
#[expect(unsafe_code, reason = "no library here builds a link-layer socket address")]
fn link_address(ifindex: u32, ether_type: u16) -> SockAddr {
    let mut storage = SockAddrStorage::zeroed();
    // SAFETY: the storage fits any address, and is filled in as the length says.
    unsafe {
        let link = storage.view_as::<libc::sockaddr_ll>();
        link.sll_family = libc::AF_PACKET.try_into().expect("a small constant");
        (link.sll_ifindex, link.sll_protocol) = (ifindex.cast_signed(), ether_type);
        SockAddr::new(storage, size_of::<libc::sockaddr_ll>().try_into().expect("a small size"))
    }
}
