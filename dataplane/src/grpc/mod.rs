//! The agent's gRPC services, and who may reach them.
//!
//! | Where | Who | Services |
//! |---|---|---|
//! | TCP, mutual TLS | the control plane | `Dataplane`, and all below |
//! | TCP, mutual TLS | an administrator | `Debug`, `backends`, health, reflection |
//! | Unix socket | root | the same |
//! | TCP, plain | anyone | health, and its reflection |
//! | TCP, plain | a peer that has the cluster's key | `Handover` |

mod configure;
mod debug;
mod explain;
mod filter;
mod legacy;
mod listing;
mod names;
mod status;
mod tls;
mod trace;

use std::{
    fs,
    net::SocketAddr,
    os::unix::fs::{FileTypeExt, PermissionsExt},
    path::Path,
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use blixt_proto::{
    API_PORT, HEALTH_PORT,
    backends::backends_server::BackendsServer,
    identity, limits,
    packed::dataplane_server::DataplaneServer,
    v1::{debug_server::DebugServer, handover_server::HandoverServer},
};
use tokio::net::{TcpListener, UnixListener};
use tokio_stream::{StreamExt, wrappers::UnixListenerStream};
use tonic::{
    Status,
    service::{InterceptorLayer, Routes, interceptor::InterceptedService},
    transport::{Server, server::TcpIncoming},
};
use tonic_reflection::server::Builder;

use crate::{handles::Handles, handover, options::Options, programmer::Refused};

/// A peer that vanishes is noticed within twice this time.
const KEEPALIVE: Option<Duration> = Some(Duration::from_secs(10));

pub(crate) struct Sockets {
    api: Option<TcpListener>,
    health: TcpListener,
    local: UnixListener,
}

impl Sockets {
    pub(crate) async fn bind(options: &Options) -> anyhow::Result<Self> {
        let socket = &options.socket;
        Ok(Self {
            api: if options.tls_dir.is_some() {
                Some(listen(options, API_PORT).await?)
            } else {
                None
            },
            health: listen(options, HEALTH_PORT).await?,
            local: bind_local(socket)
                .with_context(|| format!("cannot listen on {}", socket.display()))?,
        })
    }
}

pub(crate) async fn listen(options: &Options, port: u16) -> anyhow::Result<TcpListener> {
    let address = SocketAddr::new(options.listen_ip(), port);
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}

fn bind_local(path: &Path) -> std::io::Result<UnixListener> {
    path.parent().map(fs::create_dir_all).transpose()?;
    if fs::symlink_metadata(path).is_ok_and(|stale| stale.file_type().is_socket()) {
        fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, fs::Permissions::from_mode(0o600))?;
    Ok(listener)
}

/// Serves until a socket fails.
pub(crate) async fn serve(agent: Arc<Handles>, sockets: Sockets) -> anyhow::Result<()> {
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<DebugServer<debug::Service>>().await;
    reporter.set_serving::<BackendsServer<legacy::Service>>().await;
    let public = with_reflection(Routes::new(health.clone()), &[])?;
    let operator = with_reflection(Routes::new(health), &[blixt_proto::DESCRIPTORS])?
        .add_service(DebugServer::new(debug::Service(Arc::clone(&agent))))
        .add_service(BackendsServer::new(legacy::Service(Arc::clone(&agent))));

    // The check also covers whoever connected before the socket's mode was set.
    let local = UnixListenerStream::new(sockets.local).filter(|stream| {
        stream.as_ref().is_ok_and(|it| it.peer_cred().is_ok_and(|peer| peer.uid() == 0))
    });
    let local = Server::builder().add_routes(operator.clone()).serve_with_incoming(local);
    let health = Server::builder()
        .add_routes(public)
        .add_service(HandoverServer::new(handover::server::Service(Arc::clone(&agent.maps))))
        .serve_with_incoming(TcpIncoming::from(sockets.health).with_nodelay(Some(true)));
    let remote = async {
        let Some((listener, dir)) = sockets.api.zip(agent.options.tls_dir.clone()) else {
            return Ok(());
        };
        let dataplane = DataplaneServer::new(configure::Service(Arc::clone(&agent)))
            .max_decoding_message_size(limits::UPDATE_BYTES);
        Server::builder()
            .http2_keepalive_interval(KEEPALIVE)
            .http2_keepalive_timeout(KEEPALIVE)
            .layer(InterceptorLayer::new(tls::allow(&[identity::CONTROLPLANE, identity::ADMIN])))
            .add_routes(operator)
            .add_service(InterceptedService::new(dataplane, tls::allow(&[identity::CONTROLPLANE])))
            .serve_with_incoming(tls::incoming(listener, dir))
            .await
    };
    tokio::try_join!(local, health, remote)?;
    Ok(())
}

/// Adds reflection of the health service, and of `schemas`, in both versions that clients ask for.
fn with_reflection(routes: Routes, schemas: &[&'static [u8]]) -> anyhow::Result<Routes> {
    let builder = || {
        let schemas = schemas.iter().copied().chain([tonic_health::pb::FILE_DESCRIPTOR_SET]);
        schemas.fold(Builder::configure(), Builder::register_encoded_file_descriptor_set)
    };
    Ok(routes.add_service(builder().build_v1()?).add_service(builder().build_v1alpha()?))
}

impl From<Refused> for Status {
    fn from(refused: Refused) -> Self {
        let message = refused.to_string();
        match refused {
            Refused::Invalid(invalid) => invalid.into(),
            Refused::Managed(_) | Refused::Taken { .. } | Refused::Uninstalled => {
                Self::failed_precondition(message)
            }
            Refused::Missing(_) => Self::not_found(message),
            Refused::Kernel(_) | Refused::Io(_) => Self::internal(message),
        }
    }
}
