//! An object disappears only after its traffic has stopped.

use std::{thread, time::Duration};

use anyhow::ensure;
use blixt_lab::{
    cluster::{
        Cluster, Flow, Kind, NODES,
        manifest::{PORT, class, gateway, routes},
        output,
    },
    eventually,
};
use blixt_proto::model::Protocol::{Tcp, Udp};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Part {
    Routes,
    Gateway,
    Class,
}

#[test]
fn traffic_stops_first_in_every_order_of_deletion() {
    use Part::{Class, Gateway, Routes};
    let cluster = Cluster::shared();
    let (tenant, client) = (cluster.tenant(), cluster.client());
    let pods = tenant.backend("echo", 1);
    let name = tenant.name();

    for order in [
        [Routes, Gateway, Class],
        [Routes, Class, Gateway],
        [Gateway, Routes, Class],
        [Gateway, Class, Routes],
        [Class, Routes, Gateway],
        [Class, Gateway, Routes],
    ] {
        let gateway = gateway(name).with("spec.gatewayClassName", name);
        tenant.apply([class(name), gateway].into_iter().chain(routes(name, "echo")));
        let address = tenant.await_address(name);
        client.await_pods(address, &pods);
        let mut flows = Vec::from([Tcp, Udp].map(|it| client.open(it, (address, PORT)).unwrap()));
        for flow in &mut flows {
            flow.ask().unwrap();
        }

        let mut stopped = false;
        for part in order {
            let kinds: &[Kind] = match part {
                Routes => &[Kind::TCP_ROUTE, Kind::UDP_ROUTE],
                Gateway => &[Kind::GATEWAY],
                Class => &[Kind::GATEWAY_CLASS],
            };
            for &kind in kinds {
                tenant.delete(kind, name);
            }
            // A class stays, and serves, for as long as a Gateway names it.
            if part == Class {
                if !stopped {
                    client.await_pods(address, &pods);
                    tenant.get(Kind::GATEWAY_CLASS, name).unwrap();
                }
                continue;
            }
            for &kind in kinds {
                tenant.await_gone(kind, name);
            }
            if !stopped {
                client.reaches_nothing(address).unwrap_or_else(|it| panic!("{order:?}: {it}"));
                assert!(flows.drain(..).all(Flow::has_ended), "{order:?}: a flow lives on");
                stopped = true;
            }
        }
        tenant.await_gone(Kind::GATEWAY_CLASS, name);
    }
}

/// Keeps the agents from running, as a node under heavy load might.
struct Paused<'a>(&'a Cluster);

impl<'a> Paused<'a> {
    fn agents(cluster: &'a Cluster) -> Self {
        let paused = Self(cluster);
        paused.signal("STOP");
        paused
    }

    fn signal(&self, signal: &str) {
        // Each node has a PID namespace of its own, so this finds that node's agent alone.
        let script = format!("kill -{signal} $(pgrep -x blixt-dataplane)");
        for node in NODES {
            output(self.0.on(node, "sh").args(["-c", &script])).unwrap();
        }
    }
}

impl Drop for Paused<'_> {
    fn drop(&mut self) {
        self.signal("CONT");
    }
}

#[test]
fn a_route_stays_until_the_agents_confirm_its_removal() {
    let cluster = Cluster::exclusive();
    let (tenant, client) = (cluster.tenant(), cluster.client());
    let (address, pods) = tenant.serve("echo", 1);

    let paused = Paused::agents(&cluster);
    tenant.delete(Kind::TCP_ROUTE, "echo");
    // That nothing happens can only be seen by watching for a while.
    thread::sleep(Duration::from_secs(2));
    let route = tenant.get(Kind::TCP_ROUTE, "echo").unwrap();
    assert_eq!(route.items("/metadata/finalizers"), ["blixt/dataplane-configuration"]);
    assert_eq!(client.ask(Tcp, (address, PORT)).unwrap(), pods[0], "the kernel forwards alone");

    drop(paused);
    tenant.await_gone(Kind::TCP_ROUTE, "echo");
    client.probe(Tcp, (address, PORT)).unwrap_err();
    assert_eq!(client.ask(Udp, (address, PORT)).unwrap(), pods[0]);
}

#[test]
fn a_route_that_leaves_for_another_controller_is_let_go() {
    let cluster = Cluster::shared();
    let tenant = cluster.tenant();
    let (address, _) = tenant.serve("echo", 1);

    let foreign = gateway("foreign").with("spec.gatewayClassName", "foreign");
    let moved = routes("foreign", "echo").map(|route| route.with("metadata.name", "echo"));
    tenant.apply([foreign].into_iter().chain(moved));
    for kind in [Kind::TCP_ROUTE, Kind::UDP_ROUTE] {
        eventually("the route bears no trace of Blixt", || {
            let route = tenant.get(kind, "echo")?;
            ensure!(route.items("/metadata/finalizers").is_empty(), "it has a finalizer");
            ensure!(route.items("/status/parents").is_empty(), "it has a status");
            Ok(())
        });
    }
    cluster.client().reaches_nothing(address).unwrap();
}

#[test]
fn a_namespace_can_be_deleted_whole() {
    let cluster = Cluster::shared();
    let tenant = cluster.tenant();
    tenant.apply([gateway("edge")].into_iter().chain(routes("edge", "echo")));
    tenant.await_address("edge");

    tenant.delete(Kind::NAMESPACE, tenant.name());
    tenant.await_gone(Kind::NAMESPACE, tenant.name());
    eventually("the address is back in its pool", || {
        let pool = tenant.get(Kind::ADDRESS_POOL, tenant.name())?;
        ensure!(pool["status"]["available"] == 50, "{}", pool["status"]);
        Ok(())
    });
}
