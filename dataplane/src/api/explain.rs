//! What the programs would do with a flow: their steps, taken on the same maps with the same code.

use std::{io, net::SocketAddr, num::NonZeroU64};

use blixt_ebpf::{
    choice::{Choice, ChunkKey, Rehash},
    config::{Address, Backend, Forwarding, Listener, Source},
    direct::Arrival,
    flow::Tuple,
    reason::Reason,
};
use blixt_proto::{
    Invalid,
    model::Frontend,
    v1::{Explanation, Outcome},
};

use super::names::{self, Names};
use crate::{kernel, network::Route, node::Node, plan};

pub(super) fn client(text: &str, frontend: Frontend) -> Result<SocketAddr, Invalid> {
    let malformed = |why: &str| Invalid::Malformed(format!("client {text:?}: {why}"));
    let client: SocketAddr = text.parse().map_err(|_| malformed("expected an address and port"))?;
    if client.is_ipv4() != frontend.address.is_ipv4() {
        return Err(malformed("it is of another family than the frontend"));
    }
    Ok(client)
}

pub(super) fn flow(node: &Node, frontend: Frontend, client: SocketAddr) -> io::Result<Explanation> {
    let protocol = plan::protocol_number(frontend.protocol);
    let installed = node.listeners.get(frontend);
    let names = Names::of(node, Some(frontend));

    let mut inquiry = Inquiry {
        node,
        arrival: arrival(node, client, frontend),
        tuple: Tuple::new(protocol, plan::split(client), plan::split(frontend.address)),
        answer: Explanation {
            origin: names.origin(),
            manual: installed.is_some_and(|it| it.plan.is_manual()),
            owner: node.owner_of(frontend.address.ip()).unwrap_or_default(),
            ..Explanation::default()
        },
        names,
    };
    let (outcome, detail) = match inquiry.run()? {
        Fate::Passed(why) => (Outcome::Passed, why),
        Fate::Forwarded(why) => (Outcome::Forwarded, why),
        Fate::Stopped(reason) => {
            inquiry.answer.reason = reason.name().into();
            (names::outcome(reason, protocol), reason.meaning())
        }
    };
    Ok(Explanation { outcome: outcome.into(), detail: detail.into(), ..inquiry.answer })
}

/// How the client's packets are taken to come: from the node's own stack if the route to it does
/// not leave by an uplink, and otherwise by the uplink on the frontend's link.
fn arrival(node: &Node, client: SocketAddr, frontend: Frontend) -> Arrival {
    let wiring = &node.wiring;
    let is_uplink =
        |ifindex| wiring.devices.get(&ifindex).is_some_and(|device| wiring.is_uplink(device));
    let (is_local, way_back) = match wiring.netlink.route_to(client.ip()) {
        Some(Route::Device { ifindex, .. }) if is_uplink(ifindex) => (false, Some(ifindex)),
        other => (other.is_some(), None),
    };
    let ifindex = wiring.link_of(frontend.address.ip()).or(way_back).unwrap_or(0);
    Arrival { ifindex, is_local, is_from_peer: false, has_return_route: way_back == Some(ifindex) }
}

enum Fate {
    Passed(&'static str),
    Forwarded(&'static str),
    Stopped(Reason),
}

struct Inquiry<'a> {
    node: &'a Node,
    arrival: Arrival,
    tuple: Tuple,
    names: Names,
    answer: Explanation,
}

impl Inquiry<'_> {
    fn run(&mut self) -> io::Result<Fate> {
        let (maps, tuple, now) = (&self.node.maps, self.tuple, kernel::now());
        let Some(address) = maps.addresses.get(&tuple.destination)? else {
            return Ok(Fate::Passed("No Gateway or manual listener has this address."));
        };
        let Some(listener) = maps.listeners.get(&tuple.frontend())? else {
            return Ok(if address.flags & Address::EXCLUSIVE == 0 {
                Fate::Passed("The address has no listener for this port, and is not Blixt's alone.")
            } else {
                Fate::Stopped(Reason::NoListener)
            });
        };
        if let Some(flow) =
            maps.flows.get(&tuple)?.filter(|flow| !flow.is_expired(now) && !flow.is_closed())
            && let Some(backend) = self.backend(flow.backend)?
        {
            self.answer.flow = Some(self.names.flow(self.node, &tuple, &flow, now));
            return Ok(self.reach(
                &backend,
                flow.forwarding,
                "This node tracks the flow, which keeps its endpoint.",
            ));
        }
        self.open(&listener)
    }

