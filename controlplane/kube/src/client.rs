//! A client that notices a silent API server.
//!
//! kube's own speaks HTTP/1.1 without keepalives, so a watch whose peer has vanished, as when the API
//! server's address fails over, stays open and empty for five minutes. This one does as client-go.

use std::{io, sync::Arc, time::Duration};

use hyper_rustls::{
    DefaultServerNameResolver, FixedServerNameResolver, HttpsConnector, ResolveServerName,
};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::{Body, ConfigExt, retry::RetryPolicy},
};
use tokio::time::timeout;
use tower::{BoxError, ServiceBuilder};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A connection that has been quiet for this long is pinged.
const PING_INTERVAL: Duration = Duration::from_secs(5);
const PING_TIMEOUT: Duration = Duration::from_secs(10);
/// Until the head of a response. The pings watch over its body.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
/// All watches share one connection, and some that are not being read must not stop the others.
const STREAM_WINDOW: u32 = 1 << 20;
const CONNECTION_WINDOW: u32 = 64 * STREAM_WINDOW;

/// A client on which every request and every watch fails within 15 s of the server's falling silent.
pub fn client(config: Config) -> kube::Result<Client> {
    let http = legacy::Client::builder(TokioExecutor::new())
        .timer(TokioTimer::new())
        .http2_keep_alive_interval(PING_INTERVAL)
        .http2_keep_alive_timeout(PING_TIMEOUT)
        .http2_keep_alive_while_idle(true)
        .http2_initial_stream_window_size(STREAM_WINDOW)
        .http2_initial_connection_window_size(CONNECTION_WINDOW)
        .build::<_, Body>(connector(&config)?);
    let service = ServiceBuilder::new()
        .map_future(with_deadline)
        .layer(config.base_uri_layer())
        .retry(RetryPolicy::server_retry())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, config.default_namespace))
}

fn connector(config: &Config) -> kube::Result<HttpsConnector<HttpConnector>> {
    if let Some(proxy_url) = config.proxy_url.clone() {
        return Err(kube::Error::ProxyProtocolUnsupported { proxy_url });
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    // For a proxy in front of the API server that speaks only HTTP/1.1, which has no pings.
    tcp.set_keepalive(Some(PING_INTERVAL));
    tcp.set_keepalive_interval(Some(PING_INTERVAL));
    tcp.set_tcp_user_timeout(Some(PING_INTERVAL + PING_TIMEOUT));

    let mut tls = config.rustls_client_config()?;
    tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    let name: Arc<dyn ResolveServerName + Send + Sync> = match config.tls_server_name.clone() {
        Some(name) => Arc::new(FixedServerNameResolver::new(
            name.try_into().map_err(|error| kube::Error::Service(Box::new(error)))?,
        )),
        None => Arc::new(DefaultServerNameResolver::default()),
    };
    Ok(HttpsConnector::new(tcp, tls, false, name))
}

async fn with_deadline<T>(
    response: impl Future<Output = Result<T, BoxError>>,
) -> Result<T, BoxError> {
    timeout(REQUEST_TIMEOUT, response).await.map_err(|_| {
        let why = format!("the API server did not answer within {REQUEST_TIMEOUT:?}");
        io::Error::new(io::ErrorKind::TimedOut, why)
    })?
}
