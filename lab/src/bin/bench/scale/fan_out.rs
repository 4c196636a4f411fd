//! One control plane, and many simulated agents beside the real one.

use std::time::Instant;

use anyhow::{Result, ensure};
use blixt_lab::daemon::Daemon;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::timeout;

use super::{
    objects::{self, App, NODES, node_address, node_name},
    simulated::Agents,
    testbed::{PATIENCE, Testbed},
    timer::PropagationTimer,
    usage,
};
use crate::{
    estimate::{Estimate, grouped},
    report::{Goal, Report},
    table::Table,
};

const CHANGES: u32 = 21;

/// Starts a control plane on a testbed that has been served, with its real agent still running.
pub(super) fn run(
    report: &mut Report,
    testbed: &Testbed,
    agent: &Daemon,
    timer: &mut PropagationTimer,
) -> Result<()> {
    let mut agents = Agents::start(&testbed.network.far, testbed.dir.path())?;
    testbed.api.block_on(async |client| {
        let register = async |ip| objects::register_agent(&client, &node_name(ip), ip).await;
        let addresses = stream::iter((0..NODES).map(node_address));
        addresses.map(register).buffer_unordered(16).try_collect::<()>().await
    })?;

    let start = Instant::now();
    let controlplane = testbed.start_controlplane();
    testbed.await_acknowledged(NODES + 1)?;
    let snapshots = start.elapsed().as_secs_f64();
    let sent = agents.received.borrow().in_snapshots;
    ensure!(sent >= (NODES * testbed.size.listeners) as usize, "only {sent} listeners were sent");
    testbed.await_programmed();

    let cpu = usage::cpu(&controlplane)?;
    let durations = testbed.api.block_on(async |client| {
        let mut durations = Vec::new();
        for number in 0..CHANGES {
            let due = agents.received.borrow().in_deltas + NODES as usize;
            let start = Instant::now();
            timer.change(&client, App(number)).await?;
            timeout(PATIENCE, agents.received.wait_for(|it| it.in_deltas >= due)).await??;
            durations.push(start.elapsed().as_secs_f64() * 1e3);
        }
        anyhow::Ok(durations)
    })?;
    let cpu =
        usage::cpu(&controlplane)?.saturating_sub(cpu).as_secs_f64() * 1e3 / f64::from(CHANGES);
    let peak = usage::peak_mib(&controlplane)?;

    let mut table = Table::new(["Figure", "Measured"]);
    let exactly = Estimate::exactly;
    for (figure, work, value) in [
        (
            "Cold start until every agent has acknowledged, s",
            "fan_out_cold_start_s",
            exactly(snapshots),
        ),
        (
            "EndpointSlice write until every agent has it, ms",
            "fan_out_change_ms",
            Estimate::of(durations),
        ),
        ("Control plane's CPU for that change, ms", "fan_out_change_cpu_ms", exactly(cpu)),
        ("Control plane's peak memory, MiB", "fan_out_controlplane_mib", exactly(peak)),
        (
            "The real agent's peak memory, MiB",
            "fan_out_agent_mib",
            exactly(usage::peak_mib(agent)?),
        ),
    ] {
        table.row([figure.to_owned(), format!("{value:.1}")]);
        report.record(work, "blixt-simulated-agents", value.median)?;
    }
    let caption = format!(
        "{NODES} simulated agents and one real one, with {} listeners. The simulated ones share the \
         machine's CPUs with the control plane.",
        grouped(testbed.size.listeners, 0)
    );
    report.section("Fan-out to simulated agents", &caption, &table);
    let what = format!("Control plane's MiB with {NODES} simulated agents");
    report.compare_with_goal(&what, exactly(peak), Goal::AtMost(150.0));
    Ok(())
}
