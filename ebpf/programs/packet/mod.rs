//! Parsing a packet, after which IPv4 and IPv6 look alike. The submodules rewrite and redirect it.

pub(crate) mod fib;
mod frame;
mod next_hop;
pub(crate) mod rewrite;
pub(crate) mod skb;
mod xdp;

use blixt_ebpf::{
    Addr, Port,
    checksum::Sum,
    flow::{Segment, Tuple},
    header::{Ethernet, Extension, ICMP, ICMPV6, Icmp, Ip, Ipv4, Ipv6, TCP, Tcp, UDP, Udp},
    reason::Reason,
};
use bytemuck::Zeroable;

pub(crate) use self::{
    frame::{Action, Exit, Frame, Linear},
    skb::Skb,
    xdp::Xdp,
};
use crate::kernel::size;

/// Every link carries packets of this size, so they need no MTU check.
pub(crate) const SAFE_SIZE: u32 = 576;
/// IPv6 extension headers that may come before the transport header.
const EXTENSIONS: u32 = 6;

#[derive(Clone, Copy, PartialEq, Eq, Zeroable)]
#[repr(u8)]
pub(crate) enum Kind {
    /// Only the addresses can be relied on.
    Malformed = 0,
    /// TCP or UDP with its header.
    Transport,
    /// A fragment of TCP or UDP other than the first, which has been given the ports of that.
    LaterFragment,
    /// The same, while its ports are not known.
    OrphanFragment,
    /// An ICMP error about TCP or UDP.
    Error,
    /// An ICMP echo request.
    Echo,
    /// An IPv6 neighbour solicitation.
    Solicitation,
    /// An IPv6 neighbour advertisement.
    Advertisement,
    /// Anything else that is well formed.
    Other,
}

/// What is known of a packet. Offsets count from its IP header.
#[derive(Zeroable)]
pub(crate) struct Packet {
    /// For an ICMP error, the reverse of the tuple that it quotes: the tuple of the packets that
    /// travel the same way.
    pub(crate) tuple: Tuple,
    /// Zero for anything but TCP.
    pub(crate) segment: Segment,
    /// Where the IP header is in the frame.
    pub(crate) ip: u32,
    /// The length of the IP packet.
    pub(crate) len: u32,
    /// Where the transport header starts.
    pub(crate) transport: u32,
    /// Where its payload starts; for an ICMP error, where the quoted ports are.
    pub(crate) payload: u32,
    /// The identification that the fragments of one datagram share.
    pub(crate) datagram: u32,
    /// The MTU that it was found too big for.
    pub(crate) exceeded_mtu: u32,
    pub(crate) kind: Kind,
    pub(crate) hop_limit: u8,
    pub(crate) is_v6: bool,
    pub(crate) is_fragment: bool,
    pub(crate) may_fragment: bool,
}

impl Packet {
    /// Whether it belongs to a TCP or UDP flow, whose tuple is known.
    #[inline(always)]
    pub(crate) fn has_ports(&self) -> bool {
        matches!(self.kind, Kind::Transport | Kind::LaterFragment | Kind::Error)
    }

    /// Gives the packet an Ethernet header if it came without one, as it needs to be sent on.
    #[inline(always)]
    pub(crate) fn ensure_ethernet(&mut self, skb: Skb) -> Result<(), Reason> {
        if self.ip == 0 {
            skb.push_ethernet()?;
            self.ip = Ethernet::LEN;
        }
        Ok(())
    }

    /// The TCP header's part in the flow; `None` for UDP.
    #[inline(always)]
    pub(crate) fn tcp(&self) -> Option<&Segment> {
        (self.tuple.protocol == TCP).then_some(&self.segment)
    }

    /// Its size as an IP packet, or that of each segment if it is a GSO packet.
    #[inline(always)]
    pub(crate) fn size_on_link(&self, frame: impl Frame) -> u32 {
        match frame.segment_size() {
            0 => self.len,
            segment => self.payload + segment,
        }
    }

