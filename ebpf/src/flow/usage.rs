//! How many flows each address may have.

use bytemuck::{Pod, Zeroable};

use crate::{config::Forwarding, reason::Reason};

/// The value in `USAGE`: an address's flows, or under the unspecified address the whole node's.
///
/// The programs count up and down, and each garbage collection writes what it found, so errors do
/// not pile up.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Usage {
    /// Flows in the table.
    pub flows: i32,
    /// Those of them that are unconfirmed.
    pub unconfirmed: i32,
}

impl Usage {
    /// An address may hold this many times the room that is left, as with a switch's dynamic buffer
    /// threshold.
    const ALPHA: u32 = 8;

    /// The size of table in which one address can hold `flows`.
    pub fn capacity_for(flows: u32) -> u32 {
        flows + flows.div_ceil(Self::ALPHA)
    }

    /// Whether an address that uses this much may open another flow, with `free` entries left.
    ///
    /// Its limits shrink with the free room, so a busy address stops short of filling the table and
    /// leaves some for the others, however many there are.
    #[inline]
    pub fn admits(&self, free: i64) -> bool {
        i64::from(self.flows) < free * i64::from(Self::ALPHA)
            && i64::from(self.unconfirmed) * 2 < free
    }

    /// Why it may not open a flow of this kind.
    ///
    /// Redirected flows stop earlier. A forged ACK can confirm one, and they must leave room for the
    /// flows that cannot do without an entry.
    #[inline]
    pub fn shortage(&self, free: i64, forwarding: Forwarding) -> Option<Reason> {
        let is_past_redirect_limit =
            forwarding == Forwarding::REDIRECTED && i64::from(self.flows) >= free * 2;
        let reason = if free > 0 { Reason::ShareFull } else { Reason::TableFull };
        (is_past_redirect_limit || !self.admits(free)).then_some(reason)
    }
}
