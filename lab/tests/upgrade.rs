//! Upgrading a cluster from the release that `make test-upgrade` builds in the folder `BLIXT_RELEASED`.

#![cfg(test)]

use std::{env, net::SocketAddr};

use anyhow::ensure;
use blixt_lab::{
    cluster::{
        Backends, Cluster, Kind, OpenFlows, SYSTEM, dist,
        manifest::{PORT, config, gateway, idle_service, routes},
    },
    eventually,
};
use blixt_proto::model::Protocol::{Tcp, Udp};
use serde_json::json;

const NODES: [&str; 3] = ["node1", "node2", "node3"];
const MODES: [&str; 2] = ["Nat", "Direct"];

#[test]
fn an_upgrade_node_by_node_loses_no_flow_and_moves_no_address() {
    let released = env::var("BLIXT_RELEASED").expect("run `make test-upgrade`");
    let cluster = Cluster::start(&[("NODES", "3")]);
    cluster.call(&["load_image", &format!("{released}/image.tar")]);
    cluster.kubectl(&["apply", "-f", &format!("{released}/install.yaml")]);
    cluster.call(&["await_blixt"]);
    cluster.await_agents(NODES.len());

    let tenant = cluster.tenant_without_pool();
    let addresses = [tenant.address(1), tenant.address(2), tenant.address6(1), tenant.address6(2)];
    tenant.apply([tenant.pool(&addresses), idle_service("echo")]);
    let mut backends = Backends::new(&tenant, "echo");
    backends.add(&NODES);
    for (mode, name) in MODES.map(|mode| (mode, mode.to_lowercase())) {
        let settings =
            [config(&name, json!({"forwarding": mode})), gateway(&name).configured_by(&name)];
        tenant.apply(settings.into_iter().chain(routes(&name, "echo")));
        tenant.await_address(&name);
    }
    let frontends = addresses.map(|ip| SocketAddr::new(ip, PORT));
    for frontend in frontends {
        backends.await_reached(frontend);
    }
    let kinds = frontends.iter().flat_map(|frontend| [(Tcp, *frontend), (Udp, *frontend)]);
    let open = OpenFlows::open(&cluster, kinds.flat_map(|kind| [kind; 24]));
    let owners = || addresses.map(|ip| eventually("one node announces it", || cluster.owner(ip)));
    let before = owners();
    let assert_unharmed = || {
        cluster.await_agents(NODES.len());
        assert_eq!(open.losses().iter().map(std::io::Error::kind).collect::<Vec<_>>(), []);
        assert_eq!(owners(), before);
        for frontend in frontends {
            backends.await_reached(frontend);
        }
    };

    // The test replaces the agents itself, so that it can look between any two.
    let on_delete = r#"{"spec": {"updateStrategy": {"type": "OnDelete"}}}"#;
    cluster.kubectl(&["-n", SYSTEM, "patch", "daemonset", "blixt-dataplane", "-p", on_delete]);
    cluster.call(&["load_image", &dist("image.tar")]);
    cluster.kubectl(&["apply", "-f", &dist("install.yaml")]);
    cluster.kubectl(&["-n", SYSTEM, "rollout", "status", "deployment/blixt-controlplane"]);
    assert_unharmed();
    for agent in cluster.system_pods("dataplane").unwrap() {
        let node = agent.text("/spec/nodeName");
        let layouts = || cluster.call(&["on", node, "ls", "/sys/fs/bpf/blixt"]);
        assert_eq!(layouts(), "links\nv1\n");
        cluster.kubectl(&["-n", SYSTEM, "delete", "pod", agent.name()]);
        eventually("the maps are converted", || {
            ensure!(!layouts().contains("v1"));
            Ok(())
        });
        assert_unharmed();
    }
    assert_eq!(
        tenant
            .list(Kind::GATEWAY, "")
            .unwrap()
            .iter()
            .flat_map(blixt_lab::cluster::Object::addresses)
            .count(),
        4
    );
}