    /// Reads a plain packet where it lies: whole TCP or UDP, with no IP options and a hop left.
    /// `None` for any other.
    #[inline(always)]
    pub(crate) fn parse_plain<I: Ip>(&mut self, frame: impl Frame) -> Option<()> {
        let (linear, at) = (frame.linear(), Ethernet::LEN + size::<I>());
        let ip = linear.at::<I>(Ethernet::LEN).filter(|ip| ip.is_plain() && ip.hop_limit() > 1)?;
        // It may have held another packet.
        (self.segment.flags, self.is_fragment) = (0, false);
        self.tuple.source = ip.source();
        self.tuple.destination = ip.destination();
        self.tuple.protocol = ip.protocol();
        self.hop_limit = ip.hop_limit();
        (self.transport, self.payload) = (size::<I>(), size::<I>());
        self.measure(frame, Ethernet::LEN, ip).ok()?;
        let (kind, checksum) = match ip.protocol() {
            TCP => linear.at::<Tcp>(at).map(|tcp| (self.read_tcp(tcp), tcp.checksum))?,
            UDP => linear.at::<Udp>(at).map(|udp| (self.read_udp(*udp), udp.checksum))?,
            _ => return None,
        };
        self.kind = kind.ok()?;
        (self.payload <= self.len && frame.can_update_checksum(self, checksum)).then_some(())
    }

    /// Reads any packet, whose IP header starts at `ip`. Returns false if it is not IP.
    #[inline(never)]
    pub(crate) fn parse(&mut self, skb: Skb, ip: u32) -> bool {
        *self = Self { ip, ..Self::zeroed() };
        let kind = match skb.ether_type() {
            Ethernet::IPV4 => self.ipv4(skb, ip),
            Ethernet::IPV6 => self.ipv6(skb, ip),
            _ => return false,
        };
        self.kind = kind.unwrap_or(Kind::Malformed);
        true
    }

    #[inline(always)]
    fn ipv4(&mut self, skb: Skb, ip: u32) -> Result<Kind, Reason> {
        let header: Ipv4 = skb.load(ip)?;
        let fragment = u16::from_be(header.fragment);
        self.tuple.source = Addr::v4(header.source);
        self.tuple.destination = Addr::v4(header.destination);
        self.tuple.protocol = header.protocol;
        self.transport = header.header_length();
        self.hop_limit = header.ttl;
        self.datagram = header.id.into();
        self.is_fragment = fragment & (Ipv4::MORE_FRAGMENTS | Ipv4::OFFSET) != 0;
        self.may_fragment = fragment & Ipv4::DONT_FRAGMENT == 0;
        // With options the sum is left to the receiver: a wrong one stays wrong through rewriting.
        let sound = match header.version_and_length {
            Ipv4::PLAIN => Sum::of(&header).checksum() == 0,
            other => (0x46..=0x4f).contains(&other),
        };
        require(sound)?;
        self.measure(skb, ip, &header)?;
        self.upper_layer(skb, ip, fragment & Ipv4::OFFSET != 0)
    }

    #[inline(always)]
    fn ipv6(&mut self, skb: Skb, ip: u32) -> Result<Kind, Reason> {
        let header: Ipv6 = skb.load(ip)?;
        self.is_v6 = true;
        // A wrapped IPv4 address must not reach that family's listeners and flows.
        require(!header.destination.is_v4())?;
        self.tuple.source = header.source;
        self.tuple.destination = header.destination;
        self.hop_limit = header.hop_limit;
        require(u32::from_be(header.version_and_flow) >> 28 == 6 && !header.source.is_v4())?;
        self.measure(skb, ip, &header)?;
        let chain = Chain::walk(skb, ip, header.next_header)?;
        self.tuple.protocol = chain.protocol;
        self.transport = chain.end;
        self.datagram = chain.datagram;
        self.is_fragment = chain.fragment != 0;
        self.upper_layer(skb, ip, chain.is_later_fragment())
    }

    /// Takes the length from an IP header, in which a BIG TCP packet above 64 KiB has zero.
    #[inline(always)]
    fn measure<I: Ip>(&mut self, frame: impl Frame, ip: u32, header: &I) -> Result<(), Reason> {
        let available = frame.len().wrapping_sub(ip);
        let unstated = header.stated_len() == I::UNCOUNTED && frame.segment_size() != 0;
        self.len = if unstated { available } else { header.stated_len() };
        require(self.len <= available)
    }

    #[inline(always)]
    fn upper_layer(&mut self, skb: Skb, ip: u32, is_later_fragment: bool) -> Result<Kind, Reason> {
        let at = ip + self.transport;
        let icmp = if self.is_v6 { ICMPV6 } else { ICMP };
        self.payload = self.transport;
        let kind = match self.tuple.protocol {
            TCP | UDP if is_later_fragment => Kind::OrphanFragment,
            TCP => self.read_tcp(&skb.load(at)?)?,
            UDP => self.read_udp(skb.load(at)?)?,
            protocol if protocol == icmp && !self.is_fragment => self.read_icmp(skb, at)?,
            _ => Kind::Other,
        };
        require(self.payload <= self.len)?;
        Ok(kind)
    }

