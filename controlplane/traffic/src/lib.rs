//! What shifts a route's flows without editing the route: TrafficSplits, BackendRoutings, and the
//! annotations by which a Service imports endpoints from other clusters.
//!
//! ```text
//! this cluster's watches ─┐                      ┌─ splits: Events, finalizer
//! Secrets → each remote ──┴→ engine → notifier ──┼─ routings: forks, status, finalizer
//!                                                └─ topologies: BackendRoutings, status, finalizer
//! ```
//!
//! All of it is optional: a kind whose CRD or rights are missing simply has no objects. The core
//! stores these kinds without knowing them, and calls [`rewrite`] for each backend.

#![forbid(unsafe_code)]

mod controllers;
mod evaluations;
mod input;
mod model;
mod notifier;
pub mod offline;
mod remote;

pub use self::{
    controllers::start,
    input::Input,
    model::{kinds, rewrite},
    notifier::Notifier,
};
