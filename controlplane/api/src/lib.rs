//! What Blixt's users see in a cluster: its custom resources, and the names and Events that it writes.
//!
//! The kinds are Blixt's own, and those of SMI and KusionStack. The CRDs under `deploy/` are generated
//! from these types, so their comments are what `kubectl explain` shows.

#![forbid(unsafe_code)]

mod condition;
mod config;
mod event;
pub mod names;
mod pool;
mod quantity;
mod routing;
mod routing_status;
mod split;
mod status;
mod topology;

pub use condition::RolloutCondition;
pub use config::{Forwarding, GatewayConfig, GatewayConfigSpec, SessionAffinity};
pub use event::{Event, Reason, truncate_message};
pub use pool::{AddressConflict, AddressPool, AddressPoolSpec, AddressPoolStatus};
pub use quantity::Quantity;
pub use routing::{
    BackendRouting, BackendRoutingSpec, ForkedBackend, ForkedBackends, Lane, LaneForwarding,
    LaneForwardings, RevisionForwarding, RoutingForwarding,
};
pub use routing_status::{
    BackendRoutingStatus, BackendStatus, ForwardingStatus, Lanes, Readiness, RouteStatus, RouteSync,
};
pub use split::{SplitBackend, SplitMatch, TrafficSplit, TrafficSplitSpec};
pub use status::{GenericCondition, GenericStatus, ReconcileState};
pub use topology::{
    BackendReference, Placed, RouteReference, TopologyEntry, TrafficTopology, TrafficTopologySpec,
    TrafficTopologyStatus, TrafficType, WorkloadMatch, WorkloadName, WorkloadSelector,
};

/// The most routes that a TrafficTopology or a BackendRouting may name.
pub const MAX_ROUTES: usize = 64;
