//! Restarted components converge, and traffic flows while they are away.

use anyhow::ensure;
use blixt_lab::{
    cluster::{
        Cluster, Kind, NODES, SYSTEM, dist,
        manifest::{PORT, gateway, routes},
        output,
    },
    eventually,
};
use blixt_proto::model::Protocol::{Tcp, Udp};

/// Stops a component's pods until it is dropped.
struct Outage<'a> {
    cluster: &'a Cluster,
    workload: String,
}

impl<'a> Outage<'a> {
    fn of(cluster: &'a Cluster, kind: &str, component: &str) -> Self {
        let outage = Self { cluster, workload: format!("{kind}/blixt-{component}") };
        outage.select_nodes(r#"{"absent": "label"}"#);
        // A Deployment would keep its old pods until new ones were ready.
        let selector = format!("component={component}");
        cluster.kubectl(&["-n", SYSTEM, "delete", "replicasets", "--selector", &selector]);
        eventually("the pods are gone", || {
            let pods = cluster.list(Kind::POD, SYSTEM, &selector)?;
            ensure!(pods.iter().all(|pod| pod["spec"]["nodeName"].is_null()), "one is on a node");
            Ok(())
        });
        outage
    }

    fn select_nodes(&self, labels: &str) {
        let patch =
            format!(r#"{{"spec": {{"template": {{"spec": {{"nodeSelector": {labels}}}}}}}}}"#);
        self.cluster.kubectl(&["-n", SYSTEM, "patch", &self.workload, "--patch", &patch]);
    }
}

impl Drop for Outage<'_> {
    fn drop(&mut self) {
        self.select_nodes(r#"{"absent": null}"#);
        self.cluster.call(&["await_blixt"]);
    }
}

#[test]
fn a_restarted_control_plane_applies_what_it_missed() {
    let cluster = Cluster::exclusive();
    let (tenant, client) = (cluster.tenant(), cluster.client());
    let (doomed, _) = tenant.serve("doomed", 1);
    let (address, pods) = tenant.serve("echo", 1);
    let mut flow = client.open(Tcp, (address, PORT)).unwrap();

    let outage = Outage::of(&cluster, "deployment", "controlplane");
    tenant.delete(Kind::GATEWAY, "doomed");
    tenant.apply(routes("echo", "doomed"));
    client.await_pods(address, &pods);
    assert_eq!(flow.ask().unwrap(), pods[0]);
    tenant.get(Kind::GATEWAY, "doomed").expect("its finalizer holds it");
    drop(outage);

    tenant.await_gone(Kind::GATEWAY, "doomed");
    client.reaches_nothing(doomed).unwrap();
    assert_eq!(tenant.await_address("echo"), address, "it does not take the lower, freed address");
    client.await_pods(address, &tenant.await_pods("doomed", 1));
}

#[test]
fn restarted_agents_keep_flows_and_apply_what_they_missed() {
    let cluster = Cluster::exclusive();
    let (tenant, client) = (cluster.tenant(), cluster.client());
    let (changed, _) = tenant.serve("changed", 1);
    let (address, pods) = tenant.serve("echo", 2);
    let open = |protocol| client.open(protocol, (address, PORT)).unwrap();
    let mut flows: Vec<_> = [Tcp, Udp].repeat(16).into_iter().map(open).collect();
    let mut ask_all = || flows.iter_mut().map(|flow| flow.ask().unwrap()).collect::<Vec<_>>();
    let before = ask_all();

    let outage = Outage::of(&cluster, "daemonset", "dataplane");
    tenant.apply(routes("changed", "echo"));
    assert_eq!(ask_all(), before, "pinned programs forward without an agent");
    client.await_pods(address, &pods);
    drop(outage);

    client.await_pods(changed, &pods);
    assert_eq!(ask_all(), before);
    assert_eq!(tenant.await_address("echo"), address);
}

#[test]
fn agents_that_lost_their_kernel_state_are_given_it_again() {
    let cluster = Cluster::exclusive();
    let (tenant, client) = (cluster.tenant(), cluster.client());
    let (address, pods) = tenant.serve("echo", 2);

    let outage = Outage::of(&cluster, "daemonset", "dataplane");
    for node in NODES {
        output(cluster.on(node, &dist("bin/blixt-dataplane")).arg("cleanup")).unwrap();
    }
    eventually("traffic stops", || client.reaches_nothing(address));
    drop(outage);

    client.await_pods(address, &pods);
}

#[test]
fn restarting_the_daemon_set_under_load_loses_nothing() {
    let cluster = Cluster::exclusive();
    let (tenant, client) = (cluster.tenant(), cluster.client());
    let (address, _) = tenant.serve("echo", 2);
    let open = |protocol| client.open(protocol, (address, PORT)).unwrap();
    let mut flows: Vec<_> = [Tcp, Udp].repeat(8).into_iter().map(open).collect();

    client.loses_nothing(address, &mut flows, || {
        cluster.kubectl(&["-n", SYSTEM, "rollout", "restart", "daemonset"]);
        cluster.call(&["await_blixt"]);
        // A new Gateway is programmed once the new agents have taken their snapshots.
        tenant.apply([gateway("after")]);
        tenant.await_address("after");
    });
}
