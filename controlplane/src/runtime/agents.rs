//! Finding the agents' pods, and keeping one session for each.

use std::{collections::BTreeMap, mem, net::IpAddr, pin::pin};

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    runtime::watcher::{self, Event, watcher},
};
use tokio::task::AbortHandle;

use super::{Input, Inputs, session::Dialer, watch::persist};
use crate::{fleet::Pods, names::AGENT_SELECTOR};

/// Reports the agents' pods whenever they change. Pods count whether they are ready or not,
/// since an agent that is starting or stopping still has programs to keep current.
pub(super) async fn discover(api: Api<Pod>, inputs: Inputs) {
    let events = watcher(api, watcher::Config::default().labels(AGENT_SELECTOR));
    let mut events = pin!(persist("Pod", events, || ()));
    let (mut pods, mut listed) = (BTreeMap::new(), BTreeMap::new());
    let mut reported = None;
    while let Some(event) = events.next().await {
        match event {
            Event::Init => {
                listed.clear();
                continue;
            }
            Event::InitApply(pod) => {
                listed.insert(pod.name_any(), locate(&pod));
                continue;
            }
            Event::InitDone => pods = mem::take(&mut listed),
            Event::Apply(pod) => _ = pods.insert(pod.name_any(), locate(&pod)),
            Event::Delete(pod) => _ = pods.remove(&pod.name_any()),
        }
        let mut agents = Pods::new();
        // While a node has two pods, the one with an address counts.
        for (node, ip) in pods.values().flatten() {
            let known = agents.entry(node.clone()).or_default();
            *known = ip.or(*known);
        }
        let changed = reported.replace(agents.clone()).as_ref() != Some(&agents);
        if changed && inputs.send(Input::Pods(agents)).await.is_err() {
            return;
        }
    }
}

fn locate(pod: &Pod) -> Option<(String, Option<IpAddr>)> {
    let ip = pod.status.as_ref().and_then(|status| status.pod_ip.as_ref()?.parse().ok());
    Some((pod.spec.as_ref()?.node_name.clone()?, ip))
}

struct Session {
    number: u64,
    ip: IpAddr,
    task: AbortHandle,
}

impl Drop for Session {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// The running sessions, by node.
pub(super) struct Agents {
    dialer: Dialer,
    sessions: BTreeMap<String, Session>,
    started: u64,
}

impl Agents {
    pub(super) fn new(dialer: Dialer) -> Self {
        Self { dialer, sessions: BTreeMap::new(), started: 0 }
    }

    /// Dials exactly these agents from now on, and returns the nodes whose session was ended.
    pub(super) fn dial(&mut self, agents: &BTreeMap<String, IpAddr>) -> Vec<String> {
        let ended =
            self.sessions.extract_if(.., |node, session| agents.get(node) != Some(&session.ip));
        let ended = ended.map(|(node, _)| node).collect();
        for (node, &ip) in agents {
            self.sessions.entry(node.clone()).or_insert_with(|| {
                self.started += 1;
                let session = self.dialer.clone().run(node.as_str().into(), ip, self.started);
                Session { number: self.started, ip, task: tokio::spawn(session).abort_handle() }
            });
        }
        ended
    }

    /// An ended session's last reports may still be queued, and must not count for its successor.
    pub(super) fn is_current(&self, node: &str, session: u64) -> bool {
        self.sessions.get(node).is_some_and(|it| it.number == session)
    }
}
