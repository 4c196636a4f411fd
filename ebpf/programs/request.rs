//! Packets from clients.

use blixt_ebpf::{
    Tick,
    config::{Address, Backend, Forwarding},
    flow::{Flow, Hop, Segment, State},
    header::Tcp,
    peer::Peer,
    report::{Reason, Traffic},
};

use crate::{
    Verdict, choose, direct,
    flows::{self, Opening},
    forward,
    frame::Frame,
    kernel,
    maps::{ANY_PEER_DOWN, BACKENDS, COUNTERS, FLOWS, LISTENERS, PEERS},
    packet::{Kind, Packet},
    report, respond,
    skb::Skb,
};

/// Serves a packet whose destination is one of our addresses.
#[inline(always)]
pub(crate) fn serve(skb: Skb, packet: &mut Packet, address: &mut Address) -> Verdict {
    if address.epoch == 0 && address.is_used == 0 && address.announce_ifindex == skb.ifindex() {
        address.is_used = 1;
    }
    let is_exclusive = address.flags & Address::EXCLUSIVE != 0;
    let verdict = match packet.kind {
        Kind::Transport | Kind::LaterFragment | Kind::Error => {
            to_backend(skb, packet, address).unwrap_or_else(Verdict::Stop)
        }
        Kind::OrphanFragment => Reason::OrphanFragment.into(),
        Kind::Echo if is_exclusive => respond::echo(skb, packet),
        Kind::Malformed => Reason::Malformed.into(),
        Kind::Echo | Kind::Solicitation | Kind::Advertisement | Kind::Other => {
            Reason::Unsupported.into()
        }
    };
    // On a borrowed address, all that is not for a listener is its provider's business.
    let is_foreign = matches!(verdict, Verdict::Stop(_))
        && !is_exclusive
        && LISTENERS.get(&packet.tuple.frontend()).is_none();
    if is_foreign { Verdict::Pass } else { verdict }
}

#[inline(always)]
fn to_backend(skb: Skb, packet: &mut Packet, address: &Address) -> Result<Verdict, Reason> {
    let now = kernel::now();
    let (flow, backend) = match known(skb, packet, now) {
        Ok(found) => found,
        Err(unknown) => match open(skb, packet, address, now, unknown)? {
            Start::Tracked => find(packet)?,
            Start::Untracked { node } => return Ok(direct::hand(skb, packet, node)),
        },
    };
    if packet.kind != Kind::Error {
        note_hop(skb, flow)?;
        flow.idle = backend.idle;
        let counters = if flow.is_handed() { None } else { COUNTERS.get_mut(&backend.listener) };
        track(packet, flow, counters.map(|it| &mut it.from_clients), now);
    }
    Ok(match flow.forwarding {
        Forwarding::DIRECT => direct::translate(skb, packet, &flow.translated),
        Forwarding::HANDED => direct::hand(skb, packet, flow.node),
        _ => forward::to_backend(skb, packet, &flow.translated, &backend.path),
    })
}

/// The flow that a packet continues.
#[inline(always)]
fn known(
    skb: Skb,
    packet: &Packet,
    now: Tick,
) -> Result<(&'static mut Flow, &'static Backend), Reason> {
    let (flow, backend) = find(packet)?;
    if flow.is_expired(now) {
        return Err(Reason::UnknownFlow);
    }
    if continues(skb, packet, flow, backend.node, now) {
        return Ok((flow, backend));
    }
    if packet.kind == Kind::Transport && packet.tcp().is_some() && !flow.is_handed() {
        flow.abort();
    }
    Err(Reason::UnknownFlow)
}

