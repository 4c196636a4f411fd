//! Reads the objects, rewrites backends by them, and says how they fare. Nothing here does I/O.

mod assessment;
mod clusters;
mod dependents;
mod fork;
pub mod kinds;
mod rewrite;
mod routing;
mod routing_status;
mod split;
mod topology;

pub use self::rewrite::rewrite;
pub(crate) use self::{
    assessment::Assessment,
    clusters::{ClusterWeights, Clusters, LOCAL_NAME},
    dependents::{dependents, dependents_of_clusters},
    fork::{Fork, ForkError, ForkOwner},
    routing::Routing,
    split::{Split, split_events},
    topology::Matches,
};
