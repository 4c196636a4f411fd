//! GatewayConfig.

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
fn a_missing_config_is_named_until_it_exists() {
    let cluster = Cluster::shared();
    let tenant = cluster.tenant();
    let invalid = ("Accepted", false, "InvalidParameters");
    tenant.apply([gateway("edge").configured_by("tuning")]);
    assert_names(&tenant.await_condition(Kind::GATEWAY, "edge", invalid), "tuning");

    tenant.apply([config("tuning", json!({"udpIdleTimeout": "1m30s"}))]);
    tenant.await_address("edge");
}

#[test]
fn established_flows_outlast_their_gateways_config() {
    let cluster = Cluster::shared();
    let (tenant, client) = (cluster.tenant(), cluster.client());
    let pods = tenant.backend("echo", 2);
    for mode in ["Nat", "Direct"] {
        let name = &mode.to_lowercase();
        let tuning = || config(name, json!({"forwarding": mode}));
        tenant.apply(
            [tuning(), gateway(name).configured_by(name)].into_iter().chain(routes(name, "echo")),
        );
        let address = tenant.await_address(name);
        client.await_pods(address, &pods);
        let open = |protocol| client.open(protocol, (address, PORT)).unwrap();
        let mut flows: Vec<_> = [Tcp, Udp].repeat(8).into_iter().map(open).collect();
        let mut ask_all = || flows.iter_mut().map(|flow| flow.ask().unwrap()).collect::<Vec<_>>();
        let before = ask_all();

        tenant.delete(Kind::GATEWAY_CONFIG, name);
        tenant.await_condition(Kind::GATEWAY, name, ("Accepted", false, "InvalidParameters"));
        eventually("no new flow is admitted", || client.reaches_nothing(address));
        assert_eq!(ask_all(), before);

        tenant.apply([tuning()]);
        client.await_pods(address, &pods);
        assert_eq!(ask_all(), before);
    }
}
