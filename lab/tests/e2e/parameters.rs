//! GatewayConfig, and the schemas of Blixt's own kinds.

use anyhow::ensure;
use blixt_lab::{
    cluster::{
        Client, Cluster, Kind,
        manifest::{PORT, class, config, gateway, routes},
    },
    eventually,
};
use blixt_proto::model::Protocol::{Tcp, Udp};
use serde_json::json;

use crate::assert_names;

#[test]
fn a_gateway_narrows_its_classs_sources_but_cannot_widen_them() {
    let cluster = Cluster::shared();
    let tenant = cluster.tenant();
    let (client, cp) = (cluster.client(), Client::new(cluster.network("cp")));
    let allow = |name, sources: &[&str]| config(name, json!({"allowedSources": sources}));
    let name = tenant.name();
    let defaults = json!({"group": "blixt.dev", "kind": "GatewayConfig", "name": "defaults", "namespace": name});
    let edge = gateway("edge").with("spec.gatewayClassName", name).configured_by("own");
    let objects = [
        allow("defaults", &["10.99.0.0/24"]),
        allow("own", &["10.99.0.1/32"]),
        class(name).with("spec.parametersRef", defaults),
        edge,
    ];
    tenant.apply(objects.into_iter().chain(routes("edge", "echo")));
    let pods = tenant.backend("echo", 1);
    let address = tenant.await_address("edge");
    cp.await_pods(address, &pods);
    client.reaches_nothing(address).unwrap();

    tenant.apply([allow("defaults", &["10.99.0.100/32"]), allow("own", &["0.0.0.0/0"])]);
    client.await_pods(address, &pods);
    cp.reaches_nothing(address).unwrap();
}

#[test]
fn client_affinity_keeps_a_client_on_one_pod() {
    let cluster = Cluster::shared();
    let (tenant, client) = (cluster.tenant(), cluster.client());
    let (address, _) = tenant.serve("echo", 2);
    let sticky = config("sticky", json!({"sessionAffinity": "ClientIP"}));
    tenant.apply([sticky, gateway("echo").configured_by("sticky")]);
    for protocol in [Tcp, Udp] {
        eventually("every flow reaches one pod", || {
            let first = client.ask(protocol, (address, PORT))?;
            client.reaches(protocol, (address, PORT), &[first])
        });
    }
}

#[test]
fn a_missing_or_malformed_config_is_named_until_it_is_mended() {
    let cluster = Cluster::shared();
    let tenant = cluster.tenant();
    let invalid = ("Accepted", false, "InvalidParameters");
    tenant.apply([gateway("edge").configured_by("tuning")]);
    assert_names(&tenant.await_condition(Kind::GATEWAY, "edge", invalid), "tuning");

    tenant.apply([config("tuning", json!({"allowedSources": ["10.0.0.0/33"]}))]);
    eventually("both objects name the prefix", || {
        let config = tenant.get(Kind::GATEWAY_CONFIG, "tuning")?;
        let message = tenant.get(Kind::GATEWAY, "edge")?.has(invalid)?;
        ensure!(config.text("/status/conditions/0/type") == "ReconcileFailed", "{config:?}");
        ensure!(config.text("/status/usefulErrorMessage").contains("10.0.0.0/33"), "{config:?}");
        ensure!(message.contains("10.0.0.0/33"), "{message}");
        Ok(())
    });

    tenant.apply([config("tuning", json!({"udpIdleTimeout": "1m30s"}))]);
    tenant.await_address("edge");
}

#[test]
fn the_api_server_refuses_what_breaks_a_schema() {
    let cluster = Cluster::shared();
    let tenant = cluster.tenant_without_pool();
    let pool = || tenant.pool(&[tenant.address(1)]);
    for (manifest, field) in [
        (config("bad", json!({"forwarding": "Tunnel"})), "forwarding"),
        (config("bad", json!({"sessionAffinity": "Cookie"})), "sessionAffinity"),
        (config("bad", json!({"tcpIdleTimeout": "soon"})), "tcpIdleTimeout"),
        (config("bad", json!({"allowedSources": vec!["10.0.0.0/8"; 257]})), "allowedSources"),
        (config("bad", json!({"alowedSources": []})), "alowedSources"),
        (pool().with("spec.addresses", json!([])), "addresses"),
        (pool().with("spec.maxAddressesPerNamespace", -1), "maxAddressesPerNamespace"),
        (pool().with("spec.announce", "no"), "announce"),
    ] {
        assert_names(&tenant.try_apply([manifest]).unwrap_err().to_string(), field);
    }
}
