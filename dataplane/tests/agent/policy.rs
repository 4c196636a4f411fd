//! Allowed sources and client affinity.

use std::collections::BTreeSet;

use blixt_lab::{
    net::{Family, Shape, frame},
    wait_until,
};

use crate::setup::{Lab, PORT, TARGET, frontends, kinds, to};

#[test]
fn a_client_outside_the_allowed_sources_gets_no_answer_and_no_flow() {
    let lab = Lab::new(Shape::Routed, &[]);
    let allow = |prefixes: &[&str]| {
        let mut listeners = to(0, &[&lab.pods[0]]);
        let prefixes: Vec<_> = prefixes.iter().map(|text| text.parse().unwrap()).collect();
        for it in &mut listeners {
            it.policy.allowed_sources = Some(prefixes.clone());
        }
        lab.agent.serve(listeners);
    };
    let (client, mac) = (&lab.network.client, lab.network.nodes[0].mac("eth0"));
    let assert_client_is_denied = |port| {
        let before = lab.drops("source_denied");
        let frames = kinds()
            .map(|(protocol, it)| frame(mac, protocol, client.at(it, port), it.vip(0, PORT), b""));
        client.wire("eth0").send(&frames.collect::<Vec<_>>());
        wait_until("all four are denied", || lab.drops("source_denied") == before + 4);
        assert!(
            lab.maps().flows.entries().unwrap().iter().all(|(it, _)| it.source_port.get() != port)
        );
    };

    allow(&["10.98.0.0/24", "fd00:98::/64"]);
    assert_client_is_denied(1);
    for (protocol, address) in frontends(0) {
        lab.network.far.ask(protocol, address).unwrap();
    }
    allow(&["10.99.0.100/32", "::/0"]);
    for (protocol, address) in frontends(0) {
        client.ask(protocol, address).unwrap();
    }
    allow(&[]);
    assert_client_is_denied(2);
    assert!(lab.maps().sources.entries().unwrap().is_empty());
}

#[test]
fn client_affinity_keeps_a_client_on_one_pod_over_both_protocols() {
    let lab = Lab::new(Shape::Routed, &[]);
    let pods: Vec<_> = (0..4).map(|_| lab.network.nodes[0].pod()).collect();
    let _servers: Vec<_> = pods.iter().map(|pod| pod.serve(TARGET)).collect();
    let mut listeners = [0, 1].map(|vip| to(vip, &pods.iter().collect::<Vec<_>>()));
    for listener in &mut listeners[0] {
        listener.policy.client_affinity = true;
    }
    lab.agent.serve(listeners.concat());
    let reached = |vip, family: Family| {
        let flows = (10_000..10_040).zip(crate::setup::PROTOCOLS.into_iter().cycle());
        let connect = |(port, protocol)| {
            lab.network.client.connect_from(port, protocol, family.vip(vip, PORT))
        };
        flows.map(|flow| connect(flow).unwrap().ask().unwrap().name).collect::<BTreeSet<_>>().len()
    };
    for family in Family::BOTH {
        assert_eq!((reached(0, family), reached(1, family)), (1, 4));
    }
}
