//! The agent's end of the `Dataplane` service, with each listener left as it came.
//!
//! Decoded, the listeners of a large snapshot take several times the memory that they do on the
//! wire. These messages are the same on the wire as their namesakes in [`v1`], and let an agent
//! decode one listener at a time.

use prost::Message;

pub use self::generated::{Delta, Snapshot, Update, dataplane_server, update};
use crate::{Invalid, model::Listener, v1};

#[allow(warnings, clippy::pedantic, reason = "generated")]
mod generated {
    tonic::include_proto!("packed/blixt.v1");
}

/// Encodes a listener.
pub fn pack(listener: &Listener) -> Vec<u8> {
    v1::Listener::from(listener).encode_to_vec()
}

/// Decodes and checks a listener.
pub fn unpack(listener: &[u8]) -> Result<Listener, Invalid> {
    let malformed = |error| Invalid::Malformed(format!("a listener cannot be read: {error}"));
    v1::Listener::decode(listener).map_err(malformed)?.try_into()
}
