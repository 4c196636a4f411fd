//! The three ways to reach agents: a Unix socket, exec through the API server, and mutual TLS.

mod agents;
pub(crate) mod cluster;
mod exec;

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use blixt_api::names;
use blixt_proto::{API_PORT, SOCKET, identity, limits, v1, v1::debug_client::DebugClient};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use tokio::net::UnixStream;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity, Uri};

use self::cluster::{Cluster, node_of};
pub(crate) use self::{
    agents::{Agents, Failures},
    exec::bridge,
};

/// Which agents to ask, and how.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Reaching agents")]
pub(crate) struct Options {
    /// Ask only this node's agent.
    #[arg(long, global = true, value_name = "NAME")]
    pub(crate) node: Option<String>,
    /// The kubeconfig file. By default it is found as kubectl finds it.
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context.
    #[arg(long, global = true, value_name = "NAME")]
    pub(crate) context: Option<String>,
    /// The namespace that Blixt runs in.
    #[arg(long, global = true, value_name = "NAME", default_value = names::NAMESPACE)]
    pub(crate) namespace: String,
    /// Ask the agent behind this Unix socket.
    #[arg(long, global = true, value_name = "FILE")]
    socket: Option<PathBuf>,
    /// Ask the agent at this address, over mutual TLS. The port is 9874 by default.
    #[arg(long, global = true, value_name = "HOST[:PORT]", value_parser = agent_uri)]
    address: Option<Uri>,
    /// For --address: the CA that signed the agent's certificate.
    #[arg(long, global = true, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// For --address: an administrator's certificate.
    #[arg(long, global = true, value_name = "FILE")]
    cert: Option<PathBuf>,
    /// For --address: that certificate's key.
    #[arg(long, global = true, value_name = "FILE")]
    key: Option<PathBuf>,
    /// How long to wait for an agent that does not answer.
    #[arg(long, global = true, value_name = "DURATION", default_value = "10s")]
    #[arg(value_parser = humantime::parse_duration)]
    pub(crate) timeout: Duration,
}

fn agent_uri(text: &str) -> Result<Uri> {
    let host = match text.parse::<std::net::Ipv6Addr>() {
        Ok(ip) => format!("[{ip}]"),
        Err(_) => text.to_owned(),
    };
    let has_port = host.contains(':') && !host.ends_with(']');
    let authority = if has_port { host } else { format!("{host}:{API_PORT}") };
    let uri = Uri::builder().scheme("https").authority(authority).path_and_query("/").build();
    uri.ok().filter(|uri| uri.port().is_some()).context("expected HOST or HOST:PORT")
}

impl Options {
    /// The one agent that is reached without Kubernetes, if these options lead to one.
    fn direct(&self) -> Result<Option<Target>> {
        let names_cluster =
            self.node.is_some() || self.kubeconfig.is_some() || self.context.is_some();
        // clap misses a conflict between global options on either side of the command's name.
        let ways = [names_cluster, self.socket.is_some(), self.address.is_some()];
        ensure!(
            ways.into_iter().filter(|way| *way).count() <= 1,
            "choose one way to the agents: --socket, --address, or --node, --kubeconfig and --context"
        );
        match (&self.address, &self.ca, &self.cert, &self.key) {
            (Some(uri), Some(ca), Some(cert), Some(key)) => {
                let read = |path: &Path| {
                    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
                };
                let tls = ClientTlsConfig::new()
                    .domain_name(identity::DATAPLANE)
                    .ca_certificate(Certificate::from_pem(read(ca)?))
                    .identity(Identity::from_pem(read(cert)?, read(key)?));
                let endpoint = Endpoint::from(uri.clone()).tls_config(tls);
                let endpoint = endpoint.context("cannot use --ca, --cert and --key")?;
                return Ok(Some(Target::Address(Box::new(endpoint))));
            }
            (None, None, None, None) => {}
            _ => bail!("--address, --ca, --cert and --key go together"),
        }
        // The folder tells an agent's pod from a laptop, even while the agent is not listening.
        let beside_agent = Path::new(SOCKET).parent().is_some_and(Path::exists);
        let default = (beside_agent && !names_cluster).then(|| SOCKET.into());
        Ok(self.socket.clone().or(default).map(Target::Socket))
    }
}

