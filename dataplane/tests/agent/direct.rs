//! Direct forwarding: the backend sees the client, and all that holds for Nat holds here too.

use std::{io::ErrorKind, net::SocketAddr, time::Duration};

use blixt_lab::{
    net::{Connection, Family, Host, Shape, frame},
    wait_until,
};
use blixt_proto::{
    model::{
        Forwarding::{Direct, Nat},
        Frontend,
        Protocol::{self, Tcp, Udp},
    },
    v1,
};
use nix::sys::signal::Signal;

use crate::{
    fleet::Fleet,
    networks::exercise,
    setup::{PORT, TARGET, error_kind, frontends, strangers, under_load},
};

/// Two nodes, of which the first owns the addresses. Address 0 leads to its pod, and 1 to the other.
fn serving() -> Fleet<2> {
    let fleet = Fleet::new(Shape::Routed);
    fleet.serve_from(
        0,
        [0, 1].map(|pod| fleet.to(Direct, pod, &[&fleet.pods[usize::from(pod)]])).concat(),
    );
    fleet
}

fn explain(
    fleet: &Fleet<2>,
    protocol: Protocol,
    client: SocketAddr,
    address: SocketAddr,
) -> v1::Explanation {
    let request = v1::ExplainRequest {
        frontend: Some(Frontend { address, protocol }.into()),
        client: client.to_string(),
    };
    fleet.agents[0].debug(async |debug| debug.explain(request).await).unwrap().into_inner()
}

fn outside_clients_are_seen_and_the_rest_fall_back(shape: Shape, has_offloads: bool) {
    let fleet = Fleet::<2>::new(shape);
    let ([owner, other], client, far) =
        (&fleet.network.nodes, &fleet.network.client, &fleet.network.far);
    let backends: [&Host; 5] = [&fleet.pods[0], &fleet.pods[1], owner, other, far];
    let _servers = [owner.serve(TARGET), other.serve(TARGET), far.serve(TARGET)];
    fleet.serve_from(
        0,
        backends.iter().zip(0..).flat_map(|(backend, vip)| fleet.to(Direct, vip, &[backend])),
    );

    let clients: [&Host; 6] = [client, far, owner, other, &fleet.pods[0], &fleet.pods[1]];
    if !has_offloads {
        for host in clients {
            host.disable_offloads("eth0");
        }
    }
    for (client, is_outside) in clients.into_iter().zip([true, true, false, false, false, false]) {
        for (backend, vip) in backends.iter().zip(0..) {
            for (protocol, address) in frontends(vip) {
                let case = format!("from {} by {protocol} {address}", client.name);
                let connection = client.connect(protocol, address).expect(&case);
                let reply = exercise(&connection, protocol, shape).expect(&case);
                assert_eq!(reply.name, backend.name, "{case}");
                assert_eq!(
                    reply.peer == connection.address(),
                    is_outside && backend.name != "far",
                    "{case}"
                );
            }
        }
    }
}

#[test]
fn routed_without_offloads() {
    outside_clients_are_seen_and_the_rest_fall_back(Shape::Routed, false);
}

#[test]
fn bridge_with_offloads() {
    outside_clients_are_seen_and_the_rest_fall_back(Shape::Bridge, true);
}

#[test]
fn vxlan_with_offloads() {
    outside_clients_are_seen_and_the_rest_fall_back(Shape::Vxlan, true);
}

#[test]
fn redirected_with_offloads() {
    outside_clients_are_seen_and_the_rest_fall_back(Shape::Redirected, true);
}

