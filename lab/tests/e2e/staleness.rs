//! The control plane with an API server that falls silent, and with clocks that disagree.

use std::time::Duration;

use anyhow::ensure;
use blixt_lab::{
    cluster::{
        Cluster, SYSTEM,
        manifest::{PORT, routes},
    },
    eventually, eventually_within,
};
use blixt_proto::model::Protocol::Tcp;
use serde_json::json;

#[test]
fn a_silent_connection_to_the_api_server_is_replaced_within_30_s() {
    let cluster = Cluster::exclusive();
    let (tenant, client) = (cluster.tenant(), cluster.client());
    let (address, _) = tenant.serve("echo", 1);
    let pods = tenant.backend("next", 1);

    let replicas = cluster.system_pods("controlplane").unwrap();
    let _silent: Vec<_> = replicas.iter().map(|pod| cluster.silence_api_connections(pod)).collect();
    tenant.apply(routes("echo", "next"));
    eventually_within(Duration::from_secs(30), "the edit reaches the nodes", || {
        client.reaches(Tcp, (address, PORT), &pods)
    });
}

#[test]
fn a_leader_whose_clock_is_behind_is_not_deposed() {
    const LONG_AGO: &str = "2020-01-01T00:00:00.000000Z";
    let cluster = Cluster::exclusive();
    let lease = |words: &[&str]| {
        cluster
            .kubectl(&[&["-n", SYSTEM, words[0], "lease/blixt-controlplane"], &words[1..]].concat())
    };
    let read = |field: &str| lease(&["get", "-o", &format!("jsonpath={{.spec.{field}}}")]);
    eventually("a replica leads", || cluster.leader());
    let term = read("leaseTransitions");
    for _ in 0..3 {
        lease(&[
            "patch",
            "--type=merge",
            "-p",
            &json!({"spec": {"renewTime": LONG_AGO}}).to_string(),
        ]);
        eventually("the Lease is renewed", || {
            ensure!(read("renewTime") != LONG_AGO, "it is not");
            Ok(())
        });
    }
    assert_eq!(read("leaseTransitions"), term);
}
