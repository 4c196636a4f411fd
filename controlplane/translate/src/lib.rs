//! The control plane's core: objects go in, and configuration and status come out. It does no I/O
//! and reads no clock, so the running control plane and `blixtctl translate` share all of it.
//!
//! ```text
//! store → sources → ir → ipam → state → configuration for the agents
//!            └───── status, finalizers, Events ←┘
//! ```
//!
//! A *source* turns the objects of one API, such as Gateway API, into the load balancers of [`ir`],
//! and renders those objects' status. Address allocation, limits and publishing know only the `ir`.
//! [`Engine`] ties the steps together, and redoes only what a change affects.
//!
//! Optional controllers build on this crate, and it does not know them. They declare a
//! [`store::Kind`] for each kind that they read, and give the engine one [`ir::Rewrite`].

#![forbid(unsafe_code)]

mod engine;
mod index;
mod ipam;
pub mod ir;
pub mod offline;
pub mod resources;
mod sources;
pub mod state;
pub mod status;
pub mod store;

pub use self::engine::{Changes, Engine};
