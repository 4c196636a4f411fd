//! Finding a source port toward a backend. [`blixt_ebpf::nat`] has the rules.

use blixt_ebpf::{
    Port, Tick,
    choice::combine,
    config::{Forwarding, Settings},
    flow::{Flow, State, Tuple},
    header::TCP,
    host,
    nat::{self, TimeWait},
};
use bytemuck::Zeroable;

use crate::{
    flows, host_stack, kernel,
    maps::{self, FLOWS, REMAPS, REPLIES, TIME_WAIT},
    skb::Skb,
};

/// Ports tried for one flow. With 25,000 of the default ports taken, all fail once in 10^8 flows.
const PROBES: u32 = 128;
/// Ports are short after this many. Then none rests, and a flow that is spent makes way.
const SHORT: u32 = 32;
/// After this many, flows have nearly every port, and one that is closed or answered makes way at once.
const CROWDED: u32 = 64;
/// After this many, any flow makes way that is not in use.
const SCARCE: u32 = 96;
/// Seconds in which a backend may still answer a datagram.
const ANSWER_SECONDS: u32 = 30;

/// A search for a port.
#[derive(Zeroable)]
#[repr(C)]
pub(crate) struct Search {
    /// The tuple of the replies, with the port being tried as its destination port.
    pub(crate) reply: Tuple,
    /// A copy of the key of a flow that makes way, as the entry that holds it is the first to go.
    victim: Tuple,
    hash: u64,
    now: Tick,
    /// Until when replies to the port that was found may be meant for the flow that had it.
    pub(crate) quarantine: Tick,
    forwarding: Forwarding,
    is_done: bool,
}

impl Search {
    /// Starts a search for the tuple `client`. The caller has set [`Search::reply`].
    #[inline(always)]
    pub(crate) fn start(&mut self, client: &Tuple, forwarding: Forwarding, now: Tick) {
        let [high, low] = client.source.halves();
        let seed = maps::settings().map_or(0, |settings| settings.seed);
        // With the time in it, a client that comes back to its port does not meet its old flow's.
        let salt =
            u64::from(client.source_port.get()) << 48 ^ u64::from(now.wrapping_seconds()) << 32;
        self.hash = combine(seed ^ high, low ^ salt);
        (self.now, self.quarantine, self.forwarding, self.is_done) = (now, now, forwarding, false);
    }

    #[inline(always)]
    fn draw(&mut self, probe: u32, first: u16, count: u16) {
        let fraction = combine(self.hash, probe.into()) >> 32;
        #[expect(clippy::cast_possible_truncation, reason = "scaled to a 16-bit count")]
        let port = first.wrapping_add(((fraction * u64::from(count)) >> 32) as u16);
        self.reply.destination_port = Port::new(nat::usable(self.reply.protocol, port));
    }

    /// The flow that has the port being tried, whose key is then in `victim`.
    #[inline(always)]
    fn flow_of(&mut self, holder: &Tuple) -> Option<&'static Flow> {
        self.victim = *holder;
        FLOWS.get(holder).filter(|it| it.translated.source_port == self.reply.destination_port)
    }

    /// Whether the port being tried has no flow, after removing one that has to make way.
    #[inline(always)]
    fn vacate(&mut self, probe: u32) -> bool {
        self.quarantine = self.now;
        let Some(holder) = REPLIES.get(&self.reply) else { return true };
        if probe < SHORT {
            return false;
        }
        let Some(flow) = self.flow_of(holder) else {
            // Another CPU is about to add the flow, or else it was lost in a race with the sweeper.
            return probe >= SCARCE
                && REMAPS.get(&self.victim).is_none()
                && REPLIES.remove(&self.reply);
        };
        let is_tcp = self.reply.protocol == TCP;
        let answer_due = flow.from_client.seen.after(ANSWER_SECONDS);
        let may_be_answered = flow.awaits_answer() && self.now.is_before(answer_due);
        let state = flow.state();
        let is_over = flow.is_spent(self.now)
            || probe >= CROWDED && (state == State::Closed || state == State::Answered && !is_tcp);
        let yields = is_over && !may_be_answered
            || probe >= SCARCE
                && (is_over || state != State::Established || flow.is_settled(self.now));
        if yields && may_be_answered {
            self.quarantine = answer_due;
        }
        yields && flows::remove(&self.victim)
    }

    /// Whether the stack has the port being tried, for the same backend.
    #[inline(always)]
    fn is_stacks(&self, skb: Skb, probe: u32) -> bool {
        if host::is_source(self.reply.destination) {
            // Only flows have this source, so an entry is what an earlier one has left.
            return probe < SHORT && host_stack::tracks(skb, &self.reply);
        }
        host_stack::tracks(skb, &self.reply)
            || self.forwarding == Forwarding::NAT && host_stack::receives(skb, &self.reply)
    }

    /// Enters the port being tried in `REPLIES`, unless the stack has it.
    #[inline(always)]
    fn take(&self, skb: Skb, holder: &Tuple, probe: u32) -> bool {
        if self.is_stacks(skb, probe) || !REPLIES.claim(&self.reply, holder) {
            return false;
        }
        // The stack may have taken it in between, and passed the hook that would have seen the entry.
        let is_lost =
            !host::is_source(self.reply.destination) && host_stack::tracks(skb, &self.reply);
        !(is_lost && REPLIES.remove(&self.reply))
    }
}

