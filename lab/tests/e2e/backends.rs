//! From `backendRefs` to endpoints.

use std::{collections::BTreeMap, io::ErrorKind, thread};

use blixt_lab::{
    cluster::{
        Cluster, Flow, Kind,
        manifest::{Manifest, PORT, SERVICE_PORT, backend, deployment, gateway, routes, service},
    },
    eventually,
};
use blixt_proto::model::Protocol::{Tcp, Udp};
use serde_json::json;

use crate::{RESOLVED, assert_names};

#[test]
fn an_invalid_or_empty_backend_keeps_its_share() {
    let cluster = Cluster::shared();
    let (tenant, client) = (cluster.tenant(), cluster.client());
    let (address, pods) = tenant.serve("echo", 2);

    let shares = [backend("echo", 2), backend("missing", 1), backend("empty", 1)];
    let routes = routes("echo", "echo").map(|it| it.with("spec.rules.0.backendRefs", &shares));
    tenant.apply([service("empty")].into_iter().chain(routes));
    for kind in [Kind::TCP_ROUTE, Kind::UDP_ROUTE] {
        let missing = ("ResolvedRefs", false, "BackendNotFound");
        assert_names(&tenant.await_condition(kind, "echo", missing), "missing");
    }

    for (protocol, refusal) in [(Tcp, ErrorKind::ConnectionRefused), (Udp, ErrorKind::WouldBlock)] {
        eventually("half of the flows are refused", || {
            let mut counts = BTreeMap::new();
            // All at once, since a dropped datagram shows only as silence.
            thread::scope(|scope| {
                let probe = || client.probe(protocol, (address, PORT)).map_err(|it| it.kind());
                for flow in (0..200).map(|_| scope.spawn(probe)).collect::<Vec<_>>() {
                    *counts.entry(flow.join().unwrap()).or_insert(0) += 1;
                }
            });
            let expected = pods.iter().cloned().map(Ok).chain([Err(refusal)]);
            let mut expected: Vec<_> = expected.collect();
            expected.sort();
            anyhow::ensure!(counts.keys().eq(&expected), "{protocol}: {counts:?}");
            anyhow::ensure!((80..=120).contains(&counts[&Err(refusal)]), "{protocol}: {counts:?}");
            Ok(())
        });
    }
}

#[test]
fn revoking_a_reference_grant_stops_traffic() {
    let cluster = Cluster::shared();
    let (tenant, owner, client) =
        (cluster.tenant(), cluster.tenant_without_pool(), cluster.client());
    let abroad = |it: Manifest| it.with("spec.rules.0.backendRefs.0.namespace", owner.name());
    tenant.apply([gateway("edge")].into_iter().chain(routes("edge", "echo").map(abroad)));
    let pods = owner.backend("echo", 1);
    let address = tenant.await_address("edge");
    let forbidden = ("ResolvedRefs", false, "RefNotPermitted");
    assert_names(&tenant.await_condition(Kind::TCP_ROUTE, "edge", forbidden), owner.name());
    client.reaches_nothing(address).unwrap();

    let from = ["TCPRoute", "UDPRoute"].map(
        |kind| json!({"group": "gateway.networking.k8s.io", "kind": kind, "namespace": tenant.name()}),
    );
    owner.apply([Manifest::new(Kind::REFERENCE_GRANT, "grant")
        .with("spec.from", from)
        .with("spec.to", [json!({"group": "", "kind": "Service", "name": "echo"})])]);
    tenant.await_condition(Kind::TCP_ROUTE, "edge", RESOLVED);
    client.await_pods(address, &pods);
    let flows = [Tcp, Udp].map(|protocol| {
        let mut flow = client.open(protocol, (address, PORT)).unwrap();
        flow.ask().unwrap();
        flow
    });

    owner.delete(Kind::REFERENCE_GRANT, "grant");
    tenant.await_condition(Kind::UDP_ROUTE, "edge", forbidden);
    eventually("traffic stops", || client.reaches_nothing(address));
    assert!(flows.into_iter().all(Flow::has_ended), "an open flow lives on");
}

#[test]
fn a_headless_service_serves_a_named_port_that_differs_between_pods() {
    let cluster = Cluster::shared();
    let tenant = cluster.tenant();
    let deployments = [("low", 3000), ("high", 4000)].map(|(name, port)| {
        deployment(name, 1, port).with("spec.template.metadata.labels.app", "echo")
    });
    let headless = service("echo").with("spec.clusterIP", "None");
    tenant.apply(
        [gateway("edge"), headless].into_iter().chain(deployments).chain(routes("edge", "echo")),
    );
    cluster.client().await_pods(tenant.await_address("edge"), &tenant.await_pods("echo", 2));
}

#[test]
fn a_selectorless_service_follows_its_own_slices() {
    let cluster = Cluster::shared();
    let (tenant, client) = (cluster.tenant(), cluster.client());
    let ports = |port| {
        [("tcp", "TCP"), ("udp", "UDP")]
            .map(|(name, it)| json!({"name": name, "protocol": it, "port": port}))
    };
    let selectorless =
        Manifest::new(Kind::SERVICE, "manual").with("spec.ports", ports(SERVICE_PORT));
    let objects = [gateway("edge"), selectorless, deployment("echo", 2, 3000)];
    tenant.apply(objects.into_iter().chain(routes("edge", "manual")));
    let pods = tenant.await_pods("echo", 2);
    let address = tenant.await_address("edge");

    let slice = |pod: &String| {
        let ip = tenant.get(Kind::POD, pod).unwrap()["status"]["podIP"].clone();
        Manifest::new(Kind::ENDPOINT_SLICE, pod)
            .with("metadata.labels", json!({"kubernetes.io/service-name": "manual"}))
            .with("addressType", "IPv4")
            .with("ports", ports(3000))
            .with("endpoints", [json!({"addresses": [ip]})])
    };
    tenant.apply(pods.iter().map(slice));
    client.await_pods(address, &pods);

    tenant.apply([slice(&pods[0]).with("endpoints.0.conditions.ready", false)]);
    client.await_pods(address, &pods[1..]);
    tenant.delete(Kind::ENDPOINT_SLICE, &pods[1]);
    eventually("traffic stops", || client.reaches_nothing(address));
}