/// One agent, and the way to it.
#[derive(Clone)]
enum Target {
    Socket(PathBuf),
    Address(Box<Endpoint>),
    Pod(Cluster, Box<Pod>),
}

/// An agent that has answered.
pub(crate) struct Agent {
    pub(crate) client: DebugClient<Channel>,
    /// What it said of itself when it was reached.
    pub(crate) status: v1::Status,
}

impl Target {
    /// What to call it in a message.
    fn name(&self) -> String {
        match self {
            Self::Socket(path) => path.display().to_string(),
            Self::Address(endpoint) => {
                endpoint.uri().authority().map(ToString::to_string).unwrap_or_default()
            }
            Self::Pod(_, pod) => node_of(pod).unwrap_or_default().into(),
        }
    }

    async fn connect(self, timeout: Duration) -> Result<Agent> {
        // Pings find an agent that dies in the middle of a stream, which may rightly be silent.
        let watched = |endpoint: Endpoint| {
            endpoint.http2_keep_alive_interval(timeout).keep_alive_timeout(timeout)
        };
        let plain = || watched(Endpoint::from_static("http://agent"));
        let connect = async {
            match self {
                Self::Socket(path) => {
                    let stream = UnixStream::connect(path).await.context("cannot connect")?;
                    get_status(over(plain(), stream).await?).await
                }
                Self::Address(endpoint) => {
                    let channel = watched(*endpoint).connect().await.context("cannot connect")?;
                    // In TLS 1.3 a client's handshake ends before the server has judged it.
                    get_status(channel)
                        .await
                        .context("not admitted (is --cert from blixt-admin-tls?)")
                }
                Self::Pod(cluster, pod) => {
                    let (stream, bridge_error) = exec::open(&cluster, &pod).await?;
                    match async { get_status(over(plain(), stream).await?).await }.await {
                        Ok(agent) => Ok(agent),
                        Err(error) => Err(bridge_error.await.unwrap_or(error)),
                    }
                }
            }
        };
        let outcome = tokio::time::timeout(timeout, connect).await.ok();
        outcome.with_context(|| format!("no answer in {}", humantime::format_duration(timeout)))?
    }
}

/// A channel over a stream that is already open. It does not reconnect.
async fn over<S>(endpoint: Endpoint, stream: S) -> Result<Channel>
where
    S: tokio::io::AsyncRead + tokio::io::AsyncWrite + Send + Unpin + 'static,
{
    let mut stream = Some(TokioIo::new(stream));
    let connector = tower::service_fn(move |_| {
        std::future::ready(stream.take().ok_or("the connection to the agent was lost"))
    });
    Ok(endpoint.connect_with_connector(connector).await?)
}

async fn get_status(channel: Channel) -> Result<Agent> {
    let mut client = DebugClient::new(channel).max_decoding_message_size(limits::UPDATE_BYTES);
    let status = client.get_status(v1::GetStatusRequest {}).await?.into_inner();
    Ok(Agent { client, status })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_gets_the_default_port() {
        for (text, authority) in [
            ("192.0.2.1", "192.0.2.1:9874"),
            ("192.0.2.1:1", "192.0.2.1:1"),
            ("node1.example", "node1.example:9874"),
            ("2001:db8::1", "[2001:db8::1]:9874"),
            ("[2001:db8::1]", "[2001:db8::1]:9874"),
            ("[2001:db8::1]:1", "[2001:db8::1]:1"),
        ] {
            assert_eq!(agent_uri(text).unwrap().authority().unwrap(), authority);
        }
        for text in ["https://node1", "node1:http", "node1:99999", "a b"] {
            assert!(agent_uri(text).is_err(), "{text}");
        }
    }
}
