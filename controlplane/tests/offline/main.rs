//! Tests
mod crds;
