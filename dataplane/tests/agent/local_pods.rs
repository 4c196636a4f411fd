//! Flows to the forwarding node's own pods pass its stack, where the pod network enforces policy.

use std::{io::ErrorKind, thread};

use blixt_lab::{
    net::{Family, Host, Shape},
    wait_until,
};
use blixt_proto::model::Protocol::Udp;

use crate::{
    cluster::Cluster,
    setup::{Lab, PORT, error_kind, frontends},
};

#[test]
fn a_policy_that_denies_all_holds_for_every_client_in_both_modes() {
    for shape in [Shape::Routed, Shape::Bridge, Shape::Redirected] {
        let cluster = Cluster::<2>::new(shape);
        let ([owner, other], neighbour) = (&cluster.network.nodes, cluster.network.nodes[0].pod());
        let listeners = cluster.each_case();
        cluster.serve_from(0, listeners);
        let clients: [&Host; 5] =
            [&cluster.network.client, &cluster.network.far, owner, other, &neighbour];
        let outcomes = || {
            let cases = |client| (0..4).flat_map(frontends).map(move |to| (client, to));
            let ask = |(client, (protocol, address)): (&&Host, _)| {
                (
                    client.ask(protocol, address).map(drop).map_err(|it| it.kind()),
                    client.name.clone(),
                    address,
                )
            };
            // Side by side, as TCP heeds an ICMP error only when it sends its SYN again, a second later.
            thread::scope(|scope| {
                let asking: Vec<_> = clients
                    .iter()
                    .map(|it| scope.spawn(move || cases(it).map(ask).collect::<Vec<_>>()))
                    .collect();
                asking.into_iter().flat_map(|it| it.join().unwrap()).collect::<Vec<_>>()
            })
        };
        assert_eq!(outcomes().iter().find(|it| it.0.is_err()), None, "{shape:?}");

        // As Calico does, it marks what a pod may send, and lets marked packets pass.
        for (node, pod) in cluster.network.nodes.iter().zip(&cluster.pods) {
            let [v4, v6] = Family::BOTH.map(|family| pod.ip(family));
            node.sh(&format!(
                "sysctl -qw net.ipv4.icmp_ratelimit=0 net.ipv4.icmp_ratemask=0 net.ipv6.icmp.ratemask=
                 nft 'table inet pods {{ chain forward {{
                   type filter hook forward priority 0
                   ct state established,related accept
                   oifname blixt0 meta mark set 1
                   meta mark 1 accept
                   ip daddr {v4} reject; ip6 daddr {v6} reject
                 }}; }}'"
            ));
        }
        assert_eq!(
            outcomes().iter().find(|it| it.0 != Err(ErrorKind::ConnectionRefused)),
            None,
            "{shape:?}"
        );
    }
}

#[test]
fn a_rule_for_blixts_source_admits_nat_flows_and_the_pod_sees_the_node() {
    let lab = Lab::serving();
    let node = &lab.network.nodes[0];
    node.sh("nft 'table inet pods { chain forward {
               type filter hook forward priority 0
               ct state established,related accept
               ip saddr 169.254.98.74 accept; ip6 saddr fd62:6c69:7874::1 accept
               reject
             }; }'");
    for (protocol, address) in frontends(0) {
        let family = if address.is_ipv4() { Family::V4 } else { Family::V6 };
        let peer = lab.network.far.ask(protocol, address).unwrap().peer;
        assert_eq!(peer.ip(), node.ip(family));
        assert!((1024..30_000).contains(&peer.port()), "{peer}");
    }
}

#[test]
fn a_new_flow_does_not_inherit_the_verdict_on_an_old_one() {
    let lab = Lab::new(Shape::Routed, &["--nat-ports", "2000-2000"]);
    let mut listeners = crate::setup::to(0, &[&lab.pods[0]]);
    for listener in &mut listeners {
        listener.policy.idle_timeout_seconds = Some(1);
    }
    lab.agent.serve(listeners);
    let (address, maps) = (Family::V4.vip(0, PORT), lab.maps());
    lab.network.client.ask(Udp, address).unwrap();
    lab.network.nodes[0].sh("nft add rule inet node forward ct state new reject");
    wait_until("the flow is gone", || maps.flows.entries().unwrap().is_empty());
    assert_eq!(error_kind(lab.network.client.ask(Udp, address)), ErrorKind::ConnectionRefused);
}

#[test]
fn the_masquerading_comes_back_after_the_ruleset_is_flushed() {
    let lab = Lab::serving();
    let node = &lab.network.nodes[0];
    let installed = node.sh("nft list table inet blixt");
    assert!(
        installed.contains("ip saddr 169.254.98.74 th sport 1024-4788 masquerade to :1024-4788"),
        "{installed}"
    );
    node.sh("nft flush ruleset");
    wait_until("it is back", || node.sh("nft list ruleset") == installed);
    assert_eq!(lab.agent.status().masquerade_error, "");
}
