//! What the offline API makes of documents as people write them.

use blixt_traffic::offline::Translator;
use serde_json::{Value, json};

use crate::add;

fn route(version: &str, backend: &Value) -> Value {
    json!({
        "apiVersion": format!("gateway.networking.k8s.io/{version}"),
        "kind": "TCPRoute",
        "metadata": { "name": "db" },
        "spec": { "rules": [{ "backendRefs": [backend] }] },
    })
}

#[test]
fn an_error_names_the_object_and_the_field() {
    let backend = "TCPRoute default/db: spec.rules[0].backendRefs[0]";
    for (document, expected) in [
        (route("v1", &json!({ "port": 1 })), format!("{backend}: missing field `name`")),
        (
            route("v1", &json!({ "name": "a", "port": "x" })),
            format!("{backend}.port: invalid type"),
        ),
        (
            route("v1", &json!({ "name": "a", "weight": -1 })),
            format!("{backend}.weight: -1 is not"),
        ),
        (route("v9", &json!({})), "TCPRoute default/db: version v9 is not supported".into()),
        (
            json!({ "apiVersion": "v1", "kind": "Service" }),
            "the Service has no metadata.name".into(),
        ),
        (
            json!({ "kind": "Service" }),
            "not a Kubernetes object: missing field `apiVersion`".into(),
        ),
        (json!("text"), "not a Kubernetes object: invalid type".into()),
    ] {
        let error = Translator::default().add(document).unwrap_err().to_string();
        assert!(error.starts_with(&expected), "{error}");
    }
}

#[test]
fn other_kinds_are_ignored() {
    for (api_version, kind) in [("apps/v1", "Deployment"), ("networking.istio.io/v1", "Gateway")] {
        let document =
            json!({ "apiVersion": api_version, "kind": kind, "metadata": { "name": "a" } });
        assert_eq!(Translator::default().add(document).unwrap(), None);
    }
}

#[test]
fn nulls_and_empty_specs_are_taken_as_an_api_server_takes_them() {
    let mut translator = Translator::default();
    let metadata = json!({ "name": "a", "namespace": null, "creationTimestamp": null });
    add(&mut translator, json!({ "kind": "GatewayConfig", "metadata": metadata, "spec": {} }));
    let spec = json!({ "addresses": ["192.0.2.1"], "announce": null });
    add(&mut translator, json!({ "kind": "AddressPool", "metadata": metadata, "spec": spec }));
    let output = json!(translator.translate());
    for (at, kind) in ["AddressPool", "GatewayConfig"].into_iter().enumerate() {
        assert_eq!(output["objects"][at]["kind"], kind);
        assert_eq!(output["objects"][at]["status"]["friendlyDescription"], "Reconcile succeeded");
    }
}

#[test]
fn a_class_lists_its_features_in_order() {
    let mut translator = Translator::default();
    let spec = json!({ "controllerName": blixt_api::names::CONTROLLER_NAME });
    add(
        &mut translator,
        json!({ "kind": "GatewayClass", "metadata": { "name": "a" }, "spec": spec }),
    );
    let status = &translator.translate().objects[0].status;
    let names: Vec<_> =
        crate::items(&status["supportedFeatures"]).iter().map(|it| it["name"].as_str()).collect();
    assert!(names.is_sorted() && names.contains(&Some("UDPRoute")), "{names:?}");
}
