//! Choosing the one replica that publishes and writes.
//!
//! As in client-go, no replica compares the Lease's times with its own clock. A standby takes over
//! once it has itself seen the Lease stay the same for the Lease's duration.

use std::{sync::Arc, time::Duration};

use anyhow::{Error, anyhow};
use blixt_api::names::STALE_CACHES_ANNOTATION;
use blixt_kube::{Context, STALE_AFTER, StaleCaches, describe, retry};
use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api,
    api::{ObjectMeta, Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

const LEASE_DURATION: Duration = Duration::from_secs(10);
const RENEW_INTERVAL: Duration = Duration::from_secs(4);
/// How often a standby reads the Lease.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// How long a question about the Lease may take when the process is about to end anyway.
const EXIT_TIMEOUT: Duration = Duration::from_secs(3);

/// A replica's part in the election.
pub(crate) struct Election {
    leases: Api<Lease>,
    lease: &'static str,
    identity: String,
    stale: StaleCaches,
    challenge: Arc<Notify>,
}

impl Election {
    /// Enters the election in `namespace`, and makes the Lease if there is none.
    pub(crate) async fn join(context: &Context, namespace: &str, identity: &str) -> Self {
        let election = Self {
            leases: Api::namespaced(context.client.clone(), namespace),
            lease: context.name,
            identity: identity.to_owned(),
            stale: context.metrics.stale.clone(),
            challenge: Arc::default(),
        };
        retry("join the election", || election.read()).await;
        election
    }

    /// To be notified when an agent says that it follows a later leader.
    pub(crate) fn challenge(&self) -> Arc<Notify> {
        Arc::clone(&self.challenge)
    }

    /// Waits for the Lease, and returns the term: how often it has been taken.
    pub(crate) async fn win(&self) -> u64 {
        let (mut last, mut unchanged_for) = (None, Duration::ZERO);
        loop {
            // Only polls count, so that after an outage the leader has time to renew.
            let lease = retry("read the Lease", || self.read()).await;
            let spec = lease.spec.clone().unwrap_or_default();
            let is_same = last.replace(spec.clone()).as_ref() == Some(&spec);
            unchanged_for = if is_same { unchanged_for + POLL_INTERVAL } else { Duration::ZERO };
            let holder = spec.holder_identity.as_deref().unwrap_or_default();
            if holder.is_empty() || holder == self.identity || unchanged_for >= LEASE_DURATION {
                match self.acquire(&lease, &spec).await {
                    Ok(term) => return term,
                    Err(error) => tracing::info!(error = describe(&error), "cannot take the Lease"),
                }
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Renews the Lease until it is lost. An outage of the API server deposes nobody, since nobody
    /// else can win meanwhile. A leader that is cut off alone hears of its successor from the agents.
    pub(crate) async fn hold(&self) -> Error {
        let renewing = async {
            while retry("renew the Lease", || self.renew()).await {
                sleep(RENEW_INTERVAL).await;
            }
        };
        let challenged = async {
            loop {
                self.challenge.notified().await;
                if !matches!(timeout(EXIT_TIMEOUT, self.held()).await, Ok(Ok(Some(_)))) {
                    break;
                }
            }
        };
        tokio::select! {
            () = renewing => {}
            () = challenged => {}
        }
        anyhow!("another replica has become the leader, or the Lease was deleted")
    }

    /// Gives the Lease up, if this replica holds it.
    pub(crate) async fn resign(&self) {
        let release = async {
            let Some(lease) = self.held().await? else { return Ok(()) };
            let spec = json!({ "holderIdentity": null, "acquireTime": null, "renewTime": null, "leaseDurationSeconds": null });
            self.write(&lease, spec, None).await
        };
        if !matches!(timeout(EXIT_TIMEOUT, release).await, Ok(Ok(()))) {
            tracing::warn!("cannot release the Lease, which will expire instead");
        }
    }

    async fn read(&self) -> kube::Result<Lease> {
        if let Some(lease) = self.leases.get_opt(self.lease).await? {
            return Ok(lease);
        }
        let metadata = ObjectMeta { name: Some(self.lease.into()), ..ObjectMeta::default() };
        self.leases.create(&PostParams::default(), &Lease { metadata, spec: None }).await
    }

    async fn acquire(&self, lease: &Lease, spec: &LeaseSpec) -> kube::Result<u64> {
        let (term, now) = (spec.lease_transitions.unwrap_or(0) + 1, MicroTime(Timestamp::now()));
        let spec = json!({
            "holderIdentity": self.identity,
            "leaseDurationSeconds": LEASE_DURATION.as_secs(),
            "leaseTransitions": term,
            "acquireTime": now,
            "renewTime": now,
        });
        self.write(lease, spec, None).await?;
        tracing::info!(term, "leading");
        Ok(term.unsigned_abs().into())
    }

    /// Returns whether the Lease is still ours. It also tells `blixtctl doctor` what is stale.
    async fn renew(&self) -> kube::Result<bool> {
        let Some(lease) = self.held().await? else { return Ok(false) };
        let stale = Some(self.stale.lasting(STALE_AFTER)).filter(|it| !it.is_empty());
        let spec = json!({ "renewTime": MicroTime(Timestamp::now()) });
        self.write(&lease, spec, stale.map(|it| json!(it).to_string())).await.map(|()| true)
    }

    async fn held(&self) -> kube::Result<Option<Lease>> {
        let holder = |lease: &Lease| lease.spec.as_ref()?.holder_identity.clone();
        let lease = self.leases.get_opt(self.lease).await?;
        Ok(lease.filter(|it| holder(it).as_ref() == Some(&self.identity)))
    }

    /// Fails if anybody has written the Lease since it was read.
    async fn write(&self, lease: &Lease, spec: Value, stale: Option<String>) -> kube::Result<()> {
        let metadata = json!({
            "resourceVersion": lease.metadata.resource_version,
            "annotations": { STALE_CACHES_ANNOTATION: stale },
        });
        let patch = Patch::Merge(json!({ "metadata": metadata, "spec": spec }));
        self.leases.patch(self.lease, &PatchParams::default(), &patch).await.map(drop)
    }
}
