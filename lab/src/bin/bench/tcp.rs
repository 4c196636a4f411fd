//! TCP through each system: connections, round trips and throughput.
//!
//! The client, the node and the server share one CPU. So a rate counts all the work that a system
//! does for a packet, and none of the time that a second CPU takes to wake.

use std::{array, net::SocketAddr};

use anyhow::{Context, Result};
use blixt_proto::model::Protocol::Tcp;
use serde_json::Value;

use crate::{
    comparison::{Comparison, Plan},
    cpu::Cpu,
    exchange,
    report::Report,
    rounds::interleave,
    system::{
        Running, Service,
        System::{self, BlixtTc, Haproxy, KubeProxy, Routing},
    },
    table::Table,
    testbed::Testbed,
};

const SYSTEMS: [System; 4] = [Routing, KubeProxy, Haproxy, BlixtTc];
const PORT: u16 = 8080;
const SERVICE: Service = Service::new(Tcp, PORT);

/// A system at work, and where its clients connect to.
struct Path {
    system: System,
    destinations: Vec<SocketAddr>,
    _running: Running,
    testbed: Testbed,
}

pub(crate) fn connections(report: &mut Report, plan: &Plan) -> Result<()> {
    let [rates] = compare(&mut start(plan)?, short_rounds(plan), |path| {
        Ok([exchange::connections(&path.testbed, &path.destinations)?])
    })?;
    rates.record(report, "tcp_connections_per_s", 0)?;
    let caption = "One after the other, each with 64 bytes either way and an orderly close.";
    report.section(
        "TCP connections",
        caption,
        &table(&rates, "Connections a second", 0, KubeProxy),
    );
    rates.draw(report, "TCP connections a second", 0);
    rates.compare_with_goal(report, "TCP connections", [BlixtTc, KubeProxy], 1.15);
    rates.compare_with_goal(report, "TCP connections", [BlixtTc, Haproxy], 2.5);
    connections_with_time_wait(report, plan)
}

fn connections_with_time_wait(report: &mut Report, plan: &Plan) -> Result<()> {
    let mut paths = start(plan)?;
    for path in &paths {
        path.testbed.backend.sh("sysctl -qw net.ipv4.tcp_max_tw_buckets=262144");
    }
    let [rates] = compare(&mut paths, short_rounds(plan), |path| {
        Ok([exchange::connections(&path.testbed, &path.destinations)?])
    })?;
    rates.record(report, "tcp_connections_with_time_wait_per_s", 0)?;
    let caption = "The same, and the server keeps each closed connection in TIME-WAIT.";
    let table = table(&rates, "Connections a second", 0, KubeProxy);
    report.section("TCP connections with TIME-WAIT", caption, &table);
    Ok(())
}

pub(crate) fn round_trips(report: &mut Report, plan: &Plan) -> Result<()> {
    let mut paths = start(plan)?;
    let [rates] = compare(&mut paths, short_rounds(plan), |path| {
        Ok([exchange::round_trips(&path.testbed, path.destinations[0])?])
    })?;
    rates.record(report, "tcp_round_trips_per_s", 0)?;
    let caption = "64 bytes either way, on one connection.";
    report.section(
        "TCP round trips",
        caption,
        &table(&rates, "Round trips a second", 0, KubeProxy),
    );
    rates.draw(report, "TCP round trips a second", 0);
    rates.compare_with_goal(report, "TCP round trips", [BlixtTc, KubeProxy], 1.05);

    // A turn of sockperf takes three seconds, and six rounds are the fewest that give an interval.
    let [rates, p50, p99] = compare(&mut paths, (plan.rounds / 5).max(6), sockperf)?;
    p50.record(report, "tcp_round_trip_p50_us", 2)?;
    p99.record(report, "tcp_round_trip_p99_us", 2)?;
    let mut table = Table::new(["System", "p50 in µs", "p99 in µs", "Round trips a second"]);
    for (system, rate) in rates.estimates() {
        let [p50, p99] = [&p50, &p99].map(|it| it.cell(system, 1));
        table.row([system.to_string(), p50, p99, format!("{rate:.0}")]);
    }
    report.section("TCP latency", "The same round trips, as sockperf times them.", &table);
    Ok(())
}

