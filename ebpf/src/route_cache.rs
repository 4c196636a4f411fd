//! Cached routes, which keep the cost of a packet the same however many listeners there are.
//!
//! A packet needs its backend's path and its listener's counters. In hash maps of tens of thousands
//! of entries, those are half a dozen cache misses. So a flow looks them up once, in `ROUTE_SLOTS`
//! and `TALLY_SLOTS`, and caches their indexes into two small, dense arrays.
//!
//! After it changes or removes a backend, the agent raises that backend's entry in `GENERATIONS`,
//! which invalidates what its flows have cached.

use bytemuck::{Pod, Zeroable};

use crate::{Addr, config::Backend};

/// The entries of `GENERATIONS`. Backends share them, so a change also invalidates a few other routes.
pub const GENERATIONS: u32 = 1024;
/// The entries of `ROUTES`. Flows by any further route take the slow path.
pub const ROUTES: u32 = 16_384;

/// A backend's entry in `GENERATIONS`, from its key.
#[inline]
#[expect(clippy::cast_possible_truncation, reason = "a key is a hash, so any of its bits will do")]
pub fn generation_of(backend: u64) -> u32 {
    backend as u32 % GENERATIONS
}

/// What a flow caches, in `Flow::node`.
#[repr(C, align(8))]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct CachedRoute {
    /// It is valid while its backend's entry in `GENERATIONS` has this value, which is never zero.
    pub generation: u32,
    /// Its index in `ROUTES`.
    pub route: u16,
    /// Its listener's slot in the fast path's counters.
    pub counter_slot: u16,
}

/// The value in `ROUTES`: what all the backends on one node usually have in common.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Route {
    /// As in [`crate::config::Path`].
    pub next_hop: Addr,
    /// The same.
    pub ifindex: u32,
    /// The same.
    pub mtu: u32,
    /// As in [`Backend`].
    pub node: u64,
}

impl From<&Backend> for Route {
    #[inline]
    fn from(Backend { path, node, .. }: &Backend) -> Self {
        Self { next_hop: path.next_hop, ifindex: path.ifindex, mtu: path.mtu, node: *node }
    }
}
