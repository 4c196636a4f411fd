//! A flow lives as long as its connection does, and no longer, in every place that keeps a record of it.

use std::{
    io::{ErrorKind, Read},
    net::{SocketAddr, UdpSocket},
    time::Duration,
};

use blixt_dataplane::bpf::{self, Maps};
use blixt_ebpf::{
    Tick,
    flow::{Flow, State},
    peer::Peer,
};
use blixt_lab::{
    net::{Connection, Family, Host, Network, Shape, TIMEOUT, frame},
    wait_until,
};
use blixt_proto::model::{
    Forwarding::{Direct, Nat},
    Protocol::{Tcp, Udp},
};
use etherparse::{IpFragOffset, IpNumber, Ipv6FragmentHeader, NetHeaders, TcpHeader};

use crate::{
    cluster::{Cluster, fail, open, serving},
    setup::{Lab, PORT, TARGET, error_kind, frontends, maps_of, start_agent, to},
    test_run::Parsed,
};

fn flow_of(maps: &Maps, connection: &Connection) -> Option<Flow> {
    let mut flows = maps.flows.entries().unwrap().into_iter();
    flows.find(|(it, _)| it.source.with(it.source_port) == connection.address()).map(|it| it.1)
}

/// Has conntrack on each node forget UDP after so many seconds, which the agents take their pace from.
fn hurry<const NODES: usize>(network: &Network<NODES>, seconds: u32) {
    let timeout = "net.netfilter.nf_conntrack_udp_timeout";
    for node in &network.nodes {
        node.sh(&format!("sysctl -qw {timeout}={seconds} {timeout}_stream={seconds}"));
    }
}

#[test]
fn forged_segments_end_no_connection() {
    let cluster = Cluster::<2>::new(Shape::Routed);
    cluster.serve_from(0, cluster.each_case());
    hurry(&cluster.network, 3);
    let (client, maps) = (&cluster.network.client, cluster.agents.each_ref().map(maps_of));
    let forgeries: [fn(&mut TcpHeader); 2] =
        [|it| it.rst = true, |it| (it.fin, it.ack) = (true, true)];
    for (vip, family) in (0..4).zip(Family::BOTH.into_iter().cycle()) {
        let connection = client.connect(Tcp, family.vip(vip, PORT)).unwrap();
        let first = connection.ask().unwrap();
        let records = || maps.iter().filter_map(|maps| flow_of(maps, &connection));
        let syn = frame(
            cluster.network.nodes[0].mac("eth0"),
            Tcp,
            connection.address(),
            family.vip(vip, PORT),
            b"",
        );
        for forge in forgeries {
            let packets = records().next().unwrap().from_client.packets;
            client.wire("eth0").send(&[Parsed::edit(&syn, |it| {
                (it.link.source, it.tcp().syn) = (client.mac("eth0"), false);
                forge(it.tcp());
            })]);
            wait_until("it has passed", || records().all(|it| it.from_client.packets > packets));
            assert!(records().all(|it| it.is_redirected() || it.state() == State::Established));
            wait_until("every record has the connection open", || {
                records().all(|it| it.state() == State::Established && !it.has_unverified_reset())
            });
            assert_eq!(connection.ask().unwrap(), first);
        }
    }
}

#[test]
fn a_real_reset_ends_a_flow_even_with_data_unacknowledged() {
    let lab = Lab::serving();
    let (maps, pod) = (lab.maps(), &lab.pods[1]);
    let connection = lab.network.client.connect(Tcp, Family::V4.vip(1, PORT)).unwrap();
    connection.ask().unwrap();
    pod.sh("nft 'table inet mute { chain out { type filter hook output priority 0; drop; }; }'");
    connection.question().unwrap();
    connection.socket.set_linger(Some(Duration::ZERO)).unwrap();
    drop(connection);
    wait_until("the flow is closed", || maps.flows.entries().unwrap()[0].1.is_closed());
}

