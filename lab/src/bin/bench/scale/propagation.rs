//! How soon a new endpoint gets connections, through Blixt and through kube-proxy.
//!
//! Both follow one API server, and serve the same Services. Each has one more that the other ignores,
//! and only that is changed, so that neither works while the other is timed.

use std::{net::SocketAddr, thread, time::Duration};

use anyhow::{Context, Result};
use blixt_lab::{
    cluster::{Kind, manifest::SERVICE_PORT},
    daemon::KubeProxy,
    net::Family::V4,
};
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::{
    objects::{self, App, Size},
    testbed::Testbed,
    timer::PropagationTimer,
};
use crate::{
    estimate::Estimate,
    report::{Goal, Report},
    rounds::interleave,
    table::Table,
};

const SIZE: Size = Size { listeners: 1000, gateways: 100 };
const ROUNDS: u16 = 11;
/// Longer than the second that kube-proxy leaves between two of its updates.
const REST: Duration = Duration::from_millis(1500);
const SYSTEMS: [&str; 2] = ["blixt", "kube-proxy"];
const CASES: [(&str, &str); 2] =
    [("Alone", "endpoint_change_alone_ms"), ("Back to back", "endpoint_change_back_to_back_ms")];

pub(crate) fn run(report: &mut Report) -> Result<()> {
    let testbed = Testbed::new(SIZE, App::service)?;
    let (routed, unrouted) = (App(0), App(SIZE.listeners));
    set_apart(&testbed, routed, unrouted)?;
    let cluster_ip = SocketAddr::from((unrouted.cluster_ip(), SERVICE_PORT));
    let boot = testbed.boot();
    let (_agent, _controlplane) = (testbed.start_agent(&boot), testbed.start_controlplane());
    testbed.mount_certificate()?;
    testbed.await_served();
    testbed.await_programmed();
    let node = &testbed.network.nodes[1];
    let _kube_proxy = KubeProxy::start(&testbed.api, node);
    testbed.network.client.sh(&format!("ip route add {} via {}", cluster_ip.ip(), node.ip(V4)));

    let mut timer = PropagationTimer::new(&testbed.network.far)?;
    let mut turn = |&mut (app, frontend): &mut (App, SocketAddr)| {
        testbed.api.block_on(async |client| {
            // This also opens the connection that the writes use.
            client.apiserver_version().await?;
            thread::sleep(REST);
            let alone = timer.time(&client, app, frontend).await?;
            Ok([alone, timer.time(&client, app, frontend).await?])
        })
    };
    let mut subjects = [(routed, testbed.frontend(routed)?), (unrouted, cluster_ip)];
    interleave(1, &mut subjects, &mut turn).context("warming up")?;
    let samples = interleave(ROUNDS, &mut subjects, &mut turn)?;

    let mut table = Table::new(["Change", "Blixt, ms", "kube-proxy, ms", "Ratio"]);
    for (index, (case, work)) in CASES.into_iter().enumerate() {
        let durations =
            [0, 1].map(|it| samples[it].iter().map(|turn| turn[index]).collect::<Vec<_>>());
        let ratio = Estimate::ratio(&durations[0], &durations[1]);
        let [blixt, kube_proxy] = durations.map(Estimate::of);
        for (system, time) in SYSTEMS.into_iter().zip([blixt, kube_proxy]) {
            report.record(work, system, time.median)?;
        }
        table.row([
            case.into(),
            format!("{blixt:.1}"),
            format!("{kube_proxy:.0}"),
            format!("{ratio:.3}"),
        ]);
        let what = format!("New endpoint, {}: Blixt / kube-proxy", case.to_lowercase());
        report.compare_with_goal(&what, ratio, Goal::AtMost(0.1));
    }
    let caption = format!(
        "From an EndpointSlice write to the first connection on the new endpoint, with {} Services \
         of ten endpoints. Medians of {ROUNDS} rounds, with 95% intervals.",
        SIZE.listeners
    );
    report.section("Propagation", &caption, &table);
    Ok(())
}

/// Hides one app from kube-proxy, and adds one that has no route.
fn set_apart(testbed: &Testbed, routed: App, unrouted: App) -> Result<()> {
    testbed.api.block_on(async |client| {
        for (kind, label) in [
            (Kind::SERVICE, "service.kubernetes.io/service-proxy-name"),
            (Kind::ENDPOINT_SLICE, "service.kubernetes.io/headless"),
        ] {
            let patch = Patch::Merge(json!({"metadata": {"labels": {label: "blixt"}}}));
            let api = objects::api(&client, kind, Some(&routed.namespace()));
            api.patch(&routed.name(), &PatchParams::default(), &patch).await?;
        }
        objects::create(&client, [unrouted.home()]).await?;
        objects::create(&client, [unrouted.service(), unrouted.slice()]).await
    })
}
