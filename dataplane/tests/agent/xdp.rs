//! The agent's traffic tests once more, with XDP on the uplinks, and those of XDP itself.

#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod direct;
mod drivers;
mod failover;
mod fleet;
mod lifetime;
mod local_pods;
mod moments;
mod networks;
mod packets;
mod policy;
mod restarts;
mod setup;
mod short_way;
mod surroundings;
mod test_run;
mod tuples;

const XDP: bool = true;
