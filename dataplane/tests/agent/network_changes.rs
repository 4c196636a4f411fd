//! The node's network changes under the agent, and other programs share its devices.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{Read, Write},
    os::fd::AsRawFd,
    thread,
    time::Duration,
};

use anyhow::ensure;
use blixt_lab::{
    eventually,
    net::{Agent, Family, Host, Shape},
    wait_until,
};
use blixt_proto::model::Protocol::{Tcp, Udp};
use nix::{libc, sys::signal::Signal};

use crate::setup::{Lab, PORT, TARGET, frontends, mac_text, to};

/// Waits until new flows of every kind from `client` to an address reach `backend`.
#[track_caller]
fn await_reach(client: &Host, vip: u8, backend: &Host) {
    for family in Family::BOTH {
        eventually("traffic arrives", || {
            let connection = client.connect(Udp, family.vip(vip, PORT))?;
            connection.socket.set_read_timeout(Some(Duration::from_millis(200)))?;
            ensure!(connection.ask()?.name == backend.name);
            Ok(())
        });
        assert_eq!(client.ask(Tcp, family.vip(vip, PORT)).unwrap().name, backend.name);
    }
}

#[test]
fn another_tc_program_on_the_uplink_keeps_running() {
    for attach in ["auto", "netlink"] {
        let mut lab = Lab::new(Shape::Routed, &["--attach", attach]);
        let (node, client) = (&lab.network.nodes[0], &lab.network.client);
        // A classic BPF filter that matches everything, and copies it to a device that counts.
        node.sh("ip link add copies up type veth peer name sink; ip link set sink up
             sysctl -qw net.ipv6.conf.copies.disable_ipv6=1
             tc qdisc add dev eth0 clsact 2>/dev/null || true
             tc filter add dev eth0 ingress pref 2 bpf bytecode '1,6 0 0 4294967295' \
               action mirred egress mirror dev copies");
        let assert_sees_pings = || {
            let copies = || {
                node.sh("awk '/copies/ { print $11 }' /proc/net/dev").trim().parse::<u32>().unwrap()
            };
            let before = copies();
            client.sh(&format!("ping -c20 -f -W10 {}", node.ip(Family::V4)));
            assert!(copies() >= before + 20);
        };
        lab.serve_each_pod();
        await_reach(client, 1, &lab.pods[1]);
        assert_sees_pings();
        lab.agent.stop(Signal::SIGTERM);
        assert!(lab.agent.command().arg("cleanup").output().unwrap().status.success());
        assert_sees_pings();
    }
}

#[test]
fn an_open_flow_follows_a_changed_route_and_a_changed_neighbour() {
    let lab = Lab::serving();
    let ([node, other], router) = (&lab.network.nodes, &lab.network.router);
    let connections =
        Family::BOTH.map(|it| lab.network.client.connect(Tcp, it.vip(1, PORT)).unwrap());
    let assert_alive =
        || connections.iter().for_each(|connection| connection.echo(10_000).unwrap());
    assert_alive();

    other.sh("sysctl -qw net.ipv4.conf.eth0.arp_notify=1 net.ipv6.conf.eth0.ndisc_notify=1");
    other.sh("ip link set eth0 address 02:00:00:00:00:42");
    assert_alive();

    // The other node now takes packets for its pods only from the router.
    router.sh(
        "ip route add 10.244.2.0/24 via 10.99.0.12; ip route add fd00:244:2::/48 via fd00:99::12",
    );
    node.sh(
        "sysctl -qw net.ipv4.conf.all.accept_redirects=0 net.ipv4.conf.eth0.accept_redirects=0",
    );
    let mac = mac_text(node, "eth0");
    other.sh(&format!("nft add rule inet node forward ether saddr {mac} drop"));
    node.sh("ip route del 10.244.2.0/24; ip route del fd00:244:2::/48");
    assert_alive();
}

#[test]
fn an_endpoint_that_is_named_before_its_pod_has_a_device_is_found() {
    for shape in [Shape::Routed, Shape::Bridge] {
        let lab = Lab::new(shape, &[]);
        let mut listeners = to(0, &[&lab.pods[0]]);
        for endpoint in listeners.iter_mut().flat_map(|it| &mut it.groups[0].endpoints) {
            let next = endpoint
                .address
                .ip()
                .to_string()
                .replace("10.244.1.10", "10.244.1.11")
                .replace("::10", "::11");
            endpoint.address.set_ip(next.parse().unwrap());
        }
        lab.agent.serve(listeners);
        let pod = lab.network.nodes[0].pod();
        let _server = pod.serve(TARGET);
        await_reach(&lab.network.client, 0, &pod);
    }
}

#[test]
fn a_device_is_hooked_while_it_leads_to_a_backend() {
    let lab = Lab::new(Shape::Vxlan, &[]);
    let node = &lab.network.nodes[0];
    let hooked =
        || lab.agent.status().attachments.into_iter().map(|it| it.device).collect::<BTreeSet<_>>();
    lab.serve_each_pod();
    assert_eq!(hooked(), ["blixt0", "blixt1", "eth0", "overlay"].map(String::from).into());
    let (links, prefix) =
        (lab.agent.pins_from_outside().join("links"), format!("{}-", node.ifindex("overlay")));
    node.sh("ip link del overlay");
    eventually("its pins are gone", || {
        let mut pins = links.read_dir()?.flatten();
        ensure!(!pins.any(|it| it.file_name().to_string_lossy().starts_with(&prefix)));
        Ok(())
    });
}

#[test]
fn what_someone_removes_or_changes_is_repaired() {
    let lab = Lab::serving();
    let (node, client) = (&lab.network.nodes[0], &lab.network.client);
    await_reach(client, 0, &lab.pods[0]);
    for damage in [
        "ip route del 10.99.0.200; ip route del fd00:99::200",
        "ip link set blixt0 down",
        "ip link del blixt0",
        "ip link set eth0 address 02:00:00:00:00:43",
    ] {
        node.sh(damage);
        await_reach(node, 0, &lab.pods[0]);
        await_reach(client, 0, &lab.pods[0]);
    }
}

#[test]
fn clients_follow_an_address_to_its_new_owner_at_once() {
    let lab = Lab::serving();
    let (client, other) = (&lab.network.client, &lab.network.nodes[1]);
    // Without announcements, this client would keep the old owner's address for an hour.
    client.sh("sysctl -qw net.ipv4.neigh.eth0.base_reachable_time_ms=7200000 net.ipv6.neigh.eth0.base_reachable_time_ms=7200000");
    await_reach(client, 0, &lab.pods[0]);
    let second = Agent::start(other, &[]);
    lab.agent.serve([]);
    second.serve(to(0, &[&lab.pods[1]]));
    let mac = mac_text(other, "eth0");
    for (protocol, address) in frontends(0) {
        wait_until("the client has heard", || {
            client.sh(&format!("ip neigh show {}", address.ip())).contains(&mac)
        });
        assert_eq!(client.ask(protocol, address).unwrap().name, lab.pods[1].name);
    }
}

#[test]
fn a_silent_client_gets_its_data_by_a_router_that_has_changed() {
    let lab = Lab::serving();
    let (far, router) = (&lab.network.far, &lab.network.router);
    let pod = lab.network.nodes[0].pod();
    lab.agent.serve(to(2, &[&pod]));
    for (family, mac) in Family::BOTH.into_iter().zip(["02:00:00:00:00:44", "02:00:00:00:00:45"]) {
        let server = pod.run(|| std::net::TcpListener::bind(pod.at(family, TARGET))).unwrap();
        let connection = far.connect(Tcp, family.vip(2, PORT)).unwrap();
        let (mut stream, _) = server.accept().unwrap();
        router.sh("sysctl -qw net.ipv4.conf.eth0.arp_notify=1 net.ipv6.conf.eth0.ndisc_notify=1");
        router.sh(&format!("ip link set eth0 address {mac}"));
        stream.write_all(b"pushed 10.0.0.1:1\n").unwrap();
        assert_eq!(connection.reply().unwrap().name, "pushed");
    }
}

#[test]
fn a_backend_behind_a_tunnel_without_ethernet_is_reached() {
    let lab = Lab::new(Shape::Routed, &[]);
    let ends = lab.network.nodes.each_ref().map(|node| node.run(tun));
    for (node, (own, other)) in lab.network.nodes.iter().zip([(1, 2), (2, 1)]) {
        node.sh(&format!(
            "ip link set tun0 up mtu 1420
             ip addr add 10.244.{own}.0/32 dev tun0; ip addr add fd00:244:{own}:1::1/128 dev tun0
             ip route replace 10.244.{other}.0/24 dev tun0; ip route replace fd00:244:{other}::/48 dev tun0"
        ));
    }
    for (from, to) in [(0, 1), (1, 0)] {
        let (mut from, mut to) = (ends[from].try_clone().unwrap(), ends[to].try_clone().unwrap());
        thread::spawn(move || {
            let mut packet = [0; 2000];
            while let Ok(len) = from.read(&mut packet) {
                let _ = to.write(&packet[..len]);
            }
        });
    }
    lab.serve_each_pod();
    for (protocol, address) in frontends(1) {
        let connection = lab.network.client.connect(protocol, address).unwrap();
        assert_eq!(connection.ask().unwrap().name, lab.pods[1].name);
        if protocol == Tcp {
            connection.echo(100_000)
        } else {
            connection.echo_over_narrow_path(5000)
        }
        .unwrap();
    }
    crate::tuples::the_node_and_a_flow_share_a_port(&lab);
    // This ends the threads.
    lab.network.nodes.iter().for_each(|node| drop(node.sh("ip link del tun0")));
}

/// Makes the device `tun0`.
#[expect(unsafe_code, reason = "no library here makes one")]
fn tun() -> File {
    let file = File::options().read(true).write(true).open("/dev/net/tun").unwrap();
    let flags = (libc::IFF_TUN | libc::IFF_NO_PI).try_into().unwrap();
    let mut request = libc::ifreq {
        ifr_name: [0; _],
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_flags: flags },
    };
    // SAFETY: the kernel reads and writes one request.
    assert_eq!(unsafe { libc::ioctl(file.as_raw_fd(), libc::TUNSETIFF, &raw mut request) }, 0);
    file
}
