//! What survives when an address moves to another node.

use std::{io::ErrorKind, thread};

use blixt_lab::{net::Family, wait_until};
use blixt_proto::model::{
    Forwarding::{Direct, Nat},
    Protocol::{Tcp, Udp},
};

use crate::{
    cluster::{addresses, assert_owners_stay, await_neighbour, fail, open, serving},
    setup::{PORT, TARGET, error_kind, frontends, stop_for_a_minute},
};

fn direct_flows_outlive_their_owner(scales_up: bool) {
    let cluster = serving::<3>(Direct);
    let flows = open(&cluster.network.far, 100);
    let more = cluster.network.nodes.each_ref().map(blixt_lab::net::Node::pod);
    let _servers = more.each_ref().map(|pod| pod.serve(TARGET));
    if scales_up {
        cluster.serve(cluster.to(Direct, 0, &cluster.pods.iter().chain(&more).collect::<Vec<_>>()));
    }
    fail(&cluster, &cluster.network.router, scales_up);
    let living: Vec<_> =
        flows.iter().filter(|(first, _)| first.name != cluster.pods[0].name).collect();
    assert!(living.len() > 200);
    for (first, connection) in living {
        assert_eq!(connection.ask().unwrap(), *first);
    }
    // The dead node's pods are still endpoints, as no control plane has said otherwise.
    open(&cluster.network.far, 20);
}

#[test]
fn direct_flows_outlive_an_owner_that_falls_silent() {
    direct_flows_outlive_their_owner(false);
}

#[test]
fn direct_flows_from_before_a_scale_up_outlive_an_owner_that_loses_its_link() {
    direct_flows_outlive_their_owner(true);
}

#[test]
fn nat_flows_are_reset_and_new_ones_avoid_the_dead_node() {
    let cluster = serving::<3>(Nat);
    let flows = open(&cluster.network.client, 10);
    fail(&cluster, &cluster.network.client, false);
    for ((_, connection), (protocol, _)) in flows.iter().zip(frontends(0).flat_map(|it| [it; 10])) {
        match protocol {
            Tcp => assert_eq!(error_kind(connection.ask()), ErrorKind::ConnectionReset),
            Udp => assert_ne!(connection.ask().unwrap().name, cluster.pods[0].name),
        }
    }
    open(&cluster.network.client, 20);
}

#[test]
fn the_claims_of_a_node_without_an_agent_lapse() {
    let mut cluster = serving::<2>(Direct);
    let flows = open(&cluster.network.client, 10);
    stop_for_a_minute(&mut cluster.agents[0]);
    for ip in addresses() {
        await_neighbour(&cluster, &cluster.network.client, ip, 1);
    }
    cluster.agents[0].restart(&[]);
    cluster.settle();
    assert_eq!(addresses().map(|ip| cluster.announcers(ip)), [[1], [1]]);
    for (first, connection) in flows {
        assert_eq!(connection.ask().unwrap(), first, "the first node still forwards");
    }
}

fn a_node_that_returns_takes_no_live_address<const NODES: usize>(loses_carrier: bool) {
    let cluster = serving::<NODES>(Nat);
    let client = &cluster.network.client;
    open(client, 1);
    let successors = fail(&cluster, client, loses_carrier).map(|successor| [successor]);
    let flows = open(client, 5);
    cluster.reconnect(0);
    cluster.settle();
    assert_owners_stay(|ip| cluster.announcers(ip), [&successors[0], &successors[1]]);

    // Now a node that owns nothing is cut off, and for all it knows is the last one alive.
    cluster.cut(0, loses_carrier);
    wait_until("it has noticed", || {
        let status = cluster.agents[0].status();
        status.peers.iter().all(|peer| peer.state == "down")
            && status.addresses.iter().all(|it| it.announced_on.is_empty() == loses_carrier)
    });
    cluster.reconnect(0);
    cluster.settle();
    assert_owners_stay(|ip| cluster.announcers(ip), [&successors[0], &successors[1]]);
    for (first, connection) in flows.iter().filter(|(first, _)| first.name != cluster.pods[0].name)
    {
        assert_eq!(connection.ask().unwrap(), *first);
    }
}

#[test]
fn a_node_whose_link_returns_takes_no_live_address() {
    a_node_that_returns_takes_no_live_address::<3>(true);
}

#[test]
fn after_a_partition_of_three_nodes_one_owner_remains() {
    a_node_that_returns_takes_no_live_address::<3>(false);
}

#[test]
fn after_a_partition_of_two_nodes_the_one_that_served_remains() {
    a_node_that_returns_takes_no_live_address::<2>(false);
}

#[test]
fn a_handover_under_load_loses_no_flow() {
    let cluster = serving::<2>(Nat);
    let mut config = cluster.config(cluster.to(Nat, 0, &cluster.pods.each_ref()));
    config.cluster.peers.get_mut("node1").unwrap().excluded = true;
    let (address, mut connections) = (Family::V4.vip(0, PORT), Vec::new());
    thread::scope(|scope| {
        let handover = scope.spawn(|| cluster.configure(&config));
        while connections.len() < 400
            && !(handover.is_finished() && cluster.announcers(address.ip()) == [1])
        {
            let connection = cluster.network.client.connect(Tcp, address).unwrap();
            connections.push((connection.ask().unwrap(), connection));
        }
    });
    await_neighbour(&cluster, &cluster.network.client, address.ip(), 1);
    for (first, connection) in connections {
        assert_eq!(connection.ask().unwrap(), first);
    }
}

#[test]
fn an_excluded_node_hands_over_with_all_its_flows_unless_it_is_the_last() {
    let cluster = serving::<2>(Nat);
    let flows = open(&cluster.network.far, 10);
    let mut config = cluster.config(cluster.to(Nat, 0, &cluster.pods.each_ref()));
    config.cluster.peers.get_mut("node1").unwrap().excluded = true;
    cluster.configure(&config);
    for ip in addresses() {
        wait_until("the other node alone announces", || cluster.announcers(ip) == [1]);
        await_neighbour(&cluster, &cluster.network.router, ip, 1);
    }
    for (first, connection) in flows {
        assert_eq!(connection.ask().unwrap(), first);
    }
    cluster.cut(1, true);
    assert_eq!(addresses().map(|ip| cluster.await_successor(ip, 1)), [0, 0]);
}
