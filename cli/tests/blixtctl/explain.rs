//! `explain`, held to what real packets do.

use std::{collections::BTreeSet, io::ErrorKind, net::SocketAddr};

use anyhow::ensure;
use blixt_lab::{
    eventually,
    net::{
        Family::{self, V4},
        Host, listener,
    },
};
use blixt_proto::model::{
    BackendGroup,
    Protocol::{self, Tcp, Udp},
};
use serde_json::Value;

use crate::{
    fixture::{Fixture, word},
    has_row,
};

/// Asks for a prediction, then sends the flow, and checks that it came true. Returns what came true:
/// the backend, or the outcome and reason.
#[track_caller]
fn predict(
    fixture: &Fixture,
    client: &Host,
    port: u16,
    protocol: Protocol,
    to: SocketAddr,
) -> String {
    let family = if to.is_ipv4() { Family::V4 } else { Family::V6 };
    let answer =
        &fixture.records(&format!("explain {protocol} {} {to}", client.at(family, port)))[0];
    let drops = || fixture.agent.status().drops.get(word(&answer["reason"])).copied().unwrap_or(0);
    let exchange = || client.connect_from(port, protocol, to)?.ask();
    match word(&answer["outcome"]) {
        "forwarded" => {
            let reply = exchange().unwrap_or_else(|error| panic!("{error}: {answer}"));
            assert_eq!(
                answer["backend"]["address"],
                fixture.backend_named(&reply.name, family),
                "{answer}"
            );
            assert_eq!(answer["backend"]["source"], reply.peer.ip().to_string(), "{answer}");
            let flows = fixture.records("flows");
            assert!(flows.iter().any(|it| it["source"] == reply.peer.to_string()), "{flows:?}");
            return reply.name;
        }
        "refused" => {
            let before = drops();
            assert_eq!(exchange().unwrap_err().kind(), ErrorKind::ConnectionRefused, "{answer}");
            assert!(drops() > before, "{answer}");
        }
        "dropped" => {
            assert_eq!(protocol, Udp, "a TCP client would wait for its timeout");
            let (before, connection) = (drops(), client.connect_from(port, protocol, to).unwrap());
            connection.socket.send(b"?").unwrap();
            eventually("the drop is counted", || {
                ensure!(drops() > before, "{answer}");
                Ok(())
            });
            connection.socket.set_nonblocking(true).unwrap();
            assert_eq!(connection.reply().unwrap_err().kind(), ErrorKind::WouldBlock, "{answer}");
        }
        _ => panic!("{answer}"),
    }
    format!("{} {}", word(&answer["outcome"]), word(&answer["reason"]))
}

#[test]
fn the_backend_that_it_names_is_the_one_that_answers() {
    let fixture = Fixture::new();
    let cases = Family::BOTH.map(|family| [(family, Tcp), (family, Udp)]).concat();
    fixture.agent.serve(cases.iter().map(|&(family, protocol)| {
        let mut served = listener(protocol, family.vip(1, 80), &fixture.backends(family));
        served.groups[0].weight = 2;
        served.groups.push(BackendGroup {
            name: "lab/empty".into(),
            weight: 1,
            endpoints: Vec::new(),
        });
        served
    }));

    for (family, protocol) in cases {
        let fate =
            |port| predict(&fixture, &fixture.network.far, port, protocol, family.vip(1, 80));
        let fates: BTreeSet<_> = (20_000..20_024).map(fate).collect();
        let turned_away = if protocol == Tcp { "refused no_backend" } else { "dropped no_backend" };
        assert_eq!(
            fates,
            [&fixture.pods[0].name, &fixture.pods[1].name, turned_away].map(String::from).into()
        );
    }
}

