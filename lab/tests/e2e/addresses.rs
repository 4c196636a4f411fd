//! AddressPools, and the addresses that Gateways get from them.

use anyhow::ensure;
use blixt_lab::{
    cluster::{
        Cluster, Kind, Tenant,
        manifest::{PORT, config, gateway, listener, route, routes},
    },
    eventually,
};
use blixt_proto::model::Protocol::Tcp;

use crate::{NOT_ASSIGNED, NOT_USABLE, assert_names};

/// Waits until the tenant's pool has been read, with this outcome, and returns the error message.
#[track_caller]
pub(crate) fn await_pool(tenant: &Tenant, state: &str) -> String {
    eventually("the pool is reconciled", || {
        let pool = tenant.get(Kind::ADDRESS_POOL, tenant.name())?;
        let status = &pool["status"];
        ensure!(status["observedGeneration"] == pool["metadata"]["generation"], "{status}");
        ensure!(status["conditions"][0]["type"] == state, "{status}");
        Ok(pool.text("/status/usefulErrorMessage").to_owned())
    })
}

#[test]
fn bad_addresses_become_conditions_and_harm_no_other_gateway() {
    let cluster = Cluster::shared();
    let (tenant, bystander) = (cluster.tenant_without_pool(), cluster.tenant());
    let (theirs, pods) = bystander.serve("echo", 1);
    let mut flow = cluster.client().open(Tcp, (theirs, PORT)).unwrap();
    let (only, node) = (tenant.address(1), "10.99.0.11".parse().unwrap());

    tenant.apply([gateway("first")]);
    tenant.await_condition(Kind::GATEWAY, "first", NOT_ASSIGNED);

    // A node's address is not handed out even when a pool lists it.
    tenant.apply([tenant.pool(&[node, only])]);
    assert_eq!(tenant.await_address("first"), only);
    tenant.apply([gateway("second")]);
    assert_names(&tenant.await_condition(Kind::GATEWAY, "second", NOT_ASSIGNED), tenant.name());

    let outside = tenant.address(200);
    for (name, address) in [("outside", outside), ("node", node), ("theirs", theirs)] {
        tenant.apply([gateway(name).at(&[address])]);
        assert_names(&tenant.await_condition(Kind::GATEWAY, name, NOT_USABLE), address);
        assert!(tenant.get(Kind::GATEWAY, name).unwrap().addresses().is_empty());
    }
    assert_names(&tenant.await_condition(Kind::GATEWAY, "node", NOT_USABLE), "node1");

    tenant.delete(Kind::GATEWAY, "first");
    assert_eq!(tenant.await_address("second"), only);
    assert_eq!(flow.ask().unwrap(), pods[0]);
    cluster.client().await_pods(theirs, &pods);
}

#[test]
fn a_gateway_is_served_on_each_of_its_addresses() {
    let cluster = Cluster::shared();
    let tenant = cluster.tenant();
    let asked = serde_json::json!([{"value": tenant.address(7)}, {"type": "IPAddress"}]);
    tenant.apply(
        [gateway("edge").with("spec.addresses", asked)].into_iter().chain(routes("edge", "echo")),
    );
    let pods = tenant.backend("echo", 1);
    tenant.await_address("edge");

    let addresses = tenant.get(Kind::GATEWAY, "edge").unwrap().addresses();
    assert!(addresses.len() == 2 && addresses.contains(&tenant.address(7)), "{addresses:?}");
    for address in addresses {
        cluster.client().await_pods(address, &pods);
    }
}

