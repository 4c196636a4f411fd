//! What holds for any split, over any clusters.

use std::collections::BTreeSet;

use blixt_api::names::CONTROLLER_NAME;
use blixt_proto::{limits::GROUPS_PER_LISTENER, model::Listener, v1};
use blixt_traffic::offline::Translator;
use blixt_translate::offline::Translation;
use proptest::{
    collection::vec,
    prelude::*,
    test_runner::{Config, RngSeed},
};
use serde_json::{Value, json};

use crate::{add, versioned};

/// A route to port 80 of each of `roots`.
fn routed(roots: &[&str]) -> Translator {
    let backends: Vec<_> = roots.iter().map(|name| json!({"name": name, "port": 80})).collect();
    let listeners = [json!({"name": "tcp", "protocol": "TCP", "port": 80})];
    let mut translator = Translator::default();
    for (kind, spec) in [
        ("GatewayClass", json!({"controllerName": CONTROLLER_NAME})),
        ("AddressPool", json!({"addresses": ["192.0.2.1"]})),
        ("Gateway", json!({"gatewayClassName": "it", "listeners": listeners})),
        ("TCPRoute", json!({"parentRefs": [{"name": "it"}], "rules": [{"backendRefs": backends}]})),
    ] {
        add(&mut translator, json!({"kind": kind, "metadata": {"name": "it"}, "spec": spec}));
    }
    translator
}

/// A Service with one endpoint.
fn service(name: &str, address: &str, ready: bool) -> [Value; 2] {
    let metadata = json!({"name": name, "labels": {"kubernetes.io/service-name": name}});
    let endpoints = [json!({"addresses": [address], "conditions": {"ready": ready}})];
    [
        json!({"kind": "Service", "metadata": metadata, "spec": {"ports": [{"port": 80}]}}),
        json!({"kind": "EndpointSlice", "metadata": metadata, "ports": [{"port": 80}], "endpoints": endpoints}),
    ]
}

/// A split, and its backends, each with a weight and whether it is ready.
fn split(root: &str, network: usize, backends: &[(u32, bool)]) -> Vec<Value> {
    let name = |index| format!("{root}-{index}");
    let numbered = || backends.iter().enumerate();
    let entries: Vec<_> =
        numbered().map(|(index, it)| json!({"service": name(index), "weight": it.0})).collect();
    let spec = json!({"service": root, "backends": entries});
    let services = numbered()
        .flat_map(|(index, it)| service(&name(index), &format!("10.{network}.1.{index}"), it.1));
    let root_service = service(root, &format!("10.{network}.0.1"), true);
    services
        .chain(root_service)
        .chain([json!({"kind": "TrafficSplit", "metadata": {"name": root}, "spec": spec})])
        .collect()
}

/// The one listener, as an agent takes it.
fn listener(translation: &Translation) -> Listener {
    let listener = translation.config.listeners.values().next().unwrap();
    v1::Listener::from(&**listener).try_into().unwrap()
}

proptest! {
    #![proptest_config(Config {
        cases: 64,
        rng_seed: RngSeed::Fixed(8),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn shares_are_products_of_weights_and_no_endpoint_is_dropped(
        clusters in vec((0..4_u32, vec((prop_oneof![0..3_u32, 0..1_000_000_u32], any::<bool>()), 0..4)), 1..4),
    ) {
        let mut translator = routed(&["db"]);
        let names = ["", "east", "west"];
        for (network, (_, backends)) in clusters.iter().enumerate() {
            for object in split("db", network, backends) {
                translator.add_from(names[network], versioned(object)).unwrap();
            }
        }
        let weights = ["local", "east", "west"].iter().zip(&clusters).map(|(name, it)| format!("{name}={}", it.0));
        let [mut root, _] = service("db", "", true);
        root["metadata"]["annotations"] = json!({"blixt.dev/cluster-weights": weights.collect::<Vec<_>>().join(",")});
        add(&mut translator, root);
        let listener = listener(&translator.translate());

        let live = |(weight, ready): &(u32, bool)| if *ready { f64::from(*weight) } else { 0.0 };
        let within = |backends: &[(u32, bool)]| backends.iter().map(live).sum::<f64>();
        let counted = |(weight, backends): &(u32, Vec<_>)| live(&(*weight, within(backends) > 0.0));
        let across: f64 = clusters.iter().map(counted).sum();
        let whole: f64 = listener.groups.iter().map(|it| f64::from(it.weight)).sum();
        let mut addresses = BTreeSet::from(["10.0.0.1:80".to_owned()]);
        for (network, cluster) in clusters.iter().enumerate() {
            for (index, backend) in cluster.1.iter().enumerate() {
                let address = format!("10.{network}.1.{index}:80");
                let group = listener.groups.iter().find(|it| it.endpoints.iter().any(|it| it.address.to_string() == address));
                let share = f64::from(group.unwrap().weight) / whole;
                let product = counted(cluster) * live(backend);
                let expected = if product > 0.0 { product / across / within(&cluster.1) } else { 0.0 };
                prop_assert!((share - expected).abs() < 1e-4 && (share > 0.0) == (expected > 0.0), "{address}: {share}, not {expected}");
                addresses.insert(address);
            }
        }
        let kept: BTreeSet<_> = listener.endpoints().map(|it| it.address.to_string()).collect();
        prop_assert!(kept.is_superset(&addresses));
    }
}

#[test]
fn a_routing_with_too_many_routes_says_so() {
    let mut translator = routed(&["db"]);
    let routes = vec![json!({"kind": "TCPRoute", "name": "it"}); 65];
    let spec = json!({"trafficType": "InCluster", "backend": {"name": "db"}, "routes": routes});
    add(
        &mut translator,
        json!({"kind": "BackendRouting", "metadata": {"name": "db"}, "spec": spec}),
    );
    let status = translator.translate().objects.pop().unwrap().status;
    assert_eq!(status["conditions"][1]["message"], "spec.routes: only the first 64 are shifted");
}

#[test]
fn splits_cannot_take_a_listener_past_what_an_agent_holds() {
    let roots = ["a", "b", "c", "d"];
    let mut translator = routed(&roots);
    for object in
        roots.iter().zip(0..).flat_map(|(root, network)| split(root, network, &[(1, true); 64]))
    {
        add(&mut translator, object);
    }
    let translation = translator.translate();
    let groups = listener(&translation).groups;
    assert!(groups.len() <= GROUPS_PER_LISTENER);
    assert_eq!(groups.last().map(|it| (&*it.name, it.weight)), Some(("default/d:80", 250_000)));
    assert!(
        json!(translation.objects).to_string().contains("Service default/d gets its flows itself")
    );

    for object in split("a", 0, &[(1, true); 65]) {
        add(&mut translator, object);
    }
    assert!(
        json!(translator.translate().objects).to_string().contains("there are 65; the limit is 64")
    );
}
