//! Bloom filters with one hash function, which the programs test without calling a helper.
//!
//! Most of a node's packets are not ours, and one hash map lookup would be most of what they cost.
//! A clear bit rules an address out; a set one proves nothing. `SERVED` has the addresses in
//! `ADDRESSES`, and `PROVISIONAL` those of them whose claim waits for a client's packet. `ENDPOINTS`
//! has the addresses in `BACKENDS`, and `NAT_SOURCES` the SNAT sources toward them.

use crate::Addr;

/// The entries of a filter's array, each a `u64`. With the most endpoints, one bit in eight is set.
pub const WORDS: u32 = 1 << 14;

/// An address's bit in a filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bit(u32);

impl Bit {
    /// The bit of an address. Those of a pool lie side by side, in a few cache lines.
    #[inline]
    pub fn of(address: Addr) -> Self {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        const BITS: u32 = WORDS * u64::BITS;
        const RUN: u64 = 256;
        let [high, low] = address.halves();
        let hash = (high.wrapping_mul(GOLDEN_RATIO) ^ (low / RUN)).wrapping_mul(GOLDEN_RATIO);
        #[expect(clippy::cast_possible_truncation, reason = "twenty bits are left")]
        Self(((hash >> (u64::BITS - BITS.ilog2())) + low % RUN) as u32 % BITS)
    }

    /// The entry that it is in.
    #[inline]
    pub fn word(self) -> u32 {
        self.0 / u64::BITS
    }

    /// Its value in that entry.
    #[inline]
    pub fn mask(self) -> u64 {
        1 << (self.0 % u64::BITS)
    }

    /// Every bit in that entry.
    pub fn same_word(self) -> core::ops::Range<Self> {
        Self(self.word() * u64::BITS)..Self((self.word() + 1) * u64::BITS)
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::collections::BTreeSet;

    use super::*;

    fn bit(address: u32) -> Bit {
        Bit::of(Addr::v4(address.to_be()))
    }

    #[test]
    fn a_pool_takes_few_words() {
        let words: BTreeSet<_> = (0..5000).map(|number| bit(0x0a63_8000 + number).word()).collect();
        assert!(words.len() <= 100, "{}", words.len());
    }

    #[test]
    fn few_other_pods_are_taken_for_endpoints() {
        // Each of 5,000 nodes has a /24, whose first ten pods are endpoints.
        let pods = |first: u32| {
            (0..50_000_u32).map(move |it| bit(0x0a00_0000 + it / 10 * 256 + first + it % 10))
        };
        let endpoints: BTreeSet<_> = pods(0).collect();
        let mistaken = pods(10).filter(|bit| endpoints.contains(bit)).count();
        assert!(mistaken < 50_000 / 10, "{mistaken}");
    }
}
