//! The DNS names that certificates carry to say who is speaking.

/// A client that may configure agents.
pub const CONTROLPLANE: &str = "controlplane.blixt";
/// A client that may inspect agents and set manual listeners.
pub const ADMIN: &str = "admin.blixt";
/// Every agent's server name. Agents accept it from no client.
pub const DATAPLANE: &str = "dataplane.blixt";
