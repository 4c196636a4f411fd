//! Exactly one host answers for an address, whatever keeps the nodes from agreeing.

use std::net::IpAddr;

use blixt_ebpf::peer::Peer;
use blixt_lab::{
    net::{Agent, Family, Network, Shape},
    wait_until,
};
use blixt_proto::{
    HEALTH_PORT, PROBE_PORT,
    model::{
        Forwarding::{Direct, Nat},
        Key,
    },
    v1,
};

use crate::{
    cluster::{Cluster, addresses, assert_owners_stay, await_neighbour, open, serving},
    setup::{Lab, PORT, frontends, mac_text, maps_of, stop_for_a_minute, to},
};

const ADD: &str = "ip addr add 10.99.0.200/24 dev eth0; ip addr add fd00:99::200/64 dev eth0 nodad";
const REMOVE: &str = "ip addr del 10.99.0.200/24 dev eth0; ip addr del fd00:99::200/64 dev eth0";

fn conflicts(agent: &Agent) -> Vec<String> {
    agent.status().addresses.into_iter().map(|it| it.conflict).collect()
}

fn block_probes<const NODES: usize>(network: &Network<NODES>, direction: &str) {
    network.switch.sh(&format!(
        "nft 'table bridge firewall {{ chain forward {{
           type filter hook forward priority 0; {direction} udp dport {PROBE_PORT} drop;
         }}; }}'"
    ));
}

/// Waits until each address has one owner, checks that it stays so, and returns the owners.
#[track_caller]
fn sole_owners<const NODES: usize>(cluster: &Cluster<NODES>) -> [Vec<usize>; 2] {
    let owners = || addresses().map(|ip| cluster.announcers(ip));
    wait_until("each has one owner", || owners().iter().all(|it| it.len() == 1));
    let owners = owners();
    assert_owners_stay(|ip| cluster.announcers(ip), [&owners[0], &owners[1]]);
    owners
}

#[test]
fn an_address_that_another_host_has_is_taken_only_when_that_gives_it_up() {
    let cluster = Cluster::<2>::new(Shape::Routed);
    let config = cluster.config(cluster.to(Nat, 0, &[&cluster.pods[0]]));
    // The last two are as keepalived on a node would be.
    let hosts: [&blixt_lab::net::Host; 3] =
        [&cluster.network.router, &cluster.network.nodes[0], &cluster.network.nodes[1]];
    for host in hosts {
        host.sh(ADD);
        for agent in &cluster.agents {
            agent.configure(&config).unwrap();
        }
        let mac = mac_text(host, "eth0");
        wait_until("both name it", || cluster.agents.iter().all(|it| conflicts(it) == [&*mac; 2]));
        assert!(cluster.agents.iter().all(|agent| {
            agent.log().matches(" announcing address").count()
                == agent.log().matches("no longer announcing").count() * 2
        }));
        let _server =
            blixt_lab::net::Host::new("holder", (**host).clone(), addresses()).serve(PORT);
        for client in [&cluster.network.client, &cluster.network.nodes[0], &cluster.pods[1]] {
            client.sh("ip neigh flush all");
            for (protocol, address) in frontends(0) {
                assert_eq!(
                    client.ask(protocol, address).unwrap().name,
                    "holder",
                    "from {}",
                    client.name
                );
            }
        }
        host.sh(REMOVE);
        wait_until("a node takes it", || {
            addresses().iter().all(|ip| cluster.announcers(*ip).len() == 1)
        });
        wait_until("none names it", || cluster.agents.iter().all(|it| conflicts(it) == [""; 2]));
        cluster.serve([]);
    }
}

#[test]
fn a_host_that_comes_later_is_named_and_cuts_no_flow() {
    let lab = Lab::new(Shape::Routed, &[]);
    lab.agent.serve(to(0, &[&lab.pods[0]]));
    let router = &lab.network.router;
    router.sh(&format!(
        "{ADD}; sysctl -qw net.ipv4.conf.eth0.arp_notify=1 net.ipv6.conf.eth0.ndisc_notify=1
         ip link set eth0 address 02:00:00:00:00:44"
    ));
    wait_until("it is named", || conflicts(&lab.agent) == ["02:00:00:00:00:44"; 2]);
    assert!(lab.agent.status().addresses.iter().all(|it| it.announced_on == "eth0"));
}

