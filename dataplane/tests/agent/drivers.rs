//! XDP really forwards, and a device that cannot take it stays on tc and says why.

use blixt_lab::{
    net::{Agent, Family, Host, Network, Shape},
    wait_until,
};
use blixt_proto::model::{Forwarding::Direct, Protocol::Tcp};
use nix::sys::signal::Signal;

use crate::{
    cluster::Cluster,
    setup::{Lab, PORT, TARGET, frontends, start_agent, to},
};

const ROUND_TRIPS: u32 = 50;

/// The frames that a node's driver has sent back and redirected for its XDP program.
fn sent_by_xdp(node: &Host) -> [u32; 2] {
    ["xdp_tx", "xdp_redirect"].map(|counter| {
        let sum = format!(
            "ethtool -S eth0 | awk '/rx_queue_.*_{counter}:/ {{ n += $2 }} END {{ print n }}'"
        );
        node.sh(&sum).trim().parse().unwrap()
    })
}

/// Makes round trips on each kind of flow, and returns how many frames of each XDP sent back and
/// redirected. A packet now and then goes by tc, so they are rounded.
fn frames_per_round_trip(client: &Host, node: &Host, vip: u8) -> Vec<[u32; 2]> {
    let measure = |(protocol, address)| {
        let connection = client.connect(protocol, address).unwrap();
        // The first exchanges of a TCP connection have acknowledgements of their own.
        (0..ROUND_TRIPS).for_each(|_| drop(connection.ask().unwrap()));
        let before = sent_by_xdp(node);
        (0..ROUND_TRIPS).for_each(|_| drop(connection.ask().unwrap()));
        let after = sent_by_xdp(node);
        [0, 1].map(|way| (after[way] - before[way] + ROUND_TRIPS / 2) / ROUND_TRIPS)
    };
    frontends(vip).map(measure).collect()
}

fn reason(agent: &Agent, device: &str) -> String {
    agent.status().xdp.into_iter().find(|it| it.device == device).unwrap().error
}

#[test]
fn nat_flows_are_forwarded_in_the_driver() {
    let lab = Lab::serving();
    let (client, node) = (&lab.network.client, &lab.network.nodes[0]);
    assert_eq!(
        frames_per_round_trip(client, node, 0),
        [[0, 0]; 4],
        "the stack sees a pod on the node"
    );
    assert_eq!(frames_per_round_trip(client, node, 1), [[2, 0]; 4], "to a pod on another");
}

#[test]
fn frames_are_redirected_to_another_nic_while_that_takes_them() {
    let network = Network::new(Shape::Routed);
    let (client, node) = (&network.client, &network.nodes[0]);
    let addresses = ["10.97.0.2", "fd00:97::2"].map(|it| it.parse().unwrap());
    let backend = Host::plug("backend", node, "eth1", addresses, false);
    node.sh("ip addr add 10.97.0.1/24 dev eth1; ip addr add fd00:97::1/64 dev eth1 nodad");
    let _server = backend.serve(TARGET);
    let agent = start_agent(&network, 0, &backend, &["--interface", "eth1"]);
    agent.serve(to(0, &[&backend]));
    assert_eq!(frames_per_round_trip(client, node, 0), [[0, 1]; 4]);

    backend.sh("ethtool -K eth0 gro off");
    wait_until("a host that would lose the frames is served by tc", || {
        let connection = client.connect(Tcp, Family::V4.vip(0, PORT));
        let before = sent_by_xdp(node);
        connection.is_ok_and(|it| it.ask().is_ok()) && sent_by_xdp(node) == before
    });
}

#[test]
fn direct_flows_are_redirected_to_a_peer_in_the_driver() {
    let cluster = Cluster::<2>::new(Shape::Routed);
    cluster.serve_from(0, cluster.to(Direct, 1, &[&cluster.pods[1]]));
    let (client, owner) = (&cluster.network.client, &cluster.network.nodes[0]);
    assert_eq!(frames_per_round_trip(client, owner, 1), [[1, 0]; 4]);
}

