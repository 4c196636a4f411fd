//! Turning a packet into the answer to it: a reset, an ICMP error, or an echo reply.

use core::num::NonZeroU32;

use blixt_ebpf::{
    Mac,
    checksum::Sum,
    header::{Ethernet, HOP_LIMIT, ICMP, ICMPV6, Icmp, Ipv4, Ipv6, TCP, Tcp, pseudo_header},
    reason::{Reason, Refusal},
};
use bytemuck::Pod;

use super::forward;
use crate::{
    kernel,
    maps::{self, ICMP_BUDGET},
    packet::{Frame, Kind, Packet, Skb, rewrite::readdress, skb},
    scratch::{QUOTE, SCRATCH},
    verdict::Verdict,
};

/// ICMP errors that one CPU sends in a tick: a thousand a second, as the kernel does.
const ERRORS_PER_TICK: u32 = 100;

/// Tells the sender why its packet was stopped, where that is due. Returns whether it did.
#[inline(never)]
pub(crate) fn refuse(skb: Skb, packet: &Packet, reason: Reason) -> bool {
    if packet.kind != Kind::Transport || !packet.tuple.source.can_be_answered() {
        return false;
    }
    let ((kind, code), (kind_v6, code_v6)) = match reason.refusal(packet.tuple.protocol) {
        None => return false,
        Some(Refusal::Reset) => return !packet.segment.has(Tcp::RST) && reset(skb, packet).is_ok(),
        Some(Refusal::Unreachable) => ((Icmp::UNREACHABLE, 3), (Icmp::V6_UNREACHABLE, 4)),
        Some(Refusal::TooBig) => ((Icmp::UNREACHABLE, 4), (Icmp::V6_TOO_BIG, 0)),
        Some(Refusal::TimeExceeded) => ((Icmp::TIME_EXCEEDED, 0), (Icmp::V6_TIME_EXCEEDED, 0)),
    };
    let (kind, code) = if packet.is_v6 { (kind_v6, code_v6) } else { (kind, code) };
    let header = Icmp { kind, code, checksum: 0, rest: packet.exceeded_mtu.to_be() };
    ICMP_BUDGET.get_mut(&0).is_some_and(|budget| budget.take(kernel::now(), ERRORS_PER_TICK))
        && error(skb, packet, header).is_ok()
}

/// Answers a ping.
#[inline(never)]
pub(crate) fn echo(skb: Skb, packet: &Packet) -> Verdict {
    let answer = || {
        let (source, destination) = (&packet.tuple.source, &packet.tuple.destination);
        if !source.can_be_answered() {
            return Err(Reason::Malformed);
        }
        let at = Ethernet::LEN + packet.transport;
        let request: Icmp = skb.load(at)?;
        let kind = if packet.is_v6 { Icmp::V6_ECHO_REPLY } else { Icmp::ECHO_REPLY };
        let mut reply = Icmp { kind, ..request };
        reply.checksum = Sum::change(&request, &reply).update(request.checksum);
        skb.store(at, &reply)?;
        // Swapping the addresses changes no sum.
        let _ = readdress(skb, packet, Ethernet::LEN, (destination, source), Some(HOP_LIMIT))?;
        send_back(skb)
    };
    answer().map_or_else(Verdict::Stop, |()| Verdict::Redirect)
}

/// Answers as a host does for a connection that it does not have (RFC 9293, 3.10.7.1).
#[inline(always)]
fn reset(skb: Skb, packet: &Packet) -> Result<(), Reason> {
    let (tuple, segment) = (&packet.tuple, &packet.segment);
    let (sequence, acknowledgement) = if segment.has(Tcp::ACK) {
        (segment.acknowledgement, None)
    } else {
        (0, Some(segment.end()))
    };
    let ours = (tuple.destination, tuple.destination_port);
    let header = Tcp::reset(ours, (tuple.source, tuple.source_port), sequence, acknowledgement);
    let at = start_answer(skb, packet, TCP, Tcp::LEN);
    skb.store(at.ok_or(Reason::Internal)?.get(), &header)?;
    send_back(skb)
}

#[inline(always)]
fn error(skb: Skb, packet: &Packet, mut header: Icmp) -> Result<(), Reason> {
    let quoted = u16::try_from(packet.len).map_or(QUOTE, |len| len.min(QUOTE));
    // Cut and then padded, so that the sum below meets only zeros after the packet's end.
    skb.resize(Ethernet::LEN + u32::from(quoted))?;
    skb.resize(Ethernet::LEN + u32::from(QUOTE))?;
    let len = quoted + 8;
    let quote = &mut SCRATCH.get().ok_or(Reason::Internal)?.quote;
    skb.load_into(Ethernet::LEN, quote)?;
    let mut sum = Sum::of(&header).plus(Sum::of(quote));
    if packet.is_v6 {
        sum = sum.plus(pseudo_header(packet.tuple.source, packet.tuple.destination, ICMPV6, len));
    }
    header.checksum = sum.checksum();
    let protocol = if packet.is_v6 { ICMPV6 } else { ICMP };
    let at = start_answer(skb, packet, protocol, len).ok_or(Reason::Internal)?.get();
    skb.resize(at + Icmp::LEN + u32::from(QUOTE))?;
    skb.store(at, &header)?;
    skb.store(at + Icmp::LEN, quote)?;
    skb.resize(at + u32::from(len))?;
    send_back(skb)
}

/// Replaces the packet by one to its sender with room for `len` bytes, and returns where they go.
#[inline(never)]
pub(crate) fn start_answer(
    skb: Skb,
    packet: &Packet,
    protocol: u8,
    len: u16,
) -> Option<NonZeroU32> {
    #[inline(always)]
    fn start<H: Pod>(skb: Skb, header: &H, end: u32, len: u16) -> Option<NonZeroU32> {
        skb.reuse(end + u32::from(len)).and_then(|()| skb.store(Ethernet::LEN, header)).ok()?;
        NonZeroU32::new(end)
    }
    let (ours, theirs) = (packet.tuple.destination, packet.tuple.source);
    if packet.is_v6 {
        start(skb, &Ipv6::new(ours, theirs, protocol, len), Ethernet::LEN + Ipv6::LEN, len)
    } else {
        start(skb, &Ipv4::new(ours, theirs, protocol, len), Ethernet::LEN + Ipv4::LEN, len)
    }
}

/// Sends the packet to the sender of the one that it answers.
#[inline(always)]
fn send_back(skb: Skb) -> Result<(), Reason> {
    let ifindex = skb.ifindex();
    if ifindex == maps::settings()?.host_ifindex {
        return forward::to_host(skb, ifindex);
    }
    skb.set_translated(true);
    if skb.is_from_peer() {
        skb::redirect_routed(ifindex);
        return Ok(());
    }
    turn_around(skb)
}

/// Sends the frame back to the MAC address that it came from.
#[inline(always)]
pub(crate) fn turn_around(skb: Skb) -> Result<(), Reason> {
    let [ours, theirs]: [Mac; 2] = skb.load(0)?;
    skb::redirect_out(skb.ifindex());
    skb.store(0, &[theirs, ours])
}
