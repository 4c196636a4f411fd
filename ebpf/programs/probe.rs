//! Answering the other nodes' probes.

use blixt_ebpf::{
    Mac,
    checksum::Sum,
    header::{Ethernet, Ip, UDP, Udp, pseudo_header},
    peer::{self, Page, Probe, Signed},
    reason::Reason,
};

use crate::{
    kernel::{self, size},
    maps::{self, PAGES},
    packet::{Kind, Packet, Skb},
    slow_path::respond,
    verdict::{DROP, NEXT, REDIRECT},
};

const PAGE_AT: u32 = size::<Udp>() + size::<Probe>();
#[expect(clippy::cast_possible_truncation, reason = "a few hundred bytes")]
const LEN: u16 = (PAGE_AT + size::<Page>()) as u16;

/// Whether a packet has the protocol and the length of a probe.
#[inline(always)]
pub(crate) fn may_be<I: Ip>(ip: &I) -> bool {
    ip.protocol() == UDP && ip.stated_len() == size::<I>() + u32::from(LEN)
}

/// Answers a probe that is for this node and signed with the cluster's key. Anything else is the
/// node's other traffic.
#[inline(always)]
pub(crate) fn serve(skb: Skb, packet: &Packet) -> i32 {
    let is_like_one = packet.tuple.destination_port == peer::PORT
        && packet.tuple.protocol == UDP
        && packet.kind == Kind::Transport
        && packet.len == packet.transport + u32::from(LEN);
    if is_like_one { answer(skb, packet) } else { NEXT }
}

#[inline(never)]
fn answer(skb: Skb, packet: &Packet) -> i32 {
    let Ok(settings) = maps::settings() else { return NEXT };
    let Ok(mut probe) = skb.load::<Probe>(Ethernet::LEN + packet.payload) else { return NEXT };
    let Ok(mac) = skb.load::<Mac>(0) else { return NEXT };
    let is_for_us = probe.kind == Probe::REQUEST && probe.responder == settings.node;
    if !is_for_us || !settings.key.is_set() || probe.signature != signature(&probe, &settings.key) {
        return NEXT;
    }
    let Some(page) = PAGES.get(&{ probe.page }) else { return DROP };
    probe.kind = Probe::REPLY;
    probe.mac = mac;
    probe.is_claiming = kernel::now().is_before(settings.claims_until).into();
    probe.page_signature = page.signature;
    probe.signature = signature(&probe, &settings.key);
    if send(skb, packet, &probe, page).is_ok() { REDIRECT } else { DROP }
}

#[inline(never)]
fn signature(probe: &Probe, key: &blixt_ebpf::sign::Key) -> u64 {
    probe.expected_signature(key)
}

#[inline(always)]
fn send(skb: Skb, packet: &Packet, probe: &Probe, page: &Page) -> Result<(), Reason> {
    let tuple = &packet.tuple;
    let mut udp = Udp {
        source: peer::PORT,
        destination: tuple.source_port,
        length: LEN.to_be(),
        checksum: 0,
    };
    let sum = pseudo_header(tuple.source, tuple.destination, UDP, LEN)
        .plus(Sum::of(&udp))
        .plus(Sum::of(probe));
    udp.checksum = match sum.plus(Sum::from(sum_of(page))).checksum() {
        0 => u16::MAX,
        checksum => checksum,
    };
    let at = respond::start_answer(skb, packet, UDP, LEN).ok_or(Reason::Internal)?.get();
    skb.store(at, &udp)?;
    skb.store(at + size::<Udp>(), probe)?;
    skb.store(at + PAGE_AT, page)?;
    respond::turn_around(skb)
}

#[inline(never)]
fn sum_of(page: &Page) -> u32 {
    Sum::of(page).wide()
}
