//! Kubernetes Events. They are a courtesy, so a flood of them is cut short and a failed one is lost.

use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::{
    Client,
    runtime::events::{Event, EventType, Recorder, Reporter},
};
use tokio::{sync::mpsc, time::timeout};

use super::watch::resource;
use crate::{Id, Notice, names::CONTROLPLANE};

const BACKLOG: usize = 1024;
const TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Events(mpsc::Sender<(ObjectReference, Event)>);

impl Events {
    /// Also returns the task that does the sending.
    pub(super) fn new(client: Client, instance: &str) -> (Self, impl Future<Output = ()> + use<>) {
        let reporter =
            Reporter { controller: CONTROLPLANE.into(), instance: Some(instance.into()) };
        let (sender, mut receiver) = mpsc::channel(BACKLOG);
        let task = async move {
            while let Some((object, event)) = receiver.recv().await {
                // A recorder counts a second Event with the same reason, and drops its message.
                let recorder = Recorder::new(client.clone(), reporter.clone());
                if let Ok(Err(error)) = timeout(TIMEOUT, recorder.publish(&event, &object)).await {
                    tracing::warn!(%error, reason = event.reason, "cannot record an Event");
                }
            }
        };
        (Self(sender), task)
    }

    pub(super) fn send(&self, id: &Id, version: &str, uid: &str, notice: Notice) {
        let Notice { warning, reason, message } = notice;
        tracing::info!(kind = %id.kind, object = %id, ?reason, detail = message, "event");
        let object = ObjectReference {
            api_version: Some(resource(id.kind, version).api_version),
            kind: Some(id.kind.to_string()),
            namespace: id.kind.is_namespaced().then(|| id.namespace.clone()),
            name: Some(id.name.clone()),
            uid: Some(uid.to_owned()),
            ..ObjectReference::default()
        };
        let event = Event {
            type_: if warning { EventType::Warning } else { EventType::Normal },
            reason: format!("{reason:?}"),
            note: Some(message),
            action: "Reconcile".into(),
            secondary: None,
        };
        self.0.try_send((object, event)).ok();
    }
}