#[test]
fn gateways_share_an_address_within_a_namespace_if_their_ports_differ() {
    let cluster = Cluster::shared();
    let (tenant, stranger, client) =
        (cluster.tenant(), cluster.tenant_without_pool(), cluster.client());
    let (address, pods) = tenant.serve("echo", 1);
    let on_port = |name, port| {
        gateway(name).at(&[address]).with("spec.listeners", [listener("tcp", "TCP", port)])
    };

    let route = route(Kind::TCP_ROUTE, "beside", "beside", "echo");
    tenant.apply([on_port("beside", PORT + 1), route, on_port("clash", PORT)]);
    stranger.apply([stranger.pool(&[address]), on_port("abroad", PORT + 2)]);
    assert_eq!(tenant.await_address("beside"), address);
    assert_names(&tenant.await_condition(Kind::GATEWAY, "clash", NOT_USABLE), PORT);
    assert_names(&stranger.await_condition(Kind::GATEWAY, "abroad", NOT_USABLE), address);
    client.await_pods(address, &pods);
    eventually("the second port serves", || client.reaches(Tcp, (address, PORT + 1), &pods));

    tenant.delete(Kind::GATEWAY, "echo");
    assert_eq!(tenant.await_address("clash"), address);
    assert_eq!(client.ask(Tcp, (address, PORT + 1)).unwrap(), pods[0]);
}

#[test]
fn editing_or_deleting_a_pool_moves_no_live_address() {
    let cluster = Cluster::shared();
    // With no pool left in the cluster, a new Gateway would borrow its address.
    let (tenant, _keeps_a_pool) = (cluster.tenant(), cluster.tenant());
    let (address, pods) = tenant.serve("echo", 1);
    let mut flow = cluster.client().open(Tcp, (address, PORT)).unwrap();
    let mut assert_unmoved = || {
        assert_eq!(tenant.get(Kind::GATEWAY, "echo").unwrap().addresses(), [address]);
        assert_eq!(flow.ask().unwrap(), pods[0]);
        cluster.client().await_pods(address, &pods);
    };

    tenant.apply([tenant.pool(&[tenant.address(99)]), gateway("after-shrinking")]);
    assert_eq!(tenant.await_address("after-shrinking"), tenant.address(99));
    assert_unmoved();

    tenant.delete(Kind::ADDRESS_POOL, tenant.name());
    tenant.apply([gateway("after-deleting")]);
    tenant.await_condition(Kind::GATEWAY, "after-deleting", NOT_ASSIGNED);
    assert_unmoved();
}

#[test]
fn a_pool_is_chosen_by_name_and_caps_each_namespace() {
    let cluster = Cluster::shared();
    let tenant = cluster.tenant();
    let name = format!("{}-small", tenant.name());
    let small = tenant
        .pool(&[tenant.address(101), tenant.address(102)])
        .with("metadata.name", &name)
        .with("spec.maxAddressesPerNamespace", 1);
    let from_small = |name| gateway(name).configured_by("small");
    tenant.apply([
        small,
        config("small", serde_json::json!({"addressPool": name})),
        from_small("first"),
    ]);
    assert_eq!(tenant.await_address("first"), tenant.address(101));

    tenant.apply([from_small("second")]);
    assert_names(&tenant.await_condition(Kind::GATEWAY, "second", NOT_ASSIGNED), &name);
    eventually("kubectl shows the pool's use", || {
        let table = cluster.kubectl(&["get", "addresspool", &name]);
        let words: Vec<_> = table.split_whitespace().collect();
        ensure!(words[2..4] == ["ASSIGNED", "AVAILABLE"] && words[8..10] == ["1", "1"], "{table}");
        Ok(())
    });
}

#[test]
fn an_unannounced_address_is_served_by_whichever_node_it_is_routed_to() {
    let cluster = Cluster::shared();
    let (tenant, client) = (cluster.tenant_without_pool(), cluster.client());
    let address = tenant.address(1);
    let pool = tenant.pool(&[address]).with("spec.announce", false);
    tenant.apply([pool, gateway("edge")].into_iter().chain(routes("edge", "echo")));
    let pods = tenant.backend("echo", 2);
    assert_eq!(tenant.await_address("edge"), address);

    client.reaches_nothing(address).unwrap();
    let host = cluster.network("client");
    let neighbour = host.sh(&format!("ip neighbour show {address}"));
    assert!(!neighbour.contains("lladdr"), "a node answered ARP: {neighbour}");

    for node in ["10.99.0.11", "10.99.0.12"] {
        host.sh(&format!("ip route replace {address} via {node}"));
        client.await_pods(address, &pods);
    }
}
