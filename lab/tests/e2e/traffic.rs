//! Packets reach pods, and follow them as they come and go.

use std::collections::BTreeSet;

use blixt_lab::{
    cluster::{
        Client, Cluster, Kind, NODES,
        manifest::{PORT, gateway, routes},
    },
    eventually,
};
use blixt_proto::model::Protocol::{Tcp, Udp};

#[test]
fn both_protocols_reach_pods_on_both_nodes_in_both_families() {
    let cluster = Cluster::shared();
    let tenant = cluster.tenant_without_pool();
    let addresses = [tenant.address(1), tenant.address6(1)];
    tenant.apply([tenant.pool(&addresses)]);
    let (_, pods) = tenant.serve("echo", 2);

    let node = |pod: &String| tenant.get(Kind::POD, pod).unwrap().text("/spec/nodeName").to_owned();
    assert_eq!(pods.iter().map(node).collect::<BTreeSet<_>>(), NODES.map(String::from).into());
    assert_eq!(tenant.get(Kind::GATEWAY, "echo").unwrap().addresses(), addresses);
    cluster.client().await_pods(addresses[1], &pods);

    // Once settled, nothing may be lost, and a flow stays with its pod.
    for address in addresses {
        for protocol in [Tcp, Udp] {
            for _ in 0..50 {
                let mut flow = cluster.client().open(protocol, (address, PORT)).unwrap();
                assert_eq!(flow.ask().unwrap(), flow.ask().unwrap());
            }
        }
    }
}

#[test]
fn a_node_that_does_not_own_the_address_is_a_client_too() {
    let cluster = Cluster::shared();
    let tenant = cluster.tenant();
    let (address, pods) = tenant.serve("echo", 2);
    let message = tenant.await_condition(Kind::GATEWAY, "echo", crate::PROGRAMMED);
    let other = NODES.into_iter().find(|node| !message.contains(node)).unwrap();
    Client::new(cluster.network(other)).await_pods(address, &pods);
}

#[test]
fn scaling_and_replacing_pods_is_followed() {
    let cluster = Cluster::shared();
    let (tenant, client) = (cluster.tenant(), cluster.client());
    let (address, first) = tenant.serve("echo", 1);
    let mut kept = [Tcp, Udp].map(|protocol| client.open(protocol, (address, PORT)).unwrap());
    let mut ask_kept = || kept.each_mut().map(|flow| flow.ask().unwrap());
    assert_eq!(ask_kept(), [first[0].as_str(); 2]);

    tenant.kubectl(&["scale", "deployment/echo", "--replicas=3"]);
    client.await_pods(address, &tenant.await_pods("echo", 3));
    assert_eq!(ask_kept(), [first[0].as_str(); 2], "scaling up moves no flow");

    tenant.kubectl(&["scale", "deployment/echo", "--replicas=1"]);
    let old = tenant.await_pods("echo", 1);
    client.await_pods(address, &old);

    tenant.kubectl(&["delete", "pod", &old[0]]);
    let new = tenant.await_pods("echo", 1);
    assert_ne!(new, old);
    client.await_pods(address, &new);

    tenant.kubectl(&["scale", "deployment/echo", "--replicas=0"]);
    eventually("traffic stops", || client.reaches_nothing(address));
}

#[test]
fn a_missing_service_is_named_and_then_picked_up() {
    let cluster = Cluster::shared();
    let tenant = cluster.tenant();
    tenant.apply([gateway("edge")].into_iter().chain(routes("edge", "late")));
    for kind in [Kind::TCP_ROUTE, Kind::UDP_ROUTE] {
        let missing = ("ResolvedRefs", false, "BackendNotFound");
        crate::assert_names(&tenant.await_condition(kind, "edge", missing), "late");
        tenant.await_condition(kind, "edge", crate::ACCEPTED);
    }
    let address = tenant.await_address("edge");

    let pods = tenant.backend("late", 1);
    tenant.await_condition(Kind::TCP_ROUTE, "edge", crate::RESOLVED);
    cluster.client().await_pods(address, &pods);
}
