//! Each listener's entry in `COUNTERS`, and its slot in `TALLIES`.

use std::{
    collections::{BTreeSet, HashSet, VecDeque},
    io,
    sync::Arc,
};

use blixt_ebpf::counters::CounterSlot;
use bytemuck::Zeroable;

use crate::bpf::Maps;

pub(super) struct Counters {
    maps: Arc<Maps>,
    /// The longest free comes first, so that no flow of its last listener still counts there.
    free: VecDeque<u16>,
}

impl Counters {
    /// Keeps the counts of `listeners`, and of no others.
    pub(super) fn recover(maps: Arc<Maps>, listeners: &HashSet<u64>) -> io::Result<Self> {
        for (id, _) in maps.counters.entries()?.iter().filter(|(id, _)| !listeners.contains(id)) {
            maps.counters.remove(id)?;
        }
        let mut free: BTreeSet<_> =
            (0..=u16::MAX).take(maps.counter_slots.capacity() as usize).collect();
        let mut unplaced = listeners.clone();
        for (id, CounterSlot { slot, .. }) in maps.counter_slots.entries()? {
            if unplaced.remove(&id) {
                free.remove(&slot);
            } else {
                maps.counter_slots.remove(&id)?;
            }
        }
        let mut counters = Self { maps, free: free.into_iter().collect() };
        unplaced.into_iter().try_for_each(|id| counters.place(id))?;
        Ok(counters)
    }

    /// Starts a listener's counts at zero.
    pub(super) fn open(&mut self, id: u64) -> io::Result<()> {
        self.close(id)?;
        self.maps.counters.set(&id, &Zeroable::zeroed())?;
        self.place(id)
    }

    pub(super) fn close(&mut self, id: u64) -> io::Result<()> {
        if let Some(CounterSlot { slot, .. }) = self.maps.counter_slots.get(&id)? {
            self.maps.counter_slots.remove(&id)?;
            self.free.push_back(slot);
        }
        self.maps.counters.remove(&id)
    }

    /// Without a slot, a listener's packets take the slow path and are counted all the same.
    fn place(&mut self, id: u64) -> io::Result<()> {
        let Some(slot) = self.free.pop_front() else { return Ok(()) };
        let inherited = self.maps.slot_total(slot)?;
        self.maps.counter_slots.set(&id, &CounterSlot { inherited, slot, padding: [0; 3] })
    }
}
