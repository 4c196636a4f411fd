//! The real agent and its programs in the real kernel. These tests need root.

#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod networks;
mod setup;
