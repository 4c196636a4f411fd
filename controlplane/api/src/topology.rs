use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{MAX_ROUTES, RolloutCondition};

/// Workloads, the Service in front of them, and the routes that lead to it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "rollout.kusionstack.io",
    version = "v1alpha1",
    kind = "TrafficTopology",
    plural = "traffictopologies",
    doc = "Keeps a BackendRouting for the workloads that it matches.",
    namespaced,
    status = "TrafficTopologyStatus",
    shortname = "ttopo",
    printcolumn = r#"{"name":"Type","type":"string","jsonPath":".spec.trafficType"}"#,
    printcolumn = r#"{"name":"Backend","type":"string","jsonPath":".spec.backend.name"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct TrafficTopologySpec {
    /// The workloads, in this namespace of this cluster and of the registered ones.
    pub workload_ref: WorkloadSelector,
    /// Whether each cluster gets a BackendRouting of its own.
    pub traffic_type: TrafficType,
    /// The Service in front of the workloads.
    pub backend: BackendReference,
    /// The routes that lead to it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_ROUTES))]
    pub routes: Vec<RouteReference>,
}

/// InCluster shifts one cluster's share of the traffic, and MultiCluster all of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TrafficType {
    /// One cluster's share.
    InCluster,
    /// All clusters together.
    MultiCluster,
}

/// Workloads of one kind.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadSelector {
    /// Their API version.
    pub api_version: String,
    /// Deployment, StatefulSet, DaemonSet, CollaSet or PodDecoration.
    pub kind: String,
    /// Which of them.
    pub r#match: WorkloadMatch,
}

/// A selector, or else names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WorkloadMatch {
    /// Matches the workloads' own labels. It overrides `names`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
    /// The workloads by name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub names: Vec<WorkloadName>,
}

/// One workload.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct WorkloadName {
    /// A registered cluster. By default, this one.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub cluster: String,
    /// Its name.
    pub name: String,
}

/// A reference, with its cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Placed<T> {
    /// The object.
    #[serde(flatten)]
    pub object: T,
    /// A registered cluster. By default, this one.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub cluster: String,
}

/// A backend in this namespace. Blixt serves Services.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BackendReference {
    /// Its API version.
    #[serde(default = "core_version")]
    pub api_version: String,
    /// Its kind.
    #[serde(default = "service")]
    pub kind: String,
    /// Its name.
    pub name: String,
}

/// A route in this namespace. Blixt serves TCPRoutes and UDPRoutes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RouteReference {
    /// Its API version.
    #[serde(default = "gateway_version")]
    pub api_version: String,
    /// Its kind.
    #[serde(default = "http_route")]
    pub kind: String,
    /// Its name.
    pub name: String,
}

fn core_version() -> String {
    "v1".into()
}

fn service() -> String {
    "Service".into()
}

fn gateway_version() -> String {
    "gateway.networking.k8s.io/v1".into()
}

fn http_route() -> String {
    "HTTPRoute".into()
}

/// The workloads that match.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TrafficTopologyStatus {
    /// The generation that this status describes.
    pub observed_generation: i64,
    /// One entry for each workload.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub topologies: Vec<TopologyEntry>,
    /// `Ready` says that the BackendRoutings exist, and nothing about traffic.
    pub conditions: Vec<RolloutCondition>,
}

/// A workload, and the BackendRouting for it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TopologyEntry {
    /// The workload.
    pub workload_ref: WorkloadName,
    /// The BackendRouting.
    pub backend_routing_name: String,
}
