//! Upgrading from the released agent, which `make test-upgrade` builds in the folder `BLIXT_RELEASED`.

#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

#[expect(dead_code, reason = "the other tests use the rest")]
mod cluster;
#[expect(dead_code, reason = "the other tests use the rest")]
mod setup;

use std::{
    env,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use blixt_lab::{
    net::{Agent, Connection, Host, Network, Reply, Shape},
    wait_until,
};
use blixt_proto::model::{
    Config,
    Forwarding::{Direct, Nat},
};
use nix::sys::signal::Signal;

use crate::{
    cluster::Cluster,
    setup::{error_kind, frontends, maps_folder, under_load},
};

const XDP: bool = false;
const VIPS: [u8; 2] = [0, 1];

/// A cluster of released agents, and the new agent's executable.
fn released(shape: Shape, arguments: &[&str]) -> (Cluster<3>, PathBuf, Config) {
    let folder = env::var_os("BLIXT_RELEASED").expect("run `make test-upgrade`");
    let cluster = Cluster::on(Network::build(shape), |network, node, _| {
        let mut agent = Agent::new(&network.nodes[node]);
        agent.program = Path::new(&folder).join("blixt-dataplane");
        agent.restart(arguments);
        assert!(agent.pins_from_outside().join("v1").exists());
        agent
    });
    let pods = cluster.pods.each_ref();
    let listeners = [cluster.to(Nat, 0, &pods), cluster.to(Direct, 1, &pods)].concat();
    cluster.serve_from(0, listeners.clone());
    let (config, new) =
        (cluster.config(listeners), Agent::new(&cluster.network.client).program.clone());
    (cluster, new, config)
}

fn open(client: &Host) -> Vec<(Reply, Connection)> {
    let open = |(protocol, address)| {
        let connection = client.connect(protocol, address).unwrap();
        (connection.ask().and_then(|_| connection.ask()).unwrap(), connection)
    };
    VIPS.into_iter().flat_map(frontends).flat_map(|it| [it; 12]).map(open).collect()
}

#[track_caller]
fn assert_alive(flows: &[(Reply, Connection)]) {
    for (first, connection) in flows {
        assert_eq!(connection.ask().unwrap(), *first, "from {}", connection.address());
    }
}

fn upgrade(agent: &mut Agent, program: &Path, arguments: &[&str], config: &Config) {
    agent.stop(Signal::SIGTERM);
    agent.program = program.into();
    agent.restart(arguments);
    agent.configure(config).unwrap();
    let pins = agent.pins_from_outside();
    assert!(pins.join(maps_folder()).exists() && !pins.join("v1").exists());
}

fn no_flow_is_lost(shape: Shape, arguments: &[&str], order: [usize; 3]) {
    let (mut cluster, new, config) = released(shape, arguments);
    let clients = [cluster.network.far.clone(), cluster.network.nodes[1].pod()];
    let mut flows: Vec<_> = clients.iter().flat_map(open).collect();
    under_load(&cluster.network.client.clone(), &VIPS, true, |next_round| {
        for node in order {
            upgrade(&mut cluster.agents[node], &new, arguments, &config);
            cluster.settle();
            assert!(config.addresses.keys().all(|ip| cluster.announcers(*ip) == [0]));
            next_round();
            assert_alive(&flows);
            flows.extend(open(&clients[0]));
        }
    });

    // Policy now holds for new flows, and the old ones are established.
    for node in &cluster.network.nodes {
        node.sh("nft add rule inet node forward ct state new ip daddr 10.244.0.0/16 tcp dport 8080 reject with tcp reset");
    }
    assert_alive(&flows);
    let (protocol, address) = frontends(0).next().unwrap();
    for _ in 0..20 {
        assert_eq!(
            error_kind(cluster.network.far.connect(protocol, address)),
            ErrorKind::ConnectionRefused
        );
    }
}

#[test]
fn no_flow_is_lost_when_the_owner_goes_first() {
    no_flow_is_lost(Shape::Routed, &[], [0, 1, 2]);
}

#[test]
fn no_flow_is_lost_when_the_owner_goes_last_on_the_older_tc() {
    no_flow_is_lost(Shape::Vxlan, &["--attach", "netlink"], [2, 1, 0]);
}

#[test]
fn old_and_new_agents_hand_addresses_to_each_other() {
    let (mut cluster, new, config) = released(Shape::Bridge, &[]);
    let flows = open(&cluster.network.far);
    upgrade(&mut cluster.agents[1], &new, &[], &config);
    let listeners = || config.listeners.values().map(|it| (**it).clone());
    for owner in [1, 2, 0] {
        cluster.serve_from(owner, listeners());
        for ip in config.addresses.keys() {
            cluster::await_neighbour(&cluster, &cluster.network.router, *ip, owner);
        }
        assert_alive(&flows);
    }
    cluster.cut(0, true);
    wait_until("one of the others has each", || {
        config.addresses.keys().all(|ip| matches!(cluster.announcers(*ip)[..], [1 | 2]))
    });
}