    #[inline(always)]
    fn read_tcp(&mut self, header: &Tcp) -> Result<Kind, Reason> {
        (self.tuple.source_port, self.tuple.destination_port) = (header.source, header.destination);
        let words = u32::from(header.data_offset >> 4);
        self.payload += words * 4;
        self.segment = Segment {
            sequence: u32::from_be(header.sequence),
            acknowledgement: u32::from_be(header.acknowledgement),
            len: self.len.wrapping_sub(self.payload),
            flags: header.flags,
        };
        require(words >= 5).map(|()| Kind::Transport)
    }

    #[inline(always)]
    fn read_udp(&mut self, header: Udp) -> Result<Kind, Reason> {
        (self.tuple.source_port, self.tuple.destination_port) = (header.source, header.destination);
        self.payload += 8;
        let len = u32::from(u16::from_be(header.length));
        let fits = self.is_fragment || self.transport + len <= self.len;
        require(len >= 8 && fits).map(|()| Kind::Transport)
    }

    #[inline(always)]
    fn read_icmp(&mut self, skb: Skb, at: u32) -> Result<Kind, Reason> {
        let header: Icmp = skb.load(at)?;
        self.payload += Icmp::LEN;
        match (self.is_v6, header.kind) {
            (false, Icmp::ECHO) | (true, Icmp::V6_ECHO) => Ok(Kind::Echo),
            (true, Icmp::V6_SOLICITATION) if header.code == 0 => Ok(Kind::Solicitation),
            (true, Icmp::V6_ADVERTISEMENT) if header.code == 0 => Ok(Kind::Advertisement),
            (false, Icmp::UNREACHABLE | Icmp::TIME_EXCEEDED | Icmp::PARAMETER_PROBLEM)
            | (true, Icmp::V6_UNREACHABLE..=Icmp::V6_PARAMETER_PROBLEM) => {
                self.read_quote(skb, at + Icmp::LEN)
            }
            _ => Ok(Kind::Other),
        }
    }

    /// Reads the packet that an ICMP error quotes at `ip`.
    #[inline(always)]
    fn read_quote(&mut self, skb: Skb, ip: u32) -> Result<Kind, Reason> {
        let (sender, receiver, protocol, transport, is_later_fragment) = if self.is_v6 {
            let header: Ipv6 = skb.load(ip)?;
            let (source, destination) = (header.source, header.destination);
            let chain = Chain::walk(skb, ip, header.next_header)?;
            (source, destination, chain.protocol, chain.end, chain.is_later_fragment())
        } else {
            let header: Ipv4 = skb.load(ip)?;
            let (source, destination) = (Addr::v4(header.source), Addr::v4(header.destination));
            let is_later = u16::from_be(header.fragment) & Ipv4::OFFSET != 0;
            require(header.header_length() >= Ipv4::LEN)?;
            (source, destination, header.protocol, header.header_length(), is_later)
        };
        if is_later_fragment || !matches!(protocol, TCP | UDP) {
            return Ok(Kind::Other);
        }
        require(sender == self.tuple.destination)?;
        let [sender_port, receiver_port]: [Port; 2] = skb.load(ip + transport)?;
        self.tuple = Tuple::new(protocol, (receiver, receiver_port), (sender, sender_port));
        self.payload += transport;
        Ok(Kind::Error)
    }
}

/// What a chain of IPv6 extension headers says.
struct Chain {
    /// Where it ends, from the start of the IPv6 header.
    end: u32,
    datagram: u32,
    /// The offset and "more" flag of its fragment header, in host order; zero without one.
    fragment: u16,
    protocol: u8,
}

impl Chain {
    #[inline(always)]
    fn walk(skb: Skb, ip: u32, protocol: u8) -> Result<Self, Reason> {
        let mut chain = Self { end: Ipv6::LEN, datagram: 0, fragment: 0, protocol };
        for _ in 0..=EXTENSIONS {
            if !Ipv6::is_extension(chain.protocol) || chain.is_later_fragment() {
                return Ok(chain);
            }
            let header: Extension = skb.load(ip + chain.end)?;
            if chain.protocol == Ipv6::FRAGMENT {
                const RESERVED: u16 = 0b110;
                chain.fragment = u16::from_be(header.fragment) & !RESERVED;
                chain.datagram = header.id;
                chain.end += 8;
            } else {
                chain.end += 8 + u32::from(header.length) * 8;
            }
            chain.protocol = header.next_header;
        }
        Err(Reason::Malformed)
    }

    #[inline(always)]
    fn is_later_fragment(&self) -> bool {
        self.fragment >> 3 != 0
    }
}

#[inline(always)]
fn require(condition: bool) -> Result<(), Reason> {
    if condition { Ok(()) } else { Err(Reason::Malformed) }
}
