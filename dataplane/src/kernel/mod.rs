//! The kernel's side of the agent: programs, their maps, and the pins that keep both alive.

mod hooks;
mod maps;
mod pins;
mod resize;
#[cfg(test)]
mod stack;
mod table;

use anyhow::Context;
use aya::{Ebpf, EbpfLoader, programs::SchedClassifier};
use blixt_ebpf::Tick;
pub(crate) use hooks::{Hook, Hooks, detach_all};
pub use hooks::{Mechanism, Program};
pub use maps::Maps;
use nix::time::ClockId;
pub use pins::Pins;
pub(crate) use resize::Resize;
pub use table::Table;

static PROGRAMS: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/blixt"));

/// The programs, verified and ready to attach.
pub struct Programs(Ebpf);

impl Programs {
    /// Loads the programs, on the maps that are pinned already and new ones for the rest. Whatever
    /// goes wrong, the programs that an earlier agent attached keep running.
    pub fn load(pins: &Pins, flow_capacity: u32) -> anyhow::Result<(Self, Maps)> {
        let mut loader = EbpfLoader::new();
        // Nothing here reads kernel structures, and parsing their description takes 50 MiB.
        loader.btf(None).default_map_pin_directory(pins.maps());
        for (name, size) in Maps::sizes(flow_capacity) {
            loader.map_max_entries(name, size);
        }
        let mut programs = Self(loader.load(PROGRAMS).context("cannot create the maps")?);
        let maps = Maps::open(&pins.maps())?;
        for program in Program::ALL {
            // The error's text holds the verifier's log.
            let name = program.name();
            programs.get(program).load().with_context(|| format!("cannot load program {name}"))?;
        }
        Ok((programs, maps))
    }

    /// One of the programs.
    pub fn get(&mut self, program: Program) -> &mut SchedClassifier {
        let found = self.0.program_mut(program.name()).and_then(|it| it.try_into().ok());
        found.expect("the embedded object has every program")
    }
}

/// The time on the programs' clock.
pub fn now() -> Tick {
    let time = ClockId::CLOCK_MONOTONIC_COARSE.now().expect("Linux has this clock");
    #[expect(clippy::cast_possible_truncation, reason = "five centuries of uptime")]
    Tick::from_nanos(std::time::Duration::from(time).as_nanos() as u64)
}
