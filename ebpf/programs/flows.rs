//! Opening and removing flows, and finding each a source port.

use blixt_ebpf::{
    Addr, Port, Tick,
    choice::combine,
    config::{Backend, Forwarding},
    flow::{Flow, State, Tuple},
    report::Reason,
};

use crate::{
    kernel,
    maps::{self, COUNTERS, FLOWS, REPLIES, USAGE},
    report,
};

/// Ports tried for one flow. With 25,000 of the default ports taken, all fail once in 10^8 flows.
const PROBES: u32 = 128;
/// After this many, a flow that is not established makes way even if it is not spent.
const PATIENT_PROBES: u32 = 32;
/// After this many, established flows have nearly every port, and a settled one makes way too.
const PRESSED_PROBES: u32 = 96;

/// What has been decided for a new flow.
pub(crate) struct Opening {
    /// Its backend's key in `BACKENDS`.
    pub(crate) key: u64,
    pub(crate) backend: &'static Backend,
    pub(crate) forwarding: Forwarding,
    pub(crate) now: Tick,
}

impl Opening {
    #[inline(always)]
    fn translate(&self, client: &Tuple, port: Port) -> Tuple {
        let Backend { path, address, port: backend_port, .. } = self.backend;
        let source = if self.forwarding == Forwarding::NAT { path.source } else { client.source };
        Tuple::new(client.protocol, (source, port), (*address, *backend_port))
    }
}

/// Opens a flow for `client`, in place of any that it had.
#[inline(always)]
pub(crate) fn open(client: &Tuple, new: &Opening) -> Result<(), Reason> {
    let is_handed = new.forwarding == Forwarding::HANDED;
    if !is_handed && new.backend.path.ifindex == 0 {
        return Err(Reason::NoRoute);
    }
    forget(client);
    let port = if is_handed {
        shortage(&client.destination, new.forwarding).map_or(Ok(client.source_port), Err)?
    } else {
        Some(claim_port(client, new)).filter(|port| *port != Port::new(0)).ok_or_else(|| {
            shortage(&client.destination, new.forwarding).unwrap_or(Reason::PortsExhausted)
        })?
    };
    insert(client, new, port)?;
    // The node that holds a flow is the one that counts it.
    if !is_handed && let Some(counters) = COUNTERS.get_mut(&new.backend.listener) {
        counters.flows += 1;
    }
    report::opened(client, new.backend);
    Ok(())
}

/// Notes that a flow's client has shown itself to be real.
#[inline(always)]
pub(crate) fn confirm(client: &Tuple) {
    account(&client.destination, 0, -1);
}

/// Why an address may not add to the table now.
#[inline(never)]
fn shortage(address: &Addr, forwarding: Forwarding) -> Option<Reason> {
    let capacity = maps::settings().ok()?.flow_capacity;
    let free = i64::from(capacity) - i64::from(USAGE.get(&Addr::default())?.flows);
    USAGE.get(address)?.shortage(free, forwarding)
}

/// Takes a source port toward the backend by entering it in `REPLIES`; port zero if none is found.
/// A Direct flow keeps the client's own, unless that reaches the backend through another listener.
///
/// An address with no room left may still replace one of its own flows that is not established. So
/// real clients get through a flood: they finish their handshake before their turn comes.
#[inline(never)]
fn claim_port(client: &Tuple, new: &Opening) -> Port {
    let Ok(settings) = maps::settings() else { return Port::new(0) };
    let [high, low] = client.source.halves();
    let mut search = Search {
        reply: new.translate(client, client.source_port).reversed(),
        // The same for the same client port, so that the backend sees it reused as the client did.
        hash: combine(settings.seed ^ high, low ^ u64::from(client.source_port.get()) << 48),
        client,
        now: new.now,
        must_replace: shortage(&client.destination, new.forwarding).is_some(),
        is_done: false,
    };
    kernel::repeat(PROBES, |probe| {
        let fraction = combine(search.hash, probe.into()) >> 32;
        #[expect(clippy::cast_possible_truncation, reason = "scaled to a 16-bit count")]
        let offset = ((fraction * u64::from(settings.nat_ports)) >> 32) as u16;
        if probe > 0 || new.forwarding == Forwarding::NAT {
            search.reply.destination_port = Port::new(settings.first_nat_port.wrapping_add(offset));
        }
        search.is_done = search.vacate(probe) && REPLIES.claim(&search.reply, search.client);
        !search.is_done
    });
    if search.is_done { search.reply.destination_port } else { Port::new(0) }
}

struct Search<'a> {
    reply: Tuple,
    hash: u64,
    client: &'a Tuple,
    now: Tick,
    must_replace: bool,
    is_done: bool,
}

impl Search<'_> {
    /// Whether the port being tried may be taken, after removing a flow that has to make way.
    #[inline(always)]
    fn vacate(&self, probe: u32) -> bool {
        let Some(holder) = REPLIES.get(&self.reply) else { return !self.must_replace };
        let is_pressed = probe >= PATIENT_PROBES;
        let port = self.reply.destination_port;
        let Some(flow) = FLOWS.get(holder).filter(|flow| flow.translated.source_port == port)
        else {
            // Another CPU is about to add the flow, or else it was lost in a race with the sweeper.
            return is_pressed && !self.must_replace && REPLIES.remove(&self.reply);
        };
        let yields = flow.is_spent(self.now)
            || is_pressed && flow.state() != State::Established
            || probe >= PRESSED_PROBES && !self.must_replace && flow.is_settled(self.now);
        let helps = !self.must_replace || holder.destination == self.client.destination;
        // Copied, as the entry that holds it is the first to go.
        yields && helps && remove(&{ *holder })
    }
}

#[inline(never)]
fn insert(client: &Tuple, new: &Opening, port: Port) -> Result<(), Reason> {
    let flow =
        Flow::new(new.translate(client, port), new.key, new.backend, new.forwarding, new.now);
    if FLOWS.claim(client, &flow) {
        account(&client.destination, 1, 1);
        return Ok(());
    }
    if !flow.is_handed() {
        REPLIES.remove(&flow.translated.reversed());
    }
    // Another CPU may have opened it first.
    FLOWS.get(client).map(drop).ok_or(Reason::TableFull)
}

/// [`remove`], on a stack frame of its own.
#[inline(never)]
fn forget(client: &Tuple) {
    remove(client);
}

/// Removes a client's flow. Returns false if it had none.
#[inline(always)]
fn remove(client: &Tuple) -> bool {
    let Some(flow) = FLOWS.get(client) else { return false };
    let unconfirmed = i32::from(flow.is_unconfirmed());
    let reply = flow.translated.reversed();
    if REPLIES.get(&reply).is_some_and(|holder| holder == client) {
        REPLIES.remove(&reply);
    }
    let is_removed = FLOWS.remove(client);
    if is_removed {
        account(&client.destination, -1, -unconfirmed);
    }
    is_removed
}

#[inline(always)]
fn account(address: &Addr, flows: i32, unconfirmed: i32) {
    let add = |address: &Addr| {
        if let Some(usage) = USAGE.get_mut(address) {
            kernel::add(&mut usage.flows, flows);
            kernel::add(&mut usage.unconfirmed, unconfirmed);
        }
    };
    add(address);
    add(&Addr::default());
}
