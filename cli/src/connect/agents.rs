//! Asking many agents, so that one that fails hides none of the others.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, bail, ensure};
use futures::{FutureExt, Stream, StreamExt, stream};

use super::{
    Agent, Options, Target,
    cluster::{Cluster, Component, node_of},
};
use crate::output::{self, OutputError};

/// How many agents are connected to ahead of their turn.
const CONCURRENT_CONNECTS: usize = 32;

/// The agents that the options select.
pub(crate) struct Agents {
    targets: Vec<Target>,
    timeout: Duration,
    /// The cluster, if the agents are reached through one.
    pub(crate) cluster: Option<Cluster>,
}

impl Agents {
    /// Finds the agents, and fails if there is none.
    pub(crate) async fn find(options: &Options) -> Result<Self> {
        let agents = Self::find_any(options).await?;
        match (agents.len(), &options.node) {
            (0, Some(node)) => bail!("node {node} has no agent pod in {}", options.namespace),
            (0, None) => bail!("no agent pods in {}: try `blixtctl doctor`", options.namespace),
            _ => Ok(agents),
        }
    }

    /// Finds the agents, of which a cluster may have none.
    pub(crate) async fn find_any(options: &Options) -> Result<Self> {
        let timeout = options.timeout;
        if let Some(target) = options.direct()? {
            return Ok(Self { targets: vec![target], timeout, cluster: None });
        }
        let cluster = Cluster::open(options).await?;
        let pods = cluster.pods(Component::Dataplane, options.node.as_deref());
        let Ok(pods) = tokio::time::timeout(timeout, pods).await else {
            bail!("no answer from {} in {}", cluster.server, humantime::format_duration(timeout));
        };
        let mut pods = pods?;
        // During a rollout a node can have two, and the later entry wins.
        pods.sort_by_key(|pod| pod.metadata.deletion_timestamp.is_none());
        let by_node: BTreeMap<_, _> =
            pods.into_iter().filter_map(|pod| Some((node_of(&pod)?.to_owned(), pod))).collect();
        let targets = by_node.into_values().map(|pod| Target::Pod(cluster.clone(), pod.into()));
        Ok(Self { targets: targets.collect(), timeout, cluster: Some(cluster) })
    }

    pub(crate) fn len(&self) -> usize {
        self.targets.len()
    }

    /// For each agent, its name and a future that connects to it.
    pub(crate) fn dial(
        &self,
    ) -> impl Iterator<Item = (String, impl Future<Output = Result<Agent>> + use<>)> {
        self.targets.iter().map(|target| (target.name(), target.clone().connect(self.timeout)))
    }

    /// Each agent's name and connection, in the order of their nodes.
    pub(crate) fn connect(&self) -> impl Stream<Item = (String, Result<Agent>)> {
        // Spawned, so that a connection's time does not run out while an earlier agent is served.
        let spawn = |(name, connecting)| {
            tokio::spawn(connecting).map(|agent| (name, agent.expect("connecting does not panic")))
        };
        stream::iter(self.dial().map(spawn)).buffered(CONCURRENT_CONNECTS)
    }

    /// Does `work` with each agent in turn, and reports those that fail.
    pub(crate) async fn for_each(
        &self,
        mut work: impl AsyncFnMut(Agent) -> Result<()>,
    ) -> Result<Failures> {
        let mut failures = Failures::among(self);
        let mut connections = std::pin::pin!(self.connect());
        while let Some((name, agent)) = connections.next().await {
            match async { work(agent?).await }.await {
                Err(error) if error.is::<OutputError>() => return Err(error),
                Err(error) => failures.add(error.context(name)),
                Ok(()) => {}
            }
        }
        Ok(failures)
    }
}

/// The agents that failed, so far.
#[must_use = "failures must reach the exit status"]
pub(crate) struct Failures {
    agents: usize,
    failed: usize,
    /// A lone agent's error is the command's own.
    only: Option<anyhow::Error>,
}

impl Failures {
    pub(crate) fn among(agents: &Agents) -> Self {
        Self { agents: agents.len(), failed: 0, only: None }
    }

    pub(crate) fn add(&mut self, error: anyhow::Error) {
        self.failed += 1;
        if self.agents == 1 {
            self.only = Some(error);
        } else {
            output::note(format_args!("error: {}", output::causes(&error)));
        }
    }

    /// Fails if any agent did.
    pub(crate) fn check(self) -> Result<()> {
        let Self { agents, failed, only } = self;
        only.map_or(Ok(()), Err)?;
        ensure!(failed == 0, "{failed} of {agents} agents failed");
        Ok(())
    }
}
