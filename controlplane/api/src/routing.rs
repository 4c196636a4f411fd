//! KusionStack published two shapes of BackendRouting under one version. This is their union.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    BackendReference, BackendRoutingStatus, MAX_ROUTES, Placed, RouteReference, TrafficType,
};

/// A Service, the routes that lead to it, and how far its canary has got.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "rollout.kusionstack.io",
    version = "v1alpha1",
    kind = "BackendRouting",
    doc = "Forks a Service into a stable and a canary one, and shifts routes between them.",
    namespaced,
    derive = "PartialEq",
    status = "BackendRoutingStatus",
    shortname = "bkr",
    printcolumn = r#"{"name":"Origin","type":"string","jsonPath":".status.backends.origin.name"}"#,
    printcolumn = r#"{"name":"Stable","type":"string","jsonPath":".status.backends.stable.name"}"#,
    printcolumn = r#"{"name":"Canary","type":"string","jsonPath":".status.backends.canary.name"}"#,
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct BackendRoutingSpec {
    /// Whether it shifts the share of the backend's cluster alone.
    pub traffic_type: TrafficType,
    /// The origin: the Service that the routes name.
    pub backend: Placed<BackendReference>,
    /// The routes to shift. They are never edited.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_ROUTES))]
    pub routes: Vec<Placed<RouteReference>>,
    /// The Services to fork from the origin, for `forwarding.http`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forked_backends: Option<ForkedBackends>,
    /// Where new flows go: either `http`, or the older `stable` and `canary`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forwarding: Option<RoutingForwarding>,
}

/// Which of the two forks a pod belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
#[display(rename_all = "lowercase")]
pub enum Lane {
    /// It runs the version that is being replaced.
    Stable,
    /// It runs the version that is being tried.
    Canary,
}

/// The two forks of the origin.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ForkedBackends {
    /// The one for the pods with the label `rollout.kusionstack.io/traffic-lane=stable`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stable: Option<ForkedBackend>,
    /// The one for the pods with the label `rollout.kusionstack.io/traffic-lane=canary`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub canary: Option<ForkedBackend>,
}

/// A Service that selects some of the origin's pods.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ForkedBackend {
    /// Its name.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// Further labels that its pods have.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub extra_label_selector: BTreeMap<String, String>,
}

/// Where new flows go.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RoutingForwarding {
    /// Forks a Service for the pods with `pod.rollout.kusionstack.io/revision=base`, and sends
    /// the origin's flows there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stable: Option<RevisionForwarding>,
    /// Forks a Service for the pods with `pod.rollout.kusionstack.io/revision=canary`, and sends
    /// `weight` percent of the flows there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub canary: Option<RevisionForwarding>,
    /// Sends flows to the `forkedBackends`. In spite of its name it applies to TCP and UDP.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub http: Option<LaneForwardings>,
}

/// A fork and its traffic, in the older shape.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RevisionForwarding {
    /// The fork's name.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// The canary's percentage of new flows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 0, max = 100))]
    pub weight: Option<u32>,
    /// Rules for HTTP requests, which Blixt refuses.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    #[schemars(schema_with = "anything")]
    pub http: Value,
}

/// The traffic of the `forkedBackends`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LaneForwardings {
    /// Where the origin's flows go: normally the stable fork.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<LaneForwarding>,
    /// Takes the place of `origin`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stable: Option<LaneForwarding>,
    /// Gets `weight` percent of the flows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub canary: Option<LaneForwarding>,
}

/// A fork's traffic.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LaneForwarding {
    /// One of the `forkedBackends`, or the origin.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub backend_name: String,
    /// The canary's percentage of new flows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 0, max = 100))]
    pub weight: Option<u32>,
    /// Rules for HTTP requests, which Blixt refuses.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    #[schemars(schema_with = "anything")]
    pub matches: Value,
    /// Changes to HTTP requests, which Blixt refuses.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    #[schemars(schema_with = "anything")]
    pub filters: Value,
}

/// Were these pruned, a canary for some requests would silently become one for a share of all.
fn anything(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "x-kubernetes-preserve-unknown-fields": true })
}
