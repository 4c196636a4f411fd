//! Everything that can be shown without a cluster, through the public offline API.

#![cfg(test)]

mod crds;
mod documents;
mod golden;
mod limits;
mod properties;

use blixt_controlplane::{Id, Kind, offline::Translator};
use serde_json::Value;

/// Adds an object, which for brevity may leave out its `apiVersion`.
fn add(translator: &mut Translator, mut object: Value) -> Id {
    let kinds = Kind::BUILT_IN.into_iter().chain(Kind::CUSTOM);
    let kind = kinds.chain([Kind::CustomResourceDefinition]).find(|it| object["kind"] == it.name());
    if let (Some(kind), None) = (kind, object.get("apiVersion")) {
        let api_version = format!("{}/{}", kind.group(), kind.versions()[0]);
        object["apiVersion"] = api_version.trim_start_matches('/').into();
    }
    translator.add(object).unwrap().unwrap()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
