//! Direct forwarding. A flow's state lives on its backend's node, which sees both directions pass
//! through its stack. Any other node only hands the client's packets to that one.

use blixt_ebpf::{
    Mac,
    config::{Backend, Forwarding, Listener},
    direct::{Arrival, Way},
    flow::{Flow, Tuple},
    peer::Peer,
    report::Reason,
};

use crate::{
    Verdict,
    frame::Frame,
    maps::{self, PEER_MACS, PEERS},
    packet::Packet,
    rewrite::rewrite,
    skb::{self, Skb},
};

/// How this node forwards a new flow.
#[inline(never)]
pub(crate) fn forwarding(
    skb: Skb,
    client: &Tuple,
    listener: &Listener,
    backend: &Backend,
) -> Forwarding {
    let Ok(settings) = maps::settings() else { return Forwarding::NAT };
    if listener.forwarding != Forwarding::DIRECT {
        return Forwarding::NAT;
    }
    let ifindex = skb.ifindex();
    let arrival = Arrival {
        ifindex,
        is_local: ifindex == settings.host_ifindex,
        is_from_peer: is_from_peer(skb),
        has_way_back: skb.routes_by(ifindex, client.source),
    };
    arrival
        .way(backend.is_on(settings.node), PEERS.get(&backend.node))
        .map_or(Forwarding::NAT, Way::into)
}

/// Whether another node handed this packet over, and did not just route it.
#[inline(always)]
pub(crate) fn is_from_peer(frame: impl Frame) -> bool {
    frame.macs().is_some_and(|[_, source]| PEER_MACS.get(&source).is_some())
}

/// Whether a flow that is handed to another node still can be. TCP waits for a backend's node that
/// does not answer, which may come back with the connection intact, until that is known to be dead.
#[inline(always)]
pub(crate) fn can_hand(
    frame: impl Frame,
    packet: &Packet,
    flow: &Flow,
    backends_node: u64,
) -> bool {
    let limit = match packet.tcp() {
        Some(segment) if !segment.opens() && flow.node == backends_node => Peer::DEAD,
        _ if flow.is_unconfirmed() => Peer::DOWN,
        _ => Peer::UNREACHABLE,
    };
    let is_usable = |peer: &Peer| peer.ifindex == frame.ifindex() && !peer.is(limit);
    PEERS.get(&flow.node).is_some_and(is_usable) && !is_from_peer(frame)
}

/// Sends a packet to another node on the link, changed in nothing but its hop limit.
#[inline(never)]
pub(crate) fn hand(skb: Skb, packet: &Packet, node: u64) -> Verdict {
    let send = || {
        let peer = PEERS.get(&node).ok_or(Reason::NoRoute)?;
        if packet.hop_limit <= 1 {
            return Err(Reason::HopLimit);
        }
        rewrite(skb, packet, &packet.tuple, packet.hop_limit - 1)?;
        let ours: Mac = skb.load(0)?;
        skb::redirect_out(peer.ifindex);
        skb.store(0, &[peer.mac, ours])
    };
    send().map_or_else(Verdict::Stop, |()| Verdict::Redirect)
}

/// Gives a packet the tuple `to`, and lets it go on its way through the stack.
#[inline(always)]
pub(crate) fn translate(skb: Skb, packet: &Packet, to: &Tuple) -> Verdict {
    skb.set_translated(true);
    rewrite(skb, packet, to, packet.hop_limit).map_or_else(Verdict::Stop, |()| Verdict::Pass)
}