#[test]
fn a_backend_that_speaks_after_conntracks_timeout_is_heard() {
    const SECONDS: u32 = 6;
    let network = Network::<2>::build(Shape::Routed);
    // An agent that runs already would learn of it only after the pause that it has begun.
    hurry(&network, SECONDS);
    let cluster = Cluster::on(network, |network, node, pod| start_agent(network, node, pod, &[]));
    let mut listeners = cluster.each_case();
    listeners.retain(|it| it.frontend.protocol == Udp);
    let mut servers = Vec::new();
    for (listener, port) in listeners.iter_mut().zip(TARGET + 1..) {
        let endpoint = &mut listener.groups[0].endpoints[0];
        endpoint.address.set_port(port);
        let pod = &cluster.pods[usize::from(endpoint.node == "node2")];
        let server = pod.run(|| UdpSocket::bind(endpoint.address)).unwrap();
        server.set_read_timeout(Some(TIMEOUT)).unwrap();
        servers.push((listener.frontend.address, server));
    }
    cluster.serve_from(0, listeners);

    let neighbour = cluster.network.nodes[0].pod();
    let query = |(client, (address, server)): (&Host, &(SocketAddr, UdpSocket))| {
        let connection = client.connect(Udp, *address).unwrap();
        connection.question().unwrap();
        (connection, server.try_clone().unwrap(), server.recv_from(&mut [0]).unwrap().1)
    };
    let clients = [&cluster.network.far, &neighbour].into_iter();
    let queries: Vec<_> =
        clients.flat_map(|it| servers.iter().map(move |to| (it, to))).map(query).collect();
    let maps = maps_of(&cluster.agents[0]);
    wait_until("they have been silent for twice that long", || {
        maps.flows
            .entries()
            .unwrap()
            .iter()
            .all(|(_, it)| it.idle_ticks(bpf::now()) > 2 * SECONDS * Tick::PER_SECOND)
    });
    for (connection, server, peer) in queries {
        server.send_to(b"late 10.0.0.1:1\n", peer).unwrap();
        let case = format!("from {} to {}", connection.address(), server.local_addr().unwrap());
        assert_eq!(connection.reply().expect(&case).name, "late");
    }
}

#[test]
fn a_pods_first_datagram_waits_for_the_next_hop_to_be_found() {
    let lab = Lab::new(Shape::Routed, &[]);
    let _server = lab.network.client.serve(TARGET);
    lab.agent.serve(to(0, &[&lab.network.client]));
    for family in Family::BOTH {
        lab.network.nodes[0].sh("ip neigh flush dev eth0");
        let reply = lab.pods[0].ask(Udp, family.vip(0, PORT)).unwrap();
        assert_eq!(reply.name, lab.network.client.name);
    }
}

#[test]
fn flows_leave_a_dead_node() {
    let cluster = Cluster::<3>::new(Shape::Routed);
    let to = |backends: &[&Host]| {
        [cluster.to(Nat, 0, backends), cluster.to(Direct, 1, backends)].concat()
    };
    cluster.serve_from(0, to(&[&cluster.pods[2]]));
    let connect = |(protocol, address)| {
        let connection = cluster.network.client.connect(protocol, address).unwrap();
        connection.ask().and_then(|_| connection.ask()).unwrap();
        (protocol, connection)
    };
    let connections: Vec<_> = frontends(0).chain(frontends(1)).map(connect).collect();
    cluster.serve(to(&[&cluster.pods[1], &cluster.pods[2]]));
    let (maps, node) = (maps_of(&cluster.agents[0]), blixt_dataplane::plan::node_id("node3"));

    cluster.cut(2, false);
    // The node that a Direct flow is redirected to chooses its backend for itself.
    for maps in cluster.agents[..2].iter().map(maps_of) {
        wait_until("it is unreachable", || {
            maps.peers.get(&node).unwrap().unwrap().is(Peer::UNREACHABLE)
                && maps.any_peer_down.get(&0).unwrap() == Some(1)
        });
    }
    for (_, connection) in connections.iter().filter(|(protocol, _)| *protocol == Udp) {
        assert_eq!(connection.ask().unwrap().name, cluster.pods[1].name);
    }
    cluster.reconnect(2);
    cluster.settle();
    let tcp = || connections.iter().filter(|(protocol, _)| *protocol == Tcp).map(|(_, it)| it);
    for connection in tcp() {
        assert_eq!(
            connection.ask().unwrap().name,
            cluster.pods[2].name,
            "TCP outlives a short outage"
        );
    }

    cluster.cut(2, false);
    wait_until("it is dead", || maps.peers.get(&node).unwrap().unwrap().is(Peer::DEAD));
    for connection in tcp() {
        assert_eq!(error_kind(connection.reply()), ErrorKind::ConnectionReset);
    }
}

#[test]
fn a_node_that_is_cut_off_resets_none_of_its_own_clients() {
    let cluster = Cluster::<2>::new(Shape::Routed);
    cluster.serve_from(1, cluster.to(Nat, 0, &[&cluster.pods[1]]));
    let connection = cluster.pods[0].connect(Tcp, Family::V4.vip(0, PORT)).unwrap();
    let first = connection.ask().unwrap();
    let (other, node) = (maps_of(&cluster.agents[1]), blixt_dataplane::plan::node_id("node1"));
    cluster.cut(0, false);
    wait_until("the other takes it for dead", || {
        other.peers.get(&node).unwrap().unwrap().is(Peer::DEAD)
    });
    connection.socket.set_read_timeout(Some(Duration::from_secs(2))).unwrap();
    assert_eq!(error_kind(connection.ask()), ErrorKind::WouldBlock);
    cluster.reconnect(0);
    connection.socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    assert_eq!(connection.reply().unwrap(), first);
}

