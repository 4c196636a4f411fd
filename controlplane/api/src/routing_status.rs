use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Placed, RolloutCondition, RouteReference};

/// Whether traffic flows as the spec says, in both of KusionStack's shapes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BackendRoutingStatus {
    /// The generation that this status describes.
    pub observed_generation: i64,
    /// `BackendUpgrading`, `RouteSyncing` or `Ready`.
    pub phase: String,
    /// `BackendReady`, `RouteReady` and `Ready`.
    pub conditions: Vec<RolloutCondition>,
    /// The Services.
    pub backends: Lanes<BackendStatus>,
    /// The routes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub routes: Vec<RouteStatus>,
    /// The routes, in the older shape.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub route_statuses: Vec<RouteSync>,
}

/// Something for each of the Services that is in use.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Lanes<T> {
    /// For the Service that the routes name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<T>,
    /// For its stable fork.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stable: Option<T>,
    /// For its canary fork.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub canary: Option<T>,
}

/// A Service.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BackendStatus {
    /// Its name.
    pub name: String,
    /// Its state.
    pub conditions: Readiness,
}

/// The state of a Service, or of the traffic to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Readiness {
    /// It is as the spec says.
    pub ready: bool,
    /// It is about to be deleted.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub terminating: bool,
}

/// A route.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RouteStatus {
    /// Which one.
    #[serde(flatten)]
    pub route: Placed<RouteReference>,
    /// Whether the agents send its flows as the spec says.
    #[serde(default)]
    pub condition: RolloutCondition,
    /// Where they go.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forwarding: Option<Lanes<ForwardingStatus>>,
}

/// The traffic to a Service.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ForwardingStatus {
    /// The Service.
    pub backend_name: String,
    /// The traffic's state.
    pub conditions: Readiness,
}

/// A route, in the older shape.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RouteSync {
    /// Which one.
    #[serde(flatten)]
    pub route: Placed<RouteReference>,
    /// Whether the agents send its flows as the spec says.
    #[serde(default)]
    pub synced: bool,
}
