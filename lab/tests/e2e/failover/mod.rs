//! Losing nodes, replicas and the API server, on a cluster of three nodes.

mod certificates;
mod faults;
mod nodes;
mod replicas;

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex, PoisonError, Weak},
};

use blixt_lab::{
    cluster::{
        Backends, Cluster, Kind, OpenFlows, Tenant,
        manifest::{PORT, config, gateway, idle_service, routes},
    },
    eventually,
};
use serde_json::json;

const NODES: [&str; 3] = ["node1", "node2", "node3"];

/// Runs `test` alone on the cluster, which lasts while any test runs on it or waits for it.
fn on_three_nodes(test: impl FnOnce(&Cluster, &Tenant<'_>)) {
    static CURRENT: Mutex<Weak<Cluster>> = Mutex::new(Weak::new());
    static TURN: Mutex<()> = Mutex::new(());
    let mut current = CURRENT.lock().unwrap_or_else(PoisonError::into_inner);
    let cluster = current.upgrade().unwrap_or_else(|| {
        let cluster = Cluster::launch(&[("NODES", "3")]);
        cluster.call(&["install_blixt"]);
        Arc::new(cluster)
    });
    *current = Arc::downgrade(&cluster);
    drop(current);

    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    cluster.await_agents(NODES.len());
    let tenant = cluster.tenant_without_pool();
    let v4 = format!("{}-{}", tenant.address(1), tenant.address(200));
    let v6 = format!("{}-{}", tenant.address6(1), tenant.address6(200));
    tenant.apply([tenant.pool(&[v4, v6])]);
    let mode = |mode: &str| config(&mode.to_lowercase(), json!({"forwarding": mode}));
    tenant.apply(["Direct", "Nat"].map(mode));
    test(&cluster, &tenant);
}

/// A Service with a pod on each node.
fn backends<'a>(tenant: &'a Tenant<'a>, service: &'a str) -> Backends<'a> {
    tenant.apply([idle_service(service)]);
    let mut backends = Backends::new(tenant, service);
    backends.add(&NODES);
    backends
}

/// Applies a Gateway in `mode`, which is `direct` or `nat`, with routes to a Service.
fn expose(tenant: &Tenant<'_>, name: &str, mode: &str, service: &str) {
    tenant.apply([gateway(name).configured_by(mode)].into_iter().chain(routes(name, service)));
}

/// Waits until a Gateway is programmed, and returns where it listens: on IPv4, and on IPv6.
fn frontends(tenant: &Tenant<'_>, name: &str) -> [SocketAddr; 2] {
    tenant.await_address(name);
    let addresses = tenant.get(Kind::GATEWAY, name).unwrap().addresses();
    [0, 1].map(|family| SocketAddr::new(addresses[family], PORT))
}

#[track_caller]
fn await_owner(cluster: &Cluster, frontend: SocketAddr) -> String {
    eventually("one node announces the address", || cluster.owner(frontend.ip()))
}

#[track_caller]
fn assert_no_losses(open: &OpenFlows) {
    let losses = open.losses();
    let (lost, all) = (losses.len(), open.replies().count());
    assert!(losses.is_empty(), "{lost} of {all} flows were lost, as by {:?}", losses.last());
}