    fn open(&mut self, listener: &Listener) -> io::Result<Fate> {
        let (maps, tuple) = (&self.node.maps, self.tuple);
        if !tuple.can_open() {
            return Ok(Fate::Stopped(Reason::Malformed));
        }
        let source = Source::new(listener.id, tuple.source, 128);
        if listener.flags & Listener::RESTRICTS_SOURCES != 0 && maps.sources.get(&source)?.is_none()
        {
            return Ok(Fate::Stopped(Reason::SourceDenied));
        }
        let (point, key) = self.choose(listener)?;
        let backend = key.map(|key| self.backend(key.get())).transpose()?.flatten();
        if backend.is_none() {
            self.answer.group = self.names.group_at(point).unwrap_or_default().into();
        }
        let Some(backend) = backend else { return Ok(Fate::Stopped(Reason::NoBackend)) };
        let mut forwarding = Forwarding::NAT;
        if listener.forwarding == Forwarding::DIRECT {
            match self.arrival.forwarding(
                backend.is_on(self.node.peers.id),
                maps.peers.get(&backend.node)?.as_ref(),
            ) {
                Ok(direct) => forwarding = direct,
                Err(fallback) => self.answer.fallback = fallback.meaning().into(),
            }
        }
        let shortage = maps.usage_of(tuple.destination)?.shortage(maps.free_flows()?, forwarding);
        Ok(match shortage {
            // Handing packets on needs no room.
            Some(shortage) if forwarding != Forwarding::REDIRECTED => Fate::Stopped(shortage),
            _ => self.reach(&backend, forwarding, "A new flow is sent to this endpoint."),
        })
    }

    /// The flow's point on the line of groups, and the key of its backend.
    fn choose(&self, listener: &Listener) -> io::Result<(u32, Option<NonZeroU64>)> {
        let maps = &self.node.maps;
        let (seed, mut rehash) = (maps.current_settings()?.seed, Rehash::default());
        let start = |attempt| Choice::for_flow(seed, &self.tuple, listener, attempt);
        for attempt in 0..Rehash::ATTEMPTS {
            let mut choice = start(attempt);
            for index in 0..listener.chunks {
                let chunk = maps
                    .chunks
                    .get(&ChunkKey { chunk_set: listener.chunk_set, index: index.into() })?;
                if !chunk.is_some_and(|chunk| choice.consider(&chunk)) {
                    break;
                }
            }
            let backend =
                choice.winner().map(|key| maps.backends.get(&key.get())).transpose()?.flatten();
            let node = backend.map(|backend| maps.peers.get(&backend.node)).transpose()?.flatten();
            if !rehash.offer(attempt, choice.winner(), node.is_some_and(|node| node.is_down())) {
                break;
            }
        }
        Ok((start(0).point(), rehash.winner()))
    }

    fn reach(&mut self, backend: &Backend, forwarding: Forwarding, detail: &'static str) -> Fate {
        if backend.path.ifindex == 0 && forwarding != Forwarding::REDIRECTED {
            return Fate::Stopped(Reason::NoRoute);
        }
        self.answer.forwarding = forwarding.name().into();
        Fate::Forwarded(detail)
    }

    /// Looks a backend up, and puts it in the answer.
    fn backend(&mut self, key: u64) -> io::Result<Option<Backend>> {
        let Some(backend) = self.node.maps.backends.get(&key)? else { return Ok(None) };
        let frontend = plan::frontend_of(&self.tuple.frontend());
        let shares = frontend.map(|it| self.node.listeners.shares(it)).transpose()?;
        let share = shares.and_then(|shares| shares.get(&key).copied());
        let state = self.names.backend(self.node, &backend, share);
        self.answer.group.clone_from(&state.group);
        self.answer.backend = Some(state);
        Ok(Some(backend))
    }
}
