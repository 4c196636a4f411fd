//! The TrafficTopology controller: BackendRoutings, status and finalizer.

use std::collections::BTreeMap;

use blixt_api::{
    BackendRouting, BackendRoutingSpec, Event, Reason, TrafficTopology,
    names::{CONTROLPLANE, TOPOLOGY_FINALIZER},
};
use blixt_kube::{Action, Cleanup, Handle, Reconciler, RequestError, describe, is_controlled_by};
use jiff::Timestamp;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, PostParams, Preconditions},
};

use crate::{evaluations::Evaluations, model::Matches};

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("BackendRouting {0} exists, and belongs to something else")]
    Taken(String),
    #[error("cannot {0}")]
    Request(String, #[source] kube::Error),
    #[error("cannot write the TrafficTopology")]
    Write(#[from] RequestError),
}

fn cannot(what: impl Into<String>) -> impl FnOnce(kube::Error) -> Error {
    |error| Error::Request(what.into(), error)
}

pub(super) struct Topologies {
    pub(super) evaluations: Evaluations<Matches>,
    pub(super) client: Client,
}

impl Reconciler for Topologies {
    type Object = TrafficTopology;
    type Error = Error;

    const FINALIZER: Option<&'static str> = Some(TOPOLOGY_FINALIZER);

    async fn reconcile(&self, topology: &Handle<TrafficTopology>) -> Result<Action, Error> {
        remove_old_finalizer(topology).await?;
        let Some(matches) = self.evaluations.get(topology.metadata()).map(|it| it.value) else {
            return Ok(Action::await_change());
        };
        let synced = self.sync(topology, matches.routings(topology)).await;
        // Losing a race with the routing's driver or controller is expected, and is tried again.
        if let Err(Error::Request(_, kube::Error::Api(status))) = &synced
            && status.is_conflict()
        {
            return synced.map(|_| Action::await_change());
        }
        let failure = synced.as_ref().err().map(|error| describe(error));
        let status = matches.status(topology, failure.as_deref(), Some(Timestamp::now()));
        if topology.status.as_ref() != Some(&status) && topology.set_status(&status).await? {
            let count = status.topologies.len();
            topology.raise(match failure {
                Some(why) => Event::warning(Reason::SyncEmployerFailed, why),
                None => Event::normal(Reason::ReconcileSucceed, format!("Workloads: {count}")),
            });
        }
        synced.map(|_| Action::await_change())
    }

    /// Its routings' own finalizers restore the traffic, and their end brings another call.
    async fn finalize(&self, topology: &Handle<TrafficTopology>) -> Result<Cleanup, Error> {
        let is_pending = self.sync(topology, BTreeMap::new()).await? > 0;
        remove_old_finalizer(topology).await?;
        Ok(if is_pending { Cleanup::Pending(Action::await_change()) } else { Cleanup::Done })
    }
}

impl Topologies {
    /// Makes `wanted` the topology's routings, and returns how many it had.
    async fn sync(
        &self,
        topology: &TrafficTopology,
        mut wanted: BTreeMap<String, BackendRouting>,
    ) -> Result<usize, Error> {
        let namespace = topology.namespace().unwrap_or_default();
        let api = Api::<BackendRouting>::namespaced(self.client.clone(), &namespace);
        let all = api.list(&ListParams::default()).await.map_err(cannot("list BackendRoutings"))?;
        let parameters = PostParams { dry_run: false, field_manager: Some(CONTROLPLANE.into()) };
        let (mut own, mut failure) = (0, None);
        for live in all {
            let name = live.name_any();
            let wanted = wanted.remove(&name);
            if !is_own(&live, topology) {
                failure = failure.or(wanted.map(|_| Error::Taken(name)));
                continue;
            }
            own += 1;
            let outcome = match wanted.map(|it| update(&live, it)) {
                _ if live.metadata.deletion_timestamp.is_some() => continue,
                Some(wanted) if wanted == live => continue,
                Some(wanted) => api.replace(&name, &parameters, &wanted).await.map(drop),
                None => {
                    let same = Preconditions { uid: live.uid(), resource_version: None };
                    api.delete(&name, &DeleteParams::default().preconditions(same)).await.map(drop)
                }
            };
            failure = failure.or(outcome.err().map(cannot(format!("write BackendRouting {name}"))));
        }
        for (name, routing) in wanted {
            let outcome = api.create(&parameters, &routing).await;
            failure =
                failure.or(outcome.err().map(cannot(format!("create BackendRouting {name}"))));
        }
        failure.map_or(Ok(own), Err)
    }
}

/// KusionStack's earlier releases named the finalizer after the topology.
async fn remove_old_finalizer(topology: &Handle<TrafficTopology>) -> Result<(), RequestError> {
    let old = format!("resource-consist.kusionstack.io/clean-{}", topology.name_any());
    if old == TOPOLOGY_FINALIZER { Ok(()) } else { topology.remove_finalizer(&old).await }
}

/// KusionStack's earlier releases set no owner, and knew a topology's routings by its status. Its
/// `Ready` has no reason. Ours has, and our status also names a routing that is someone else's.
fn is_own(routing: &BackendRouting, topology: &TrafficTopology) -> bool {
    let mut recorded = topology.status.iter().flat_map(|it| &it.topologies);
    let is_inherited = topology
        .status
        .iter()
        .flat_map(|it| &it.conditions)
        .any(|it| it.is_true() && it.reason.is_empty());
    is_controlled_by(&routing.metadata, &topology.metadata)
        || (routing.owner_references().is_empty()
            && is_inherited
            && recorded.any(|it| it.backend_routing_name == routing.name_any()))
}

/// The canary's steps are its driver's, and are left as they are.
fn update(live: &BackendRouting, wanted: BackendRouting) -> BackendRouting {
    let mut routing = live.clone();
    if let Some(labels) = wanted.metadata.labels {
        routing.labels_mut().extend(labels);
    }
    if routing.owner_references().is_empty() {
        routing.metadata.owner_references = wanted.metadata.owner_references;
    }
    let BackendRoutingSpec { forked_backends, forwarding, .. } = routing.spec;
    routing.spec = BackendRoutingSpec { forked_backends, forwarding, ..wanted.spec };
    routing
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn routing(metadata: &Value, route: &str, forwarding: &Value) -> BackendRouting {
        let routes = [json!({"name": route})];
        let spec = json!({"trafficType": "InCluster", "backend": {"name": "db"}, "routes": routes, "forwarding": forwarding});
        from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
    }

    #[test]
    fn an_update_changes_only_what_differs_and_never_the_canary() {
        let (stored, pinned) = (json!({"uid": "1"}), json!({"stable": {"name": "db-stable"}}));
        let (live, wanted) =
            (routing(&stored, "a", &pinned), |route| routing(&json!({}), route, &Value::Null));
        assert_eq!(update(&live, wanted("a")), live);
        assert_eq!(update(&live, wanted("b")), routing(&stored, "b", &pinned));
    }
}
