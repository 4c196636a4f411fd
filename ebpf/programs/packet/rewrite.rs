//! Rewriting addresses and ports, with their checksums.

use core::{hint::black_box, mem::offset_of};

use blixt_ebpf::{
    Addr, Mac,
    checksum::Sum,
    flow::Tuple,
    header::{Ethernet, Icmp, Ip, Ipv4, Ipv6, Tcp, UDP, Udp},
    reason::Reason,
};

use super::{Action, Exit, Frame, Kind, Packet, Skb, frame::ChecksumDiff};
use crate::kernel::{narrow, size};

const ICMP_CHECKSUM: u32 = narrow(offset_of!(Icmp, checksum));

/// Gives a packet the tuple `to` and a hop limit.
#[inline(always)]
pub(crate) fn rewrite(skb: Skb, packet: &Packet, to: &Tuple, hop_limit: u8) -> Result<(), Reason> {
    rewrite_headers(skb, packet, to, hop_limit)?;
    if packet.kind == Kind::Error { rewrite_quote(skb, packet, to) } else { Ok(()) }
}

/// Readies a [plain](Packet::parse_plain) packet for its exit, and gives it the tuple `to` if there
/// is one. Returns what is to be done with it.
#[inline(always)]
pub(crate) fn rewrite_in_place<I: Ip>(
    frame: impl Frame,
    packet: &Packet,
    to: Option<&Tuple>,
    exit: &Exit,
) -> Action {
    // The stack counts its own hop.
    let hop_limit = packet.hop_limit - u8::from(exit.action != Action::Pass);
    write::<I>(frame, packet, to, hop_limit, exit.macs).map_or(Action::Drop, |()| exit.action)
}

#[inline(always)]
fn write<I: Ip>(
    frame: impl Frame,
    packet: &Packet,
    to: Option<&Tuple>,
    hop_limit: u8,
    macs: Option<[Mac; 2]>,
) -> Option<()> {
    let (linear, at) = (frame.linear(), Ethernet::LEN + size::<I>());
    if let Some(macs) = macs {
        *linear.at(0)? = macs;
    }
    let Tuple { source, destination, .. } = to.unwrap_or(&packet.tuple);
    let (addresses, whole) =
        linear.at::<I>(Ethernet::LEN)?.readdress(source, destination, hop_limit);
    if let Some(whole) = whole {
        frame.update_complete_checksum(whole);
    }
    let Some(to) = to else { return Some(()) };
    *linear.at(at)? = to.ports();
    let ports = Sum::change(&packet.tuple.ports(), &to.ports());
    let is_udp = to.protocol == UDP;
    frame.update_l4_checksum(&ChecksumDiff {
        offset: at + checksum_offset(is_udp),
        addresses,
        ports,
        is_udp,
    })
}

#[inline(always)]
fn checksum_offset(is_udp: bool) -> u32 {
    narrow(if is_udp { offset_of!(Udp, checksum) } else { offset_of!(Tcp, checksum) })
}

#[inline(never)]
fn rewrite_headers(skb: Skb, packet: &Packet, to: &Tuple, hop_limit: u8) -> Result<(), Reason> {
    let addresses =
        readdress(skb, packet, packet.ip, (&to.source, &to.destination), Some(hop_limit))?;
    let at = packet.ip + packet.transport;
    match packet.kind {
        Kind::Transport => {
            let is_udp = to.protocol == UDP;
            let ports = Sum::change(&packet.tuple.ports(), &to.ports());
            skb.store(at, &to.ports())?;
            skb.update_checksum(at + checksum_offset(is_udp), addresses, ports, is_udp)
        }
        Kind::Error if packet.is_v6 => {
            skb.update_checksum(at + ICMP_CHECKSUM, addresses, Sum::default(), false)
        }
        _ => Ok(()),
    }
}

/// Rewrites the packet that an ICMP error quotes, which went the other way. Its transport checksum
/// is left as it is: it may not be quoted at all, and no receiver can check it against a part.
#[inline(never)]
fn rewrite_quote(skb: Skb, packet: &Packet, to: &Tuple) -> Result<(), Reason> {
    let at = packet.ip + packet.transport;
    let addresses = readdress(skb, packet, at + Icmp::LEN, (&to.destination, &to.source), None)?;
    skb.store(packet.ip + packet.payload, &[to.destination_port, to.source_port])?;
    let ports = Sum::change(&packet.tuple.ports(), &to.ports());
    // An IPv4 header balances itself. IPv6 addresses are in the `CHECKSUM_COMPLETE` sum already,
    // and so must their balance be.
    let unbalanced = if packet.is_v6 { addresses } else { Sum::default() };
    skb.update_checksum(at + ICMP_CHECKSUM, unbalanced, ports, false)
}

/// Sets the addresses of the IP header at `at`, and its hop limit if one is given. Returns what the
/// addresses add to a checksum that covers them.
#[inline(always)]
pub(crate) fn readdress(
    skb: Skb,
    packet: &Packet,
    at: u32,
    (source, destination): (&Addr, &Addr),
    hop_limit: Option<u8>,
) -> Result<Sum, Reason> {
    if packet.is_v6 {
        skb.with(at, |header: &mut Ipv6| {
            let (change, _) =
                header.readdress(source, destination, hop_limit.unwrap_or(header.hop_limit));
            // Or else LLVM adds it up after the call below, and keeps all its terms on the stack.
            let change = black_box(change);
            skb.store_summed(at, header).map(|()| change)
        })
    } else {
        skb.with(at, |header: &mut Ipv4| {
            let (change, _) =
                header.readdress(source, destination, hop_limit.unwrap_or(header.ttl));
            skb.store(at, header).map(|()| change)
        })
    }
}
