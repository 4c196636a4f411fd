//! The kinds of `compute.functionmesh.io/v1alpha1`. The CRDs under `deploy/functions` are generated
//! from these types, so their comments are what `kubectl explain` shows.
//!
//! As in the Go clients that write these objects, an empty string is one that is not set.

mod common;
mod kinds;
mod messaging;

use std::collections::BTreeMap;

use kube::CustomResourceExt;
use serde_json::{Map, Value, json};

pub(crate) use self::{common::*, kinds::*, messaging::*};

/// A free-form object, or one of Kubernetes' own types, which the API server checks in the workload.
pub(crate) type Opaque = Map<String, Value>;
pub(crate) type Strings = BTreeMap<String, String>;

/// The definitions of Function, Source, Sink and FunctionMesh.
pub fn crds() -> [Value; 4] {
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