pub(crate) fn throughput(report: &mut Report, plan: &Plan) -> Result<()> {
    let [rates] = compare(&mut start(plan)?, short_rounds(plan), iperf3)?;
    rates.record(report, "tcp_gbit_per_s", 2)?;
    let caption = "One iperf3 stream, as its receiver counts it.";
    report.section("TCP throughput", caption, &table(&rates, "Gbit/s", 1, Routing));
    rates.draw(report, "TCP throughput in Gbit/s", 1);
    rates.compare_with_goal(report, "TCP throughput", [BlixtTc, Routing], 0.95);
    Ok(())
}

/// These figures go by the clock, which is noisier than CPU time, and their turns are shorter.
fn short_rounds(plan: &Plan) -> u16 {
    (plan.rounds * 2 + 1).min(999)
}

fn start(plan: &Plan) -> Result<Vec<Path>> {
    let start = |system: System| {
        let (testbed, destinations) = (Testbed::new(), system.destinations(SERVICE));
        Ok(Path { system, destinations, _running: system.start(&testbed, SERVICE)?, testbed })
    };
    plan.among(&SYSTEMS).into_iter().map(start).collect()
}

/// Compares each of the `N` quantities that a turn gives.
fn compare<const N: usize>(
    paths: &mut [Path],
    rounds: u16,
    turn: impl Fn(&Path) -> Result<[f64; N]>,
) -> Result<[Comparison; N]> {
    let systems: Vec<_> = paths.iter().map(|path| path.system).collect();
    let samples = interleave(rounds, paths, |path| turn(path).with_context(|| path.system.name()))?;
    Ok(array::from_fn(|quantity| {
        let column = |turns: &Vec<[f64; N]>| turns.iter().map(|turn| turn[quantity]).collect();
        Comparison::new(&systems, samples.iter().map(column))
    }))
}

fn table(rates: &Comparison, heading: &str, digits: usize, baseline: System) -> Table {
    let mut table = Table::new(["System", heading, &format!("Against {baseline}")]);
    for (system, rate) in rates.estimates() {
        table.row([
            system.to_string(),
            format!("{rate:.digits$}"),
            rates.against(system, baseline),
        ]);
    }
    table
}

/// Runs a tool's server and its client, and returns what the client printed.
fn run_tool(path: &Path, server: &str, client: &str) -> Result<String> {
    let (cpu, ip) = (Cpu::measured()?, path.destinations[0].ip());
    let [server, client] = [format!("{server} -p {PORT}"), format!("{client} {ip} -p {PORT}")];
    let _server = cpu.serve(&path.testbed.backend, PORT, &server.split(' ').collect::<Vec<_>>());
    cpu.execute(&path.testbed.client, &client.split(' ').collect::<Vec<_>>())
}

fn iperf3(path: &Path) -> Result<[f64; 1]> {
    let said = run_tool(path, "iperf3 --server", "iperf3 --bytes=128M --json --client")?;
    let said: Value = serde_json::from_str(&said)?;
    let rate = said["end"]["sum_received"]["bits_per_second"].as_f64();
    Ok([rate.with_context(|| format!("iperf3 said: {}", said["error"]))? / 1e9])
}

fn sockperf(path: &Path) -> Result<[f64; 3]> {
    let client = "sockperf ping-pong --tcp --msg-size=64 --full-rtt --time=1 --ip";
    let said = run_tool(path, "sockperf server --tcp", client)?;
    read_sockperf(&said).with_context(|| format!("sockperf said:\n{said}"))
}

/// Round trips a second after the warm-up, and their median and 99th percentile in microseconds.
fn read_sockperf(said: &str) -> Option<[f64; 3]> {
    let after = |text: &str, label: &str| -> Option<f64> {
        text.split_once(label)?.1.split_whitespace().next()?.parse().ok()
    };
    let valid = said.split_once("[Valid Duration]")?.1;
    let rate = after(valid, "ReceivedMessages=")? / after(valid, "RunTime=")?;
    Some([rate, after(said, "percentile 50.000 =")?, after(said, "percentile 99.000 =")?])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sockperfs_warm_up_is_left_out() {
        let said = "\
sockperf: [Total Run] RunTime=1.001 sec; Warm up time=400 msec; SentMessages=37506; ReceivedMessages=37505
sockperf: [Valid Duration] RunTime=0.500 sec; SentMessages=20505; ReceivedMessages=20505
sockperf: ---> percentile 99.900 =  887.558
sockperf: ---> percentile 99.000 =   65.512
sockperf: ---> percentile 50.000 =   22.832
";
        assert_eq!(read_sockperf(said), Some([41_010.0, 22.832, 65.512]));
        assert_eq!(read_sockperf("sockperf: No messages were received from the server."), None);
    }
}
