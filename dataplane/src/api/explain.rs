//! What the programs would do with a flow: their steps, taken on the same maps with the same code.

use std::{io, net::SocketAddr};

use blixt_ebpf::{
    choice::{Choice, ChunkKey},
    config::{Address, Backend, Listener, Source},
    flow::Tuple,
    report::Reason,
};
use blixt_proto::{
    Invalid,
    model::Frontend,
    v1::{Explanation, Outcome},
};

use super::names::{self, Names};
use crate::{kernel, node::Node, plan};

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
    let address = node.addresses.describe(frontend.address.ip());
    let mut inquiry = Inquiry {
        node,
        tuple: Tuple::new(protocol, plan::split(client), plan::split(frontend.address)),
        answer: Explanation {
            origin: names.origin(),
            manual: installed.is_some_and(|it| it.plan.is_manual()),
            owner: address.and_then(|(address, _)| address.owner).unwrap_or_default(),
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

enum Fate {
    Passed(&'static str),
    Forwarded(&'static str),
    Stopped(Reason),
}

struct Inquiry<'a> {
    node: &'a Node,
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
            maps.flows.get(&tuple)?.filter(|flow| !flow.is_expired(now) && !flow.is_ending())
            && let Some(backend) = self.backend(flow.backend)?
        {
            self.answer.flow = Some(self.names.flow(&tuple, &flow, now));
            return Ok(reach(&backend, "This node tracks the flow, which keeps its endpoint."));
        }
        self.open(&listener)
    }

    fn open(&mut self, listener: &Listener) -> io::Result<Fate> {
        let (maps, tuple) = (&self.node.maps, self.tuple);
        if !tuple.can_open() {
            return Ok(Fate::Stopped(Reason::Malformed));
        }
        let source = Source::new(listener.id, tuple.source, 128);
        if listener.flags & Listener::GUARDED != 0 && maps.sources.get(&source)?.is_none() {
            return Ok(Fate::Stopped(Reason::SourceDenied));
        }
        let mut choice = Choice::for_flow(maps.current_settings()?.seed, &tuple, listener);
        for index in 0..listener.chunks {
            let chunk =
                maps.chunks.get(&ChunkKey { table: listener.table, index: index.into() })?;
            if !chunk.is_some_and(|chunk| choice.consider(&chunk)) {
                break;
            }
        }
        let backend = choice.winner().map(|key| self.backend(key.get())).transpose()?.flatten();
        self.answer.group = self.names.group_at(choice.point()).unwrap_or_default().into();
        let Some(backend) = backend else { return Ok(Fate::Stopped(Reason::NoBackend)) };
        if let Some(shortage) = maps.usage_of(tuple.destination)?.shortage(maps.free_flows()?) {
            return Ok(Fate::Stopped(shortage));
        }
        Ok(reach(&backend, "A new flow is sent to this endpoint."))
    }

    /// Looks a backend up, and puts it in the answer.
    fn backend(&mut self, key: u64) -> io::Result<Option<Backend>> {
        let Some(backend) = self.node.maps.backends.get(&key)? else { return Ok(None) };
        let installed =
            plan::frontend_of(&self.tuple.frontend()).and_then(|it| self.node.listeners.get(it));
        let share = installed.and_then(|it| it.plan.shares().get(&key).copied());
        let state = self.names.backend(self.node, &backend, share);
        self.answer.group.clone_from(&state.group);
        self.answer.backend = Some(state);
        Ok(Some(backend))
    }
}

fn reach(backend: &Backend, detail: &'static str) -> Fate {
    if backend.path.ifindex == 0 { Fate::Stopped(Reason::NoRoute) } else { Fate::Forwarded(detail) }
}
