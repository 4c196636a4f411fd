//! The maps that the fast path needs about backends. Each agent derives its own.

use std::{
    collections::{HashMap, VecDeque, hash_map::Entry},
    hash::{BuildHasher, RandomState},
    io,
};

use blixt_ebpf::{
    config::Backend,
    route_cache::{self, Route},
};

use super::{BloomFilter, Map, Programs};

/// It is told of each entry of `BACKENDS` before that is written, and after it is replaced or removed.
pub(crate) struct RouteCache {
    pub(crate) endpoints: BloomFilter,
    sources: BloomFilter,
    generations: Map<u32, u32>,
    /// The last value that any of them was given.
    generation: u32,
    routes: Map<u32, Route>,
    route_slots: Map<Route, u16>,
    in_use: HashMap<Route, Use>,
    /// The longest free comes first, so that no packet is still on its way with the old route.
    free: VecDeque<u16>,
}

struct Use {
    backends: u32,
    slot: Option<u16>,
}

impl RouteCache {
    pub(crate) fn new(programs: &mut Programs) -> anyhow::Result<Self> {
        let (generations, routes) = (programs.derived("GENERATIONS")?, programs.derived("ROUTES")?);
        // Flows still have routes cached under earlier agents, whose slots mean nothing here. It is odd
        // and stays so, since a flow may have zero in place of a cached route.
        #[expect(clippy::cast_possible_truncation, reason = "any bits will do")]
        let generation = RandomState::new().hash_one(()) as u32 | 1;
        (0..route_cache::GENERATIONS).try_for_each(|index| generations.set(&index, &generation))?;
        let free = (0..=u16::MAX).take(routes.capacity() as usize).collect();
        let (route_slots, in_use) = (programs.derived("ROUTE_SLOTS")?, HashMap::new());
        let endpoints = BloomFilter::new(programs, "ENDPOINTS")?;
        let sources = BloomFilter::new(programs, "NAT_SOURCES")?;
        Ok(Self { endpoints, sources, generations, generation, routes, route_slots, in_use, free })
    }

    pub(crate) fn add(&mut self, backend: &Backend) -> io::Result<()> {
        self.endpoints.insert(backend.address.into())?;
        self.sources.insert(backend.path.source.into())?;
        let route = Route::from(backend);
        let usage = self.in_use.entry(route).or_insert(Use { backends: 0, slot: None });
        usage.backends += 1;
        if usage.slot.is_none()
            && let Some(slot) = self.free.pop_front()
        {
            usage.slot = Some(slot);
            self.routes.set(&slot.into(), &route)?;
            self.route_slots.set(&route, &slot)?;
        }
        Ok(())
    }

    /// Invalidates the routes cached for what `key` was, and undoes its [`RouteCache::add`].
    pub(crate) fn retire(&mut self, key: u64, backend: &Backend) -> io::Result<()> {
        self.generation = self.generation.wrapping_add(2);
        self.generations.set(&route_cache::generation_of(key), &self.generation)?;
        if let Entry::Occupied(mut usage) = self.in_use.entry(backend.into()) {
            usage.get_mut().backends -= 1;
            if usage.get().backends == 0 {
                let (route, Use { slot, .. }) = usage.remove_entry();
                self.route_slots.remove(&route)?;
                self.free.extend(slot);
            }
        }
        self.sources.remove(backend.path.source.into())?;
        self.endpoints.remove(backend.address.into())
    }
}
