//! Carries out one write to the API server.

use std::time::Duration;

use k8s_openapi::api::core::v1::Service;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, DynamicObject, Patch, PatchParams, Preconditions},
};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{Input, Inputs, describe, watch::resource};
use crate::{
    Id, Kind, Notice,
    addresses::Loan,
    engine::Lending,
    names::{CONTROLPLANE, OWNED_BY_GATEWAY_LABEL},
};

const TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Debug)]
pub(super) enum Action {
    Finalizers(Vec<String>),
    Lend(Box<Lending>),
    Status { before: Value, status: Value, notices: Vec<Notice> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Step {
    Finalizers,
    Lend,
    Status,
}

impl Action {
    pub(super) fn step(&self) -> Step {
        match self {
            Self::Finalizers(_) => Step::Finalizers,
            Self::Lend(_) => Step::Lend,
            Self::Status { .. } => Step::Status,
        }
    }
}

#[derive(Debug)]
pub(super) struct Write {
    pub(super) id: Id,
    pub(super) version: &'static str,
    /// The write applies to this version of the object only, so it undoes nobody's edit.
    pub(super) resource_version: String,
    pub(super) action: Action,
}

/// What became of the object itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Changed,
    Unchanged,
    /// Someone else changed or deleted it first.
    Conflict,
}

pub(super) struct Receipt {
    pub(super) id: Id,
    pub(super) resource_version: String,
    pub(super) action: Action,
    pub(super) outcome: Result<Outcome, String>,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("{}", .0.message)]
    Refused(Box<kube::core::Status>),
    #[error(transparent)]
    Request(kube::Error),
    #[error("the API server did not answer within {TIMEOUT:?}")]
    Timeout,
    #[error("Service {0} is someone else's")]
    Taken(Id),
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused(status),
            other => Self::Request(other),
        }
    }
}

#[derive(Clone)]
pub(super) struct Writer {
    pub(super) client: Client,
    pub(super) inputs: Inputs,
}

impl Writer {
    /// Starts the write, whose receipt comes back as an input.
    pub(super) fn spawn(&self, write: Write) {
        let writer = self.clone();
        tokio::spawn(async move {
            let outcome =
                timeout(TIMEOUT, writer.perform(&write)).await.unwrap_or(Err(Failure::Timeout));
            let Write { id, resource_version, action, .. } = write;
            let what = match action.step() {
                Step::Finalizers => "finalizers",
                Step::Lend => "LoadBalancer Service",
                Step::Status => "status",
            };
            let outcome =
                outcome.map_err(|error| format!("Cannot write the {what}: {}", describe(&error)));
            match &outcome {
                Ok(outcome) => {
                    tracing::debug!(kind = %id.kind, object = %id, what, ?outcome, "wrote");
                }
                Err(error) => {
                    tracing::warn!(kind = %id.kind, object = %id, error, "a write failed");
                }
            }
            writer
                .inputs
                .send(Input::Written(Receipt { id, resource_version, action, outcome }))
                .await
                .ok();
        });
    }

    fn api(&self, kind: Kind, version: &str, namespace: &str) -> Api<DynamicObject> {
        if kind.is_namespaced() {
            Api::namespaced_with(self.client.clone(), namespace, &resource(kind, version))
        } else {
            Api::all_with(self.client.clone(), &resource(kind, version))
        }
    }

    async fn perform(&self, write: &Write) -> Result<Outcome, Failure> {
        let Write { id, version, resource_version, action } = write;
        let api = self.api(id.kind, version, &id.namespace);
        let params =
            PatchParams { field_manager: Some(CONTROLPLANE.into()), ..PatchParams::default() };
        let mut patch = json!({ "metadata": { "resourceVersion": resource_version } });
        let response = match action {
            Action::Lend(lending) => return self.lend(lending).await.map(|()| Outcome::Unchanged),
            Action::Finalizers(finalizers) => {
                patch["metadata"]["finalizers"] = json!(finalizers);
                api.patch(&id.name, &params, &Patch::Merge(patch)).await
            }
            Action::Status { before, status, .. } => {
                patch["status"] = status.clone();
                // A merge patch removes the fields that it sets to null.
                for field in before.as_object().into_iter().flat_map(|fields| fields.keys()) {
                    patch["status"][field] = status[field].clone();
                }
                api.patch_status(&id.name, &params, &Patch::Merge(patch)).await
            }
        };
        match response {
            // Removing the last finalizer deletes the object, and returns it as it was.
            Ok(_) if action.step() == Step::Finalizers => Ok(Outcome::Changed),
            Ok(object) if object.resource_version().as_ref() == Some(resource_version) => {
                Ok(Outcome::Unchanged)
            }
            Ok(_) => Ok(Outcome::Changed),
            Err(kube::Error::Api(status)) if status.is_conflict() || status.is_not_found() => {
                Ok(Outcome::Conflict)
            }
            Err(error) => Err(error.into()),
        }
    }

    async fn lend(&self, lending: &Lending) -> Result<(), Failure> {
        let (Lending::Apply(loan, _) | Lending::Delete(loan)) = lending;
        let Loan { service, existing, .. } = loan;
        let services: Api<Service> = Api::namespaced(self.client.clone(), &service.namespace);
        let Lending::Apply(_, manifests) = lending else {
            let only_ours = Preconditions { resource_version: existing.clone(), uid: None };
            return match services
                .delete(&service.name, &DeleteParams::default().preconditions(only_ours))
                .await
            {
                Err(kube::Error::Api(status)) if status.is_not_found() || status.is_conflict() => {
                    Ok(())
                }
                other => Ok(other.map(drop)?),
            };
        };

        // The cache may not show yet that a user has just made a Service of this name.
        if existing.is_none()
            && let Some(found) = services.get_metadata_opt(&service.name).await?
            && !found.labels().contains_key(OWNED_BY_GATEWAY_LABEL)
        {
            return Err(Failure::Taken(service.clone()));
        }
        let params = PatchParams::apply(CONTROLPLANE).force();
        let api = |kind| self.api(kind, "v1", &service.namespace);
        let applied = api(Kind::Service)
            .patch(&service.name, &params, &Patch::Apply(&manifests.service))
            .await?;
        for (name, slice) in &manifests.slices {
            let mut slice = slice.clone();
            slice["metadata"]["ownerReferences"] = json!([{ "apiVersion": "v1", "kind": "Service", "name": service.name, "uid": applied.uid() }]);
            api(Kind::EndpointSlice).patch(name, &params, &Patch::Apply(slice)).await?;
        }
        Ok(())
    }
}
