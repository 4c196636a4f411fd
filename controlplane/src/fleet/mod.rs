//! The agents: what each has been sent and has applied. No I/O happens here, and time is an argument.
//!
//! An agent has one update in flight. What changes meanwhile is folded into its next one, so a
//! slow agent gets fewer and larger updates and holds up no other.

mod announcers;
mod feed;
mod roster;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use blixt_proto::model::{Config, Delta};
use ipnet::IpNet;
use tokio::{sync::mpsc::UnboundedSender, time::Instant};

use self::feed::{Content, Feed};
pub(crate) use self::roster::{Pods, Roster};
use crate::engine::{LinkFaults, Rollout};

/// How long a silent agent counts as announcing, and delays finalizers. Its programs go on
/// forwarding while it restarts, so there is no hurry.
pub(crate) const GRACE: Duration = Duration::from_secs(30);

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Update {
    pub(crate) generation: u64,
    pub(crate) content: Content,
}

#[derive(Debug, Default)]
pub(crate) struct NodeState {
    pub(crate) links: Vec<IpNet>,
    pub(crate) announced: Vec<IpAddr>,
    pub(crate) faults: LinkFaults,
}

/// What happens on the stream to an agent.
#[derive(Debug)]
pub(crate) enum Report {
    Opened(NodeState, UnboundedSender<Update>),
    State(NodeState),
    /// It has applied the update in flight.
    Applied,
    /// It is alive, but did not apply the update, and the stream is closed.
    Rejected(String),
    Closed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Standing {
    /// It is connected, and has applied something on this stream.
    Working,
    /// It counts as if it were, until then.
    Excused(Instant),
    Gone,
}

struct Agent {
    standing: Standing,
    stream: Option<Stream>,
    links: Vec<IpNet>,
    /// What it announces, each with the number of the state that first said so.
    claims: BTreeMap<IpAddr, u64>,
    faults: LinkFaults,
    applied: u64,
    rejection: Option<String>,
    /// It was there when this leader started, and has not answered yet.
    awaited: bool,
    has_pod: bool,
}

struct Stream {
    updates: UnboundedSender<Update>,
    /// The generation last sent; `None` until the snapshot is.
    sent: Option<u64>,
    /// The generation, and when the oldest change that it carries was made.
    in_flight: Option<(u64, Option<Instant>)>,
}

impl Agent {
    fn is_live(&self) -> bool {
        self.stream.is_some() || self.rejection.is_some()
    }

    fn disconnect(&mut self, rejection: Option<String>, now: Instant) {
        self.awaited &= rejection.is_none();
        (self.stream, self.rejection) = (None, rejection);
        if self.standing == Standing::Working {
            self.standing = Standing::Excused(now + GRACE);
        }
    }
}

/// How far the fleet as a whole has got.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Progress {
    /// The newest generation that every live agent has had. An agent that joins takes nothing back.
    pub(crate) acknowledged: u64,
    /// No agent that we still wait for holds anything older.
    pub(crate) released: u64,
    /// Some agent that was there at the start has yet to answer.
    pub(crate) starting: bool,
    /// No agent works, or did a moment ago.
    pub(crate) deserted: bool,
    rejection: Option<String>,
}

impl Progress {
    pub(crate) fn rollout(&self, generation: u64) -> Rollout {
        match &self.rejection {
            _ if !self.deserted && self.acknowledged >= generation => Rollout::Acknowledged,
            Some(rejection) => Rollout::Pending(rejection.clone()),
            None if self.deserted => Rollout::Pending("No agent is connected".into()),
            None => Rollout::Pending("Waiting for the agents to acknowledge".into()),
        }
    }
}

#[derive(Default)]
pub(crate) struct Fleet {
    /// By node, since an agent that replaces another takes over its programs.
    agents: BTreeMap<String, Agent>,
    feed: Feed,
    /// Zero until the first publication.
    generation: u64,
    acknowledged: u64,
    /// Numbers the states that agents report.
    states: u64,
}

impl Fleet {
    pub(crate) fn generation(&self) -> u64 {
        self.generation
    }

    pub(crate) fn applied(&self, node: &str) -> u64 {
        self.agents.get(node).map_or(0, |agent| agent.applied)
    }

