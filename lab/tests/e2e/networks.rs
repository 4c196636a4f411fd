//! Every kind of client reaches every kind of backend, beside real CNI plugins and kube-proxy.
//!
//! The pods are idle. The test serves and connects from inside their network namespaces.

use std::{env, io, net::SocketAddr};

use blixt_lab::{
    cluster::{
        Cluster, Kind, Tenant,
        manifest::{IDLE_PORT, Manifest, PORT, gateway, idle_pod, idle_service, routes},
    },
    eventually,
    net::{Family, Host},
};
use blixt_proto::model::Protocol::{self, Tcp, Udp};
use serde_json::json;

#[test]
fn on_the_common_cluster() {
    every_client_reaches_every_backend(&Cluster::shared());
}

/// The common cluster is routed with nftables, and `install` has a bridge with iptables.
#[test]
fn on_other_pod_networks() {
    let mut pairs = vec![("vxlan", "nftables")];
    if env::var("BLIXT_MATRIX").is_ok_and(|it| it == "full") {
        pairs.extend([("vxlan", "iptables"), ("routed", "iptables")]);
        pairs.extend([("bridge", "nftables"), ("bridge", "iptables")]);
        pairs.extend([("asymmetric", "nftables"), ("asymmetric", "iptables")]);
    }
    for (network, mode) in pairs {
        println!("{network} pods, with kube-proxy in {mode} mode");
        let cluster = Cluster::start(&[("POD_NETWORK", network), ("PROXY_MODE", mode)]);
        cluster.call(&["install_blixt"]);
        every_client_reaches_every_backend(&cluster);
    }
}

pub(crate) fn every_client_reaches_every_backend(cluster: &Cluster) {
    let tenant = cluster.tenant_without_pool();
    let client = cluster.client_host();
    let addresses = ["10.98.0.2", "fd00:98::2"].map(|it| it.parse().unwrap());
    let far = Host::new("far", cluster.network("far"), addresses);
    let pods = [
        ("pod1", "node1", false),
        ("pod2", "node2", false),
        ("host1", "node1", true),
        ("host2", "node2", true),
    ];
    let range = |v4, v6| {
        [format!("{}-{}", v4, tenant.address(9)), format!("{}-{}", v6, tenant.address6(9))]
    };
    tenant.apply([tenant.pool(&range(tenant.address(1), tenant.address6(1)))]);
    let idle_pods = pods.into_iter().flat_map(|(name, node, on_host)| {
        [idle_pod(name, node).with("spec.hostNetwork", on_host), idle_service(name)]
    });
    let names = pods.map(|(name, ..)| name).into_iter().chain(["far"]);
    let gateways = names.flat_map(|name| [gateway(name)].into_iter().chain(routes(name, name)));
    tenant.apply(idle_pods.chain(outside(&far)).chain(gateways));

    // Each address has an owner, so both nodes' pods cover the near and the distant case.
    let backends: Vec<_> =
        pods.iter().map(|(name, ..)| pod(cluster, &tenant, name)).chain([far]).collect();
    let _servers: Vec<_> = backends.iter().map(|backend| backend.serve(IDLE_PORT)).collect();
    let mut failures = Vec::new();
    for backend in &backends {
        tenant.await_address(&backend.name);
        let addresses = tenant.get(Kind::GATEWAY, &backend.name).unwrap().addresses();
        assert_eq!(addresses.len(), Family::BOTH.len());
        for address in addresses.into_iter().map(|ip| SocketAddr::from((ip, PORT))) {
            eventually("the backend is served", || Ok(client.ask(Tcp, address)?));
            for from in backends.iter().chain([&client]) {
                for protocol in [Tcp, Udp] {
                    let reached = exercise(from, protocol, address);
                    if reached.as_ref().ok() != Some(&backend.name) {
                        let (from, to) = (&from.name, &backend.name);
                        failures
                            .push(format!("{from} to {to} by {protocol} {address}: {reached:?}"));
                    }
                    // Each failure may take a timeout.
                    assert!(failures.len() < 5, "{failures:#?}");
                }
            }
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

/// Sends a bulk transfer, or datagrams up to the largest, and returns who answered.
fn exercise(client: &Host, protocol: Protocol, address: SocketAddr) -> io::Result<String> {
    let connection = client.connect(protocol, address)?;
    let name = connection.ask()?.name;
    match protocol {
        Tcp => connection.echo(1 << 20)?,
        Udp => [1400, 3000, 65_507]
            .into_iter()
            .try_for_each(|len| connection.echo_over_narrow_path(len))?,
    }
    Ok(name)
}

/// A Service whose endpoints are a host outside the cluster.
fn outside(host: &Host) -> impl Iterator<Item = Manifest> {
    let slices = [(Family::V4, "IPv4"), (Family::V6, "IPv6")].map(|(family, kind)| {
        let port = |name, protocol| json!({"name": name, "protocol": protocol, "port": IDLE_PORT});
        Manifest::new(Kind::ENDPOINT_SLICE, &kind.to_lowercase())
            .with("metadata.labels", json!({"kubernetes.io/service-name": host.name}))
            .with("addressType", kind)
            .with("ports", [port("tcp", "TCP"), port("udp", "UDP")])
            .with("endpoints", [json!({"addresses": [host.at(family, IDLE_PORT).ip()]})])
    });
    slices.into_iter().chain([idle_service(&host.name).with("spec.selector", json!({}))])
}

fn pod(cluster: &Cluster, tenant: &Tenant, name: &str) -> Host {
    tenant.await_pods(name, 1);
    cluster.pod_host(&tenant.get(Kind::POD, name).unwrap())
}
