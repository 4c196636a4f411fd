//! Writes the LoadBalancer Services through which addresses are borrowed from another provider.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use anyhow::{Result, bail};
use blixt_api::names::OWNED_BY_GATEWAY_LABEL;
use blixt_kube::{Backoff, Context, Key, RequestError, lock};
use blixt_translate::{
    resources::kinds,
    status::{Manifests, ProviderService, ProviderWrite},
    store::{Id, Kind},
};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, DynamicObject, Patch, PatchParams, Preconditions},
};
use serde_json::json;
use tokio::time::Instant;

/// Longer than the first retry of a reconcile, so that a write that keeps failing delays no other step.
pub(super) const SHORTEST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(16);

pub(super) struct ProviderServices {
    context: Context,
    owner_kind: Kind,
    /// By owner.
    last: Mutex<HashMap<Key, LastWrite>>,
}

impl ProviderServices {
    pub(super) fn new(context: &Context, owner_kind: Kind) -> Self {
        Self { context: context.clone(), owner_kind, last: Mutex::default() }
    }

    /// Makes the write unless it is made already. Returns when to try again, if it has to wait.
    pub(super) async fn write(&self, owner: Key, write: ProviderWrite) -> Result<Option<Instant>> {
        if let Some(last) = lock(&self.last).get(&owner)
            && !last.admits(&write, Instant::now())
        {
            return Ok((last.has_failed || last.write != write).then_some(last.until));
        }
        self.context.metrics.writes(self.owner_kind.name).inc();
        let outcome = match &write.manifests {
            Some(manifests) => self.apply(&write.service, manifests).await,
            None => self.delete(&write.service).await,
        };
        let mut last = lock(&self.last);
        let new = LastWrite::new(write, outcome.is_err(), last.remove(&owner), Instant::now());
        last.insert(owner, new);
        outcome.map(|()| None)
    }

    pub(super) fn forget(&self, owner: &Key) {
        lock(&self.last).remove(owner);
    }

    fn api(&self, kind: Kind, service: &Id) -> Api<DynamicObject> {
        self.context.api(&kind.resource(), &service.namespace)
    }

    async fn apply(&self, service: &ProviderService, manifests: &Manifests) -> Result<()> {
        let ProviderService { id, existing, .. } = service;
        let (services, slices) =
            (self.api(kinds::SERVICE, id), self.api(kinds::ENDPOINT_SLICE, id));
        // The cache may not show yet that a user has just made a Service of this name.
        if existing.is_none()
            && let Some(found) =
                services.get_metadata_opt(&id.name).await.map_err(RequestError::from)?
            && !found.labels().contains_key(OWNED_BY_GATEWAY_LABEL)
        {
            bail!("Service {id} is someone else's");
        }
        let params = PatchParams::apply(self.context.name).force();
        let applied = services
            .patch(&id.name, &params, &Patch::Apply(&manifests.service))
            .await
            .map_err(RequestError::from)?;
        let owner =
            json!({ "apiVersion": "v1", "kind": "Service", "name": id.name, "uid": applied.uid() });
        for (name, slice) in &manifests.slices {
            let mut slice = slice.clone();
            slice["metadata"]["ownerReferences"] = json!([owner]);
            slices.patch(name, &params, &Patch::Apply(slice)).await.map_err(RequestError::from)?;
        }
        Ok(())
    }

    async fn delete(&self, ProviderService { id, existing, .. }: &ProviderService) -> Result<()> {
        let only_ours = Preconditions { resource_version: existing.clone(), uid: None };
        let params = DeleteParams::default().preconditions(only_ours);
        let deleted = self.api(kinds::SERVICE, id).delete(&id.name, &params).await;
        match deleted.map_err(RequestError::from) {
            Err(error) if !error.is_conflict() => Err(error.into()),
            _ => Ok(()),
        }
    }
}

/// Every edit of the Service is answered with another, so a provider that rewrites one of our labels
/// would keep both of us busy without a backoff.
pub(super) struct LastWrite {
    write: ProviderWrite,
    has_failed: bool,
    backoff: Backoff,
    /// The same manifests are not written again before this.
    pub(super) until: Instant,
}

impl LastWrite {
    pub(super) fn new(
        write: ProviderWrite,
        failed: bool,
        last: Option<Self>,
        now: Instant,
    ) -> Self {
        let same = last.filter(|it| it.write.manifests == write.manifests);
        let recent = same.filter(|it| now < it.until + LONGEST_BACKOFF).map(|it| it.backoff);
        let must_wait = failed || recent.is_some();
        let mut backoff = recent.unwrap_or_else(|| Backoff::new(SHORTEST_BACKOFF, LONGEST_BACKOFF));
        let until = if must_wait { now + backoff.delay() } else { now };
        Self { write, has_failed: failed, backoff, until }
    }

    pub(super) fn admits(&self, write: &ProviderWrite, now: Instant) -> bool {
        (self.has_failed || self.write != *write)
            && (self.until <= now || self.write.manifests != write.manifests)
    }
}
