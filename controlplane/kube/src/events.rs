//! Kubernetes Events. They are best effort: a flood of them is cut short, and a failed one is lost.

use std::{mem, time::Duration};

use blixt_api::Event;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::{
    Client,
    runtime::events::{self, EventType, Recorder, Reporter},
};
use tokio::{sync::mpsc, time::Instant};

use crate::Key;

const BACKLOG: usize = 1024;
/// How long the API server keeps an Event by default.
const LIFETIME: Duration = Duration::from_hours(1);

/// Records Events without waiting for the API server.
#[derive(Clone)]
pub struct Events(mpsc::Sender<(ObjectReference, Event)>);

impl Events {
    pub(crate) fn start(client: Client, controller: &str, instance: &str) -> Self {
        let reporter = Reporter { controller: controller.into(), instance: Some(instance.into()) };
        let (sender, mut queue) = mpsc::channel(BACKLOG);
        tokio::spawn(async move {
            while let Some((object, event)) = queue.recv().await {
                // A recorder counts a second Event with the same reason, and drops its message.
                record(Recorder::new(client.clone(), reporter.clone()), &object, event).await;
            }
        });
        Self(sender)
    }

    /// Logs an Event, and records it on `object`.
    pub fn publish(&self, object: ObjectReference, event: Event) {
        let ObjectReference { kind, namespace, name, .. } = object.clone();
        let key = Key::new(namespace.unwrap_or_default(), name.unwrap_or_default());
        tracing::info!(kind, object = %key, reason = %event.reason, detail = event.message, "event");
        self.0.try_send((object, event)).ok();
    }
}

async fn record(recorder: Recorder, object: &ObjectReference, event: Event) {
    let event = events::Event {
        type_: if event.warning { EventType::Warning } else { EventType::Normal },
        reason: event.reason.to_string(),
        note: Some(event.message),
        action: "Reconcile".into(),
        secondary: None,
    };
    if let Err(error) = recorder.publish(&event, object).await {
        tracing::warn!(%error, reason = event.reason, "cannot record an Event");
    }
}

/// The Events that one object has had, so that a state which lasts is reported once.
#[derive(Default)]
pub struct Dedup(Vec<Raised>);

struct Raised {
    event: Event,
    generation: i64,
    at: Instant,
    is_current: bool,
}

impl Dedup {
    /// Notes that an Event holds for this generation of the object, and returns whether to publish
    /// it. A warning is repeated if it outlasts an edit, or the API server's record of it.
    pub fn insert(&mut self, event: &Event, generation: i64) -> bool {
        let has_lapsed = |it: &Raised| it.generation != generation || it.at.elapsed() > LIFETIME;
        self.0.retain(|it| !(it.event.warning && has_lapsed(it)));
        if let Some(known) = self.0.iter_mut().find(|it| it.event == *event) {
            known.is_current = true;
            return false;
        }
        self.0.reserve_exact(1);
        self.0.push(Raised {
            event: event.clone(),
            generation,
            at: Instant::now(),
            is_current: true,
        });
        true
    }

    /// Forgets the Events that have not been inserted since the last call.
    pub fn prune(&mut self) {
        self.0.retain_mut(|it| mem::take(&mut it.is_current));
    }

    /// Whether it remembers no Event.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
