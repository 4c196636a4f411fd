//! The children that a FunctionMesh should own.

use std::collections::BTreeSet;

use kube::{ResourceExt, api::DynamicObject};
use serde_json::{Value, json};

use crate::{
    api::{FunctionMesh, Opaque},
    component::Kind,
    validate::{Invalid, is_dns_label, require, validate},
};

/// One of a mesh's functions, sources or sinks.
pub(crate) struct Entry<'a> {
    pub(crate) name: &'a str,
    /// The name of its object.
    pub(crate) child: String,
    /// Where it is in the mesh, such as `spec.functions[0]`.
    field: String,
    spec: &'a Opaque,
}

/// The entries of kind `K`. If one has no name of its own, nobody can tell which child is whose.
pub(crate) fn entries<'a, K: Kind>(
    mesh: &FunctionMesh,
    specs: &'a [Opaque],
) -> Result<Vec<Entry<'a>>, Invalid> {
    let mut names = BTreeSet::new();
    let entries = specs.iter().enumerate().map(|(index, spec)| {
        let field = format!("spec.{}s[{index}]", K::WORD);
        let name = spec.get("name").and_then(Value::as_str).unwrap_or_default();
        let check = |holds, problem: String| require(holds, format!("{field}.name"), problem);
        check(!name.is_empty(), "is required".into())?;
        check(
            is_dns_label(name),
            format!("{name:?} must be lower-case letters, digits and dashes"),
        )?;
        check(names.insert(name), format!("{name} is also the name of an earlier entry"))?;
        Ok(Entry { name, child: format!("{}-{name}", mesh.name_any()), field, spec })
    });
    entries.collect()
}

impl Entry<'_> {
    /// The spec that the child should have: the entry's, unknown fields included.
    pub(crate) fn child_spec<K: Kind>(
        &self,
        mesh: &FunctionMesh,
        live: Option<&DynamicObject>,
    ) -> Result<Value, Invalid> {
        let mut spec = Value::Object(self.spec.clone());
        let metadata = json!({"name": self.child, "namespace": mesh.namespace()});
        let child: K = serde_path_to_error::deserialize(
            json!({"metadata": metadata, "spec": spec}),
        )
        .map_err(|error| {
            self.locate(Invalid::new(error.path().to_string(), error.inner().to_string()))
        })?;
        validate(child.component()).map_err(|invalid| self.locate(invalid))?;

        // The replicas of an autoscaled child are its autoscaler's to decide.
        let autoscaled = live.filter(|live| !live.data["spec"]["maxReplicas"].is_null());
        let scaled = autoscaled.and_then(|live| live.data["spec"]["replicas"].as_i64());
        if let (Some(replicas), Some(max)) = (scaled, spec["maxReplicas"].as_i64()) {
            spec["replicas"] = replicas.min(max).into();
        }
        Ok(spec)
    }

    /// The same fault, as one of the mesh.
    fn locate(&self, Invalid { field, problem }: Invalid) -> Invalid {
        match field.strip_prefix("spec") {
            Some(rest) => Invalid::new(format!("{}{rest}", self.field), problem),
            None => Invalid::new(format!("{}.name", self.field), problem),
        }
    }
}
