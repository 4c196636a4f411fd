//! Blixt's node agent. It loads the kernel programs, and keeps their maps equal to what it is told.
//!
//! ```text
//! api ─► node ─► plan (pure) ─► kernel: maps, hooks, pins
//!          ▲                        │
//!          ├ network: devices       └─► sweep, metrics, and the api's answers
//!          └ cluster: probes
//! ```
//!
//! The maps are the only store. They and the programs are pinned, so packets flow while the agent
//! is away, and a new agent starts from what it finds in them.

mod agent;
mod api;
mod cluster;
pub mod kernel;
mod metrics;
mod network;
mod node;
mod options;
pub mod plan;
mod sweep;

pub use agent::{Exit, cleanup, run};
pub use options::Options;
