//! From a mesh's entries to its children.

use serde_json::{Value, json};

use super::{function, parse};
use crate::{
    api::{Function, FunctionMesh},
    mesh::entries,
};

/// The spec for the first child of a mesh with these patched entries, if its spec is now `live`.
fn child_spec(patches: &[Value], live: Option<Value>) -> Result<Value, String> {
    let functions: Vec<_> = patches.iter().map(|patch| function(patch)["spec"].take()).collect();
    let mesh: FunctionMesh =
        parse(&json!({"metadata": {"name": "mesh"}, "spec": {"functions": functions}}));
    let live = live.map(|spec| parse(&json!({"spec": spec})));
    let entries = entries::<Function>(&mesh, &mesh.spec.functions).map_err(|it| it.field)?;
    entries[0].child_spec::<Function>(&mesh, live.as_ref()).map_err(|it| it.field)
}

#[test]
fn an_entry_is_copied_with_the_fields_of_later_releases() {
    let patch = json!({"name": "a", "pod": {"liveness": {"periodSeconds": 5}}});
    assert_eq!(child_spec(std::slice::from_ref(&patch), None), Ok(function(&patch)["spec"].take()));
}

#[test]
fn only_an_autoscaled_child_keeps_its_replicas() {
    let scaled = || Some(json!({"replicas": 4, "maxReplicas": 5}));
    let fixed = Some(json!({"replicas": 1}));
    let cases = [
        (None, scaled(), 2),
        (Some(5), None, 2),
        (Some(5), fixed, 2),
        (Some(5), scaled(), 4),
        (Some(3), scaled(), 3),
    ];
    for (max, live, expected) in cases {
        let entry = json!({"name": "a", "replicas": 2, "maxReplicas": max});
        assert_eq!(child_spec(&[entry], live).unwrap()["replicas"], expected);
    }
}

#[test]
fn a_fault_names_its_entry() {
    let cases = [
        (vec![json!({})], "spec.functions[0].name"),
        (vec![json!({"name": "a"}), json!({"name": "a"})], "spec.functions[1].name"),
        (vec![json!({"name": "../a"})], "spec.functions[0].name"),
        (vec![json!({"name": "a".repeat(40)})], "spec.functions[0].name"),
        (vec![json!({"name": "a", "className": null})], "spec.functions[0].className"),
        (vec![json!({"name": "a", "replicas": "two"})], "spec.functions[0].replicas"),
    ];
    for (patches, field) in cases {
        assert_eq!(child_spec(&patches, None), Err(field.to_owned()));
    }
}
