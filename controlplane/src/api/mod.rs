//! Blixt's own kinds. The CRDs under `deploy/crds` are generated from these types, so their
//! comments are what `kubectl explain` shows.

mod config;
mod pool;
mod status;

pub use config::{Forwarding, GatewayConfig, GatewayConfigSpec, SessionAffinity};
pub use pool::{AddressPool, AddressPoolSpec, AddressPoolStatus};
pub use status::{GenericCondition, GenericStatus, ReconcileState};
