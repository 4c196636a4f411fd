//! Keeping the objects that another object owns as they should be.
//!
//! A stored spec is rarely the one that was sent: the API server adds defaults and respells
//! quantities, and webhooks add more. So a write is first made as a dry run, and then carries a
//! checksum of what we want together with what that becomes. While the checksum fits, neither
//! has changed, and no request is needed to know it, even after a restart.

use std::{collections::BTreeMap, sync::Arc};

use derive_more::Display;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, DynamicObject, ObjectMeta, PostParams, Preconditions},
};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use crate::{Cache, error::is_conflict};

const CHECKSUM_ANNOTATION: &str = "blixt.dev/applied";

/// What an owned object should be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Desired {
    /// Labels that it must have. Others may add more.
    pub labels: BTreeMap<String, String>,
    /// Its whole spec. What others add is removed.
    pub spec: Value,
}

/// What a [`Write`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// It creates the object.
    Create,
    /// It replaces the object's spec.
    Update,
    /// It deletes the object.
    Delete,
}

/// Why an owned object cannot be made what it should be.
#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    /// The name is taken by an object with another owner, or none.
    #[error("{0} exists, and belongs to something else")]
    Foreign(String),
    /// The API server finds the object invalid, or an admission policy does.
    #[error("{0}")]
    Invalid(String),
    /// The request failed for a reason that may pass.
    #[error("cannot write {0}")]
    Request(String, #[source] Box<dyn std::error::Error + Send + Sync>),
}

impl WriteError {
    /// For a failed request to write `object`.
    pub fn new(object: String, error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if matches!(status.code, 400 | 422) => {
                Self::Invalid(status.message)
            }
            error => Self::Request(object, error.into()),
        }
    }

    /// Whether the write was based on a cache that had fallen behind.
    pub fn is_conflict(&self) -> bool {
        is_conflict(self)
    }
}

/// A write that the API server has accepted as a dry run.
#[derive(Display)]
#[display("{kind} {}", object.name_any())]
#[must_use]
pub struct Write {
    api: Api<DynamicObject>,
    kind: String,
    object: DynamicObject,
    operation: Operation,
}

/// Whether `owner` is the controller of the object with this metadata.
pub fn is_controlled_by(object: &ObjectMeta, owner: &ObjectMeta) -> bool {
    let mut owners = object.owner_references.iter().flatten();
    owners.any(|it| it.controller == Some(true) && Some(&it.uid) == owner.uid.as_ref())
}

impl Cache<DynamicObject> {
    /// An object from the cache or, as that may be behind or select by label, from the API server.
    pub async fn find(
        &self,
        namespace: &str,
        name: &str,
    ) -> kube::Result<Option<Arc<DynamicObject>>> {
        match self.get(namespace, name) {
            Some(object) => Ok(Some(object)),
            None => Ok(self.api(namespace).get_opt(name).await?.map(Arc::new)),
        }
    }

    /// The write, if one is needed, that turns `owner`'s child `name` from `live` into `desired`.
    /// An object that `owner` does not control is never adopted, changed or deleted.
    pub async fn plan(
        &self,
        owner: &impl Resource<DynamicType = ()>,
        name: &str,
        live: Option<&DynamicObject>,
        desired: Option<Desired>,
    ) -> Result<Option<Write>, WriteError> {
        let (namespace, kind) = (owner.namespace().unwrap_or_default(), self.resource());
        let write = |operation, object| Write {
            api: self.api(&namespace),
            kind: kind.kind.clone(),
            object,
            operation,
        };
        let is_ours = |live: &DynamicObject| is_controlled_by(&live.metadata, owner.meta());
        let (mut write, desired) = match (live, desired) {
            // The owner is reconciled again once it is gone.
            (Some(live), _) if is_ours(live) && live.metadata.deletion_timestamp.is_some() => {
                return Ok(None);
            }
            (Some(live), None) if is_ours(live) => {
                return Ok(Some(write(Operation::Delete, live.clone())));
            }
            (_, None) => return Ok(None),
            (Some(live), Some(_)) if !is_ours(live) => {
                return Err(WriteError::Foreign(format!("{} {name}", kind.kind)));
            }
            (Some(live), Some(desired)) if desired.is_met_by(live) => return Ok(None),
            (Some(live), Some(desired)) => (write(Operation::Update, live.clone()), desired),
            (None, Some(desired)) => {
                let mut object = DynamicObject::new(name, &kind).within(&namespace).data(json!({}));
                let controller = owner.controller_owner_ref(&());
                let blocking = |it| OwnerReference { block_owner_deletion: Some(true), ..it };
                object.owner_references_mut().extend(controller.map(blocking));
                (write(Operation::Create, object), desired)
            }
        };
        // The items of a list may come without their kind.
        write.object.types = DynamicObject::new(name, &kind).types;
        write.object.labels_mut().extend(desired.labels.clone());
        write.object.data["spec"] = desired.spec.clone();
        let checksum = desired.checksum(&write.send(true).await?);
        write.object.annotations_mut().insert(CHECKSUM_ANNOTATION.into(), checksum);
        Ok(Some(write))
    }
}

impl Desired {
    fn is_met_by(&self, live: &DynamicObject) -> bool {
        self.labels.iter().all(|(key, value)| live.labels().get(key) == Some(value))
            && (live.data["spec"] == self.spec
                || live.annotations().get(CHECKSUM_ANNOTATION) == Some(&self.checksum(live)))
    }

    fn checksum(&self, stored: &DynamicObject) -> String {
        let mut both = json!([self.spec, stored.data["spec"]]);
        both.sort_all_objects();
        let digest = digest(&SHA256, both.to_string().as_bytes());
        let half = digest.as_ref().first_chunk().expect("SHA-256 gives 32 bytes");
        format!("{:032x}", u128::from_be_bytes(*half))
    }
}

impl Write {
    /// What the write does.
    pub fn operation(&self) -> Operation {
        self.operation
    }

    /// Makes the write, unless the object has changed since it was planned.
    pub async fn commit(self) -> Result<(), WriteError> {
        self.send(false).await?;
        let (namespace, operation) = (self.object.namespace(), self.operation);
        tracing::info!(namespace, object = %self, ?operation, "wrote");
        Ok(())
    }

    async fn send(&self, dry_run: bool) -> Result<DynamicObject, WriteError> {
        let Self { api, object, .. } = self;
        let parameters = PostParams { dry_run, field_manager: Some("blixt".into()) };
        let stored = match self.operation {
            Operation::Create => api.create(&parameters, object).await,
            Operation::Update => api.replace(&object.name_any(), &parameters, object).await,
            Operation::Delete => {
                let same = Preconditions { uid: object.uid(), resource_version: None };
                let parameters = DeleteParams { dry_run, ..DeleteParams::background() };
                let deleted = api.delete(&object.name_any(), &parameters.preconditions(same)).await;
                deleted.map(|_| object.clone())
            }
        };
        stored.map_err(|error| WriteError::new(self.to_string(), error))
    }
}
