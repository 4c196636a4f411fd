//! The Function Mesh controllers, which run Pulsar functions and connectors as pods.
//!
//! ```text
//! FunctionMesh → Function ┐                                   ┌ StatefulSet
//!              → Source   ├→ Component → validate → render →  ├ Services and route
//!              → Sink     ┘                                   └ HorizontalPodAutoscaler
//! ```
//!
//! Everything but `runtime` is pure. Nothing here talks to Pulsar: the pods do.

#![forbid(unsafe_code)]

mod api;
mod component;
mod mesh;
mod render;
mod runtime;
mod settings;
mod status;
#[cfg(test)]
mod tests;
mod validate;

pub use self::{
    runtime::{NAME, run},
    settings::Settings,
};
