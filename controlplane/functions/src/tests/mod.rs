//! The pure parts, from manifests to the objects that they give.

mod crds;
mod golden;
mod mesh;
mod rules;
mod shell;

use clap::Parser;
use serde_json::{Value, json};

use crate::{
    Settings,
    api::{Function, Sink, Source, Strings},
    component::{Component, Kind},
    render::{Observed, Part, Workload},
    validate::{Invalid, validate},
};

#[derive(Parser)]
struct Options {
    #[command(flatten)]
    settings: Settings,
}

/// A valid Function, as the API server would return it, with a merge patch on its spec.
fn function(patch: &Value) -> Value {
    let resources = json!({"cpu": "100m", "memory": "1G"});
    let mut spec = json!({
        "className": "Shout",
        "java": {"jar": "shout.jar"},
        "input": {"topics": ["in"]},
        "output": {"topic": "out"},
        "pulsar": {"pulsarConfig": "pulsar"},
        "resources": {"requests": resources, "limits": resources},
    });
    merge(&mut spec, patch);
    let metadata = json!({"name": "shout", "namespace": "apps", "uid": "UID"});
    json!({"kind": "Function", "metadata": metadata, "spec": spec})
}

fn merge(target: &mut Value, patch: &Value) {
    match (target, patch) {
        (Value::Object(fields), Value::Object(patches)) => {
            for (key, patch) in patches {
                merge(fields.entry(key).or_insert(Value::Null), patch);
            }
            fields.retain(|_, value| !value.is_null());
        }
        (target, patch) => *target = patch.clone(),
    }
}

fn with_component<T>(object: &Value, task: impl FnOnce(Component<'_>) -> T) -> T {
    match object["kind"].as_str().unwrap() {
        "Function" => task(parse::<Function>(object).component()),
        "Source" => task(parse::<Source>(object).component()),
        _ => task(parse::<Sink>(object).component()),
    }
}

fn parse<T: serde::de::DeserializeOwned>(object: &Value) -> T {
    serde_json::from_value(object.clone()).unwrap()
}

/// The spec of one of an object's parts, where its StatefulSet has the spec `live`.
fn render_beside(object: &Value, part: Part, live: &Value) -> Result<Option<Value>, Invalid> {
    let settings = Options::parse_from(["test"]).settings;
    let observed =
        Observed { stateful_set: live, autoscaler: &Value::Null, digests: Some(Strings::new()) };
    with_component(object, |component| {
        Ok(Workload::new(validate(component)?, &settings, &observed)?.spec(part))
    })
}

fn render(object: &Value, part: Part) -> Value {
    render_beside(object, part, &Value::Null).unwrap().unwrap()
}