/// Takes a port for a client's flow. A Direct flow keeps the client's own, if that is free.
#[inline(never)]
pub(crate) fn claim(skb: Skb, client: &Tuple, search: &mut Search) -> bool {
    kernel::repeat(PROBES, |probe| {
        let Ok(&Settings { first_nat_port, nat_ports, .. }) = maps::settings() else {
            return false;
        };
        if probe == 0 && search.forwarding == Forwarding::DIRECT {
            search.draw(probe, client.source_port.get(), 1);
        } else {
            search.draw(probe, first_nat_port, nat_ports);
        }
        let may_rest = probe < SHORT && search.forwarding == Forwarding::NAT;
        search.is_done = !(may_rest && rests(&search.reply, search.now))
            && search.vacate(probe)
            && search.take(skb, client, probe);
        !search.is_done
    });
    if search.is_done && client.protocol != TCP && search.forwarding == Forwarding::NAT {
        rest(&search.reply, search.now);
    }
    search.is_done
}

/// Takes a port for a remap of the tuple `original`, from those that flows have no use for.
#[inline(never)]
pub(crate) fn claim_spare(skb: Skb, original: &Tuple, search: &mut Search) -> bool {
    const EPHEMERAL: u16 = 1 << 15;
    kernel::repeat(PROBES, |probe| {
        search.draw(probe, EPHEMERAL, EPHEMERAL);
        search.is_done = search.take(skb, original, probe);
        !search.is_done
    });
    search.is_done
}

/// Removes one of the flows that the client's address has to the same backend, if one is not
/// established. So real clients get through a flood: they finish their handshake before their turn
/// comes. The port is not passed on, as a reply to the old flow may be on its way.
#[inline(never)]
pub(crate) fn evict(client: &Tuple, search: &mut Search) -> bool {
    kernel::repeat(PROBES, |probe| {
        let Ok(&Settings { first_nat_port, nat_ports, .. }) = maps::settings() else {
            return false;
        };
        search.draw(PROBES + probe, first_nat_port, nat_ports);
        let holder = REPLIES.get(&search.reply).filter(|it| it.destination == client.destination);
        let Some(flow) = holder.and_then(|holder| search.flow_of(holder)) else { return true };
        let yields =
            flow.is_spent(search.now) || probe >= SHORT && flow.state() != State::Established;
        search.is_done = yields && flows::remove(&search.victim);
        !search.is_done
    });
    core::mem::take(&mut search.is_done)
}

/// Lets the tuple of a flow's replies rest for a minute.
#[inline(always)]
pub(crate) fn rest(reply: &Tuple, now: Tick) {
    let (page, slot) = TimeWait::place(reply);
    if let Some(page) = TIME_WAIT.get_mut(&page) {
        page.start(slot, now);
    }
}

#[inline(always)]
pub(crate) fn rests(reply: &Tuple, now: Tick) -> bool {
    let (page, slot) = TimeWait::place(reply);
    TIME_WAIT.get(&page).is_some_and(|page| page.lasts(slot, now))
}
