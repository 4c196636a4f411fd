//! The short way, which nearly every packet takes. tc and XDP both run it.
//!
//! It lets other traffic pass after one glance, and forwards the plain packets of known flows in
//! place. It changes no packet and counts none until it is sure to finish, so anything else can go
//! the long way, through [`request::serve`] or [`reply::serve`], as if it had never been here.
//!
//! Cache misses and calls to the kernel are most of what a packet costs, so the aim is to have few.

use blixt_ebpf::{
    Addr, Tick,
    config::Forwarding,
    flow::Flow,
    header::{Ethernet, Ip, Ipv4, Ipv6},
    host,
    sieve::Bit,
    ticket::Tallies,
};
use bytemuck::Zeroable;

use crate::{
    forward,
    frame::{Action, Exit, Frame, Front},
    kernel::{self, Map},
    maps::{
        self, BACKENDS, ENDPOINTS, FLOWS, PEERS, REPLIES, ROUTES, SCRATCH, SERVED, TALLIES,
        UNPROVEN,
    },
    packet::Packet,
    probe, reply, request,
    rewrite::rewrite_in_place,
    ticket,
};

/// What a hook is there for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Takes {
    /// Requests, replies and probes.
    All,
    Replies,
}

/// Returns `None` if the packet has to go the long way.
#[inline(always)]
pub(crate) fn serve<F: Frame>(frame: F, takes: Takes) -> Option<Action> {
    let front = frame.front();
    match front.at::<Ethernet>(0)?.ether_type {
        Ethernet::IPV4 => serve_ip::<F, Ipv4>(frame, front, takes),
        Ethernet::IPV6 => serve_ip::<F, Ipv6>(frame, front, takes),
        _ => None,
    }
}

/// Whether a glance shows that a frame is neither to nor from an endpoint, nor anything that a hook
/// `takes`. For a hook that has no short way.
#[inline(always)]
pub(crate) fn is_unrelated(frame: impl Frame, takes: Takes) -> bool {
    #[inline(always)]
    fn check<I: Ip>(front: Front, takes: Takes) -> Option<bool> {
        let Glance { may_be_request, may_be_reply, needs_a_closer_look } =
            Glance::at::<I>(front, takes)?;
        Some(!(may_be_request || may_be_reply || needs_a_closer_look || is_to_endpoint::<I>(front)))
    }
    let front = frame.front();
    match front.at::<Ethernet>(0).map(|ethernet| ethernet.ether_type) {
        Some(Ethernet::IPV4) => check::<Ipv4>(front, takes) == Some(true),
        Some(Ethernet::IPV6) => check::<Ipv6>(front, takes) == Some(true),
        _ => false,
    }
}

/// Whether a frame that the short way has let pass may have the tuple of a Direct flow.
#[inline(always)]
pub(crate) fn may_look_direct(frame: impl Frame) -> bool {
    let front = frame.front();
    maps::settings().is_ok_and(|settings| settings.has_served_direct != 0)
        && match front.at::<Ethernet>(0).map(|ethernet| ethernet.ether_type) {
            Some(Ethernet::IPV4) => is_to_endpoint::<Ipv4>(front),
            _ => is_to_endpoint::<Ipv6>(front),
        }
}

#[inline(always)]
fn is_to_endpoint<I: Ip>(front: Front) -> bool {
    front.at::<I>(Ethernet::LEN).is_some_and(|ip| may_be_endpoint(ip.destination()))
}

#[inline(always)]
pub(crate) fn may_be_endpoint(address: Addr) -> bool {
    may_hold(&ENDPOINTS, address)
}

/// What its IP header says of a packet.
struct Glance {
    may_be_request: bool,
    may_be_reply: bool,
    /// Whether it may concern us even if it is neither: as an ICMP error, a solicitation or a probe.
    needs_a_closer_look: bool,
}

impl Glance {
    #[inline(always)]
    fn at<I: Ip>(front: Front, takes: Takes) -> Option<Self> {
        let ip = front.at::<I>(Ethernet::LEN)?;
        Some(Self {
            may_be_request: takes == Takes::All && may_hold(&SERVED, ip.destination()),
            may_be_reply: may_be_endpoint(ip.source()),
            needs_a_closer_look: !ip.speaks_for_itself()
                || takes == Takes::All && probe::may_be(ip),
        })
    }
}

#[inline(always)]
pub(crate) fn may_hold(sieve: &Map<u32, u64>, address: Addr) -> bool {
    let bit = Bit::of(address);
    sieve.get(&bit.word()).is_some_and(|word| word & bit.mask() != 0)
}

#[inline(always)]
fn serve_ip<F: Frame, I: Ip>(frame: F, front: Front, takes: Takes) -> Option<Action> {
    let glance = Glance::at::<I>(front, takes)?;
    if glance.may_be_request
        && let Some(action) = to_backend::<F, I>(frame)
    {
        return Some(action);
    }
    let action = if glance.may_be_reply { to_client::<F, I>(frame)? } else { Action::Pass };
    let is_in_doubt = glance.may_be_request || glance.needs_a_closer_look;
    (action != Action::Pass || !is_in_doubt).then_some(action)
}

