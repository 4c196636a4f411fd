//! Starting the agent's tasks, and what they share.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, anyhow};
use blixt_proto::METRICS_PORT;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::{Mutex, mpsc, watch},
    time,
};

use crate::{
    Options,
    api::{self, Session, Sockets},
    cluster,
    kernel::{Maps, Pins},
    metrics::{self, Updates},
    network::{Changes, Netlink, Watch},
    node::{self, Node},
    sweep::{self, Census},
};

pub(crate) struct Agent {
    pub(crate) options: Options,
    /// For reading. Changes go through the node.
    pub(crate) maps: Arc<Maps>,
    pub(crate) node: Mutex<Node>,
    pub(crate) session: watch::Sender<Session>,
    pub(crate) census: watch::Receiver<Census>,
    pub(crate) updates: Updates,
}

/// Why an agent has stopped.
#[derive(Debug)]
pub enum Exit {
    /// It was told to.
    Terminated,
    /// The node's address has changed. It is to run again with these options, once its tasks are gone.
    Readdressed(Box<Options>),
}

/// Runs the agent, and leaves the programs forwarding.
pub async fn run(options: Options) -> anyhow::Result<Exit> {
    let mut terminate = signal(SignalKind::terminate())?;
    // Listening first, so that no change falls between the node's survey and the watch.
    let network = Watch::start().context("cannot watch the node's network")?;
    let (takeovers, takeovers_due) = mpsc::unbounded_channel();
    let node = Node::start(&options, takeovers).await?;
    let sockets = Sockets::bind(&options).await?;
    let metrics_listener = api::listen(&options, METRICS_PORT).await?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), links = ?node.wiring.links(), "forwarding");

    let (census, counts) = watch::channel(Census::new());
    let sweeper = sweep::run(
        Arc::clone(&node.maps),
        options.listen_ip(),
        Arc::clone(&node.sweep_now),
        census,
    );
    let agent = Arc::new(Agent {
        options,
        maps: Arc::clone(&node.maps),
        node: Mutex::new(node),
        session: watch::Sender::default(),
        census: counts,
        updates: Updates::default(),
    });
    tokio::select! {
        result = api::serve(Arc::clone(&agent), sockets) => result.context("the API failed")?,
        result = sweeper => result.context("cannot sweep the flows")?,
        result = cluster::run(Arc::clone(&agent), takeovers_due) => result.context("cannot probe the peers")?,
        result = maintain(&agent, network) => return result,
        never = cluster::standby::run(&agent) => match never {},
        never = blixt_telemetry::serve_metrics(metrics_listener, metrics::registry(&agent)) => match never {},
        _ = terminate.recv() => {}
        result = tokio::signal::ctrl_c() => result?,
    }
    Ok(Exit::Terminated)
}

/// Follows the network, and renews the node's claims.
async fn maintain(agent: &Agent, mut network: Watch) -> anyhow::Result<Exit> {
    let mut ticks = time::interval(Duration::from_secs(1));
    ticks.set_missed_tick_behavior(time::MissedTickBehavior::Delay);
    let (mut has_failed, mut last_problem) = (false, None);
    loop {
        let changes = tokio::select! {
            changes = network.next() => changes.ok_or_else(|| anyhow!("netlink has closed"))?,
            _ = ticks.tick() => {
                let mut node = agent.node.lock().await;
                node.tick()?;
                let problem = node.repair().await.err().map(|error| format!("{error:#}"));
                if let Some(problem) = problem.as_ref().filter(|_| problem != last_problem) {
                    tracing::warn!("{problem}; will try again");
                }
                last_problem = problem;
                if !std::mem::take(&mut has_failed) {
                    continue;
                }
                Changes::everything()
            }
        };
        let mut node = agent.node.lock().await;
        if let Err(error) = node.follow(&changes).await {
            tracing::warn!("cannot follow the network, and will try again: {error:#}");
            has_failed = true;
        }
        if let Some((old, new)) = node.wiring.changed_address() {
            tracing::warn!(%old, %new, "the node's address has changed; starting again");
            return Ok(Exit::Readdressed(agent.options.readdressed(old, new).into()));
        }
    }
}

/// Removes what a stopped agent left on the node.
pub async fn cleanup(options: &Options) -> anyhow::Result<()> {
    node::remove_all(&Pins::open(&options.pin_dir)?, &Netlink::connect()?).await
}
