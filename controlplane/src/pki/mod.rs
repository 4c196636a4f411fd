//! Keeps the three Secrets sound, and hands the connections their client certificate.

mod authority;
mod trust;

use std::{
    convert::Infallible,
    time::{Duration, SystemTime},
};

use blixt_api::names::{ADMIN_SECRET, CA_SECRET, DATAPLANE_SECRET, ROTATE_ANNOTATION};
use blixt_kube::{Backoff, Context, Watch, describe};
use blixt_proto::{identity, model::Key};
use futures::{StreamExt, future, stream};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, ResourceExt,
    api::{ObjectMeta, PostParams},
};
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use tokio::{sync::watch, time::timeout};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use self::trust::{Files, Trust};

/// How often the certificates' ages are checked.
const INTERVAL: Duration = Duration::from_mins(10);

/// What the control plane needs in order to configure agents.
#[derive(Clone)]
pub(crate) struct Credentials {
    pub(crate) tls: ClientTlsConfig,
    /// What agents sign with.
    pub(crate) key: Key,
}

pub(crate) struct Certificates {
    api: Api<Secret>,
    watch: Watch,
    /// What the authority's Secret last held, to write back if it is deleted.
    remembered: Files,
}

impl Certificates {
    pub(crate) fn new(context: &Context, namespace: &str) -> Self {
        let api = Api::namespaced(context.client.clone(), namespace);
        Self {
            api,
            watch: Watch::of::<Secret>(context).within(namespace),
            remembered: Files::new(),
        }
    }

    /// Only remembers the authority, in case its Secret and the leader go at once.
    pub(crate) async fn stand_by(&mut self) -> Infallible {
        let mut versions = self.watch.clone().object(CA_SECRET);
        while let Some(secret) = versions.next().await {
            let files = secret.and_then(|it| it.try_parse::<Secret>().ok()?.data);
            if let Some(files) = files.filter(Trust::is_whole) {
                self.remembered = files;
            }
        }
        future::pending().await
    }

    pub(crate) async fn maintain(mut self, credentials: watch::Sender<Option<Credentials>>) {
        let watches =
            [CA_SECRET, DATAPLANE_SECRET, ADMIN_SECRET].map(|it| self.watch.clone().object(it));
        let (mut changes, mut backoff) =
            (stream::select_all(watches).ready_chunks(16), Backoff::default());
        loop {
            let pause = match self.ensure(&credentials).await {
                Ok(()) => {
                    backoff.reset();
                    INTERVAL
                }
                Err(error) => {
                    tracing::warn!(error = describe(&*error), "cannot maintain the certificates");
                    backoff.delay()
                }
            };
            timeout(pause, changes.next()).await.ok();
        }
    }

    async fn ensure(
        &mut self,
        credentials: &watch::Sender<Option<Credentials>>,
    ) -> anyhow::Result<()> {
        let now = SystemTime::now();
        let found = self.api.get_opt(CA_SECRET).await?;
        let mut secret = found.clone().unwrap_or_else(|| blank(CA_SECRET));
        let mut trust = Trust::restore(secret.data.get_or_insert_default(), &self.remembered, now)?;
        let asked = secret.annotations().contains_key(ROTATE_ANNOTATION);
        if (asked || trust.is_due(now)) && trust.rotate(now)? {
            tracing::info!("replacing the certificate authority");
            secret.annotations_mut().remove(ROTATE_ANNOTATION);
        }
        self.store(found, Secret { data: Some(trust.files()), ..secret }).await?;
        self.remembered = trust.files();

        // The one certificate that may configure agents is never stored. It is in use before
        // any agent gets a certificate from a new authority.
        let own = trust.leaf(&Files::new(), identity::CONTROLPLANE, ClientAuth, now)?;
        let tls = ClientTlsConfig::new()
            .domain_name(identity::DATAPLANE)
            .ca_certificate(Certificate::from_pem(trust.bundle()))
            .identity(Identity::from_pem(own.certificate, own.key));
        credentials.send_replace(Some(Credentials { tls, key: trust.key }));

        for (secret_name, name, usage) in [
            (ADMIN_SECRET, identity::ADMIN, ClientAuth),
            (DATAPLANE_SECRET, identity::DATAPLANE, ServerAuth),
        ] {
            let found = self.api.get_opt(secret_name).await?;
            let mut secret = found.clone().unwrap_or_else(|| blank(secret_name));
            let leaf = trust.leaf(secret.data.get_or_insert_default(), name, usage, now)?;
            self.store(found, Secret { data: Some(trust.files_of(&leaf)), ..secret }).await?;
        }
        Ok(())
    }

    /// Writes `wanted`, unless that is what was `found`.
    async fn store(&self, found: Option<Secret>, wanted: Secret) -> kube::Result<()> {
        let (name, params) = (wanted.name_any(), PostParams::default());
        match found {
            Some(found) if found == wanted => return Ok(()),
            Some(_) => self.api.replace(&name, &params, &wanted).await?,
            None => self.api.create(&params, &wanted).await?,
        };
        tracing::info!(secret = name, "wrote certificates");
        Ok(())
    }
}

fn blank(name: &str) -> Secret {
    let metadata = ObjectMeta {
        name: Some(name.into()),
        labels: Some([("app".into(), "blixt".into())].into()),
        ..ObjectMeta::default()
    };
    Secret { metadata, type_: Some("kubernetes.io/tls".into()), ..Secret::default() }
}
