//! The four kinds, and their statuses.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Common, Consuming, Opaque, Producing};

/// The code, the topics that it reads and writes, and its pods.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "compute.functionmesh.io",
    version = "v1alpha1",
    kind = "Function",
    doc = "Code that turns messages on Pulsar topics into messages on another.",
    namespaced,
    status = "Status",
    scale(
        spec_replicas_path = ".spec.replicas",
        status_replicas_path = ".status.replicas",
        label_selector_path = ".status.selector"
    ),
    printcolumn = r#"{"name":"Replicas","type":"integer","jsonPath":".status.replicas"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions.StatefulSet.status"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub(crate) struct FunctionSpec {
    /// How many pods run.
    #[serde(default = "one")]
    #[schemars(range(min = 1))]
    pub replicas: i32,
    /// The function's own configuration. `$(VAR)` stands for a variable of the container.
    pub func_config: Option<Opaque>,
    #[serde(flatten)]
    pub common: Common,
    #[serde(flatten)]
    pub consuming: Consuming,
    #[serde(flatten)]
    pub producing: Producing,
    #[serde(flatten)]
    pub processing: Processing,
}

/// What only a Function has.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Processing {
    /// Runs the function with the Python runner.
    pub python: Option<Python>,
    /// Runs the function as a Go program.
    pub golang: Option<Golang>,
    /// The topic for the function's log.
    pub log_topic: String,
    /// Whether messages with one key are processed in order.
    pub retain_key_ordering: bool,
    /// Accepted, and not passed to the runner.
    pub max_pending_async_requests: i32,
    /// Where the function keeps its state.
    pub stateful_config: StatefulConfig,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Python {
    /// The file in the container.
    pub py: String,
    /// Where the file is downloaded from, if the image lacks it.
    #[serde(default)]
    pub py_location: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Golang {
    /// The program in the container.
    pub go: String,
    /// Where the program is downloaded from, if the image lacks it.
    #[serde(default)]
    pub go_location: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub(crate) struct StatefulConfig {
    pub pulsar: Option<StateStore>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct StateStore {
    pub service_url: String,
    pub java_provider: StateProvider,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct StateProvider {
    pub class_name: String,
    /// Accepted, and not passed to the runner.
    pub config: Opaque,
}

/// The connector, the topic that it writes, and its pods.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "compute.functionmesh.io",
    version = "v1alpha1",
    kind = "Source",
    doc = "A connector that brings messages into a Pulsar topic.",
    namespaced,
    status = "Status",
    scale(
        spec_replicas_path = ".spec.replicas",
        status_replicas_path = ".status.replicas",
        label_selector_path = ".status.selector"
    ),
    printcolumn = r#"{"name":"Replicas","type":"integer","jsonPath":".status.replicas"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions.StatefulSet.status"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SourceSpec {
    /// How many pods run.
    #[serde(default = "one")]
    #[schemars(range(min = 0))]
    pub replicas: i32,
    /// The connector's own configuration. `$(VAR)` stands for a variable of the container.
    pub source_config: Option<Opaque>,
    /// Accepted, and not passed to the runner.
    pub source_type: Option<String>,
    #[serde(flatten)]
    pub common: Common,
    #[serde(flatten)]
    pub producing: Producing,
}

/// The connector, the topics that it reads, and its pods.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "compute.functionmesh.io",
    version = "v1alpha1",
    kind = "Sink",
    doc = "A connector that takes messages out of Pulsar topics.",
    namespaced,
    status = "Status",
    scale(
        spec_replicas_path = ".spec.replicas",
        status_replicas_path = ".status.replicas",
        label_selector_path = ".status.selector"
    ),
    printcolumn = r#"{"name":"Replicas","type":"integer","jsonPath":".status.replicas"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions.StatefulSet.status"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SinkSpec {
    /// How many pods run.
    #[serde(default = "one")]
    #[schemars(range(min = 1))]
    pub replicas: i32,
    /// The connector's own configuration. `$(VAR)` stands for a variable of the container.
    pub sink_config: Option<Opaque>,
    /// Accepted, and not passed to the runner.
    pub sink_type: Option<String>,
    /// How long after a failure a message is delivered again.
    #[serde(default)]
    pub negative_ack_redelivery_delay_ms: i32,
    #[serde(flatten)]
    pub common: Common,
    #[serde(flatten)]
    pub consuming: Consuming,
}

fn one() -> i32 {
    1
}

/// The mesh's entries. Each needs a `name`, and becomes the spec of the object `<mesh>-<name>`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "compute.functionmesh.io",
    version = "v1alpha1",
    kind = "FunctionMesh",
    plural = "functionmeshes",
    doc = "Functions, Sources and Sinks that are managed together.",
    namespaced,
    status = "MeshStatus",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.condition.status"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(default)]
pub(crate) struct FunctionMeshSpec {
    #[schemars(with = "Vec<FunctionSpec>")]
    pub functions: Vec<Opaque>,
    #[schemars(with = "Vec<SourceSpec>")]
    pub sources: Vec<Opaque>,
    #[schemars(with = "Vec<SinkSpec>")]
    pub sinks: Vec<Opaque>,
}

pub(crate) type Conditions = BTreeMap<String, Condition>;

/// How far the workload has come.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    /// By owned object: `StatefulSet`, `Service`, `HorizontalPodAutoscaler` and `Route`.
    pub conditions: Conditions,
    /// How many pods the StatefulSet is to have.
    pub replicas: i32,
    /// The label selector of the pods.
    pub selector: String,
    /// The autoscaler's lower bound, which is kept here because the autoscaler writes `replicas`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_replicas: Option<i32>,
    /// The generation that this status is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

/// How far each entry has come, by its name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct MeshStatus {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub function_conditions: Conditions,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub source_conditions: Conditions,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub sink_conditions: Conditions,
    /// Whether all entries are ready.
    pub condition: Condition,
    /// The generation that this status is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[expect(clippy::struct_field_names, reason = "the names are the API's")]
pub(crate) struct Condition {
    /// What is to hold, such as `StatefulSetReady`.
    pub condition: String,
    /// `True` or `False`.
    pub status: String,
    /// What it takes: `Create`, `Update`, `Wait` or `NoAction`.
    pub action: String,
}
