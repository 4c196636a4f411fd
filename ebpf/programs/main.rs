//! Blixt's kernel programs: parse, look up, rewrite, forward.
//!
//! ```text
//!  client ── uplink ──┐                    ┌── backend, tunnel, uplink ── endpoint
//!                     ├─ request ─► reply ─┤
//!  the node ── host ──┘                    └── host ── the stack ── endpoint on the node
//! ```
//!
//! Each program first tries the short way, in [`express`]. XDP has no other.
//!
//! A program and the functions that it calls share 512 bytes of stack, and a function returns one
//! register. So large values are in [`scratch`], and steps are inlined, except the large ones that
//! run one after the other and can thus use the same stack. Linux 6.1 rounds each frame up to 32
//! bytes, and newer kernels may allow more in all: `make test-vm` is the judge.

#![no_std]
#![no_main]
#![feature(core_intrinsics)]
#![expect(internal_features, reason = "atomic addition has no stable form on this target")]
#![expect(clippy::inline_always, reason = "see above")]

mod choose;
mod direct;
mod express;
mod flows;
mod forward;
mod fragment;
mod frame;
mod host_stack;
mod kernel;
mod maps;
mod neighbour;
mod next_hop;
mod packet;
mod port;
mod ports;
mod probe;
mod remap;
mod reply;
mod report;
mod request;
mod respond;
mod rewrite;
mod route;
mod scratch;
mod skb;
mod split;
mod ticket;
mod xdp;

use aya_ebpf::{
    bindings::xdp_action,
    macros::{classifier, xdp},
    programs::{TcContext, XdpContext},
};
use blixt_ebpf::{config::Forwarding, flow::Tuple, header::Ethernet, report::Reason};

use crate::{
    express::Takes,
    frame::Action,
    packet::{Kind, Packet},
    skb::Skb,
    xdp::Xdp,
};

/// What becomes of a packet.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    /// It goes on to the next program, and then to the stack.
    Pass,
    /// A redirect has been set up.
    Redirect,
    /// It goes no further, though its sender may be told.
    Stop(Reason),
}

impl From<Reason> for Verdict {
    fn from(reason: Reason) -> Self {
        Self::Stop(reason)
    }
}

// tcx and the older tc agree on these.
const NEXT: i32 = -1;
const DROP: i32 = 2;
const REDIRECT: i32 = 7;

#[inline(always)]
fn tc_code(action: Action) -> i32 {
    match action {
        Action::Pass => NEXT,
        Action::Drop => DROP,
        Action::Redirect | Action::Bounce => REDIRECT,
    }
}

/// In the driver of an uplink: forwards what goes the short way, and leaves the rest to tc.
#[xdp(frags)]
fn blixt_xdp(context: XdpContext) -> u32 {
    match express::serve(Xdp::new(context), Takes::All) {
        None | Some(Action::Pass) => xdp_action::XDP_PASS,
        Some(Action::Drop) => xdp_action::XDP_DROP,
        Some(Action::Redirect) => xdp_action::XDP_REDIRECT,
        Some(Action::Bounce) => xdp_action::XDP_TX,
    }
}

/// At the ingress of a device that clients reach: serves requests, replies, probes, ARP and NDP.
#[classifier]
fn blixt_uplink(context: TcContext) -> i32 {
    let skb = Skb::new(context);
    // A tagged frame comes by again, on its VLAN's device.
    if skb.is_tagged() {
        return NEXT;
    }
    // It would outlast a veth from another namespace.
    skb.set_translated(false);
    if skb.is_for_this_host()
        && let Some(action) = express::serve(skb, Takes::All)
        && (action != Action::Pass || skb.is_translated() || !express::may_look_direct(skb))
    {
        return tc_code(action);
    }
    if skb.ether_type() == Ethernet::ARP {
        return neighbour::answer_arp(skb);
    }
    let Some(packet) = Packet::of(skb, Ethernet::LEN) else { return NEXT };
    if matches!(packet.kind, Kind::Solicitation | Kind::Advertisement) {
        return neighbour::serve_ndp(skb, packet);
    }
    if !skb.is_for_this_host() {
        return NEXT;
    }
    fragment::follow_unordered(skb, packet);
    let mut code = serve(skb, packet);
    if code == NEXT && !skb.is_translated() {
        code = serve_other(skb, packet, Forwarding::DIRECT);
    }
    if code == NEXT { probe::serve(skb, packet) } else { code }
}

/// At the ingress of a bridged uplink's port, or of a second card on an uplink's link.
#[classifier]
fn blixt_port(context: TcContext) -> i32 {
    if port::divert(Skb::new(context)) { REDIRECT } else { NEXT }
}

/// At the ingress of any other device that leads to a backend: serves replies.
#[classifier]
fn blixt_backend(context: TcContext) -> i32 {
    let skb = Skb::new(context);
    if skb.is_tagged() {
        return NEXT;
    }
    skb.set_translated(false);
    express::serve(skb, Takes::Replies).map_or_else(|| serve_reply(skb, Ethernet::LEN), tc_code)
}