#[test]
fn a_manual_listener_does_not_take_another_hosts_address() {
    let lab = Lab::new(Shape::Routed, &[]);
    lab.network.router.sh(ADD);
    for listener in to(0, &[&lab.pods[0]]) {
        let listeners =
            vec![v1::ManualListener { listener: Some((&listener).into()), announce: true }];
        let request = v1::SetListenersRequest { listeners };
        let refusal =
            lab.agent.debug(async |client| client.set_listeners(request).await).unwrap_err();
        let (mac, ip) = (mac_text(&lab.network.router, "eth0"), listener.frontend.address.ip());
        assert_eq!(refusal.message(), format!("the host {mac} answers for {ip}"));
    }
}

#[test]
fn with_probes_blocked_one_node_answers_and_another_takes_over_from_it() {
    let cluster = Cluster::<3>::new(Shape::Routed);
    block_probes(&cluster.network, "");
    let config = cluster.config(cluster.to(Nat, 0, &cluster.pods.each_ref()));
    for agent in &cluster.agents {
        agent.configure(&config).unwrap();
    }
    let [owner, _] = sole_owners(&cluster);
    open(&cluster.network.client, 5);
    wait_until("each node says so", || {
        cluster.agents.iter().all(|it| it.status().peers.iter().all(|peer| peer.blocked))
    });
    assert!(cluster.agents.iter().all(|agent| conflicts(agent) == [""; 2]));

    cluster.cut(owner[0], false);
    cluster.await_successor(addresses()[0], owner[0]);
    cluster.reconnect(owner[0]);
    sole_owners(&cluster);
}

#[test]
fn blocking_probes_later_moves_nothing_and_cuts_no_flow() {
    for direction in ["", "oifname node1", "iifname node1"] {
        let cluster = serving::<2>(Direct);
        let flows = open(&cluster.network.client, 5);
        for (_, connection) in &flows {
            connection.ask().unwrap();
        }
        block_probes(&cluster.network, direction);
        wait_until("a node says so", || {
            cluster.agents.iter().any(|it| it.status().peers[0].blocked)
        });
        assert_eq!(addresses().map(|ip| cluster.announcers(ip)), [[0], [0]]);
        assert!(
            !cluster.agents[1].log().contains(" announcing address")
                || cluster.agents[1].log().contains("no longer")
        );
        for (first, connection) in flows {
            assert_eq!(connection.ask().unwrap(), first);
        }
    }
}

#[test]
fn nodes_with_different_keys_have_one_owner() {
    let cluster = serving::<2>(Nat);
    let flows = open(&cluster.network.client, 5);
    let mut config = cluster.config(cluster.to(Nat, 0, &cluster.pods.each_ref()));
    config.cluster.key = Key([8; 16]);
    cluster.agents[1].configure(&config).unwrap();
    wait_until("they have lost each other", || {
        cluster.agents.iter().all(|it| it.status().peers[0].state == "down")
    });
    assert_owners_stay(|ip| cluster.announcers(ip), [&[0]; 2]);
    cluster.configure(&config);
    for (first, connection) in flows.iter().take(10) {
        assert_eq!(connection.ask().unwrap(), *first);
    }
}

#[test]
fn a_peer_that_cannot_reach_the_owner_hears_of_it_through_a_third_node() {
    for mode in [Nat, Direct] {
        let cluster = serving::<3>(mode);
        let mut flows = open(&cluster.network.client, 10);
        flows.truncate(20);
        let isolate = |state| {
            cluster.network.switch.sh(&format!(
                "for node in node1 node2; do bridge link set dev $node isolated {state}; done"
            ));
        };
        isolate("on");
        // For longer than it takes to give a dead node's connections up.
        for _ in 0..4 {
            assert_owners_stay(|ip| cluster.announcers(ip), [&[0]; 2]);
        }
        let peer = maps_of(&cluster.agents[0]).peers.get(&blixt_dataplane::plan::node_id("node2"));
        assert_eq!(peer.unwrap().unwrap().flags, Peer::DOWN | Peer::UNREACHABLE);
        open(&cluster.network.client, 5);
        isolate("off");
        cluster.settle();
        for (first, connection) in flows {
            assert_eq!(connection.ask().unwrap(), first);
        }
    }
}