#[test]
fn replies_leave_from_the_backends_node_and_no_mtu_is_lost() {
    let fleet = serving();
    // Nothing from the address may leave the owner.
    fleet.network.switch.sh(
        "nft 'table bridge owner { chain in { type filter hook prerouting priority 0;
           iifname node1 ip saddr 10.99.0.201 drop; iifname node1 ip6 saddr fd00:99::201 meta l4proto { tcp, udp } drop; }; }'",
    );
    for (protocol, address) in frontends(1) {
        let connection = fleet.network.far.connect(protocol, address).unwrap();
        connection.echo(if address.is_ipv4() { 1472 } else { 1452 }).unwrap();
    }
    let refused = Family::V4.vip(1, PORT);
    let stray = fleet.network.far.connect(Tcp, refused).unwrap();
    // A reset from the backend's node must reach the client too.
    fleet.agents[1].configure(&fleet.config(fleet.to(Direct, 1, &[]))).unwrap();
    assert_eq!(error_kind(stray.ask()), ErrorKind::ConnectionReset);
    assert_eq!(error_kind(fleet.network.far.connect(Tcp, refused)), ErrorKind::ConnectionRefused);
}

#[test]
fn a_nodes_rules_for_its_pods_see_the_client() {
    let fleet = serving();
    for node in &fleet.network.nodes {
        node.sh("nft add rule inet node forward ip saddr 10.98.0.100 reject
             nft add rule inet node forward ip6 saddr fd00:98::100 reject");
    }
    for (protocol, address) in frontends(0).chain(frontends(1)) {
        fleet.network.client.ask(protocol, address).unwrap();
        // The node's own ICMP error comes from the address that the client knows.
        assert_eq!(
            error_kind(fleet.network.far.ask(protocol, address)),
            ErrorKind::ConnectionRefused
        );
    }
}

#[test]
fn path_mtu_discovery_reaches_the_backend() {
    let fleet = serving();
    fleet.network.router.sh("ip route replace 10.98.0.0/24 dev far mtu lock 1300
         ip route add fd00:98::100 dev far mtu lock 1300");
    for (pod, vip) in fleet.pods.iter().zip(0..) {
        for family in Family::BOTH {
            fleet.network.far.connect(Tcp, family.vip(vip, PORT)).unwrap().echo(1 << 20).unwrap();
            assert!(
                pod.sh(&format!("ip route get {}", fleet.network.far.ip(family)))
                    .contains("mtu 1300")
            );
        }
    }
}

#[test]
fn one_client_port_reaches_one_pod_through_two_listeners() {
    let fleet = Fleet::<2>::new(Shape::Routed);
    fleet.serve_from(0, [0, 1].map(|vip| fleet.to(Direct, vip, &[&fleet.pods[1]])).concat());
    let connect =
        |(protocol, address)| fleet.network.client.connect_from(40_000, protocol, address).unwrap();
    for (first, second) in frontends(0).map(connect).zip(frontends(1).map(connect)) {
        let [kept, moved, again] = [&first, &second, &first].map(|it| it.ask().unwrap().peer);
        assert_eq!(
            (kept, again, moved.ip()),
            (first.address(), first.address(), first.address().ip())
        );
        assert_ne!(moved, kept);
    }
}

#[test]
fn changing_the_mode_and_restarting_agents_leave_flows_alone() {
    let mut fleet = serving();
    let client = fleet.network.client.clone();
    let serve = |fleet: &Fleet<2>, mode| {
        fleet.serve(
            [0, 1].map(|vip| fleet.to(mode, vip, &[&fleet.pods[usize::from(vip)]])).concat(),
        );
    };
    for mode in [Nat, Direct] {
        under_load(&client, &[0, 1], true, |next_round| {
            serve(&fleet, mode);
            next_round();
            for agent in &mut fleet.agents {
                agent.stop(Signal::SIGKILL);
                next_round();
                agent.restart(&[]);
            }
        });
        let connection =
            client.connect_from(10_000 + mode as u16, Tcp, Family::V4.vip(1, PORT)).unwrap();
        assert_eq!(connection.ask().unwrap().peer == connection.address(), mode == Direct);
    }
}

#[test]
fn flows_stay_with_a_draining_endpoint_and_end_with_a_removed_one() {
    let fleet = serving();
    let connections: Vec<Connection> = frontends(1)
        .map(|(protocol, to)| fleet.network.far.connect(protocol, to).unwrap())
        .collect();
    let assert_reach = |pod: usize| {
        for connection in &connections {
            assert_eq!(connection.ask().unwrap().name, fleet.pods[pod].name);
        }
    };
    assert_reach(1);
    let mut listeners = fleet.to(Direct, 1, &[&fleet.pods[0], &fleet.pods[1]]);
    for listener in &mut listeners {
        listener.groups[0].endpoints[1].draining = true;
    }
    fleet.serve(listeners);
    assert_reach(1);
    fleet.serve(fleet.to(Direct, 1, &[&fleet.pods[0]]));
    for (connection, (protocol, _)) in connections.iter().zip(frontends(1)) {
        match protocol {
            Tcp => assert_eq!(error_kind(connection.reply()), ErrorKind::ConnectionReset),
            Udp => assert_eq!(connection.ask().unwrap().peer, connection.address()),
        }
    }
}

#[test]
fn nodes_that_disagree_on_the_table_still_serve_the_flow() {
    let fleet = serving();
    // Each now believes that the backend is on the other.
    fleet.agents[1]
        .configure(
            &fleet.config([0, 1].map(|vip| fleet.to(Direct, vip, &[&fleet.pods[0]])).concat()),
        )
        .unwrap();
    for (protocol, address) in frontends(1) {
        assert_eq!(fleet.network.far.ask(protocol, address).unwrap().name, fleet.pods[0].name);
    }
    assert!(fleet.agents.iter().all(|agent| agent.status().drops["hop_limit"] == 0));
}

#[test]
fn a_flood_harms_no_established_flow_and_no_other_gateway() {
    let fleet = serving();
    let (client, mac) = (&fleet.network.client, fleet.network.nodes[0].mac("eth0"));
    // Its answers go to a network that the router does not know, and must not come back as errors.
    fleet.network.router.sh("ip route add blackhole 10.97.0.0/16");
    let flood: Vec<_> =
        strangers(30_000).map(|from| frame(mac, Udp, from, Family::V4.vip(1, PORT), b"")).collect();
    let established = client.connect(Udp, Family::V4.vip(1, PORT)).unwrap();
    let first = [(); 2].map(|()| established.ask().unwrap());
    for burst in flood.chunks(200) {
        client.wire("eth0").send(burst);
        client.ask(Tcp, Family::V4.vip(0, PORT)).unwrap();
    }
    established.socket.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
    wait_until("the backend has caught up", || {
        established.ask().is_ok_and(|reply| reply == first[0])
    });
    assert!(fleet.agents[1].status().drops["share_full"] > 0);
    assert!(fleet.agents.iter().all(|agent| agent.status().drops["table_full"] == 0));
}

#[test]
fn explain_says_how_a_flow_goes_and_why_it_falls_back() {
    let fleet = Fleet::<2>::new(Shape::Routed);
    let (client, far) = (&fleet.network.client, &fleet.network.far);
    let _server = far.serve(TARGET);
    let backends = [&fleet.pods[0], &fleet.pods[1], far];
    fleet.serve_from(
        0,
        backends.iter().zip(0..).flat_map(|(backend, vip)| fleet.to(Direct, vip, &[backend])),
    );
    for (from, vip, forwarding, fallback) in [
        (client, 0, "direct", ""),
        (client, 1, "handed", ""),
        (client, 2, "nat", "The endpoint is on no node that runs an agent."),
        (&fleet.pods[0], 1, "nat", "The client is inside the cluster."),
    ] {
        for (protocol, address) in frontends(vip) {
            let family = if address.is_ipv4() { Family::V4 } else { Family::V6 };
            let explained = explain(&fleet, protocol, from.at(family, 9000), address);
            assert_eq!(
                (&*explained.forwarding, &*explained.fallback, &*explained.owner),
                (forwarding, fallback, "node1")
            );
            let reply = from.connect_from(9000, protocol, address).unwrap().ask().unwrap();
            assert_eq!(reply.peer.ip() == from.ip(family), forwarding != "nat");
        }
    }
}