#[test]
fn a_packet_whose_checksum_is_unfinished_is_left_to_tc() {
    let lab = Lab::serving();
    let (client, node) = (&lab.network.client, &lab.network.nodes[0]);
    lab.network.switch.sh(&format!("ethtool -K {} tx on", node.name));
    assert_eq!(frames_per_round_trip(client, node, 1), [[0, 0]; 4]);
}

#[test]
fn a_veth_gets_the_program_only_while_its_other_end_takes_frames() {
    let lab = Lab::serving();
    let node = &lab.network.nodes[0];
    for (gro, why) in [("off", "other end would lose"), ("on", "")] {
        lab.network.switch.sh(&format!("ethtool -K {} gro {gro}", node.name));
        wait_until("the agent follows", || {
            let is_attached = node.sh("ip link show eth0").contains("prog/xdp");
            is_attached == why.is_empty() && reason(&lab.agent, "eth0").is_empty() == is_attached
        });
        assert!(reason(&lab.agent, "eth0").contains(why));
        for (protocol, address) in frontends(1) {
            lab.network.client.connect(protocol, address).unwrap().echo(1000).unwrap();
        }
    }
}

#[test]
fn a_device_without_native_xdp_stays_on_tc() {
    let network = Network::new(Shape::Routed);
    network.nodes[0].sh("ip link add lan up type bridge");
    let agent = Agent::start_on(&network.nodes[0], &["--interface", "lan"], true);
    assert!(reason(&agent, "lan").starts_with("its driver has no native XDP"));
    assert!(agent.log().contains("staying on tc, as its driver has no native XDP"));
    assert!(agent.status().attachments.iter().any(|it| it.device == "lan"));
}

#[test]
fn an_uplink_that_loses_its_address_keeps_the_program() {
    let lab = Lab::serving();
    let node = &lab.network.nodes[0];
    let maps = lab.maps();
    let renewed = || maps.current_settings().unwrap().claims_until;
    node.sh("ip addr flush dev eth0 scope global");
    let flushed = renewed();
    wait_until("the agent has ticked twice", || flushed.after(2).is_before(renewed()));
    assert!(node.sh("ip link show eth0").contains("prog/xdp"));
}

#[test]
fn another_xdp_program_is_left_in_place() {
    let mut lab = Lab::serving();
    let node = &lab.network.nodes[0];
    let attached = || node.sh("ip link show eth0 | grep -o 'prog/xdp id [0-9]*' || true");
    // To an agent with other pins, the program of a stopped one is a foreign one.
    lab.agent.stop(Signal::SIGKILL);
    let foreign = attached();
    let agent = Agent::start_on(node, &[], true);
    assert_eq!(reason(&agent, "eth0"), "it has another XDP program");
    assert_eq!(attached(), foreign);

    drop(lab.agent);
    wait_until("the agent takes the free place", || reason(&agent, "eth0").is_empty());
    assert!(![foreign, String::new()].contains(&attached()));
}

#[test]
fn xdp_is_turned_off_and_on_and_flows_stay() {
    let mut lab = Lab::serving();
    let (client, node) = (lab.network.client.clone(), lab.network.nodes[0].clone());
    let connections: Vec<_> =
        frontends(1).map(|(protocol, to)| client.connect(protocol, to).unwrap()).collect();
    let first: Vec<_> = connections.iter().map(|it| it.ask().unwrap()).collect();
    for uses_xdp in [false, true] {
        lab.agent.stop(Signal::SIGTERM);
        lab.agent.uses_xdp = uses_xdp;
        lab.agent.restart(&[]);
        wait_until("the device follows", || {
            node.sh("ip link show eth0").contains("prog/xdp") == uses_xdp
        });
        assert_eq!(connections.iter().map(|it| it.ask().unwrap()).collect::<Vec<_>>(), first);
    }
}
