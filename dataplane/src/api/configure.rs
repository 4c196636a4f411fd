//! The control plane's stream.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use blixt_proto::{
    Invalid,
    packed::{Update, dataplane_server::Dataplane, update::Content},
    v1::{Ack, Report, report},
};
use tokio::{sync::mpsc, time};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use crate::{
    agent::Agent,
    node::{Node, Refused},
};

/// Longer than it takes to ask a link whether an address is free.
const LINK_PATIENCE: Duration = Duration::from_millis(500);

/// Whom the agent follows, and how far it has got.
#[derive(Clone, Debug, Default)]
pub(crate) struct Session {
    /// The stream that it follows, while that is open.
    pub(crate) stream: Option<u64>,
    pub(crate) term: u64,
    pub(crate) generation: u64,
    pub(crate) rejection: String,
}

pub(super) struct Service(pub(super) Arc<Agent>);

#[tonic::async_trait]
impl Dataplane for Service {
    type ConfigureStream = ReceiverStream<Result<Report, Status>>;

    async fn configure(
        &self,
        request: Request<Streaming<Update>>,
    ) -> Result<Response<Self::ConfigureStream>, Status> {
        static STREAMS: AtomicU64 = AtomicU64::new(0);
        let (reports, outgoing) = mpsc::channel(16);
        let id = STREAMS.fetch_add(1, Ordering::Relaxed);
        let mut stream =
            Follower { agent: Arc::clone(&self.0), id, has_begun: false, is_in_step: false };
        tokio::spawn(async move {
            let result = stream.run(request.into_inner(), &reports).await;
            let was_followed =
                |session: &mut Session| session.stream.take_if(|it| *it == id).is_some();
            if stream.agent.session.send_if_modified(was_followed) {
                tracing::info!("the control plane has disconnected");
            }
            if let Err(status) = result {
                let _ = reports.send(Err(status)).await;
            }
        });
        Ok(Response::new(ReceiverStream::new(outgoing)))
    }
}

/// The agent's end of one stream.
struct Follower {
    agent: Arc<Agent>,
    id: u64,
    has_begun: bool,
    /// Whether the maps hold all that this stream has sent, so that a delta makes sense.
    is_in_step: bool,
}

impl Follower {
    async fn run(
        &mut self,
        mut updates: Streaming<Update>,
        reports: &mpsc::Sender<Result<Report, Status>>,
    ) -> Result<(), Status> {
        let mut state = self.agent.node.lock().await.state.subscribe();
        state.mark_changed();
        loop {
            let content = tokio::select! {
                biased;
                Ok(()) = state.changed() => report::Content::State(state.borrow_and_update().clone()),
                update = updates.message() => match update? {
                    Some(update) => report::Content::Ack(self.take(update).await?),
                    None => return Ok(()),
                },
            };
            if reports.send(Ok(Report { content: Some(content) })).await.is_err() {
                return Ok(());
            }
        }
    }

    async fn take(&mut self, Update { term, generation, content }: Update) -> Result<Ack, Status> {
        let agent = Arc::clone(&self.agent);
        let mut node = agent.node.lock().await;
        self.take_lead(term)?;
        let start = Instant::now();
        let is_snapshot = matches!(content, Some(Content::Snapshot(_)));
        let result = self.apply(&mut node, content).await;
        self.is_in_step = result.is_ok();
        let error = result.err().map(|refused| refused.to_string()).unwrap_or_default();
        if self.is_in_step {
            agent.updates.duration.observe(start.elapsed().as_secs_f64());
            tracing::debug!(generation, "applied");
        } else {
            agent.updates.rejected.inc();
            tracing::warn!(generation, error, "rejected an update");
        }
        agent.session.send_modify(|session| {
            session.rejection.clone_from(&error);
            if self.is_in_step {
                session.generation = generation;
            }
        });
        drop(node);
        if is_snapshot {
            // So that its acknowledgement finds the node announcing what falls to it. Deltas are too
            // many to wait for.
            let _ = time::timeout(LINK_PATIENCE, self.link_has_answered()).await;
        }
        Ok(Ack { generation, error })
    }

    async fn link_has_answered(&self) {
        while self.agent.node.lock().await.claims.awaits_link() {
            time::sleep(LINK_PATIENCE / 50).await;
        }
    }

    /// Makes this the stream that is followed, unless a newer leader's is. A term counts only while
    /// its stream is open, so that a cluster whose Lease was made anew is not locked out.
    fn take_lead(&mut self, term: u64) -> Result<(), Status> {
        let session = self.agent.session.borrow().clone();
        if session.stream == Some(self.id) {
            return Ok(());
        }
        if self.has_begun || session.stream.is_some() && session.term > term {
            let message = format!("this agent follows a later stream, of term {}", session.term);
            return Err(Status::failed_precondition(message));
        }
        tracing::info!(term, "following the control plane");
        self.has_begun = true;
        self.agent
            .session
            .send_modify(|session| (session.stream, session.term) = (Some(self.id), term));
        Ok(())
    }

    async fn apply(&self, node: &mut Node, content: Option<Content>) -> Result<(), Refused> {
        match content {
            Some(Content::Snapshot(snapshot)) => node.replace(snapshot).await,
            Some(Content::Delta(delta)) if self.is_in_step => node.change(delta).await,
            _ => Err(Invalid::Malformed("a snapshot must come first".into()).into()),
        }
    }
}
