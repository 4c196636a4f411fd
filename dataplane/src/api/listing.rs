//! Listeners and flows, read back from the maps.

use std::{io, sync::Arc};

use blixt_ebpf::config;
use blixt_proto::{
    model::{Forwarding, Policy},
    v1,
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::{
    filter::Filter,
    names::{self, Directory, Names},
};
use crate::{agent::Agent, kernel, node, plan};

pub(super) async fn listeners(
    agent: &Agent,
    filter: &Filter,
) -> io::Result<Vec<v1::ListenerState>> {
    let node = agent.node.lock().await;
    let mut states = Vec::new();
    for (frontend, plan) in node::read_plans(&agent.maps)? {
        let names = Names::of(&node, Some(frontend));
        let has_backend = filter.backend.is_none()
            || plan.backends.values().any(|it| filter.matches_backend(it.address.ip()));
        if !(filter.matches_frontend(frontend)
            && filter.matches_origin(names.origin().as_ref())
            && has_backend)
        {
            continue;
        }
        let shares = plan.shares();
        let mut keys: Vec<_> = plan.backends.iter().map(|(key, address)| (address, key)).collect();
        keys.sort_unstable();
        let mut backends = Vec::new();
        for (_, key) in keys {
            let backend = agent.maps.backends.get(key)?;
            backends.extend(backend.map(|it| names.backend(&node, &it, shares.get(key).copied())));
        }
        let policy = Policy {
            client_affinity: plan.has(config::Listener::CLIENT_AFFINITY),
            allowed_sources: plan
                .has(config::Listener::RESTRICTS_SOURCES)
                .then(|| plan.prefixes().collect()),
            idle_timeout_seconds: Some(plan.listener.idle),
            forwarding: if plan.listener.forwarding == config::Forwarding::DIRECT {
                Forwarding::Direct
            } else {
                Forwarding::Nat
            },
        };
        let counters = agent.maps.counters_of(plan.listener.id)?;
        states.push(v1::ListenerState {
            frontend: Some(frontend.into()),
            origin: names.origin(),
            manual: plan.is_manual(),
            policy: Some((&policy).into()),
            backends,
            refused_share: plan.refused_share(),
            from_clients: Some(names::traffic(counters.from_clients)),
            from_backends: Some(names::traffic(counters.from_backends)),
            flows_opened: counters.flows,
            flows_active: agent.census.borrow().get(&plan.listener.id).copied().unwrap_or(0),
        });
    }
    Ok(states)
}

/// Reads the next page only when the client has taken the last, and stops when it hangs up.
pub(super) fn flows(
    agent: Arc<Agent>,
    filter: Filter,
) -> ReceiverStream<Result<v1::FlowPage, Status>> {
    let (pages, stream) = mpsc::channel(1);
    tokio::task::spawn_blocking(move || {
        for page in agent.maps.flows.pages() {
            let page = page.map(|entries| {
                let (node, now) = (agent.node.blocking_lock(), kernel::now());
                let mut directory = Directory::default();
                let wanted = entries.iter().filter(|(client, flow)| {
                    !flow.is_expired(now)
                        && plan::frontend_of(&client.frontend())
                            .is_some_and(|it| filter.matches_frontend(it))
                        && filter.matches_client(client.source.into())
                        && filter.matches_backend(flow.translated.destination.into())
                });
                let flows = wanted.map(|(client, flow)| {
                    directory.names(&node, client).flow(&node, client, flow, now)
                });
                v1::FlowPage {
                    flows: flows
                        .filter(|flow| filter.matches_origin(flow.origin.as_ref()))
                        .collect(),
                }
            });
            if pages.blocking_send(page.map_err(Status::from)).is_err() {
                break;
            }
        }
    });
    ReceiverStream::new(stream)
}
