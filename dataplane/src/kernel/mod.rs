//! The kernel's side of the agent: programs, their maps, and the pins that keep both alive.

mod hooks;
mod kfuncs;
mod loader;
mod maps;
mod pins;
mod program;
mod resize;
mod shortcuts;
mod sieve;
#[cfg(test)]
mod stack;
mod syscall;
mod table;
mod xdp;

use std::collections::{BTreeMap, btree_map::Entry};

use anyhow::Context;
use aya::{
    Ebpf, EbpfLoader,
    maps::Map,
    programs::{SchedClassifier, Xdp},
};
use aya_obj::programs::XdpAttachType;
use blixt_ebpf::{Tick, config::Uplink};
use bytemuck::Pod;
pub use hooks::Mechanism;
pub(crate) use hooks::{Filter, Hook, Hooks, detach_all};
use loader::Loader;
pub use maps::Maps;
use nix::time::ClockId;
pub use pins::Pins;
pub use program::Program;
pub(crate) use resize::Resize;
pub(crate) use shortcuts::Shortcuts;
pub(crate) use sieve::Sieve;
pub use table::Table;
pub(crate) use xdp::{Unattached, XdpProgram, detach_xdp};

static PROGRAMS: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/blixt"));

/// The programs, verified and ready to attach.
pub struct Programs {
    /// Has the maps and the XDP program.
    object: Ebpf,
    loader: Loader,
    tc: BTreeMap<Program, SchedClassifier>,
    /// Second copies, for when a program has to move within a chain.
    spares: BTreeMap<Program, SchedClassifier>,
}

impl Programs {
    /// Loads the programs, on the maps that are pinned already and new ones for the rest. Whatever
    /// goes wrong, the programs that an earlier agent attached keep running.
    pub fn load(pins: &Pins, flow_capacity: u32) -> anyhow::Result<(Self, Maps)> {
        let mut loader = EbpfLoader::new();
        // No program reads kernel structures, and parsing their description takes 50 MiB.
        loader.btf(None).default_map_pin_directory(pins.maps());
        for (name, size) in
            Maps::sizes(flow_capacity, aya::util::nr_cpus().map_err(|(_, error)| error)?)
        {
            loader.map_max_entries(name, size);
        }
        let object = loader.load(PROGRAMS).context("cannot create the maps")?;
        let maps = Maps::open(&pins.maps())?;
        let loader = Loader::new(&object, pins.links().join("program"))?;
        let tc = Program::ALL.into_iter().zip(loader.load(&Program::ALL)?).collect();
        Ok((Self { object, loader, tc, spares: BTreeMap::new() }, maps))
    }

    /// One of the programs.
    pub fn get(&mut self, program: Program) -> &mut SchedClassifier {
        self.tc.get_mut(&program).expect("every program is loaded")
    }

    /// Why the programs cannot ask conntrack which tuples it has.
    pub(crate) fn conntrack_error(&self) -> Option<String> {
        self.loader.kfuncs.as_ref().err().map(|error| format!("{error:#}"))
    }

    /// A second copy of a program, which is loaded at first need.
    fn spare(&mut self, program: Program) -> anyhow::Result<&mut SchedClassifier> {
        Ok(match self.spares.entry(program) {
            Entry::Occupied(spare) => spare.into_mut(),
            Entry::Vacant(place) => place.insert(self.loader.load(&[program])?.remove(0)),
        })
    }

    /// The kernel's ids of the copies of a program, the spare last.
    fn ids(&self, program: Program) -> anyhow::Result<Vec<u32>> {
        let copies = self.tc.get(&program).into_iter().chain(self.spares.get(&program));
        copies.map(|copy| Ok(copy.info()?.id())).collect()
    }

    /// Takes out `UPLINKS`, which starts empty.
    pub(crate) fn uplinks(&mut self) -> anyhow::Result<Table<u32, Uplink>> {
        self.derived("UPLINKS")
    }

    /// Takes out the sieves of served and of unproven addresses, which start empty.
    pub(crate) fn sieves(&mut self) -> anyhow::Result<[Sieve; 2]> {
        Ok([self.derived("SERVED")?, self.derived("PROVISIONAL")?].map(Sieve::new))
    }

    /// Takes out the maps that follow from `BACKENDS`, which start empty.
    pub(crate) fn shortcuts(&mut self) -> anyhow::Result<Shortcuts> {
        Ok(Shortcuts::new(
            [self.derived("ENDPOINTS")?, self.derived("NAT_SOURCES")?].map(Sieve::new),
            self.derived("GENERATIONS")?,
            self.derived("ROUTES")?,
            self.derived("ROUTE_SLOTS")?,
        )?)
    }

    /// Loads the XDP program too.
    pub(crate) fn load_xdp(&mut self) -> anyhow::Result<XdpProgram> {
        let found = self.object.program_mut(xdp::NAME).and_then(|it| it.try_into().ok());
        let program: &mut Xdp = found.expect("the embedded object has every program");
        program.load().with_context(|| format!("cannot load program {}", xdp::NAME))?;
        let program =
            Xdp::from_program_info(program.info()?, xdp::NAME.into(), XdpAttachType::Interface)?;
        Ok(XdpProgram::new(program, self.derived("TX_PORTS")?))
    }

    /// Takes out a map that is not pinned.
    fn derived<K: Pod, V: Pod>(&mut self, name: &str) -> anyhow::Result<Table<K, V>> {
        let Some(Map::Array(map) | Map::HashMap(map) | Map::DevMapHash(map)) =
            self.object.take_map(name)
        else {
            panic!("the embedded object has no map {name}");
        };
        Table::new(map, &name)
    }
}

/// The time on the programs' clock.
pub fn now() -> Tick {
    let time = ClockId::CLOCK_MONOTONIC_COARSE.now().expect("Linux has this clock");
    #[expect(clippy::cast_possible_truncation, reason = "five centuries of uptime")]
    Tick::from_nanos(std::time::Duration::from(time).as_nanos() as u64)
}
