//! What agents ask each other about flows, by the `Handover` gRPC service.

pub(crate) mod client;
pub(crate) mod server;
pub(crate) mod standby;
