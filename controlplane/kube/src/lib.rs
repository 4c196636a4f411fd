//! The control loop that every controller of Blixt's runs on.
//!
//! ```text
//! API server → Watch → Cache → Controller → Reconciler → Handle → status, finalizers, Events
//!                 References ──────┘
//! ```
//!
//! The watcher, the store and the work queue are kube-runtime's, and the backoff is backon's. This
//! crate adds what those leave open: a kind may come and go, an object that cannot be parsed fails
//! alone, a change that was missed between two lists is still reported, and a write applies only to
//! the version of the object that it was worked out from.

#![forbid(unsafe_code)]

mod cache;
mod client;
mod context;
mod controller;
mod error;
mod events;
mod handle;
mod key;
mod owned;
mod reconciler;
mod references;
mod retry;
mod staleness;
#[cfg(test)]
mod tests;
mod watch;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use kube::runtime::controller::Action;

pub use self::{
    cache::Cache,
    client::client,
    context::{Context, Metrics},
    controller::Controller,
    error::{RequestError, describe},
    events::{Dedup, Events},
    handle::Handle,
    key::Key,
    owned::{Desired, Operation, Write, WriteError, is_controlled_by},
    reconciler::{Cleanup, Reconciler},
    references::{Data, Reference, References},
    retry::{Backoff, retry},
    staleness::{STALE_AFTER, StaleCaches},
    watch::{Watch, WatchEvent},
};

/// Locks a mutex under which no update can panic half way.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
