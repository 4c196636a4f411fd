//! Sets of addresses that the programs can test without calling the kernel.
//!
//! Most of a node's packets are not ours, and one look-up in a hash map would be most of what they
//! cost. So the agent keeps two arrays of bits, `SERVED` and `ENDPOINTS`, in which each address in
//! `ADDRESSES` or `BACKENDS` sets one. A clear bit rules an address out; a set one proves nothing.
//! A third, `UNPROVEN`, has the addresses whose claims wait for a sign of use, and a fourth,
//! `NAT_SOURCES`, has the sources of the paths to backends.

use crate::Addr;

/// The entries of such an array, each a `u64`. With the most endpoints, one bit in eight is set.
pub const WORDS: u32 = 1 << 14;

/// An address's place in a sieve.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bit(u32);

impl Bit {
    /// The place of an address. Those of a pool lie side by side, in a few lines of the cache.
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

    /// Every place in that entry.
    pub fn fellows(self) -> core::ops::Range<Self> {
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
