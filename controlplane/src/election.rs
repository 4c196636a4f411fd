//! Choosing the one replica that publishes and writes.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Error, Result, anyhow, bail};
use blixt_kube::{Backoff, retry};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::{Api, Client};
use kube_lease_manager::{LeaseManager, LeaseManagerBuilder, LeaseManagerError};
use tokio::{sync::Notify, time::timeout};

const LEASE_SECONDS: u64 = 10;
/// How long before its end the Lease is renewed.
const RENEW_SECONDS: u64 = 5;
/// How long a question about the Lease may take when the process is about to end anyway.
const EXIT_TIMEOUT: Duration = Duration::from_secs(3);

/// A replica's part in the election.
pub(crate) struct Election {
    manager: LeaseManager,
    leases: Api<Lease>,
    lease: &'static str,
    identity: String,
    challenge: Arc<Notify>,
}

impl Election {
    /// Enters the election in `namespace`, and makes the Lease if there is none.
    pub(crate) async fn join(
        lease: &'static str,
        client: Client,
        namespace: &str,
        identity: &str,
    ) -> Self {
        let build = || {
            LeaseManagerBuilder::new(client.clone(), lease)
                .with_namespace(namespace)
                .with_identity(identity)
                // The lock is a server-side apply, which conflicts only between different managers.
                .with_field_manager(identity)
                .with_duration(LEASE_SECONDS)
                .with_grace(RENEW_SECONDS)
                .build()
        };
        Self {
            manager: retry("join the election", build).await,
            leases: Api::namespaced(client, namespace),
            lease,
            identity: identity.to_owned(),
            challenge: Arc::default(),
        }
    }

    /// Gives the Lease up, if this replica holds it.
    pub(crate) async fn resign(&self) {
        // The manager would release on what it last saw, which may be long ago.
        if self.confirm().await.is_some()
            && !matches!(timeout(EXIT_TIMEOUT, self.manager.release()).await, Ok(Ok(())))
        {
            tracing::warn!("cannot release the Lease, which will expire instead");
        }
    }

    /// To be notified when an agent says that it follows a later leader.
    pub(crate) fn challenge(&self) -> Arc<Notify> {
        Arc::clone(&self.challenge)
    }

    /// Waits for the Lease, and returns the term: how often it has changed hands.
    pub(crate) async fn win(&self) -> Result<u64> {
        while !self.changed().await? {}
        let lease = retry("read the Lease", || self.leases.get_opt(self.lease)).await;
        let transitions = lease.and_then(|lease| lease.spec?.lease_transitions);
        let term = transitions.unwrap_or(0).unsigned_abs().into();
        tracing::info!(term, "leading");
        Ok(term)
    }

    /// Renews the Lease until it is lost. An outage of the API server deposes nobody, since nobody
    /// else can win meanwhile. A leader that is cut off alone hears of its successor from the agents.
    pub(crate) async fn hold(&self) -> Error {
        let challenged = async {
            loop {
                self.challenge.notified().await;
                if self.confirm().await.is_none() {
                    break;
                }
            }
        };
        tokio::select! {
            changed = self.changed() => if let Err(error) = changed { return error },
            () = challenged => {}
        }
        anyhow!("another replica has become the leader")
    }

    /// The Lease, if the API server says now that it is ours.
    async fn confirm(&self) -> Option<LeaseSpec> {
        let lease = timeout(EXIT_TIMEOUT, self.leases.get(self.lease)).await.ok()?.ok()?;
        lease.spec.filter(|spec| spec.holder_identity.as_ref() == Some(&self.identity))
    }

    /// Waits until this replica starts or stops leading, and returns whether it leads.
    async fn changed(&self) -> Result<bool> {
        let mut backoff = Backoff::default();
        loop {
            match self.manager.changed().await {
                Err(LeaseManagerError::KubeError(kube::Error::Api(status)))
                    if status.is_not_found() =>
                {
                    bail!("the Lease {} was deleted", self.lease);
                }
                Err(LeaseManagerError::KubeError(error)) => {
                    tracing::warn!(%error, "cannot reach the Lease");
                }
                outcome => return outcome.context("cannot use the Lease"),
            }
            backoff.wait().await;
        }
    }
}
