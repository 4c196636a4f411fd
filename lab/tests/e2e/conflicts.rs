//! What the agents find on the link reaches the allocator, the status and `doctor`.

use std::time::Duration;

use anyhow::ensure;
use blixt_lab::{
    cluster::{
        Cluster, Fault, Kind,
        manifest::{gateway, routes},
    },
    eventually, eventually_within,
};
use serde_json::json;

use crate::{NOT_USABLE, PROGRAMMED, assert_names, blixtctl::attempt};

#[test]
fn an_address_that_another_host_has_is_passed_over_and_the_host_is_named() {
    let cluster = Cluster::shared();
    let (tenant, host, mac) =
        (cluster.tenant_without_pool(), cluster.network("client"), cluster.mac("client"));
    let (taken, free) = (tenant.address(1), tenant.address(2));
    host.sh(&format!("ip address add {taken}/32 dev eth0"));
    let holding = Fault::until(|| _ = host.sh(&format!("ip address del {taken}/32 dev eth0")));
    tenant.apply([tenant.pool(&[taken, free])]);
    let (address, pods) = tenant.serve("echo", 1);
    assert_eq!(address, free);
    let await_conflicts = |conflicts| {
        eventually("the pool's status is up to date", || {
            let pool = tenant.get(Kind::ADDRESS_POOL, tenant.name())?;
            ensure!(pool["status"]["conflicts"] == conflicts, "{}", pool["status"]);
            Ok(())
        });
    };
    await_conflicts(json!([{"address": taken, "mac": mac}]));

    // With no other address left, a Gateway waits for this one.
    tenant.apply([gateway("second")].into_iter().chain(routes("second", "echo")));
    assert_names(&tenant.await_condition(Kind::GATEWAY, "second", NOT_USABLE), &mac);
    drop(holding);
    assert_eq!(tenant.await_address("second"), taken);
    cluster.client().await_pods(taken, &pods);
    await_conflicts(json!(null));
}

#[test]
fn blocked_probes_leave_one_owner_and_are_named() {
    let cluster = Cluster::exclusive();
    let (tenant, switch) = (cluster.tenant(), cluster.network("cp"));
    let (address, pods) = tenant.serve("echo", 2);
    let owner = eventually("one node announces it", || cluster.owner(address));
    switch.sh("nft 'table bridge firewall { chain forward {
                 type filter hook forward priority 0; udp dport 9877 drop;
               }; }'");
    let blocked = Fault::until(|| _ = switch.sh("nft delete table bridge firewall"));
    let await_message = |names_port: bool| {
        eventually("the Gateway's condition follows", || {
            let message = tenant.get(Kind::GATEWAY, "echo")?.has(PROGRAMMED)?;
            ensure!(message.contains("UDP port 9877") == names_port, "{message}");
            Ok(())
        });
    };
    await_message(true);
    assert_eq!(cluster.owner(address).unwrap(), owner);
    let (findings, ..) = attempt(&cluster, &format!("doctor --node {owner}"));
    let finding = findings.iter().find(|finding| finding["check"] == "peers").unwrap();
    assert_names(&finding["remedy"].to_string(), "UDP port 9877");
    drop(blocked);
    await_message(false);
    cluster.await_agents(2);
    cluster.client().await_pods(address, &pods);
}

/// The change is permanent, so this is the last step on a cluster of `install`'s.
pub(crate) fn a_node_whose_address_changes_is_back_within_seconds(cluster: &Cluster) {
    cluster.await_agents(2);
    cluster.readdress("node2", "10.99.0.12", "10.99.0.22");
    eventually_within(Duration::from_secs(40), "the agents are in touch", || {
        for agent in cluster.system_pods("dataplane")? {
            ensure!(agent.text("/status/podIP") != "10.99.0.12", "its pod has the old address");
            ensure!(cluster.active_series(&agent, "blixt_dataplane_peer_up")?.len() == 1);
            ensure!(
                cluster.active_series(&agent, "blixt_dataplane_controlplane_connected")? == [""]
            );
        }
        Ok(())
    });
}