#[test]
fn a_client_that_only_reads_is_reset_when_the_owner_dies() {
    let cluster = serving::<3>(Nat);
    let connect = |family: Family| cluster.network.far.connect(Tcp, family.vip(0, PORT)).unwrap();
    let connections: Vec<_> = Family::BOTH.into_iter().cycle().take(12).map(connect).collect();
    let lists = || {
        let count =
            cluster.network.nodes[0].sh("nstat -asz TcpPassiveOpens | awk '/Tcp/ { print $2 }'");
        count.trim().parse::<u32>().unwrap()
    };
    let before = lists();
    wait_until("the standby has listed them", || lists() >= before + 2);
    cluster.cut(0, false);
    for connection in connections {
        connection.socket.set_read_timeout(Some(3 * TIMEOUT)).unwrap();
        assert_eq!(error_kind(connection.reply()), ErrorKind::ConnectionReset);
    }
}

#[test]
fn a_former_owner_forgets_connections_that_closed_while_it_was_away_and_keeps_the_others() {
    for mode in [Nat, Direct] {
        let cluster = serving::<2>(mode);
        hurry(&cluster.network, 3);
        let (client, maps) = (&cluster.network.client, maps_of(&cluster.agents[0]));
        let (closed, kept) = (open(client, 4), open(client, 4));
        fail(&cluster, client, false);
        let gone: Vec<_> = closed.iter().map(|(_, it)| it.address()).take(8).collect();
        drop(closed);
        wait_until("they have closed", || {
            client.sh("ss -Htn state fin-wait-1").is_empty() || mode == Direct
        });
        cluster.reconnect(0);
        wait_until("their entries are closed or gone", || {
            let mut flows = maps.flows.entries().unwrap().into_iter();
            flows.all(|(it, flow)| {
                it.protocol != blixt_ebpf::header::TCP
                    || !gone.contains(&it.source.with(it.source_port))
                    || flow.is_closed()
            })
        });
        for (first, connection) in &kept[..8] {
            assert_eq!(connection.ask().unwrap(), *first);
        }
    }
}

/// The frames of a datagram, in three fragments.
fn fragments(whole: &[u8], id: u16) -> [Vec<u8>; 3] {
    let Parsed { link, net, .. } = Parsed::checked(whole);
    let datagram = &whole[14 + net.header_len()..];
    [0, 1, 2].map(|index| {
        let part = datagram.chunks(1000).nth(index).unwrap();
        let (offset, more) =
            (IpFragOffset::try_new(125 * u16::try_from(index).unwrap()).unwrap(), index < 2);
        let header = match net.clone() {
            NetHeaders::Ipv4(mut ip, _) => {
                (ip.identification, ip.dont_fragment, ip.more_fragments, ip.fragment_offset) =
                    (id, false, more, offset);
                ip.set_payload_len(part.len()).unwrap();
                ip.header_checksum = ip.calc_header_checksum();
                ip.to_bytes().to_vec()
            }
            NetHeaders::Ipv6(mut ip, _) => {
                ip.next_header = IpNumber::IPV6_FRAGMENTATION_HEADER;
                ip.set_payload_length(8 + part.len()).unwrap();
                let fragment = Ipv6FragmentHeader::new(IpNumber::UDP, offset, more, id.into());
                [&ip.to_bytes()[..], &fragment.to_bytes()].concat()
            }
            NetHeaders::Arp(_) => unreachable!(),
        };
        [&link.to_bytes()[..], &header, part].concat()
    })
}

#[test]
fn fragments_arrive_in_any_order() {
    const ORDERS: [[usize; 3]; 5] = [[0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];
    let cluster = Cluster::<2>::new(Shape::Routed);
    cluster.serve_from(0, cluster.each_case());
    let (client, [owner, other]) = (&cluster.network.client, &cluster.network.nodes);
    let (payload, mut ids): (Vec<u8>, _) = ((64..=254).cycle().take(2500).collect(), 1..);
    let mut send = |host: &Host, from, to, order: [usize; 3]| {
        let whole = frame(owner.mac("eth0"), Udp, from, to, &payload);
        let whole = Parsed::edit(&whole, |it| it.link.source = host.mac("eth0"));
        let fragments = fragments(&whole, ids.next().unwrap());
        host.wire("eth0").send(&order.map(|index| &fragments[index]));
    };
    let assert_arrives = |connection: &Connection| {
        let mut received = [0; 3000];
        let len = (&connection.socket).read(&mut received).unwrap();
        assert_eq!(received[..len], payload);
    };
    for (vip, family) in (0..4).flat_map(|vip| Family::BOTH.map(|family| (vip, family))) {
        for order in ORDERS {
            let connection = client.connect(Udp, family.vip(vip, PORT)).unwrap();
            send(client, connection.address(), family.vip(vip, PORT), order);
            assert_arrives(&connection);
            if vip == 1 {
                let peer = connection.ask().unwrap().peer;
                send(other, cluster.pods[1].at(family, TARGET), peer, order);
                assert_arrives(&connection);
            }
        }
    }
}
