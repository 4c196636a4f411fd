//! Measures what forwarding a small packet costs, in Blixt and beside it.
//!
//! Each system has a topology of its own, all alike. They take turns in many short rounds, so that
//! a busy moment of the machine falls on all of them, and only ratios within a round are judged.

mod estimate;
mod rig;

use std::{collections::BTreeMap, fs, path::PathBuf};

use anyhow::ensure;
use clap::Parser;

use crate::{
    estimate::Estimate,
    rig::{FLOWS, Rig, System},
};

/// Measures forwarder CPU per 64-byte UDP packet. Needs root and two CPUs.
#[derive(Parser)]
struct Arguments {
    /// How many turns each system gets.
    #[arg(long, default_value_t = 31, value_parser = clap::value_parser!(u16).range(9..=999))]
    rounds: u16,
    /// Where to write the medians, in packets a second on one core.
    #[arg(long, default_value = "dist/bench.json")]
    output: PathBuf,
}

fn main() -> anyhow::Result<()> {
    let Arguments { rounds, output } = Arguments::parse();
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
    output.parent().map(fs::create_dir_all).transpose()?;
    fs::write(output, format!("{:#}\n", serde_json::json!({ "packets_per_core": medians })))?;

    let speed = against_nftables(System::Blixt);
    ensure!(speed.high > 1.0, "Blixt is behind nftables");
    println!(
        "\nBlixt against nftables: {}",
        if speed.low > 1.0 { "ahead" } else { "inconclusive" }
    );
    Ok(())
}
