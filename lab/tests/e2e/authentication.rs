//! Only the control plane can configure an agent.

use std::time::Duration;

use anyhow::Result;
use blixt_lab::cluster::{Cluster, Kind, SYSTEM, manifest::PORT};
use blixt_proto::{
    API_PORT, identity,
    model::Protocol::Tcp,
    v1::{Snapshot, Update, dataplane_client::DataplaneClient, report, update},
};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Secret;
use rcgen::{CertificateParams, ExtendedKeyUsagePurpose, Issuer, KeyPair};
use tonic::{
    Code, Status,
    transport::{Certificate, ClientTlsConfig, Endpoint, Identity},
};

fn secret(cluster: &Cluster, name: &str, key: &str) -> String {
    let object = cluster.find(Kind::SECRET, SYSTEM, name).unwrap().unwrap();
    let secret: Secret = serde_json::from_value((*object).clone()).unwrap();
    String::from_utf8(secret.data.unwrap().remove(key).unwrap().0).unwrap()
}

fn stored_identity(cluster: &Cluster, name: &str) -> Identity {
    Identity::from_pem(secret(cluster, name, "tls.crt"), secret(cluster, name, "tls.key"))
}

fn issue(name: &str, issuer: &Issuer<KeyPair>) -> Identity {
    let key = KeyPair::generate().unwrap();
    let mut parameters = CertificateParams::new([name.to_owned()]).unwrap();
    parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    Identity::from_pem(parameters.signed_by(&key, issuer).unwrap().pem(), key.serialize_pem())
}

/// Offers an agent an empty configuration, and succeeds if the agent answers that offer.
async fn configure(node: &str, tls: Option<ClientTlsConfig>, term: u64) -> Result<()> {
    let endpoint = match tls {
        Some(tls) => Endpoint::new(format!("https://{node}:{API_PORT}"))?.tls_config(tls)?,
        None => Endpoint::new(format!("http://{node}:{API_PORT}"))?,
    };
    let content = Some(update::Content::Snapshot(Snapshot::default()));
    let updates = stream::iter([Update { term, generation: 1, content }]).chain(stream::pending());
    let mut client = DataplaneClient::new(endpoint.connect().await?);
    let mut reports = client.configure(updates).await?.into_inner();
    while let Some(report) = reports.message().await? {
        if let Some(report::Content::Ack(_)) = report.content {
            return Ok(());
        }
    }
    anyhow::bail!("the stream ended")
}

#[test]
fn a_client_without_the_control_planes_certificate_changes_nothing() {
    let cluster = Cluster::shared();
    let tenant = cluster.tenant();
    let (address, pods) = tenant.serve("echo", 1);
    let mut flow = cluster.client().open(Tcp, (address, PORT)).unwrap();

    let root = secret(&cluster, "blixt-ca", "tls.crt");
    let issuer = |key| Issuer::from_ca_cert_pem(&root, key).unwrap();
    let genuine = issuer(KeyPair::from_pem(&secret(&cluster, "blixt-ca", "tls.key")).unwrap());
    let namesake = issuer(KeyPair::generate().unwrap());
    let anonymous = ClientTlsConfig::new()
        .ca_certificate(Certificate::from_pem(&root))
        .domain_name(identity::DATAPLANE);
    let with = |identity| Some(anonymous.clone().identity(identity));

    let refusal = |node, tls, term| {
        let outcome = cluster.network("client").run(|| {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let limit = Duration::from_secs(20);
            runtime.unwrap().block_on(async {
                tokio::time::timeout(limit, configure(node, tls, term)).await.unwrap()
            })
        });
        outcome.expect_err("the agent refuses").downcast_ref::<Status>().map(Status::code)
    };

    for node in ["10.99.0.11", "10.99.0.12"] {
        // With the right certificate this client gets as far as the check of its term.
        let right = with(issue(identity::CONTROLPLANE, &genuine));
        assert_eq!(refusal(node, right, 0), Some(Code::FailedPrecondition));

        for tls in [
            None,
            Some(anonymous.clone()),
            with(issue(identity::CONTROLPLANE, &namesake)),
            with(stored_identity(&cluster, "blixt-dataplane-tls")),
        ] {
            refusal(node, tls, u64::MAX);
        }
        for identity in
            [stored_identity(&cluster, "blixt-admin-tls"), issue(identity::DATAPLANE, &genuine)]
        {
            assert_eq!(refusal(node, with(identity), u64::MAX), Some(Code::PermissionDenied));
        }
    }
    assert_eq!(flow.ask().unwrap(), pods[0]);
}
