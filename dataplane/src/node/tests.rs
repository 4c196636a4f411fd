//! What a change costs, on a node with few listeners and on one with many. It is counted in
//! allocations, of which each write to a map and each netlink request makes at least one.

use std::net::{Ipv4Addr, SocketAddr};

use blixt_lab::{Namespace, net::listener};
use blixt_proto::{
    model::{Address, Protocol},
    packed,
};
use clap::Parser;
use nix::{
    mount::{MsFlags, mount},
    sched::{CloneFlags, unshare},
};
use prost::bytes::Bytes;
use tokio::runtime::{Builder, Runtime};

use super::*;

const NETWORK: &str = "
    sysctl -qw net.ipv6.conf.default.accept_dad=0 net.ipv6.conf.default.addr_gen_mode=1
    ip link add eth0 up type veth peer name far
    ip link set far up
    ip address add 10.99.0.11/16 dev eth0
    ip route add 10.244.0.0/16 via 10.99.0.12";

#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    options: Options,
}

fn address(number: u32) -> IpAddr {
    Ipv4Addr::from_bits(0x0a63_1000 + number).into()
}

/// A listener on an address of its own, with ten endpoints from its `first` on.
fn encoded(number: u32, first: u32) -> Bytes {
    let endpoint = |it| SocketAddr::from((Ipv4Addr::from_bits(0x0af4_0001 + number * 16 + it), 80));
    let endpoints: Vec<_> = (first..first + 10).map(endpoint).collect();
    packed::pack(&listener(Protocol::Tcp, (address(number), 80).into(), &endpoints)).into()
}

/// Checks that `work` counts as much among 10 listeners as among 300.
#[track_caller]
fn costs_the_same_at_any_size(work: impl Fn(&mut Node, &Runtime, &Namespace) -> u64 + Sync) {
    let [small, large] = [10, 300].map(|listeners| {
        let (network, pins) = (Namespace::create(), tempfile::tempdir().unwrap());
        network.sh(NETWORK);
        network.run(|| {
            // The bpffs that the node mounts then ends with this thread.
            unshare(CloneFlags::CLONE_NEWNS).unwrap();
            let private = MsFlags::MS_REC | MsFlags::MS_PRIVATE;
            mount(None::<&str>, "/", None::<&str>, private, None::<&str>).unwrap();
            let pin_dir = format!("--pin-dir={}/bpf/blixt", pins.path().display());
            let arguments = ["", "--node-address=10.99.0.11", "--max-flows=100", &pin_dir];
            let Arguments { options } = Arguments::parse_from(arguments);

            let runtime = Builder::new_current_thread().enable_all().build().unwrap();
            let mut node =
                runtime.block_on(Node::start(&options, mpsc::unbounded_channel().0)).unwrap();
            let announced = |it| Address { ip: address(it), borrowed: false, announce: true };
            let snapshot = packed::Snapshot {
                addresses: (0..listeners).map(|it| (&announced(it)).into()).collect(),
                listeners: (0..listeners).map(|it| encoded(it, 0)).collect(),
                ..packed::Snapshot::default()
            };
            runtime.block_on(node.replace(snapshot)).unwrap();
            while node.claims.awaits_link() {
                runtime.block_on(node.elect_in_new_round()).unwrap();
            }
            assert_eq!(node.addresses.owned().count(), listeners as usize);
            work(&mut node, &runtime, &network)
        })
    });
    assert!(large < small + small / 10, "{large} allocations against {small}");
}

#[test]
fn a_changed_endpoint_costs_what_its_listener_does() {
    costs_the_same_at_any_size(|node, runtime, _| {
        let delta = packed::Delta { listeners: vec![encoded(0, 1)], ..packed::Delta::default() };
        allocation_counter::measure(|| runtime.block_on(node.change(delta)).unwrap()).count_total
    });
}

#[test]
fn a_route_to_one_pod_costs_what_that_pod_does() {
    costs_the_same_at_any_size(|node, runtime, network| {
        network.sh("ip route add 10.244.0.1 via 10.99.0.13");
        let changes = Changes::of_route("10.244.0.1/32".parse().unwrap());
        let cost = allocation_counter::measure(|| runtime.block_on(node.follow(&changes)).unwrap());

        let backends = node.maps.backends.entries().unwrap();
        let is_moved = |it: &&(u64, blixt_ebpf::config::Backend)| {
            IpAddr::from(it.1.path.next_hop) == Ipv4Addr::new(10, 99, 0, 13)
        };
        assert_eq!(backends.iter().filter(is_moved).count(), 1);
        cost.count_total
    });
}
