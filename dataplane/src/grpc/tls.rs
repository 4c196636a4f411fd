//! Mutual TLS. The files are read for each connection, so a renewed certificate needs no restart.

use std::{
    convert::Infallible,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use futures::{Stream, StreamExt, future};
use rustls::{
    RootCertStore, ServerConfig,
    client::verify_server_name,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    server::{ParsedCertificate, WebPkiClientVerifier},
};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_stream::wrappers::TcpListenerStream;
use tonic::{Request, Status};

const HANDSHAKE_TIME: Duration = Duration::from_secs(5);
/// Handshakes under way at once, so that a few stalled ones hold up nobody.
const HANDSHAKES: usize = 256;

/// The connections whose client has a certificate from our authority.
pub(super) fn incoming(
    listener: TcpListener,
    dir: PathBuf,
) -> impl Stream<Item = Result<TlsStream<TcpStream>, Infallible>> {
    let handshake = move |stream: std::io::Result<TcpStream>| {
        let config = server_config(&dir);
        async move {
            let stream = stream?;
            stream.set_nodelay(true)?;
            let peer = stream.peer_addr()?;
            let accept = TlsAcceptor::from(Arc::new(config?)).accept(stream);
            let accepted =
                async { anyhow::Ok(tokio::time::timeout(HANDSHAKE_TIME, accept).await??) };
            accepted.await.with_context(|| format!("from {peer}"))
        }
    };
    let refused = |error: &anyhow::Error| tracing::warn!("refused a connection: {error:#}");
    let handshakes = TcpListenerStream::new(listener).map(handshake).buffer_unordered(HANDSHAKES);
    handshakes.filter_map(move |result| future::ready(result.inspect_err(refused).ok().map(Ok)))
}

/// An interceptor that admits the clients whose certificate has one of these names.
pub(super) fn allow(
    identities: &'static [&'static str],
) -> impl FnMut(Request<()>) -> Result<Request<()>, Status> + Clone {
    move |request| {
        let chain = request.peer_certs().unwrap_or_default();
        let leaf = chain.first().and_then(|leaf| ParsedCertificate::try_from(leaf).ok());
        let is_named = |leaf: &ParsedCertificate| {
            let mut names = identities.iter().filter_map(|name| ServerName::try_from(*name).ok());
            names.any(|name| verify_server_name(leaf, &name).is_ok())
        };
        if leaf.as_ref().is_some_and(is_named) {
            return Ok(request);
        }
        Err(Status::permission_denied(format!(
            "this needs a certificate for {}",
            identities.join(" or ")
        )))
    }
}

/// When the agent's certificate expires, in Unix seconds, if its files can be used.
pub(super) fn expiry(dir: &Path) -> anyhow::Result<u64> {
    server_config(dir)?;
    let chain = certificates(&dir.join("tls.crt"))?;
    let (_, leaf) =
        x509_parser::parse_x509_certificate(chain.first().context("tls.crt is empty")?)?;
    Ok(leaf.validity().not_after.timestamp().try_into()?)
}

fn server_config(dir: &Path) -> anyhow::Result<ServerConfig> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(&dir.join("ca.crt"))?);
    #[expect(deprecated, reason = "kube and tonic use ring, and one crypto library is enough")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let verifier =
        WebPkiClientVerifier::builder_with_provider(Arc::new(roots), Arc::clone(&provider))
            .build()
            .context("cannot use ca.crt")?;
    let key = dir.join("tls.key");
    let key = PrivateKeyDer::from_pem_file(&key)
        .with_context(|| format!("cannot read {}", key.display()))?;
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_single_cert(certificates(&dir.join("tls.crt"))?, key)
        .context("cannot use tls.crt with tls.key")?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(config)
}

fn certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    all.with_context(|| format!("cannot read {}", path.display()))
}
