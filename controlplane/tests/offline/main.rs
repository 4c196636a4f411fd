//! Everything that can be shown without a cluster, through the public offline API.

#![cfg(test)]

mod crds;
mod documents;
mod golden;
mod limits;
mod properties;
mod steering;

use blixt_proto::{
    model::{Config, Delta},
    v1,
};
use blixt_traffic::{kinds, offline::Translator};
use blixt_translate::store::Id;
use serde_json::Value;

/// Adds an object, which for brevity may leave out its `apiVersion`.
fn add(translator: &mut Translator, object: Value) -> Id {
    translator.add(versioned(object)).unwrap().unwrap()
}

fn versioned(mut object: Value) -> Value {
    let mut kinds = kinds::all().chain(kinds::TRAFFIC).chain(kinds::WORKLOADS);
    let kind = kinds.find(|it| object["kind"] == it.name);
    if let (Some(kind), None) = (kind, object.get("apiVersion")) {
        object["apiVersion"] = kind.resource().api_version.into();
    }
    object
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// All of `config` passes an agent's checks, and means the same there.
fn assert_agents_accept(config: &Config) {
    let whole = Delta {
        addresses: config.addresses.iter().map(|(ip, it)| (*ip, Some(it.clone()))).collect(),
        listeners: config.listeners.iter().map(|(at, it)| (*at, Some(it.clone()))).collect(),
        cluster: Some(config.cluster.clone()),
    };
    assert!(Delta::try_from(v1::Delta::from(&whole)).unwrap() == whole);
}
