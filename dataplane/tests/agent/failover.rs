//! Which node announces an address, and what survives when that changes.

use std::{
    collections::BTreeSet,
    hint,
    io::ErrorKind,
    net::UdpSocket,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use blixt_dataplane::plan::node_id;
use blixt_ebpf::{
    peer::{Page, Probe, Signed},
    sign::Key,
};
use blixt_lab::{
    net::{Family, Host, Shape},
    wait_until,
};
use blixt_proto::{
    HEALTH_PORT, PROBE_PORT,
    model::{
        Forwarding::{Direct, Nat},
        Protocol::{Tcp, Udp},
    },
    v1::{self, handover_client::HandoverClient},
};
use bytemuck::{Zeroable, bytes_of};
use nix::sys::signal::{Signal, kill};
use prost::Message;

use crate::{
    cluster::{Cluster, addresses, assert_owners_stay, await_neighbour, fail, open, serving},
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
fn a_restart_a_stall_or_a_busy_cpu_moves_nothing() {
    let mut cluster = serving::<2>(Nat);
    let other_announces = |cluster: &Cluster<2>| {
        let status = cluster.agents[1].status();
        if status.addresses.iter().any(|it| !it.announced_on.is_empty()) { vec![1] } else { vec![] }
    };
    let is_busy = AtomicBool::new(true);
    thread::scope(|scope| {
        for _ in 0..2 * thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                let start = Instant::now();
                while is_busy.load(Relaxed) && start.elapsed() < Duration::from_secs(4) {
                    hint::spin_loop();
                }
            });
        }
        kill(cluster.agents[0].pid(), Signal::SIGSTOP).unwrap();
        assert_owners_stay(|_| other_announces(&cluster), [&[]; 2]);
        is_busy.store(false, Relaxed);
    });
    cluster.agents[0].stop(Signal::SIGKILL);
    // The other agent starts with no memory, and learns of the claims from the programs alone.
    cluster.agents[1].stop(Signal::SIGKILL);
    cluster.agents[1].restart(&[]);
    assert_owners_stay(|_| other_announces(&cluster), [&[]; 2]);
    cluster.agents[0].restart(&[]);
    cluster.settle();
    assert_eq!(addresses().map(|ip| cluster.announcers(ip)), [[0], [0]]);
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
fn a_bystander_that_is_cut_off_takes_no_live_address() {
    let cluster = serving::<3>(Nat);
    for bystander in [1, 2] {
        cluster.cut(bystander, false);
        wait_until("it claims", || {
            addresses().iter().all(|ip| cluster.announcers(*ip).contains(&bystander))
        });
        cluster.reconnect(bystander);
        cluster.settle();
        assert_eq!(addresses().map(|ip| cluster.announcers(ip)), [[0], [0]]);
    }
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
fn addresses_spread_and_a_node_that_joins_takes_none() {
    let cluster = Cluster::<3>::new(Shape::Routed);
    let listeners = |vips: std::ops::Range<u8>| vips.flat_map(|vip| cluster.to(Nat, vip, &[]));
    let mut two = cluster.config(listeners(0..10));
    two.cluster.peers.remove("node3");
    let owners = |node: usize| {
        cluster.agents[node].status().addresses.into_iter().map(|it| it.owner).collect::<Vec<_>>()
    };
    for agent in &cluster.agents[..2] {
        agent.configure(&two).unwrap();
    }
    wait_until("the two agree", || owners(0) == owners(1) && !owners(0).contains(&String::new()));
    let before = owners(0);
    cluster.serve(listeners(0..10));
    assert_eq!(owners(2), before);
    cluster.serve(listeners(0..30));
    assert_eq!(owners(0).into_iter().collect::<BTreeSet<_>>().len(), 3);
}

#[test]
fn a_node_that_is_no_peer_announces_nothing_even_if_no_other_can() {
    let cluster = serving::<2>(Nat);
    let mut config = cluster.config(cluster.to(Nat, 0, &cluster.pods.each_ref()));
    let first = config.cluster.peers.remove("node1").unwrap();
    cluster.configure(&config);
    for ip in addresses() {
        wait_until("the peer alone announces", || cluster.announcers(ip) == [1]);
    }
    config.cluster.peers = [("silent".into(), first)].into();
    for agent in &cluster.agents {
        agent.configure(&config).unwrap();
    }
    for ip in addresses() {
        wait_until("neither announces", || cluster.announcers(ip).is_empty());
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

#[test]
fn forged_messages_from_another_host_move_nothing() {
    let cluster = serving::<2>(Nat);
    let (client, [owner, other]) = (&cluster.network.client, &cluster.network.nodes);
    let socket = client.run(|| UdpSocket::bind(client.at(Family::V4, PROBE_PORT))).unwrap();
    socket.set_read_timeout(Some(Duration::from_millis(300))).unwrap();
    let message = |kind, requester: &Host, responder: &Host, key: [u8; 16]| {
        let (requester, responder) = (node_id(&requester.name), node_id(&responder.name));
        let mut probe = Probe { kind, requester, responder, nonce: 1, ..Probe::zeroed() };
        probe.signature = probe.expected_signature(&bytemuck::cast::<_, Key>(key));
        [bytes_of(&probe), bytes_of(&Page::zeroed())].concat()
    };
    let is_answered = |key| {
        socket
            .send_to(&message(Probe::REQUEST, other, owner, key), owner.at(Family::V4, PROBE_PORT))
            .unwrap();
        socket.recv(&mut [0; 1000]).is_ok()
    };
    assert_eq!((is_answered([7; 16]), is_answered([8; 16])), (true, false));

    // Answers that say the owner's claims have lapsed: one forged, and one as good as a replay.
    let prober = other.sh("ss -Hunlp | awk '/blixt-dataplane/ && /10.99.0.12/ { print $4 }'");
    assert_owners_stay(
        |ip| {
            for key in [[8; 16], [7; 16]] {
                socket.send_to(&message(Probe::REPLY, other, owner, key), prober.trim()).unwrap();
            }
            cluster.announcers(ip)
        },
        [&[0]; 2],
    );
    assert!(!cluster.agents[1].log().contains(" announcing address=10.99.0.200"));

    let refusal = cluster.agents[1].block_on(async || {
        let mut handover =
            HandoverClient::connect(format!("http://{}", owner.at(Family::V4, HEALTH_PORT)))
                .await
                .unwrap();
        handover.list_held_flows(v1::Signed::default()).await.unwrap_err()
    });
    assert_eq!(refusal.code(), tonic::Code::Unauthenticated);
    client.ask(Tcp, Family::V4.vip(0, PORT)).unwrap();
}

#[test]
fn a_captured_request_for_flows_is_answered_only_from_a_peers_address() {
    let cluster = serving::<2>(Nat);
    let [owner, other] = &cluster.network.nodes;
    let message =
        v1::FlowsWanted { node: node_id(&owner.name), ..Default::default() }.encode_to_vec();
    let word = |chunk: &[u8]| chunk.iter().fold(0, |word, byte| word << 8 | u64::from(*byte));
    let header = [u64::from_le_bytes(*b"flows?\0\0"), message.len() as u64];
    let key: Key = bytemuck::cast([7_u8; 16]);
    let signature = key.sign(header.into_iter().chain(message.chunks(8).map(word)));
    let request = v1::Signed { message, signature };
    let ask_from = |host: &Host| {
        let call = async {
            let url = format!("http://{}", owner.at(Family::V4, HEALTH_PORT));
            HandoverClient::connect(url).await.unwrap().list_held_flows(request.clone()).await
        };
        host.run(|| {
            tokio::runtime::Runtime::new().unwrap().block_on(call).map(drop).map_err(|it| it.code())
        })
    };
    assert_eq!(ask_from(other), Ok(()));
    assert_eq!(ask_from(&cluster.network.client), Err(tonic::Code::Unauthenticated));
}
