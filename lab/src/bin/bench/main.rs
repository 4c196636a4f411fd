//! Blixt's benchmarks, each beside what a cluster would use otherwise.

mod estimate;
mod failover;
mod packets;
mod rig;

use std::{fs, path::PathBuf};

use clap::{Parser, ValueEnum, value_parser};
use serde_json::json;

/// Measures the cost of a packet, and of losing a node. Needs root, two CPUs and `make dist`.
#[derive(Parser)]
struct Arguments {
    /// Run this benchmark alone.
    #[arg(long)]
    only: Option<Benchmark>,
    /// How many turns each system gets at forwarding packets.
    #[arg(long, default_value_t = 31, value_parser = value_parser!(u16).range(9..=999))]
    rounds: u16,
    /// How many nodes each system loses.
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u16).range(1..=99))]
    failovers: u16,
    /// Where to write the figures.
    #[arg(long, default_value = "dist/bench.json")]
    output: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Benchmark {
    /// Forwarder CPU per 64-byte UDP packet.
    Packets,
    /// The gap in service, and the connections that survive, when an address's node is lost.
    Failover,
}

fn main() -> anyhow::Result<()> {
    let Arguments { only, rounds, failovers, output } = Arguments::parse();
    let is_wanted = |benchmark| only.is_none_or(|only| only == benchmark);
    output.parent().map(fs::create_dir_all).transpose()?;
    let mut figures = json!({});
    // Written after each benchmark, so that one that fails takes no other's figures with it.
    let mut record = |name: &str, measured| {
        figures[name] = measured;
        fs::write(&output, format!("{figures:#}\n"))
    };

    let mut is_behind = false;
    if is_wanted(Benchmark::Packets) {
        let outcome = packets::run(rounds)?;
        record("packets_per_core", outcome.packets_per_core)?;
        is_behind = outcome.is_behind;
    }
    if is_wanted(Benchmark::Failover) {
        record("failover", failover::run(failovers)?)?;
    }
    anyhow::ensure!(!is_behind, "Blixt is behind nftables");
    Ok(())
}
