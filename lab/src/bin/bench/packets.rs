//! Measures what forwarding a small packet costs, in Blixt and beside it.
//!
//! Each system has a topology of its own, all alike. They take turns in many short rounds, so that
//! a busy moment of the machine falls on all of them, and only ratios within a round are judged.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{
    estimate::Estimate,
    rig::{FLOWS, Rig, System},
};

pub(crate) struct Outcome {
    /// Each system's median, in packets a second.
    pub(crate) packets_per_core: Value,
    /// Blixt is slower than nftables, beyond the noise.
    pub(crate) is_behind: bool,
}

/// Prints a table, and returns its figures.
pub(crate) fn run(rounds: u16) -> anyhow::Result<Outcome> {
    let rigs = System::ALL.into_iter().map(Rig::new).collect::<anyhow::Result<Vec<_>>>()?;
    let mut costs = vec![Vec::new(); rigs.len()];
    for round in 0..usize::from(rounds) {
        for turn in 0..rigs.len() {
            let index = (round + turn) % rigs.len();
            costs[index].push(rigs[index].nanoseconds_per_packet()?);
        }
    }

    let against_nftables = |system: System| {
        let pairs = costs[System::Nftables as usize].iter().zip(&costs[system as usize]);
        Estimate::of(pairs.map(|(nftables, own)| nftables / own))
    };
    println!("64-byte UDP over {FLOWS} flows: medians of {rounds} rounds, with 95% intervals\n");
    println!("{:<10}{:>24}{:>28}", "system", "CPU ns per packet", "speed against nftables");
    let mut medians = BTreeMap::new();
    for system in System::ALL {
        let cost = Estimate::of(costs[system as usize].iter().copied());
        let (shown, speed) = (format!("{cost:.0}"), format!("{:.2}", against_nftables(system)));
        println!("{:<10}{shown:>24}{speed:>28}", system.name());
        medians.insert(system.name(), (1e9 / cost.median).round());
    }

    let speed = against_nftables(System::Blixt);
    let is_behind = speed.high <= 1.0;
    let verdict = match speed.low > 1.0 {
        _ if is_behind => "behind",
        true => "ahead",
        false => "inconclusive",
    };
    println!("\nBlixt against nftables: {verdict}\n");
    Ok(Outcome { packets_per_core: json!(medians), is_behind })
}
