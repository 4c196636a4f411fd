//! Rewriting addresses and ports, with their checksums.

use core::{hint::black_box, mem::offset_of};

use blixt_ebpf::{
    Addr, Port,
    checksum::Sum,
    flow::Tuple,
    header::{Ethernet, Icmp, Ipv4, Ipv6, Tcp, UDP, Udp},
    report::Reason,
};
use bytemuck::cast;

use crate::{
    packet::{Kind, Packet},
    skb::Skb,
};

const IP: u32 = Ethernet::LEN;
const ICMP_CHECKSUM: u32 = narrow(offset_of!(Icmp, checksum));

/// Gives a packet the tuple `to` and a hop limit.
#[inline(always)]
pub(crate) fn rewrite(skb: Skb, packet: &Packet, to: &Tuple, hop_limit: u8) -> Result<(), Reason> {
    rewrite_headers(skb, packet, to, hop_limit)?;
    if packet.kind == Kind::Error { rewrite_quote(skb, packet, to) } else { Ok(()) }
}

#[inline(never)]
fn rewrite_headers(skb: Skb, packet: &Packet, to: &Tuple, hop_limit: u8) -> Result<(), Reason> {
    let addresses = readdress(skb, packet, IP, (&to.source, &to.destination), Some(hop_limit))?;
    let at = IP + packet.transport;
    match packet.kind {
        Kind::Transport => {
            let is_udp = to.protocol == UDP;
            let checksum =
                if is_udp { offset_of!(Udp, checksum) } else { offset_of!(Tcp, checksum) };
            let ports = Sum::change(&ports_of(&packet.tuple), &ports_of(to));
            skb.store(at, &ports_of(to))?;
            skb.update_checksum(at + narrow(checksum), addresses, ports, is_udp)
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
    let at = IP + packet.transport;
    let addresses = readdress(skb, packet, at + Icmp::LEN, (&to.destination, &to.source), None)?;
    skb.store(IP + packet.payload, &[to.destination_port, to.source_port])?;
    let ports = Sum::change(&ports_of(&packet.tuple), &ports_of(to));
    // An IPv4 header balances itself. IPv6 addresses are in the card's sum already, and so must
    // their balance be.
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
            let change = Sum::change(&header.source, source)
                .plus(Sum::change(&header.destination, destination));
            // Or else LLVM adds it up after the call below, and keeps all its terms on the stack.
            let change = black_box(change);
            (header.source, header.destination) = (*source, *destination);
            header.hop_limit = hop_limit.unwrap_or(header.hop_limit);
            skb.store_summed(at, header)?;
            Ok(change)
        })
    } else {
        skb.with(at, |header: &mut Ipv4| {
            let new = [source.words()[3], destination.words()[3]];
            let change = Sum::change(&[header.source, header.destination], &new);
            let ttl = hop_limit.unwrap_or(header.ttl);
            let word = |ttl| u32::from(u16::from_ne_bytes([ttl, 0]));
            header.checksum =
                change.plus(Sum::change(&word(header.ttl), &word(ttl))).update(header.checksum);
            ([header.source, header.destination], header.ttl) = (new, ttl);
            skb.store(at, header)?;
            Ok(change)
        })
    }
}

#[inline(always)]
fn ports_of(tuple: &Tuple) -> u32 {
    cast::<[Port; 2], _>([tuple.source_port, tuple.destination_port])
}

#[inline(always)]
#[expect(clippy::cast_possible_truncation, reason = "an offset in a header")]
const fn narrow(offset: usize) -> u32 {
    offset as u32
}