/// Reads a plain packet. For IPv4 that is into `room`, which LLVM keeps in registers where it can. For
/// IPv6 that would take too much of the stack.
#[inline(always)]
fn parse<I: Ip>(frame: impl Frame, room: &mut Packet) -> Option<&mut Packet> {
    let packet =
        if size_of::<I>() == size_of::<Ipv4>() { room } else { &mut SCRATCH.get()?.packet };
    packet.parse_plain::<I>(frame).map(|()| packet)
}

#[inline(never)]
fn to_backend<F: Frame, I: Ip>(frame: F) -> Option<Action> {
    let mut room = Packet::zeroed();
    let packet = parse::<I>(frame, &mut room)?;
    // The long way tells the agent that such an address is in use.
    if may_hold(&UNPROVEN, packet.tuple.destination) {
        return None;
    }
    let flow = FLOWS.get_mut(&packet.tuple)?;
    // This also shows that the frame is for this host and on no VLAN, which XDP is not told.
    if !request::hop_of(frame)?.is(&flow.hop) {
        return None;
    }
    let now = kernel::now();
    if flow.is_expired(now) {
        return None;
    }
    if flow.is_handed() {
        return to_peer::<I>(frame, packet, flow, now);
    }
    let ticket = ticket::of(flow)?;
    let (page, line) = Tallies::place(ticket.tally);
    let (route, tallies) = (ROUTES.get(&ticket.route.into())?, TALLIES.get_mut(&page)?);
    if !request::continues(frame, packet, flow, route.node, now) {
        return None;
    }
    let is_a_link = route.ifindex != 0 && route.next_hop != Addr::default();
    let exit = if flow.forwarding == Forwarding::DIRECT {
        Exit { action: frame.aim_on()?, macs: None }
    } else if host::is_source(flow.translated.source) {
        let action = frame.aim_in(maps::settings().ok()?.host_ifindex)?;
        Exit { action, macs: Some([host::MAC, flow.hop.macs[0]]) }
    } else if is_a_link && fits(frame, packet, route.ifindex, || route.mtu) {
        frame.aim_along((ticket.route, route), &flow.translated.destination, now)?
    } else {
        return None;
    };
    request::track(packet, flow, Some(&mut tallies.from_clients[line]), now);
    Some(rewrite_in_place::<I>(frame, packet, Some(&flow.translated), &exit))
}

/// Hands a packet to the node that holds its flow.
#[inline(always)]
fn to_peer<I: Ip>(
    frame: impl Frame,
    packet: &Packet,
    flow: &mut Flow,
    now: Tick,
) -> Option<Action> {
    let backend = BACKENDS.get(&flow.backend)?;
    if !request::continues(frame, packet, flow, backend.node, now) {
        return None;
    }
    let (peer, [_, ours]) = (PEERS.get(&flow.node)?, flow.hop.macs);
    let exit = Exit { action: frame.aim_out(peer.ifindex)?, macs: Some([peer.mac, ours]) };
    flow.idle = backend.idle;
    request::track(packet, flow, None, now);
    Some(rewrite_in_place::<I>(frame, packet, None, &exit))
}

/// Passes a packet that is no reply.
#[inline(never)]
fn to_client<F: Frame, I: Ip>(frame: F) -> Option<Action> {
    let mut room = Packet::zeroed();
    let packet = parse::<I>(frame, &mut room)?;
    let Some(client) = REPLIES.get(&packet.tuple) else { return Some(Action::Pass) };
    let now = kernel::now();
    let flow = reply::known(packet, client, Forwarding::NAT, now)?;
    if flow.is_quarantined(now) {
        return None;
    }
    let (page, line) = Tallies::place(ticket::of(flow)?.tally);
    let (ifindex, tallies) = (flow.hop.ifindex, TALLIES.get_mut(&page)?);
    if flow.is_hop_doubtful(now) || !fits(frame, packet, ifindex, || frame.mtu_of(ifindex)) {
        return None;
    }
    let exit = Exit { action: frame.aim_out(ifindex)?, macs: Some(flow.hop.macs) };
    reply::track(packet, flow, Some(&mut tallies.from_backends[line]), now);
    Some(rewrite_in_place::<I>(frame, packet, Some(&client.reversed()), &exit))
}

/// Whether a packet can go out by a device as it is. The host device takes more than that.
#[inline(always)]
fn fits(frame: impl Frame, packet: &Packet, ifindex: u32, mtu: impl FnOnce() -> u32) -> bool {
    let size = packet.size_on_link(frame);
    maps::settings().is_ok_and(|settings| settings.host_ifindex != ifindex)
        && (size <= forward::SAFE_SIZE || size <= mtu())
}
