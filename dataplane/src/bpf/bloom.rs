//! Keeping a [Bloom filter](blixt_ebpf::bloom) equal to a set of addresses.

use std::{collections::BTreeMap, io, net::IpAddr};

use blixt_ebpf::bloom::Bit;

use super::{Map, Programs};

/// The programs ignore an address that is not in its filter. So it goes in before any other map has
/// it, and comes out after the last.
pub(crate) struct BloomFilter {
    words: Map<u32, u64>,
    /// How many addresses share each bit that is set.
    counts: BTreeMap<Bit, u32>,
}

impl BloomFilter {
    pub(crate) fn new(programs: &mut Programs, map: &str) -> anyhow::Result<Self> {
        Ok(Self { words: programs.derived(map)?, counts: BTreeMap::new() })
    }

    pub(crate) fn insert(&mut self, address: IpAddr) -> io::Result<()> {
        let bit = Bit::of(address.into());
        let count = self.counts.entry(bit).or_default();
        *count += 1;
        if *count == 1 { self.write(bit) } else { Ok(()) }
    }

    /// Undoes one [`BloomFilter::insert`].
    pub(crate) fn remove(&mut self, address: IpAddr) -> io::Result<()> {
        let bit = Bit::of(address.into());
        if let Some(count @ 2..) = self.counts.remove(&bit) {
            self.counts.insert(bit, count - 1);
            return Ok(());
        }
        self.write(bit)
    }

    fn write(&self, bit: Bit) -> io::Result<()> {
        let word = self.counts.range(bit.same_word()).fold(0, |word, (bit, _)| word | bit.mask());
        self.words.set(&bit.word(), &word)
    }
}