/// Like [`blixt_backend`], on a device without Ethernet headers, such as an IPIP or `WireGuard` tunnel.
#[classifier]
fn blixt_tunnel(context: TcContext) -> i32 {
    let skb = Skb::new(context);
    skb.set_translated(false);
    serve_reply(skb, 0)
}

/// At the egress of each of those devices: gives the replies of Direct flows the address that was
/// asked, and keeps the stack's own packets off the tuples of Nat flows.
///
/// It only glances, because the kernel unshares every cloned packet before a program that writes
/// through pointers, and here that is all of the node's TCP.
#[classifier]
fn blixt_egress(context: TcContext) -> i32 {
    let skb = Skb::new(context);
    if skb.is_translated() || express::is_unrelated(skb, Takes::Replies) {
        return NEXT;
    }
    serve_egress(skb, Ethernet::LEN)
}

/// Like [`blixt_egress`], on a device without Ethernet headers.
#[classifier]
fn blixt_tunnel_tx(context: TcContext) -> i32 {
    let skb = Skb::new(context);
    if skb.is_translated() { NEXT } else { serve_egress(skb, 0) }
}

/// At the egress of the host device: serves what this node and its pods send.
#[classifier]
fn blixt_host(context: TcContext) -> i32 {
    let skb = Skb::new(context);
    if let Some(action @ (Action::Redirect | Action::Drop)) = express::serve(skb, Takes::Replies) {
        return tc_code(action);
    }
    let Some(packet) = Packet::of(skb, Ethernet::LEN) else { return NEXT };
    fragment::follow(packet);
    serve(skb, packet)
}

/// At the ingress of the host device's peer: makes a copy of a packet for each fragment.
#[classifier]
fn blixt_split(context: TcContext) -> i32 {
    split::split(Skb::new(context))
}

/// At the egress of the host device's peer: cuts such a copy to length, and sends it.
#[classifier]
fn blixt_trim(context: TcContext) -> i32 {
    split::trim(Skb::new(context))
}

/// Serves a packet at a device's ingress if it is a reply. Its IP header starts at `ip`.
#[inline(always)]
fn serve_reply(skb: Skb, ip: u32) -> i32 {
    let Some(packet) = Packet::of(skb, ip) else { return NEXT };
    fragment::follow_unordered(skb, packet);
    let Some(client) = reply::client_of(packet) else { return NEXT };
    let verdict = reply::serve(skb, packet, client, Forwarding::NAT);
    settle(skb, packet, client, verdict)
}

/// Serves a packet that the stack sends. Its IP header starts at `ip`.
#[inline(always)]
fn serve_egress(skb: Skb, ip: u32) -> i32 {
    let Some(packet) = Packet::of(skb, ip) else { return NEXT };
    fragment::follow(packet);
    if let Some(client) = reply::client_of(packet) {
        return pass_or_drop(client, reply::serve(skb, packet, client, Forwarding::DIRECT));
    }
    serve_other(skb, packet, Forwarding::NAT)
}

/// Serves a packet of no flow, where it could be taken for one with the given `forwarding`.
#[inline(never)]
fn serve_other(skb: Skb, packet: &Packet, forwarding: Forwarding) -> i32 {
    pass_or_drop(&packet.tuple, remap::apply(skb, packet, forwarding))
}

/// Serves a request or a reply, and passes anything else.
#[inline(never)]
fn serve(skb: Skb, packet: &mut Packet) -> i32 {
    if let Some(address) = maps::ADDRESSES.get_mut(&packet.tuple.destination) {
        let verdict = request::serve(skb, packet, address);
        return settle(skb, packet, &packet.tuple, verdict);
    }
    let Some(client) = reply::client_of(packet) else { return NEXT };
    let verdict = reply::serve(skb, packet, client, Forwarding::NAT);
    settle(skb, packet, client, verdict)
}

/// Carries out a verdict on a packet of the flow that `client` names.
#[inline(always)]
fn settle(skb: Skb, packet: &Packet, client: &Tuple, verdict: Verdict) -> i32 {
    match verdict {
        Verdict::Pass => NEXT,
        Verdict::Redirect => REDIRECT,
        Verdict::Stop(reason) => {
            report::stopped(client, reason);
            if respond::refuse(skb, packet, reason) { REDIRECT } else { DROP }
        }
    }
}

/// Carries out a verdict on a packet whose sender cannot be told anything.
#[inline(always)]
fn pass_or_drop(tuple: &Tuple, verdict: Verdict) -> i32 {
    let Verdict::Stop(reason) = verdict else { return NEXT };
    report::stopped(tuple, reason);
    DROP
}

#[expect(unsafe_code, reason = "the loader finds the licence by its section")]
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// The verifier refuses a program that can reach this.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
