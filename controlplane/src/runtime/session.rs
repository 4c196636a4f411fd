//! The gRPC stream to one agent.

use std::{
    convert::Infallible,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use blixt_proto::{
    API_PORT,
    v1::{self, dataplane_client::DataplaneClient, report, update},
};
use tokio::{
    sync::{Notify, mpsc, watch},
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{
    Code, Streaming,
    transport::{ClientTlsConfig, Endpoint},
};

use super::{Input, Inputs, describe};
use crate::fleet::{Content, GRACE, NodeState, Report, Update};

/// From dialling to the agent's first report.
const OPEN_TIMEOUT: Duration = Duration::from_secs(5);
/// A dead node sends no reset, so only an unanswered ping shows it.
const PING_INTERVAL: Duration = Duration::from_secs(2);
const PING_TIMEOUT: Duration = Duration::from_secs(5);
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// Each try costs a whole snapshot.
const PAUSE_AFTER_REJECTION: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("cannot connect")]
    Connect(#[from] tonic::transport::Error),
    #[error("the agent did not answer within {OPEN_TIMEOUT:?}")]
    Silent,
    #[error("the stream failed: {}", .0.message())]
    Stream(#[from] tonic::Status),
    #[error("the stream ended")]
    Ended,
    #[error("the agent sent {0}")]
    Unexpected(String),
    #[error("rejected the configuration: {0}")]
    Rejected(String),
    #[error("did not apply the configuration within {GRACE:?}")]
    Stalled,
}

#[derive(Clone)]
pub(super) struct Dialer {
    pub(super) term: u64,
    pub(super) credentials: watch::Receiver<Option<ClientTlsConfig>>,
    pub(super) inputs: Inputs,
    pub(super) challenge: Arc<Notify>,
}

struct Session {
    dialer: Dialer,
    node: Arc<str>,
    address: SocketAddr,
    number: u64,
    /// The agent has applied an update since the last failure.
    worked: bool,
}

impl Dialer {
    /// Keeps a stream to the agent open, until the task is aborted.
    pub(super) async fn run(self, node: Arc<str>, ip: IpAddr, number: u64) {
        let address = SocketAddr::new(ip, API_PORT);
        let mut session = Session { dialer: self, node, address, number, worked: false };
        let (mut pause, mut logged) = (SHORTEST_PAUSE, String::new());
        loop {
            let Err(failure) = session.converse().await;
            if std::mem::take(&mut session.worked) {
                (pause, logged) = (SHORTEST_PAUSE, String::new());
            }
            let error = describe(&failure);
            if error != logged {
                tracing::warn!(node = %session.node, %address, error, "no stream to the agent");
                logged.clone_from(&error);
            }
            if matches!(&failure, Failure::Stream(status) if status.code() == Code::FailedPrecondition)
            {
                session.dialer.challenge.notify_one();
            }
            let rejected = matches!(failure, Failure::Rejected(_) | Failure::Stalled);
            session.tell(if rejected { Report::Rejected(error) } else { Report::Closed }).await;
            sleep(pause).await;
            pause = if rejected { PAUSE_AFTER_REJECTION } else { LONGEST_PAUSE.min(pause * 2) };
        }
    }
}

impl Session {
    async fn tell(&self, report: Report) {
        let input = Input::Agent { node: Arc::clone(&self.node), session: self.number, report };
        // The loop aborts its sessions as it ends.
        self.dialer.inputs.send(input).await.ok();
    }

    async fn converse(&mut self) -> Result<Infallible, Failure> {
        let tls =
            self.dialer.credentials.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        let (outbound, requests) = mpsc::unbounded_channel();
        let opening = timeout(OPEN_TIMEOUT, self.open(tls.ok_or(Failure::Ended)?, requests));
        let (state, mut reports) = opening.await.or(Err(Failure::Silent))??;
        tracing::info!(node = %self.node, "connected to the agent");
        let (sender, mut updates) = mpsc::unbounded_channel();
        self.tell(Report::Opened(state, sender)).await;

        let (mut in_flight, mut deadline) = (None, Instant::now());
        loop {
            tokio::select! {
                Some(update) = updates.recv() => {
                    (in_flight, deadline) = (Some(update.generation), Instant::now() + GRACE);
                    // If the stream has ended, the next report says why.
                    outbound.send(encode(self.dialer.term, &update)).ok();
                }
                () = sleep_until(deadline), if in_flight.is_some() => return Err(Failure::Stalled),
                report = next(&mut reports) => match report? {
                    report::Content::State(state) => self.tell(Report::State(self.decode(&state)?)).await,
                    report::Content::Ack(ack) if !ack.error.is_empty() => return Err(Failure::Rejected(ack.error)),
                    report::Content::Ack(ack) if in_flight.take() == Some(ack.generation) => {
                        self.worked = true;
                        self.tell(Report::Applied).await;
                    }
                    report::Content::Ack(_) => return Err(Failure::Unexpected("an Ack out of turn".into())),
                },
            }
        }
    }

    async fn open(
        &self,
        tls: ClientTlsConfig,
        requests: mpsc::UnboundedReceiver<v1::Update>,
    ) -> Result<(NodeState, Streaming<v1::Report>), Failure> {
        let endpoint = Endpoint::from_shared(format!("https://{}", self.address))?
            .tls_config(tls)?
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .keep_alive_while_idle(true);
        let mut client = DataplaneClient::new(endpoint.connect().await?);
        let mut reports =
            client.configure(UnboundedReceiverStream::new(requests)).await?.into_inner();
        match next(&mut reports).await? {
            report::Content::State(state) => Ok((self.decode(&state)?, reports)),
            report::Content::Ack(_) => Err(Failure::Unexpected("an Ack before its state".into())),
        }
    }

    fn decode(&self, state: &v1::NodeState) -> Result<NodeState, Failure> {
        fn parse_all<T: std::str::FromStr>(texts: &[String]) -> Result<Vec<T>, Failure> {
            let malformed = |text| Failure::Unexpected(format!("the malformed address {text:?}"));
            texts.iter().map(|text| text.parse().map_err(|_| malformed(text))).collect()
        }
        // An agent finds itself among the peers by this name.
        if state.node != *self.node {
            return Err(Failure::Unexpected(format!("{:?} as its node's name", state.node)));
        }
        Ok(NodeState { links: parse_all(&state.links)?, announced: parse_all(&state.announced)? })
    }
}

/// Skips the reports of a newer agent that this release does not know.
async fn next(reports: &mut Streaming<v1::Report>) -> Result<report::Content, Failure> {
    loop {
        if let Some(content) = reports.message().await?.ok_or(Failure::Ended)?.content {
            return Ok(content);
        }
    }
}

fn encode(term: u64, update: &Update) -> v1::Update {
    let content = match &update.content {
        Content::Snapshot(config) => update::Content::Snapshot(config.into()),
        Content::Delta(delta) => update::Content::Delta(delta.into()),
    };
    v1::Update { term, generation: update.generation, content: Some(content) }
}
