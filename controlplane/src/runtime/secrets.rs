//! Keeps the three Secrets sound, and hands the sessions their client certificate.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use blixt_proto::identity;
use futures::{StreamExt, stream};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    Api,
    api::{ObjectMeta, PostParams},
    runtime::watcher::watch_object,
};
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use tokio::{sync::watch, time::timeout};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use super::{
    RETRY, describe,
    pki::{Authority, Pair},
    watch::persist,
};
use crate::names::{ADMIN_SECRET, CA_SECRET, DATAPLANE_SECRET};

/// How often the certificates' ages are checked.
const INTERVAL: Duration = Duration::from_hours(1);

const CERTIFICATE: &str = "tls.crt";
const KEY: &str = "tls.key";
const AUTHORITY: &str = "ca.crt";

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("cannot read or write a Secret")]
    Secret(#[from] kube::Error),
    #[error("cannot make a certificate")]
    Certificate(#[from] rcgen::Error),
}

pub(super) async fn maintain(
    api: Api<Secret>,
    credentials: watch::Sender<Option<ClientTlsConfig>>,
) {
    let watches = [CA_SECRET, DATAPLANE_SECRET, ADMIN_SECRET]
        .map(|name| persist("Secret", watch_object(api.clone(), name), || ()).boxed());
    let mut changes = stream::select_all(watches).ready_chunks(16);
    loop {
        let pause = match ensure(&api).await {
            Ok(tls) => {
                credentials.send_replace(Some(tls));
                INTERVAL
            }
            Err(error) => {
                tracing::warn!(error = describe(&error), "cannot maintain the certificates");
                RETRY
            }
        };
        timeout(pause, changes.next()).await.ok();
    }
}

async fn ensure(api: &Api<Secret>) -> Result<ClientTlsConfig, Failure> {
    let now = SystemTime::now();
    let secret = api.get_opt(CA_SECRET).await?;
    let authority = Authority::restore(secret.as_ref().and_then(pair), now)?;
    store(api, CA_SECRET, secret, &authority.pair, &authority).await?;

    for (secret_name, name, usage) in [
        (DATAPLANE_SECRET, identity::DATAPLANE, ServerAuth),
        (ADMIN_SECRET, identity::ADMIN, ClientAuth),
    ] {
        let secret = api.get_opt(secret_name).await?;
        let leaf = secret.as_ref().and_then(pair).filter(|it| authority.vouches_for(it, name, now));
        let leaf = leaf.map_or_else(|| authority.issue(name, usage, now), Ok)?;
        store(api, secret_name, secret, &leaf, &authority).await?;
    }

    // The one certificate that may configure agents is never stored.
    let own = authority.issue(identity::CONTROLPLANE, ClientAuth, now)?;
    Ok(ClientTlsConfig::new()
        .domain_name(identity::DATAPLANE)
        .ca_certificate(Certificate::from_pem(&authority.pair.certificate))
        .identity(Identity::from_pem(own.certificate, own.key)))
}

fn pair(secret: &Secret) -> Option<Pair> {
    let text = |key| Some(String::from_utf8_lossy(&secret.data.as_ref()?.get(key)?.0).into_owned());
    Some(Pair { certificate: text(CERTIFICATE).unwrap_or_default(), key: text(KEY)? })
}

/// Writes the Secret, unless `current` holds just this already.
async fn store(
    api: &Api<Secret>,
    name: &str,
    current: Option<Secret>,
    pair: &Pair,
    authority: &Authority,
) -> kube::Result<()> {
    let files = [
        (CERTIFICATE, &pair.certificate),
        (KEY, &pair.key),
        (AUTHORITY, &authority.pair.certificate),
    ];
    let data = Some(BTreeMap::from(
        files.map(|(file, pem)| (file.into(), ByteString(pem.clone().into()))),
    ));
    match current {
        Some(current) if current.data == data => return Ok(()),
        Some(current) => {
            api.replace(name, &PostParams::default(), &Secret { data, ..current }).await?
        }
        None => {
            let metadata = ObjectMeta {
                name: Some(name.into()),
                labels: Some([("app".into(), "blixt".into())].into()),
                ..ObjectMeta::default()
            };
            let secret = Secret {
                metadata,
                data,
                type_: Some("kubernetes.io/tls".into()),
                ..Secret::default()
            };
            api.create(&PostParams::default(), &secret).await?
        }
    };
    tracing::info!(secret = name, "wrote certificates");
    Ok(())
}
