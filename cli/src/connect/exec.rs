//! Reaching an agent's socket through `exec`, so that RBAC decides and no key leaves the cluster.
//!
//! ```text
//! blixtctl ⇄ API server ⇄ kubelet ⇄ `blixtctl bridge` ⇄ the agent's socket
//! ```

use anyhow::{Context, Result, anyhow, bail};
use blixt_proto::SOCKET;
use k8s_openapi::api::core::v1::Pod;
use kube::{ResourceExt, api::AttachParams, client::UpgradeConnectionError};
use tokio::{
    io::{self, AsyncRead, AsyncReadExt, AsyncWrite},
    net::UnixStream,
};
use tonic::codegen::http::StatusCode;

use super::cluster::{Cluster, Component, why_down};

const BUFFER_BYTES: usize = 64 << 10;

/// Starts the bridge in an agent's pod. Returns the stream to the agent, and the reason that the
/// bridge gives if it ends in failure.
pub(super) async fn open(
    cluster: &Cluster,
    pod: &Pod,
) -> Result<(
    impl AsyncRead + AsyncWrite + Unpin + use<>,
    impl Future<Output = Option<anyhow::Error>> + use<>,
)> {
    let name = pod.name_any();
    if let Some(why) = why_down(pod) {
        bail!("pod {name} is not running: {why}");
    }
    let params = AttachParams::default()
        .container(Component::Dataplane.to_string())
        .stdin(true)
        .max_stdin_buf_size(BUFFER_BYTES)
        .max_stdout_buf_size(BUFFER_BYTES);
    let mut process = match cluster.api::<Pod>().exec(&name, ["blixtctl", "bridge"], &params).await
    {
        Err(kube::Error::UpgradeConnection(UpgradeConnectionError::ProtocolSwitch(
            StatusCode::FORBIDDEN,
        ))) => bail!("forbidden: this needs get and create on pods/exec in {}", cluster.namespace),
        other => other.with_context(|| format!("cannot exec into pod {name}"))?,
    };
    let asked = "every stream was asked for";
    let stream = io::join(process.stdout().expect(asked), process.stdin().expect(asked));
    let (mut stderr, status) =
        (process.stderr().expect(asked), process.take_status().expect(asked));

    // Dropping the process would end the stream, so a task holds it until the bridge exits.
    let ended = tokio::spawn(async move {
        let mut said = String::new();
        let (_, status) = tokio::join!(stderr.read_to_string(&mut said), status);
        drop(process);
        let said = said.trim().trim_start_matches("error: ");
        let why = if said.is_empty() { status?.message? } else { said.into() };
        Some(anyhow!("in pod {name}: {why}"))
    });
    Ok((stream, async { ended.await.ok()? }))
}

/// Joins standard input and output to the agent's socket, until either side closes.
pub(crate) async fn bridge() -> Result<()> {
    let socket = UnixStream::connect(SOCKET).await;
    let socket = socket.with_context(|| format!("cannot connect to {SOCKET}"))?;
    let (from_agent, mut to_agent) = socket.into_split();
    let mut from_agent = io::BufReader::with_capacity(BUFFER_BYTES, from_agent);
    let (mut stdin, mut stdout) = (io::stdin(), io::stdout());
    tokio::select! {
        copied = io::copy(&mut stdin, &mut to_agent) => copied?,
        copied = io::copy_buf(&mut from_agent, &mut stdout) => copied?,
    };
    Ok(())
}
