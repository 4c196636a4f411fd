//! Asking a link who has an address, by ARP and NDP.
//!
//! That is address conflict detection (RFC 5227, RFC 4862) for an address that this node wants, and
//! for another node's address it shows whether that node is still on the link.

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
use socket2::{Domain, Protocol, SockFilter, Socket, Type};

use super::link_layer::{self, BROADCAST};

/// A question about every address at once, and its answers, must fit.
const BUFFER: usize = 8 << 20;
/// Messages read from a socket in one go, so that a flood of them cannot hold the node.
const BATCH: usize = 16_384;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Question {
    /// The uplink to ask on, and its MAC address.
    pub(crate) place: (u32, Mac),
    pub(crate) target: IpAddr,
    /// This node's address on the link. Without one the question is a probe, which says that this
    /// node wants the target, and makes a host that is about to take it back off.
    pub(crate) sender: Option<IpAddr>,
}

/// The sockets of each uplink that has been asked on.
#[derive(Default)]
pub(crate) struct Detector(BTreeMap<u32, Sockets>);

struct Sockets {
    /// Receives ARP, and sends all.
    packets: Socket,
    /// Receives neighbour advertisements. A node without IPv6 has none.
    advertisements: Option<Socket>,
}

impl Detector {
    /// Sends a question. One that cannot be sent is one that goes unanswered.
    pub(crate) fn ask(&mut self, question: &Question) {
        let (ifindex, _) = question.place;
        let sockets = match self.0.entry(ifindex) {
            Entry::Occupied(sockets) => Ok(sockets.into_mut()),
            Entry::Vacant(place) => Sockets::open(ifindex).map(|sockets| place.insert(sockets)),
        };
        let sent = sockets.and_then(|it| link_layer::send(&it.packets, ifindex, &question.frame()));
        if let Err(error) = sent {
            tracing::debug!(address = %question.target, %error, "cannot ask the link");
        }
    }

    /// The addresses that hosts have answered for or announced since the last call.
    pub(crate) fn hear(&self) -> Vec<(IpAddr, Mac)> {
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
    pub(crate) fn retain(&mut self, is_uplink: impl Fn(u32) -> bool) {
        self.0.retain(|ifindex, _| is_uplink(*ifindex));
    }
}

impl Sockets {
    fn open(ifindex: u32) -> io::Result<Self> {
        let packets = Socket::new(Domain::PACKET, Type::RAW.nonblocking(), None)?;
        packets.bind(&link_layer::address(ifindex, Ethernet::ARP))?;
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

impl Question {
    fn frame(&self) -> Vec<u8> {
        let (_, source) = self.place;
        let IpAddr::V6(target) = self.target else {
            let sender = self.sender.unwrap_or(Ipv4Addr::UNSPECIFIED.into());
            let ethernet = Ethernet { destination: BROADCAST, source, ether_type: Ethernet::ARP };
            let arp = Arp::request(sender.into(), source, self.target.into());
            return [bytes_of(&ethernet), bytes_of(&arp)].concat();
        };
        let group = link_layer::solicited_nodes(target);
        let (from, to) = (self.sender.map(Addr::from).unwrap_or_default(), Addr::v6(group));
        // A probe must not have the option.
        let option = self.sender.map(|_| [&SOURCE_OPTION[..], &source.0].concat());
        let body = [&target.octets()[..], &option.unwrap_or_default()].concat();
        let len = u16::try_from(size_of::<Icmp>() + body.len()).expect("a short message");

        let mut icmp = Icmp { kind: Icmp::V6_SOLICITATION, code: 0, checksum: 0, rest: 0 };
        let words = body.as_chunks().0.iter().map(|word| Sum::of(&u32::from_ne_bytes(*word)));
        let headers = pseudo_header(from, to, ICMPV6, len).plus(Sum::of(&icmp));
        icmp.checksum = words.fold(headers, Sum::plus).checksum();
        let ip = Ipv6 { hop_limit: Advertisement::HOP_LIMIT, ..Ipv6::new(from, to, ICMPV6, len) };
        let destination = link_layer::multicast_mac(group);
        let ethernet = Ethernet { destination, source, ether_type: Ethernet::IPV6 };
        [bytes_of(&ethernet), bytes_of(&ip), bytes_of(&icmp), &body].concat()
    }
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
