//! Packets from backends.

use blixt_ebpf::{
    Tick,
    config::Forwarding,
    flow::{Flow, Tuple},
    header::Tcp,
    report::{Reason, Traffic},
};

use crate::{
    Verdict, direct, flows, forward, kernel,
    maps::{BACKENDS, COUNTERS, FLOWS, REPLIES, SCRATCH},
    packet::{Kind, Packet},
    remap, report,
    skb::Skb,
};

/// The tuple of the client that a packet answers; `None` for the node's other traffic.
#[inline(always)]
pub(crate) fn client_of(packet: &Packet) -> Option<&'static Tuple> {
    if packet.has_ports() { REPLIES.get(&packet.tuple) } else { None }
}

/// Sends a backend's packet on to `client`. One whose flow is over is left to the stack, which
/// tells the backend so. So is one of a flow of another `forwarding`, which has another hook.
#[inline(always)]
pub(crate) fn serve(
    skb: Skb,
    packet: &mut Packet,
    client: &Tuple,
    forwarding: Forwarding,
) -> Verdict {
    let now = kernel::now();
    let Some(flow) = known(packet, client, forwarding, now) else {
        return remap::undo(skb, packet, client, forwarding);
    };
    if flow.is_quarantined(now) {
        return Reason::PortsExhausted.into();
    }
    if forwarding == Forwarding::NAT
        && let Err(reason) = packet.ensure_ethernet(skb)
    {
        return reason.into();
    }
    let Some(backend) = BACKENDS.get(&flow.backend) else { return Reason::BackendGone.into() };
    if packet.kind != Kind::Error {
        let counters = COUNTERS.get_mut(&backend.listener);
        track(packet, flow, counters.map(|it| &mut it.from_backends), now);
    }
    let Some(to) = SCRATCH.get().map(|it| &mut it.translated) else {
        return Reason::Internal.into();
    };
    *to = client.reversed();
    if forwarding == Forwarding::DIRECT {
        return direct::translate(skb, packet, to);
    }
    forward::to_client(skb, packet, to, flow, now)
}

/// The flow of `client`, if the packet continues it.
#[inline(always)]
pub(crate) fn known(
    packet: &Packet,
    client: &Tuple,
    forwarding: Forwarding,
    now: Tick,
) -> Option<&'static mut Flow> {
    FLOWS.get_mut(client).filter(|flow| {
        flow.forwarding == forwarding
            && !flow.is_expired(now)
            && flow.translated.source_port == packet.tuple.destination_port
    })
}

/// Follows and counts a backend's packet.
#[inline(always)]
pub(crate) fn track(packet: &Packet, flow: &mut Flow, listener: Option<&mut Traffic>, now: Tick) {
    if packet.kind == Kind::Transport {
        flow.follow_backend(packet.tcp());
        if packet.segment.has(Tcp::FIN | Tcp::RST) {
            flows::rest(flow, now);
        }
    }
    report::count(&mut flow.from_backend, listener, packet, now);
}
