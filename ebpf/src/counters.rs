//! Each listener's traffic counters.

use core::ops::AddAssign;

use bytemuck::{Pod, Zeroable};

/// The value in `COUNTERS`, for each listener and CPU.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Counters {
    /// What clients sent.
    pub from_clients: Traffic,
    /// What backends sent.
    pub from_backends: Traffic,
    /// Flows opened.
    pub flows: u64,
}

/// An amount of traffic. A GRO or GSO packet counts once.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Traffic {
    /// Packets.
    pub packets: u64,
    /// Bytes of IP packets.
    pub bytes: u64,
}

impl AddAssign for Traffic {
    #[inline]
    fn add_assign(&mut self, more: Self) {
        self.packets += more.packets;
        self.bytes += more.bytes;
    }
}

/// The value in `TALLIES`, for each CPU: what the fast path has counted for several listeners. The
/// slow path counts in `COUNTERS`. Each entry costs the kernel a pointer to follow, so there are
/// few.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct FastCounters {
    /// What clients sent.
    pub from_clients: [Traffic; FastCounters::SLOTS],
    /// What backends sent.
    pub from_backends: [Traffic; FastCounters::SLOTS],
}

impl FastCounters {
    /// The slots in one entry.
    pub const SLOTS: usize = 16;

    /// The entry that a slot is in, and its place there.
    #[inline]
    #[expect(clippy::cast_possible_truncation, reason = "it was a `u16`")]
    pub fn place(slot: u16) -> (u32, usize) {
        ((usize::from(slot) / Self::SLOTS) as u32, usize::from(slot) % Self::SLOTS)
    }
}

/// The value in `TALLY_SLOTS`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct CounterSlot {
    /// What earlier listeners left in the slot, from clients and from backends. It cannot be cleared
    /// without losing what its neighbours count meanwhile.
    pub inherited: [Traffic; 2],
    /// The listener's slot.
    pub slot: u16,
    /// Zero.
    pub padding: [u16; 3],
}
