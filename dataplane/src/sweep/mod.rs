//! Removing flows that are over, and counting and [tending](idle) those that are not.

mod idle;
mod peers;
mod remaps;

use std::{
    collections::HashMap,
    io,
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use blixt_ebpf::{
    Addr, Tick,
    config::{Backend, Forwarding},
    flow::{Flow, State, Tuple, Usage},
    header::TCP,
};
use tokio::sync::{Notify, watch};

use self::idle::Tending;
use crate::kernel::{self, Maps};

/// The flows that this node held at the last sweep, by their listener's id.
pub(crate) type Census = HashMap<u64, u64>;

/// Sweeps for ever: every second while the table is small or room is short, less often as a sweep
/// gets dearer, and soon after `sweep_now` rings. Other nodes know this one by its `own` address.
pub(crate) async fn run(
    maps: Arc<Maps>,
    own: IpAddr,
    sweep_now: Arc<Notify>,
    census: watch::Sender<Census>,
) -> anyhow::Result<()> {
    let mut tending = Tending::new(Arc::clone(&maps))?;
    loop {
        let (table, start) = (Arc::clone(&maps), Instant::now());
        let sweep = move || {
            tending.begin()?;
            let outcome = Sweep::new(&table, &mut tending)?.run()?;
            tending.finish().map(|requests| (outcome, requests, tending))
        };
        let ((counts, was_pressed), requests);
        ((counts, was_pressed), requests, tending) = tokio::task::spawn_blocking(sweep).await??;
        census.send_replace(counts);
        peers::send(&maps, own, requests)?;

        let cost = start.elapsed();
        tokio::time::sleep((cost * 2).min(Duration::from_secs(1))).await;
        let pause = if was_pressed { Duration::ZERO } else { cost * 50 };
        let pause = pause.clamp(Duration::from_secs(1), tending.longest_pause());
        let _ = tokio::time::timeout(pause, sweep_now.notified()).await;
    }
}

struct Sweep<'a> {
    maps: &'a Maps,
    tending: &'a mut Tending,
    /// For each address, and under the unspecified one for all.
    counts: HashMap<Addr, AddressUsage>,
    /// The backends met so far. One that was gone is asked for again, as it may be back with new flows.
    backends: HashMap<u64, Backend>,
    census: Census,
}

struct AddressUsage {
    /// Whether the address is past half of its limits, so that its spent flows have to go.
    is_pressed: bool,
    /// What the map said as the sweep began.
    stated: Usage,
    found: Usage,
}

impl<'a> Sweep<'a> {
    fn new(maps: &'a Maps, tending: &'a mut Tending) -> io::Result<Self> {
        let free = maps.free_flows()?;
        let count = |(address, usage): (Addr, Usage)| {
            let is_pressed = !usage.admits(free / 2);
            (address, AddressUsage { is_pressed, stated: usage, found: Usage::default() })
        };
        let counts = maps.usage.entries()?.into_iter().map(count).collect();
        Ok(Self { maps, tending, counts, backends: HashMap::new(), census: Census::new() })
    }

    fn run(mut self) -> io::Result<(Census, bool)> {
        for page in self.maps.flows.pages() {
            for (client, flow) in page? {
                self.visit(&client, &flow)?;
            }
        }
        for (address, count) in self.counts.iter().filter(|(_, it)| it.found != it.stated) {
            // An address that was removed meanwhile must stay so.
            if self.maps.usage.get(address)?.is_some_and(|usage| usage != count.found) {
                self.maps.usage.set(address, &count.found)?;
            }
        }
        Ok((self.census, self.counts.values().any(|count| count.is_pressed)))
    }

    fn visit(&mut self, client: &Tuple, flow: &Flow) -> io::Result<()> {
        let now = kernel::now();
        let is_pressed = self.counts.get(&client.destination).is_some_and(|count| count.is_pressed);
        let Some(backend) = self.backend(flow.backend)? else {
            if self.remove(client, flow)? {
                if client.protocol == TCP && flow.state() == State::Established {
                    self.tending.segments.reset(client, flow);
                }
                // Last, as the backend's reset may need to be masqueraded.
                self.tending.untrack(flow);
            }
            return Ok(());
        };
        let is_over = flow.is_expired(now)
            || is_pressed && flow.is_reclaimable(now)
            || has_lost_its_source(flow, &backend)
            || self.tending.is_left_over(client, flow, now);
        if is_over && self.remove(client, flow)? {
            self.tending.untrack(flow);
            return Ok(());
        }
        self.tending.tend(client, flow, &backend, now);
        *self.census.entry(backend.listener).or_default() += u64::from(!flow.is_redirected());
        for address in [client.destination, Addr::default()] {
            if let Some(AddressUsage { found, .. }) = self.counts.get_mut(&address) {
                found.flows += 1;
                found.unconfirmed += i32::from(flow.is_unconfirmed());
            }
        }
        Ok(())
    }

    fn backend(&mut self, key: u64) -> io::Result<Option<Backend>> {
        if let Some(backend) = self.backends.get(&key) {
            return Ok(Some(*backend));
        }
        let backend = self.maps.backends.get(&key)?;
        self.backends.extend(backend.map(|backend| (key, backend)));
        Ok(backend)
    }

    /// Removes a flow, unless a packet has touched it since it was read.
    fn remove(&self, client: &Tuple, flow: &Flow) -> io::Result<bool> {
        if self.maps.flows.get(client)?.as_ref() != Some(flow) {
            return Ok(false);
        }
        self.maps.remove_flow(client, flow).map(|()| true)
    }
}

/// Whether a Nat flow goes unanswered, from a source that its backend's path no longer has. That is
/// so after the node's address has changed. Only one that can start anew is given up.
fn has_lost_its_source(flow: &Flow, backend: &Backend) -> bool {
    flow.forwarding == Forwarding::NAT
        && backend.path.ifindex != 0
        && flow.translated.source != backend.path.source
        && (flow.translated.protocol != TCP || flow.state() == State::Opening)
        && flow.from_client.seen.since(flow.from_backend.seen) > Tick::PER_SECOND
}
