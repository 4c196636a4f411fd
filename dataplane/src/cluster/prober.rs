//! Sending probes, reading their answers, and acting on what they say.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use blixt_ebpf::peer::PORT;
use bytemuck::Zeroable;
use nix::sys::socket::{setsockopt, sockopt};
use tokio::{net::UdpSocket, sync::mpsc, time};

use super::{
    handover::{self, Takeover},
    peers::Message,
    relay::Relay,
};
use crate::{agent::Agent, node::Node};

// The programs cannot depend on the crate that tells clients of this port.
const _: () = assert!(PORT.get() == blixt_proto::PROBE_PORT);

const ROUND: Duration = Duration::from_millis(100);
/// Datagrams read in one go, so that a flood of them cannot hold the node.
const BATCH: usize = 8192;

pub(crate) async fn run(
    agent: Arc<Agent>,
    mut takeovers: mpsc::UnboundedReceiver<Takeover>,
) -> anyhow::Result<()> {
    let own = agent.options.listen_ip();
    let any: IpAddr =
        if own.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let probes = open((own, 0).into()).await?;
    // The programs take the probes for this node, so what arrives here is for others.
    let relayed = open((any, PORT.get()).into()).await?;
    let mut relay = Relay::default();
    let mut rounds = time::interval(ROUND);
    rounds.set_missed_tick_behavior(time::MissedTickBehavior::Delay);
    loop {
        let is_new_round = tokio::select! {
            _ = rounds.tick() => true,
            ready = probes.readable() => ready.map(|()| false)?,
            ready = relayed.readable() => ready.map(|()| false)?,
            Some(takeover) = takeovers.recv() => {
                tokio::spawn(handover::take_over(Arc::clone(&agent), takeover));
                continue;
            }
        };
        let mut node = agent.node.lock().await;
        if node.is_uninstalled {
            drop(node);
            return std::future::pending().await;
        }
        for (message, from) in receive(&relayed) {
            relay.route(&node.peers, &message, from).inspect(|to| send(&relayed, &message, *to));
        }
        // Answers first, so that no peer is judged on a probe whose answer is waiting here.
        for (answer, from) in receive(&probes) {
            let Node { peers, wiring, .. } = &mut *node;
            let next = peers.hear(&answer, from.ip(), |address| wiring.link_of(address))?;
            next.inspect(|probe| send(&probes, probe, (from.ip(), PORT.get()).into()));
        }
        if is_new_round {
            probe(&probes, &mut node)?;
        }
        if is_new_round && node.is_unsettled() {
            node.elect_in_new_round().await?;
        } else if node.peers.has_news {
            node.elect().await?;
        }
    }
}

async fn open(address: SocketAddr) -> anyhow::Result<UdpSocket> {
    let socket = UdpSocket::bind(address)
        .await
        .with_context(|| format!("cannot open a socket for probes on {address}"))?;
    // A round's answers come at once, and more than the kernel's usual limit has room for.
    setsockopt(&socket, sockopt::RcvBufForce, &(16 << 20))
        .context("cannot size the probes' socket")?;
    Ok(socket)
}

fn probe(socket: &UdpSocket, node: &mut Node) -> io::Result<()> {
    node.hear_links()?;
    let is_urgent = node.has_stake();
    let Node { peers, wiring, .. } = node;
    let round = peers.round(is_urgent, |address| wiring.link_of(address))?;
    for (address, probe) in &round.probes {
        send(socket, probe, (*address, PORT.get()).into());
    }
    let neighbours = round.neighbours.iter().filter_map(|it| Some((wiring.link_of(*it)?, *it)));
    let gateway = peers.gateway.filter(|_| round.asks_gateway);
    for (ifindex, address) in neighbours.chain(gateway).collect::<Vec<_>>() {
        wiring.ask_for_neighbour(ifindex, address);
    }
    if round.has_death {
        node.sweep_now.notify_one();
    }
    Ok(())
}

fn receive(socket: &UdpSocket) -> impl Iterator<Item = (Message, SocketAddr)> {
    let next = |_| {
        let mut message = Message::zeroed();
        let (len, from) = socket.try_recv_from(bytemuck::bytes_of_mut(&mut message)).ok()?;
        let from = SocketAddr::new(from.ip().to_canonical(), from.port());
        Some((len == size_of::<Message>()).then_some((message, from)))
    };
    (0..BATCH).map_while(next).flatten()
}

/// A probe that cannot be sent is one that goes unanswered.
fn send(socket: &UdpSocket, message: &Message, to: SocketAddr) {
    // Past tokio, which would skip the call while it believes the socket to be full.
    let _ = socket2::SockRef::from(socket).send_to(bytemuck::bytes_of(message), &to.into());
}