/// Whether a packet belongs to the unexpired flow that has its tuple, whose backend is on `node`.
#[inline(always)]
pub(crate) fn continues(
    frame: impl Frame,
    packet: &Packet,
    flow: &Flow,
    node: u64,
    now: Tick,
) -> bool {
    // A SYN on a flow that is still open goes to its backend, which can tell a forgery.
    if packet.segment.opens() && flow.is_closed() {
        return false;
    }
    if flow.is_handed() {
        return direct::can_hand(frame, packet, flow, node);
    }
    if ANY_PEER_DOWN.get(&0) == Some(&0) {
        return true;
    }
    // What the backend's node must have come to for the flow to leave it. One that has had no answer
    // has nothing to lose. UDP can go on elsewhere, while TCP can only wait or be reset.
    let limit = match flow.state() {
        State::Opening => Peer::DOWN,
        _ if now.since(flow.from_backend.seen) < 2 => return true,
        _ if packet.tcp().is_none() => Peer::UNREACHABLE,
        _ => Peer::DEAD,
    };
    node == 0 || !PEERS.get(&node).is_some_and(|peer| peer.is(limit))
}

#[inline(always)]
fn find(packet: &Packet) -> Result<(&'static mut Flow, &'static Backend), Reason> {
    let flow = FLOWS.get_mut(&packet.tuple).ok_or(Reason::UnknownFlow)?;
    let backend = BACKENDS.get(&flow.backend).ok_or(Reason::BackendGone)?;
    Ok((flow, backend))
}

/// What is done for a packet that continues no flow.
enum Start {
    /// It has opened one.
    Tracked,
    /// It goes to the node that would hold its flow, which decides.
    Untracked { node: u64 },
}

/// Opens a flow if this packet can. If not, `unknown` says why it has none.
#[inline(always)]
fn open(
    skb: Skb,
    packet: &Packet,
    address: &Address,
    now: Tick,
    unknown: Reason,
) -> Result<Start, Reason> {
    let client = &packet.tuple;
    let listener = LISTENERS.get(&client.frontend()).ok_or(Reason::NoListener)?;
    choose::admit(client, listener)?;
    let opens = packet.kind == Kind::Transport && packet.tcp().is_none_or(Segment::opens);
    if !opens {
        // A reset would end a connection that another node may hold, while a loss only delays it.
        if unknown == Reason::UnknownFlow && address.flags & Address::RECOVERING != 0 {
            return Err(Reason::Recovering);
        }
        if listener.forwarding != Forwarding::DIRECT || unknown == Reason::BackendGone {
            return Err(unknown);
        }
    }
    let key = choose::backend(client, listener).ok_or(Reason::NoBackend)?.get();
    let backend = BACKENDS.get(&key).ok_or(Reason::NoBackend)?;
    let forwarding = direct::forwarding(skb, client, listener, backend);
    let opened = if opens {
        flows::open(skb, client, &Opening { key, backend, forwarding, now })
    } else {
        Err(unknown)
    };
    match opened {
        Ok(()) => Ok(Start::Tracked),
        Err(_) if forwarding == Forwarding::HANDED => Ok(Start::Untracked { node: backend.node }),
        Err(reason) => Err(reason),
    }
}

/// Where a frame came from.
#[inline(always)]
pub(crate) fn hop_of(frame: impl Frame) -> Option<Hop> {
    let [ours, theirs] = frame.macs()?;
    Some(Hop { ifindex: frame.ifindex(), macs: [theirs, ours] })
}

#[inline(always)]
fn note_hop(skb: Skb, flow: &mut Flow) -> Result<(), Reason> {
    let hop = hop_of(skb).ok_or(Reason::Malformed)?;
    if !hop.is(&flow.hop) {
        flow.hop = hop;
        flow.is_hop_a_peer = direct::is_from_peer(skb).into();
    }
    Ok(())
}

/// Follows and counts a client's packet.
#[inline(always)]
pub(crate) fn track(packet: &Packet, flow: &mut Flow, listener: Option<&mut Traffic>, now: Tick) {
    follow(flow, packet, now);
    report::count(&mut flow.from_client, listener, packet, now);
}

#[inline(always)]
fn follow(flow: &mut Flow, packet: &Packet, now: Tick) {
    if packet.kind != Kind::Transport {
        return;
    }
    let was_unconfirmed = flow.is_unconfirmed();
    flow.follow_client(packet.tcp());
    if was_unconfirmed && !flow.is_unconfirmed() {
        flows::confirm(&packet.tuple);
    }
    if packet.segment.has(Tcp::FIN | Tcp::RST) {
        flows::rest(flow, now);
    }
}
