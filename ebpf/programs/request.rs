//! Packets from clients.

use blixt_ebpf::{
    Mac, Tick,
    config::{Address, Backend},
    flow::{Flow, Hop},
    header::TCP,
    report::Reason,
};

use crate::{
    Verdict, choose, flows, forward, fragment, kernel,
    maps::{BACKENDS, COUNTERS, FLOWS, LISTENERS},
    packet::{Kind, Packet},
    report, respond,
    skb::Skb,
};

/// Serves a packet whose destination is one of our addresses.
#[inline(always)]
pub(crate) fn serve(skb: Skb, packet: &mut Packet, address: &Address) -> Verdict {
    let is_exclusive = address.flags & Address::EXCLUSIVE != 0;
    let verdict = match packet.kind {
        Kind::Transport | Kind::LaterFragment | Kind::Error => {
            to_backend(skb, packet).unwrap_or_else(Verdict::Stop)
        }
        Kind::Echo if is_exclusive => respond::echo(skb, packet),
        Kind::Malformed => Reason::Malformed.into(),
        Kind::Echo | Kind::Solicitation | Kind::Other => Reason::Unsupported.into(),
    };
    // On a borrowed address, all that is not for a listener is its provider's business.
    let is_foreign = matches!(verdict, Verdict::Stop(_))
        && !is_exclusive
        && LISTENERS.get(&packet.tuple.frontend()).is_none();
    if is_foreign { Verdict::Pass } else { verdict }
}

#[inline(always)]
fn to_backend(skb: Skb, packet: &mut Packet) -> Result<Verdict, Reason> {
    let now = kernel::now();
    if packet.kind == Kind::LaterFragment && !fragment::recall(packet, now) {
        return Err(Reason::OrphanFragment);
    }
    let (flow, backend) = match known(packet, now) {
        Ok(found) => found,
        Err(reason) => {
            open(packet, now, reason)?;
            known(packet, now)?
        }
    };
    if packet.kind != Kind::Error {
        let [ours, theirs]: [Mac; 2] = skb.load(0)?;
        flow.hop = Hop { ifindex: skb.ifindex(), macs: [theirs, ours] };
        flow.idle = backend.idle;
        follow(flow, packet);
        let counters = COUNTERS.get_mut(&backend.listener).map(|it| &mut it.from_clients);
        report::count(&mut flow.from_client, counters, packet, now);
    }
    Ok(forward::to_backend(skb, packet, &flow.translated, &backend.path))
}

/// The flow that a packet continues.
#[inline(always)]
fn known(packet: &Packet, now: Tick) -> Result<(&'static mut Flow, &'static Backend), Reason> {
    let flow = FLOWS.get_mut(&packet.tuple).ok_or(Reason::UnknownFlow)?;
    // A SYN on a flow that is still open goes to its backend, which can tell a forgery.
    if flow.is_expired(now) || packet.segment.opens() && flow.is_ending() {
        return Err(Reason::UnknownFlow);
    }
    let backend = BACKENDS.get(&flow.backend).ok_or(Reason::BackendGone)?;
    Ok((flow, backend))
}

/// Opens a flow if this packet can. If not, `unknown` says why it has none.
#[inline(always)]
fn open(packet: &Packet, now: Tick, unknown: Reason) -> Result<(), Reason> {
    if packet.kind != Kind::Transport {
        return Err(unknown);
    }
    let listener = LISTENERS.get(&packet.tuple.frontend()).ok_or(Reason::NoListener)?;
    choose::admit(&packet.tuple, listener)?;
    if packet.tuple.protocol == TCP && !packet.segment.opens() {
        return Err(unknown);
    }
    let backend = choose::backend(&packet.tuple, listener).ok_or(Reason::NoBackend)?;
    flows::open(&packet.tuple, backend.get(), now)
}

#[inline(always)]
fn follow(flow: &mut Flow, packet: &Packet) {
    if packet.kind != Kind::Transport {
        return;
    }
    let was_unconfirmed = flow.is_unconfirmed();
    flow.follow_client(packet.tcp());
    if was_unconfirmed && !flow.is_unconfirmed() {
        flows::confirm(&packet.tuple);
    }
}
