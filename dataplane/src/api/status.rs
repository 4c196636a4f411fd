//! The agent's account of itself.

use std::io;

use blixt_ebpf::{Addr, reason::Reason};
use blixt_proto::{limits, v1};

use super::tls;
use crate::{
    Options,
    agent::Agent,
    node::{Node, Xdp},
};

pub(super) async fn of(agent: &Agent) -> io::Result<v1::Status> {
    let expiry = agent.options.tls_dir.as_deref().map_or(Ok(0), tls::expiry);
    let drops = Reason::ALL.iter().map(|it| Ok((it.name().into(), agent.maps.drops_for(*it)?)));
    let node = agent.node.lock().await;
    let session = agent.session.borrow().clone();
    let wiring = &node.wiring;

    let mut attachments = Vec::<v1::Attachment>::new();
    let hooks = wiring.hooks.attached().iter();
    for (hook, program) in hooks.filter(|(hook, _)| wiring.devices.contains_key(&hook.ifindex)) {
        let (device, error) = (wiring.name_of(hook.ifindex), wiring.misplacement(*hook).await);
        // A device's ingress comes first, and says what part it plays.
        match attachments.last_mut().filter(|last| last.device == device) {
            Some(last) => last.error = error.unwrap_or_else(|| last.error.clone()),
            None => attachments.push(v1::Attachment {
                device,
                role: program.role().into(),
                mechanism: wiring.hooks.mechanism().into(),
                error: error.unwrap_or_default(),
            }),
        }
    }
    let unserved = node.addresses.unserved().map(|address| (address.clone(), 0));
    let addresses =
        node.addresses.served().chain(unserved).map(|(address, ifindex)| v1::AddressState {
            address: Some((&address).into()),
            announced_on: wiring.name_of(ifindex),
            owner: node.owner_of(address.ip).unwrap_or_default(),
            conflict: node
                .claims
                .conflicts
                .get(&address.ip)
                .map(ToString::to_string)
                .unwrap_or_default(),
        });
    let peers = node.peers.members.values().map(|member| v1::PeerState {
        peer: Some(v1::Peer {
            node: member.name.clone(),
            address: member.address().to_string(),
            excluded: member.is_excluded(),
        }),
        state: member.liveness.health.name().into(),
        blocked: member.reachability.is_blocked(),
    });
    let mut peers: Vec<_> = peers.collect();
    peers.sort_by_key(|state| state.peer.as_ref().map(|peer| peer.node.clone()));
    let xdp = node.xdp.iter().flat_map(Xdp::uplinks).map(|(ifindex, outcome)| v1::XdpState {
        device: wiring.name_of(ifindex),
        error: outcome.as_ref().err().map(ToString::to_string).unwrap_or_default(),
    });
    Ok(v1::Status {
        node: agent.options.node_name.clone(),
        version: env!("CARGO_PKG_VERSION").into(),
        kernel: nix::sys::utsname::uname()?.release().to_string_lossy().into_owned(),
        pins: node.pins.root().display().to_string(),
        pins_error: node.pins.problem().unwrap_or_default(),
        controlplane_connected: session.stream.is_some(),
        term: session.term,
        generation: session.generation,
        rejection: session.rejection,
        attachments,
        peers,
        xdp: xdp.collect(),
        conntrack_error: wiring.hooks.programs.conntrack_error().unwrap_or_default(),
        masquerade_error: wiring.masquerade.error().unwrap_or_default().into(),
        tables: tables(&node, &agent.options)?,
        addresses: addresses.collect(),
        drops: drops.collect::<io::Result<_>>()?,
        links: wiring.links().iter().map(ToString::to_string).collect(),
        certificate_expiry_unix_seconds: *expiry.as_ref().unwrap_or(&0),
        certificate_error: expiry.err().map(|error| format!("{error:#}")).unwrap_or_default(),
    })
}

/// How near the node is to each of its limits.
pub(crate) fn tables(node: &Node, options: &Options) -> io::Result<Vec<v1::Table>> {
    let flows = usize::try_from(node.maps.usage_of(Addr::default())?.flows).unwrap_or(0);
    let (listeners, endpoints) = node.listeners.sizes();
    let table = |(name, used, capacity): (&str, usize, usize)| v1::Table {
        name: name.into(),
        used: used as u64,
        capacity: capacity as u64,
    };
    Ok([
        ("flows", flows, options.max_flows as usize),
        ("listeners", listeners, limits::LISTENERS),
        ("endpoints", endpoints, limits::ENDPOINTS),
        ("addresses", node.addresses.served().len(), limits::ADDRESSES),
    ]
    .map(table)
    .into())
}
