//! The committed CRDs are what the types generate.

use std::{env, fs, path::Path};

use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::api::{Function, FunctionMesh, Sink, Source};

/// The definitions of Function, Source, Sink and FunctionMesh.
fn crds() -> [Value; 4] {
    [Function::crd(), Source::crd(), Sink::crd(), FunctionMesh::crd()].map(|crd| {
        let mut crd = json!(crd);
        let parts = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"];
        for part in ["spec", "status"] {
            store_as_written(&mut parts[part]);
        }
        crd.sort_all_objects();
        crd
    })
}

/// Makes the API server keep the fields of later Function Mesh releases, and fill in no default but
/// `replicas`, without which `kubectl scale` fails.
fn store_as_written(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    schema.retain(|key, value| key != "nullable" && (key != "default" || *value == 1));
    if schema.get("additionalProperties").is_none_or(Value::is_boolean)
        && schema["type"] == "object"
    {
        schema.remove("additionalProperties");
        schema.insert("x-kubernetes-preserve-unknown-fields".into(), true.into());
    }
    for (key, value) in schema {
        match (key.as_str(), value) {
            ("properties", Value::Object(fields)) => fields.values_mut().for_each(store_as_written),
            ("items" | "additionalProperties", inner) => store_as_written(inner),
            _ => {}
        }
    }
}

#[test]
fn crds_match_their_types() {
    const UPDATE: &str = "INSTA_UPDATE=always cargo test -p blixt-functions";
    for crd in crds() {
        let plural = crd["spec"]["names"]["plural"].as_str().unwrap();
        let file = format!("../../deploy/functions/crds/{plural}.yaml");
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(&file);
        let yaml = serde_yaml_ng::to_string(&crd).unwrap();
        let generated =
            format!("# Generated from controlplane/functions/src/api by `{UPDATE}`.\n{yaml}");
        if env::var("INSTA_UPDATE").is_ok_and(|mode| mode == "always") {
            fs::write(&path, &generated).unwrap();
        }
        assert!(fs::read_to_string(path).unwrap() == generated, "{file} is stale: run {UPDATE}");
    }
}
