//! The packets that load balancers tend to get wrong, sent by real stacks.

use std::{
    io::{ErrorKind, Read},
    os::fd::AsRawFd,
};

use blixt_lab::net::{Connection, Family, Shape, listener};
use blixt_proto::model::Protocol::{Tcp, Udp};
use nix::{
    libc,
    sys::socket::{setsockopt, sockopt},
};

use crate::setup::{Lab, PORT, TARGET, error_kind, frontends, kinds, to};

#[test]
fn a_bulk_transfer_arrives_intact_with_offloads_on_and_off() {
    let lab = Lab::serving();
    let (client, [node, other]) = (&lab.network.client, &lab.network.nodes);
    let transfer = || {
        for (vip, family) in
            [0, 1].into_iter().flat_map(|vip| Family::BOTH.map(|family| (vip, family)))
        {
            client.connect(Tcp, family.vip(vip, PORT)).unwrap().echo(16 << 20).unwrap();
        }
    };
    transfer();
    // The node now gets finished packets, coalesces them, and has to cut them up again itself.
    for host in [client, node, other, &lab.pods[0], &lab.pods[1]] {
        host.disable_offloads("eth0");
    }
    node.disable_offloads(&lab.pods[0].name);
    node.sh("ethtool -K eth0 gro on");
    transfer();
    for host in [client, &lab.pods[0], &lab.pods[1]] {
        let errors =
            host.sh("nstat -asz TcpInCsumErrors IpExtInCsumErrors | awk '/Csum/ { print $2 }'");
        assert_eq!(errors, "0\n0\n", "checksum errors on {}", host.name);
    }
}

#[test]
fn a_pool_address_answers_ping_and_refuses_other_ports() {
    let lab = Lab::serving();
    let node = &lab.network.nodes[0];
    for has_offloads in [true, false] {
        if !has_offloads {
            // The answers reuse packets whose checksums were left to a NIC, which must not show.
            node.disable_offloads("eth0");
        }
        for client in [&lab.network.client, &lab.network.far, node, &lab.pods[0]] {
            for (protocol, family) in kinds() {
                let closed = family.vip(0, PORT + 1);
                assert_eq!(
                    error_kind(client.ask(protocol, closed)),
                    ErrorKind::ConnectionRefused,
                    "{}",
                    client.name
                );
                client.sh(&format!("ping -c1 -W10 -s1000 {}", closed.ip()));
            }
        }
    }
}

#[test]
fn a_closed_port_of_a_backend_is_reported_to_the_client() {
    let lab = Lab::new(Shape::Routed, &[]);
    for pod in &lab.pods {
        lab.agent.serve(
            kinds().map(|(protocol, it)| {
                listener(protocol, it.vip(0, PORT), &[pod.at(it, TARGET + 1)])
            }),
        );
        for (protocol, address) in frontends(0) {
            assert_eq!(
                error_kind(lab.network.far.ask(protocol, address)),
                ErrorKind::ConnectionRefused
            );
        }
    }
}

#[test]
fn path_mtu_discovery_works_toward_clients_and_toward_backends() {
    let lab = Lab::new(Shape::Routed, &[]);
    let (client, far) = (&lab.network.client, &lab.network.far);
    let _server = far.serve(TARGET);
    // Only the router knows of the narrow link, so no end avoids it by its segment size.
    lab.network.router.sh("ip route replace 10.98.0.0/24 dev far mtu lock 1300
         ip route add fd00:98::100 dev far mtu lock 1300");
    lab.agent.serve([to(0, &[&lab.pods[0]]), to(1, &[&lab.pods[1]]), to(2, &[far])].concat());
    for family in Family::BOTH {
        for (vip, pod) in (0..).zip(&lab.pods) {
            far.connect(Tcp, family.vip(vip, PORT)).unwrap().echo(1 << 20).unwrap();
            assert!(pod.sh("ip -4 route show cache; ip -6 route show cache").contains("mtu 1300"));
        }
        let address = family.vip(2, PORT);
        client.connect(Tcp, address).unwrap().echo(1 << 20).unwrap();
        assert!(client.sh(&format!("ip route get {}", address.ip())).contains("mtu 1300"));
    }
}

#[test]
fn a_datagram_that_may_be_fragmented_is_never_lost_on_a_narrower_link() {
    let lab = Lab::new(Shape::Vxlan, &[]);
    lab.serve_each_pod();
    // Packets leave this client without the "don't fragment" flag, and with unfinished checksums.
    lab.network.client.sh("sysctl -qw net.ipv4.ip_no_pmtu_disc=1");
    for vip in [0, 1] {
        let connection = lab.network.client.connect(Udp, Family::V4.vip(vip, PORT)).unwrap();
        for len in [1422, 1423, 1472, 1473, 9000, 65_507] {
            connection.echo(len).unwrap();
        }
    }
    assert_eq!(lab.drops("too_big"), 0);
}

#[test]
fn ip_options_and_extension_headers_reach_the_backend() {
    let lab = Lab::new(Shape::Vxlan, &[]);
    lab.serve_each_pod();
    for (protocol, family) in kinds() {
        let connection = lab.network.client.connect(protocol, family.vip(1, PORT)).unwrap();
        match family {
            Family::V4 => set_option(&connection, libc::IPPROTO_IP, libc::IP_OPTIONS, [1; 8]),
            Family::V6 => set_option(
                &connection,
                libc::IPPROTO_IPV6,
                libc::IPV6_DSTOPTS,
                [0, 0, 1, 4, 0, 0, 0, 0],
            ),
        }
        connection.echo(100).unwrap();
        if protocol == Tcp {
            connection.echo(5000)
        } else {
            connection.echo_over_narrow_path(5000)
        }
        .unwrap();
    }
}

#[test]
fn segmented_udp_arrives_as_its_datagrams() {
    let lab = Lab::serving();
    for (vip, family) in [(0, Family::V4), (1, Family::V6)] {
        let connection = lab.network.client.connect(Udp, family.vip(vip, PORT)).unwrap();
        setsockopt(&connection.socket, sockopt::UdpGsoSegment, &1200).unwrap();
        let sent: Vec<u8> = (0..10).flat_map(|number| [number; 1200]).collect();
        connection.socket.send(&sent).unwrap();
        let mut received: Vec<_> = (0..10)
            .map(|_| {
                let mut datagram = [0; 2000];
                let len = (&connection.socket).read(&mut datagram).unwrap();
                datagram[..len].to_vec()
            })
            .collect();
        received.sort();
        assert_eq!(received.concat(), sent);
    }
}

#[expect(unsafe_code, reason = "no library here has these options")]
fn set_option(connection: &Connection, level: i32, name: i32, value: [u8; 8]) {
    let socket = connection.socket.as_raw_fd();
    // SAFETY: the kernel reads the eight bytes that there are.
    assert_eq!(unsafe { libc::setsockopt(socket, level, name, value.as_ptr().cast(), 8) }, 0);
}
