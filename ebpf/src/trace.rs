//! The events that the programs send for `blixtctl trace`, and their filter.

use bytemuck::{Pod, Zeroable};

use crate::{Addr, Port, RateLimit, Tick, flow::Tuple};

/// The one entry of `TRACE`: which events to send. A zero in a filter matches everything.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Trace {
    /// The client's prefix.
    pub client: Addr,
    /// That prefix's mask.
    pub client_mask: Addr,
    /// The frontend's address.
    pub address: Addr,
    /// The backend's address.
    pub backend: Addr,
    /// The frontend's port.
    pub port: Port,
    /// The IP protocol number.
    pub protocol: u16,
    /// Tracing ends then, unless the agent has moved it on.
    pub until: Tick,
    /// Events that may be sent in a tick; zero when tracing is off.
    pub per_tick: u32,
    /// Events left out since the last one sent.
    pub skipped: u32,
    /// What is left of this tick's allowance.
    pub budget: RateLimit,
}

impl Trace {
    /// Whether an event about a client's tuple, and the backend if one was chosen, is wanted.
    #[inline]
    pub fn matches(&self, tuple: &Tuple, backend: Addr) -> bool {
        fn allows<T: Default + PartialEq + Copy>(filter: T, value: T) -> bool {
            filter == T::default() || filter == value
        }
        let (source, mask) = (tuple.source.halves(), self.client_mask.halves());
        let client = self.client.halves();
        (source[0] & mask[0], source[1] & mask[1]) == (client[0], client[1])
            && allows(self.address, tuple.destination)
            && allows(self.backend, backend)
            && allows(self.port, tuple.destination_port)
            && allows(self.protocol, tuple.protocol.into())
    }
}

/// A record in `EVENTS`: a flow was opened, or a packet was not forwarded.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Event {
    /// The client's tuple.
    pub tuple: Tuple,
    /// The backend's address; zero if none was chosen.
    pub backend: Addr,
    /// The backend's port.
    pub backend_port: Port,
    /// A [`Reason`], or [`Event::OPENED`].
    pub reason: u16,
    /// Events left out before this one.
    pub skipped: u32,
}

impl Event {
    /// Stands in place of a reason when a flow was opened.
    pub const OPENED: u16 = u16::MAX;
}