    /// The node has an agent's pod.
    pub(crate) fn add(&mut self, node: &str, now: Instant) {
        let new = Agent {
            standing: Standing::Excused(now + GRACE),
            stream: None,
            links: Vec::new(),
            claims: BTreeMap::new(),
            faults: LinkFaults::default(),
            applied: 0,
            rejection: None,
            awaited: self.generation == 0,
            has_pod: true,
        };
        self.agents.entry(node.to_owned()).or_insert(new).has_pod = true;
    }

    /// The node's pod is gone. Its successor may be on the way.
    pub(crate) fn remove(&mut self, node: &str, now: Instant) {
        if let Some(agent) = self.agents.get_mut(node) {
            agent.disconnect(None, now);
            agent.has_pod = false;
        }
    }

    /// Returns how long a change took to reach the agent, if the report tells.
    pub(crate) fn report(&mut self, node: &str, report: Report, now: Instant) -> Option<Duration> {
        let agent = self.agents.get_mut(node)?;
        self.states += 1;
        match report {
            Report::Opened(state, updates) => {
                agent.update(state, self.states);
                agent.stream = Some(Stream { updates, sent: None, in_flight: None });
            }
            Report::State(state) => agent.update(state, self.states),
            Report::Applied => {
                let (generation, since) = agent.stream.as_mut()?.in_flight.take()?;
                (agent.applied, agent.standing) = (generation, Standing::Working);
                (agent.rejection, agent.awaited) = (None, false);
                return since.map(|since| now - since);
            }
            Report::Rejected(why) => agent.disconnect(Some(why), now),
            Report::Closed => agent.disconnect(None, now),
        }
        None
    }

    pub(crate) fn is_connected(&self, node: &str) -> bool {
        self.agents.get(node).is_some_and(|agent| agent.stream.is_some())
    }

    pub(crate) fn is_rejecting(&self, node: &str) -> bool {
        self.agents.get(node).is_some_and(|agent| agent.rejection.is_some())
    }

    /// When [`expire`](Self::expire) next has something to do.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        let until = |agent: &Agent| match agent.standing {
            Standing::Excused(until) => Some(until),
            Standing::Working | Standing::Gone => None,
        };
        self.agents.values().filter_map(until).min()
    }

    /// Gives up on the agents whose grace is over, and returns whether there were any.
    pub(crate) fn expire(&mut self, now: Instant) -> bool {
        let mut any = false;
        self.agents.retain(|_, agent| {
            if matches!(agent.standing, Standing::Excused(until) if until <= now) {
                (agent.standing, agent.awaited, any) = (Standing::Gone, false, true);
            }
            agent.has_pod || agent.standing != Standing::Gone
        });
        any
    }

    /// Notes `delta`, which has led to `config`, and sends each idle agent what it lacks.
    pub(crate) fn publish(&mut self, delta: &Delta, config: &Config, now: Instant) {
        if !delta.is_empty() || self.generation == 0 {
            self.generation += 1;
            self.feed.record(self.generation, delta, now);
        }
        let (generation, mut oldest) = (self.generation, self.generation);
        for stream in self.agents.values_mut().filter_map(|agent| agent.stream.as_mut()) {
            let (content, since) = match (stream.in_flight, stream.sent) {
                (Some((sent, _)), _) => {
                    oldest = oldest.min(sent);
                    continue;
                }
                (None, Some(sent)) if sent == generation => continue,
                (None, Some(sent)) => {
                    (self.feed.since(sent, config), self.feed.outdated_since(sent))
                }
                (None, None) => (self.feed.snapshot(config), None),
            };
            (stream.sent, stream.in_flight) = (Some(generation), Some((generation, since)));
            // A stream that has ended is about to report so.
            stream.updates.send(Update { generation, content }).ok();
        }
        self.feed.forget_until(oldest);
    }

    pub(crate) fn progress(&mut self) -> Progress {
        let agents = || self.agents.values();
        let live = agents().filter(|agent| agent.is_live());
        self.acknowledged =
            live.map(|agent| agent.applied).min().unwrap_or(0).max(self.acknowledged);
        let counted = || agents().filter(|agent| agent.standing != Standing::Gone);
        let rejection = self.agents.iter().find_map(|(node, agent)| {
            Some(format!("The agent on node {node} {}", agent.rejection.as_ref()?))
        });
        Progress {
            acknowledged: self.acknowledged,
            released: counted().map(|agent| agent.applied).min().unwrap_or(self.generation),
            starting: agents().any(|agent| agent.awaited),
            deserted: !counted().any(|agent| agent.applied > 0),
            rejection,
        }
    }
}