#[test]
fn the_reason_that_it_gives_is_the_one_that_stops_the_packet() {
    let fixture = Fixture::new();
    fixture.network.nodes[0].sh("ip route add unreachable 10.245.0.0/16");
    let (guarded, unrouted, closed) = (V4.vip(1, 1), V4.vip(1, 2), V4.vip(1, 3));
    let mut served = [
        listener(Udp, guarded, &fixture.backends(V4)[..1]),
        listener(Tcp, unrouted, &["10.245.0.1:80".parse().unwrap()]),
    ];
    served[0].policy.allowed_sources = Some(vec!["10.98.0.0/24".parse().unwrap()]);
    fixture.agent.serve(served);

    let (client, far) = (&fixture.network.client, &fixture.network.far);
    assert_eq!(predict(&fixture, far, 20_000, Udp, guarded), fixture.pods[0].name);
    assert_eq!(predict(&fixture, client, 20_000, Udp, guarded), "dropped source_denied");
    assert_eq!(predict(&fixture, client, 20_001, Tcp, unrouted), "refused no_route");
    assert_eq!(predict(&fixture, client, 20_002, Tcp, closed), "refused no_listener");
    assert_eq!(predict(&fixture, client, 20_003, Udp, closed), "refused no_listener");

    let node = &fixture.network.nodes[0];
    let (_server, own) = (node.serve(22), node.at(V4, 22));
    let outcome = fixture.run(&format!("explain tcp {} {own}", client.ip(V4)));
    assert!(outcome.stderr.contains("Assuming client port"), "{outcome:?}");
    assert!(has_row(&outcome.text(), "Outcome: passed"));
    assert_eq!(client.ask(Tcp, own).unwrap().name, node.name);
}

#[test]
fn a_tracked_flow_keeps_the_backend_that_a_new_one_would_not_get() {
    let fixture = Fixture::new();
    let (vip, backends, client) = (V4.vip(1, 80), fixture.backends(V4), &fixture.network.client);
    fixture.agent.serve([listener(Tcp, vip, &backends[..1])]);
    let connection = client.connect(Tcp, vip).unwrap();
    let mut draining = listener(Tcp, vip, &backends);
    draining.groups[0].endpoints[0].draining = true;
    fixture.agent.serve([draining]);

    let answer: &Value =
        &fixture.records(&format!("explain tcp {} {vip}", connection.address()))[0];
    assert_eq!(
        answer["backend"]["address"],
        fixture.backend_named(&connection.ask().unwrap().name, V4)
    );
    assert_eq!(answer["backend"]["draining"], true);
    assert_eq!(
        [&answer["flow"]["state"], &answer["owner"], &answer["route"]],
        ["established", "node1", "lab/route"]
    );
    assert_eq!([&answer["forwarding"], &answer["fallback"]], [&"nat".into(), &Value::Null]);
    assert_eq!(predict(&fixture, client, 20_000, Tcp, vip), fixture.pods[1].name);
}

#[test]
fn a_direct_listener_says_why_a_flow_falls_back_to_nat() {
    let fixture = Fixture::new();
    let (near, remote, backends) = (V4.vip(1, 80), V4.vip(2, 80), fixture.backends(V4));
    let client = &fixture.network.client;
    // The second pod's node runs no agent, so only the first pod can be reached directly.
    for (vip, backend, node, mode) in
        [(near, backends[0], "node1", "direct"), (remote, backends[1], "node2", "nat")]
    {
        fixture
            .run(&format!("set tcp {vip} {backend}@{node} --announce --forwarding Direct"))
            .text();
        let connection = client.connect(Tcp, vip).unwrap();
        let is_direct = connection.ask().unwrap().peer == connection.address();
        assert_eq!(is_direct, mode == "direct");

        let flow = &fixture.records(&format!("flows --frontend {vip}"))[0];
        assert_eq!(flow["forwarding"], mode);
        let text = fixture.run(&format!("explain tcp {} {vip}", client.at(V4, 20_000))).text();
        assert!(has_row(&text, &format!("Mode: {mode}")), "{text}");
        assert_eq!(text.contains("Not direct:"), !is_direct, "{text}");
    }
}