#[test]
fn a_node_without_an_agent_answers_for_as_long_as_no_other_can() {
    let mut lab = Lab::serving();
    stop_for_a_minute(&mut lab.agent);
    for (protocol, address) in frontends(0) {
        lab.network.far.ask(protocol, address).unwrap();
    }
    lab.agent.restart(&[]);
    assert!(lab.agent.status().addresses.iter().all(|it| it.announced_on == "eth0"));
}

#[test]
fn a_machine_that_joins_again_under_a_new_name_stays_a_peer() {
    let mut cluster = serving::<2>(Direct);
    let mut config = cluster.config([]);
    let peer = config.cluster.peers["node2"];
    config.cluster.peers.insert("renamed".into(), peer);
    cluster.agents[1].stop(nix::sys::signal::Signal::SIGTERM);
    cluster.agents[1].restart(&["--node-name", "renamed"]);
    for agent in &cluster.agents {
        agent.configure(&config).unwrap();
    }
    wait_until("it is heard", || cluster.agents[0].status().peers[1].state == "up");
    config.cluster.peers.remove("node2");
    cluster.agents[0].configure(&config).unwrap();
    let mac = blixt_ebpf::Mac(cluster.network.nodes[1].mac("eth0"));
    let known = maps_of(&cluster.agents[0]).peer_macs.get(&mac).unwrap();
    assert_eq!(known, Some(blixt_dataplane::plan::node_id("renamed")));
}

#[test]
fn an_agent_follows_its_node_to_a_new_address() {
    let lab = Lab::serving();
    let (node, client) = (&lab.network.nodes[0], &lab.network.client);
    let connection =
        client.connect(blixt_proto::model::Protocol::Udp, Family::V4.vip(1, PORT)).unwrap();
    connection.ask().unwrap();
    node.sh("sysctl -qw net.ipv4.conf.eth0.promote_secondaries=1
         ip addr add 10.99.0.21/24 dev eth0; ip addr del 10.99.0.11/24 dev eth0");
    let new: IpAddr = [10, 99, 0, 21].into();
    wait_until("it listens there", || {
        client.run(|| std::net::TcpStream::connect((new, HEALTH_PORT))).is_ok()
    });
    for (protocol, address) in frontends(0).chain(frontends(1)) {
        client.ask(protocol, address).unwrap();
    }
    lab.network.nodes[1].sh("ip neigh flush all");
    connection.socket.set_read_timeout(Some(std::time::Duration::from_millis(200))).unwrap();
    wait_until("UDP goes on from there", || connection.ask().is_ok_and(|it| it.peer.ip() == new));
}

#[test]
fn a_second_nic_on_the_owners_link_changes_nothing() {
    for (mode, subnet) in [(Nat, 99), (Direct, 99), (Nat, 96)] {
        let cluster = serving::<2>(mode);
        let ([owner, other], switch) = (&cluster.network.nodes, &cluster.network.switch);
        switch.sh(&format!(
            "ip link add second up master br0 type veth peer name eth1 netns {}",
            owner.path().display()
        ));
        owner.sh(&format!("sysctl -qw net.ipv4.conf.all.rp_filter=2; ip link set eth1 up
             ip addr add 10.{subnet}.0.21/24 dev eth1; ip addr add fd00:{subnet}::21/64 dev eth1 nodad metric 2000"));
        wait_until("it is hooked", || {
            cluster.agents[0].status().attachments.iter().any(|it| it.device == "eth1")
        });
        let mac = mac_text(owner, "eth1");
        // Linux answers ARP for an address on any NIC, and NDP only on the NIC that has it.
        other.sh(&format!("ip neigh replace 10.99.0.11 lladdr {mac} dev eth0"));
        assert_owners_stay(|ip| cluster.announcers(ip), [&[0]; 2]);
        let client = &cluster.network.client;
        for (reply, connection) in open(client, 8) {
            connection.echo(3000).unwrap();
            assert_eq!(reply.peer == connection.address(), mode == Direct);
        }
        await_neighbour(&cluster, client, addresses()[0], 0);
        assert_eq!(cluster.agents[1].status().peers[0].state, "up");
    }
}
