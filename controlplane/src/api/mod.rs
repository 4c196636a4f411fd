//! The kinds that Blixt ships CRDs for: its own, and those of SMI and KusionStack. The CRDs under
//! `deploy/` are generated from these types, so their comments are what `kubectl explain` shows.

mod config;
mod pool;
mod routing;
mod routing_status;
mod split;
mod status;
mod topology;

pub use config::{Forwarding, GatewayConfig, GatewayConfigSpec, SessionAffinity};
pub use pool::{AddressConflict, AddressPool, AddressPoolSpec, AddressPoolStatus};
pub use routing::{
    BackendRouting, BackendRoutingSpec, ForkedBackend, ForkedBackends, LaneForwarding,
    LaneForwardings, Placed, RevisionForwarding, RoutingForwarding,
};
pub use routing_status::{
    BackendRoutingStatus, BackendStatus, ForwardingStatus, Lanes, Readiness, RolloutCondition,
    RouteStatus, RouteSync,
};
pub use split::{SplitBackend, SplitMatch, TrafficSplit, TrafficSplitSpec};
pub use status::{GenericCondition, GenericStatus, ReconcileState};
pub use topology::{
    BackendReference, RouteReference, TopologyEntry, TrafficTopology, TrafficTopologySpec,
    TrafficTopologyStatus, TrafficType, WorkloadMatch, WorkloadName, WorkloadSelector,
};

/// The most routes that a TrafficTopology or a BackendRouting may name.
pub(crate) const MAX_ROUTES: usize = 64;
