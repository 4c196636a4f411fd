//! An object while it is reconciled, and the one way to write its status, finalizers and Events.

use std::{
    ops::Deref,
    sync::{Arc, Mutex},
    time::Duration,
};

use blixt_api::Event;
use kube::{
    Resource, ResourceExt,
    api::{ObjectMeta, Patch, PatchParams},
};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{Backoff, Cache, Dedup, Key, RequestError, cache::Entry, lock};

/// How long an object is left alone while the watch brings its next version.
const WATCH_LAG: Duration = Duration::from_secs(5);

/// One version of an object.
///
/// A write applies to that version only, so it undoes nobody's edit. Once the version is known to
/// be outdated, by our own write or by a conflict, further writes do nothing: the watch is about to
/// bring the next version, and with it another reconcile.
pub struct Handle<T: 'static> {
    pub(crate) cache: Cache<T>,
    pub(crate) entry: Arc<Entry<T>>,
    pub(crate) history: Mutex<History>,
}

/// What is kept of an object from one reconcile to the next.
#[derive(Default)]
pub(crate) struct History {
    pub(crate) events: Dedup,
    /// A resourceVersion that is no longer the latest, and how long to wait for its successor.
    pub(crate) outdated: Option<(Option<String>, Instant)>,
    /// How many reconciles in a row have failed.
    pub(crate) failures: Option<Box<(u32, Backoff)>>,
}

impl<T> Deref for Handle<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.entry.spec.as_ref().expect("a reconciler is given no malformed object")
    }
}

impl<T> Handle<T> {
    /// The object's metadata, without its labels and annotations.
    pub fn metadata(&self) -> &ObjectMeta {
        &self.entry.metadata
    }

    /// Publishes an Event, unless the last reconcile raised it too.
    pub fn raise(&self, event: Event) {
        if self.assume_raised(&event) {
            let object = self.entry.object_ref(&self.cache.resource());
            self.cache.0.context.events.publish(object, event);
        }
    }

    /// Counts an Event as published, as it was by an earlier leader. Returns whether it is new.
    pub fn assume_raised(&self, event: &Event) -> bool {
        lock(&self.history).events.insert(event, self.metadata().generation.unwrap_or(0))
    }

    /// Replaces the whole status, and returns whether the API server took it.
    pub async fn set_status(&self, status: &impl Serialize) -> Result<bool, RequestError> {
        self.patch(Field::Status, json!(status)).await
    }

    /// Adds the finalizer, unless the object has it or is being deleted.
    pub async fn add_finalizer(&self, name: &str) -> Result<(), RequestError> {
        if !self.has_finalizer(name) && self.metadata().deletion_timestamp.is_none() {
            let all = [self.entry.finalizers(), &[name.into()]].concat();
            self.patch(Field::Finalizers, json!(all)).await?;
        }
        Ok(())
    }

    /// Removes the finalizer, if the object has it.
    pub async fn remove_finalizer(&self, name: &str) -> Result<(), RequestError> {
        if self.has_finalizer(name) {
            let others: Vec<_> = self.entry.finalizers().iter().filter(|it| *it != name).collect();
            self.patch(Field::Finalizers, json!(others)).await?;
        }
        Ok(())
    }

    pub(crate) fn has_finalizer(&self, name: &str) -> bool {
        self.entry.finalizers().iter().any(|it| it == name)
    }

    /// How much longer to wait for the next version, if this one is outdated.
    pub(crate) fn outdated_for(&self) -> Option<Duration> {
        let (version, until) = lock(&self.history).outdated.clone()?;
        let left = until.checked_duration_since(Instant::now())?;
        (version == self.metadata().resource_version).then_some(left)
    }

    async fn patch(&self, field: Field, value: Value) -> Result<bool, RequestError> {
        if self.outdated_for().is_some() {
            return Ok(false);
        }
        let (key, version) = (Key::of(self.metadata()), &self.metadata().resource_version);
        let (context, kind) = (&self.cache.0.context, &self.cache.0.kind.kind);
        let pointer = if field == Field::Status { "/status" } else { "/metadata/finalizers" };
        let patch = json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": version},
            {"op": "add", "path": pointer, "value": value},
        ]);
        let patch = Patch::Json::<()>(serde_json::from_value(patch).expect("it is a JSON patch"));
        let parameters =
            PatchParams { field_manager: Some(context.name.into()), ..PatchParams::default() };
        let api = self.cache.api(&key.namespace);

        context.metrics.writes(kind).inc();
        let response = match field {
            Field::Status => api.patch_status(&key.name, &parameters, &patch).await,
            Field::Finalizers => api.patch(&key.name, &parameters, &patch).await,
        };
        tracing::debug!(kind, object = %key, ?field, is_ok = response.is_ok(), "wrote");
        let (is_taken, is_outdated) = match response.map_err(RequestError::from) {
            // Removing the last finalizer deletes the object, and returns it as it was.
            Ok(new) => (true, field == Field::Finalizers || new.resource_version() != *version),
            Err(error) if error.is_conflict() => (false, true),
            Err(error) => return Err(error),
        };
        if is_outdated {
            lock(&self.history).outdated = Some((version.clone(), Instant::now() + WATCH_LAG));
        }
        Ok(is_taken)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Field {
    Status,
    Finalizers,
}
