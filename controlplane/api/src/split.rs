use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The root Service, and the Services that get its new flows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "split.smi-spec.io",
    version = "v1alpha4",
    kind = "TrafficSplit",
    doc = "Divides the new flows of every route that leads to one Service among other Services.",
    namespaced,
    shortname = "ts",
    printcolumn = r#"{"name":"Service","type":"string","jsonPath":".spec.service"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
pub struct TrafficSplitSpec {
    /// The root: a Service in this namespace, as `name`, `name.namespace` or its full DNS name.
    pub service: String,
    /// The Services in this namespace that get the flows. The root may be one of them.
    pub backends: Vec<SplitBackend>,
    /// The HTTP requests to split. Blixt sees no requests, and ignores a split that has any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub matches: Option<Vec<SplitMatch>>,
}

/// A Service, and its share.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SplitBackend {
    /// Its name. It need not exist yet.
    pub service: String,
    /// Its share out of the sum: a number, or a quantity such as `500m`. The default is 0.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    #[schemars(schema_with = "number_or_text")]
    pub weight: Value,
}

/// A reference to a group of HTTP routes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SplitMatch {
    /// Its API group.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api_group: Option<String>,
    /// Its kind.
    pub kind: String,
    /// Its name.
    pub name: String,
}

/// `int-or-string` would refuse 0.5, which SMI's own CRD admits.
fn number_or_text(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "x-kubernetes-preserve-unknown-fields": true })
}

impl TrafficSplit {
    /// The versions that Blixt reads, the stored one first.
    pub const VERSIONS: &[&str] = &["v1alpha4", "v1alpha3", "v1alpha2", "v1alpha1"];
}
