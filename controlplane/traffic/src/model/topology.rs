//! From a TrafficTopology to its workloads, its BackendRoutings and its status.

use std::collections::{BTreeMap, BTreeSet};

use blixt_api::{
    BackendRouting, BackendRoutingSpec, Placed, RolloutCondition, TopologyEntry, TrafficTopology,
    TrafficTopologySpec, TrafficTopologyStatus, TrafficType, WorkloadName, WorkloadSelector,
};
use blixt_translate::store::{ClusterName, Content, Id, Labels, Malformed, Store, spec};
use jiff::Timestamp;
use kube::{
    Resource, ResourceExt,
    core::{ObjectMeta, Selector, SelectorExt},
};
use serde_json::Value;

use super::{Clusters, kinds, routing};

const CLASS_LABEL: &str = "rollout.kusionstack.io/rollout-class";

/// What a TrafficTopology selects.
#[derive(Debug, PartialEq)]
pub(super) struct Topology(WorkloadSelector);

impl Content for Topology {
    fn parse(_: &Id, _: &ObjectMeta, data: &Value) -> Result<Self, Malformed> {
        spec(data).map(|it: TrafficTopologySpec| Self(it.workload_ref))
    }

    fn parents(&self, id: &Id) -> Vec<Id> {
        vec![Id::cluster_scoped(kinds::NAMESPACE, &id.namespace)]
    }
}

/// The labels of a Deployment, a StatefulSet or the like.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Workload(Labels);

impl Content for Workload {
    fn parse(_: &Id, metadata: &ObjectMeta, _: &Value) -> Result<Self, Malformed> {
        Ok(Self(metadata.labels.clone().unwrap_or_default()))
    }
}

/// The workloads that one generation of a topology matches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Matches {
    generation: i64,
    workloads: Vec<WorkloadName>,
    /// The clusters whose workloads of that kind have not been listed.
    unknown: BTreeSet<ClusterName>,
    fault: Option<String>,
}

impl Matches {
    pub(crate) fn of(store: &Store, clusters: &Clusters, id: &Id) -> Option<Self> {
        let topology = store.get::<Topology>(id)?;
        let mut matches = Self {
            generation: topology.meta.generation,
            workloads: Vec::new(),
            unknown: BTreeSet::new(),
            fault: None,
        };
        if let Err(fault) = matches.find(store, clusters, id, &topology.0) {
            // A bad edit must not take away a routing in the middle of a canary.
            matches.unknown = clusters.names().cloned().collect();
            matches.fault = Some(format!("spec.workloadRef{fault}"));
        }
        Some(matches)
    }

    fn find(
        &mut self,
        store: &Store,
        clusters: &Clusters,
        id: &Id,
        wanted: &WorkloadSelector,
    ) -> Result<(), String> {
        let WorkloadSelector { api_version, kind, r#match } = wanted;
        let kind = kinds::find(&kinds::WORKLOADS, api_version, kind).ok_or_else(|| {
            let known = kinds::WORKLOADS.map(|it| it.name).join(", ");
            format!(": {kind} of {api_version} is not one of {known}")
        })?;
        let selector = r#match.selector.clone().map(Selector::try_from).transpose();
        let selector = selector.map_err(|error| format!(".match.selector: {error}"))?;
        for cluster in clusters.names() {
            if !clusters.knows(cluster, kind) {
                self.unknown.insert(cluster.clone());
            }
            for workload in store.siblings::<Workload>(&id.in_cluster(cluster), kind) {
                let name = WorkloadName {
                    cluster: cluster.as_str().into(),
                    name: workload.id.name.to_string(),
                };
                let is_match = match &selector {
                    Some(selector) => selector.matches(&workload.0),
                    None => r#match.names.contains(&name),
                };
                if is_match && !workload.meta.deleting {
                    self.workloads.push(name);
                }
            }
        }
        Ok(())
    }

    /// Where the workloads are unknown, those in the status stand in. Otherwise a new leader, or a
    /// cluster that is down, would end every canary there.
    fn entries(&self, topology: &TrafficTopology) -> BTreeSet<TopologyEntry> {
        let recorded =
            topology.status.iter().flat_map(|it| &it.topologies).map(|it| &it.workload_ref);
        let recorded = recorded.filter(|it| self.unknown.contains(&ClusterName::new(&it.cluster)));
        let name = topology.name_any();
        let entry = |workload: &WorkloadName| TopologyEntry {
            backend_routing_name: match (topology.spec.traffic_type, workload.cluster.as_str()) {
                (TrafficType::MultiCluster, _) => format!("{name}-msc"),
                (TrafficType::InCluster, "") => format!("{name}-ics"),
                (TrafficType::InCluster, cluster) => format!("{name}-ics-{cluster}"),
            },
            workload_ref: workload.clone(),
        };
        self.workloads.iter().chain(recorded).map(entry).collect()
    }

    /// The routings that the topology wants, by name, as they are before a canary starts.
    pub(crate) fn routings(&self, topology: &TrafficTopology) -> BTreeMap<String, BackendRouting> {
        let TrafficTopologySpec { traffic_type, backend, routes, .. } = &topology.spec;
        let routing = |TopologyEntry { workload_ref, backend_routing_name: name }| {
            let cluster = match traffic_type {
                TrafficType::InCluster => workload_ref.cluster,
                TrafficType::MultiCluster => String::new(),
            };
            let routes =
                routes.iter().map(|it| Placed { object: it.clone(), cluster: cluster.clone() });
            let spec = BackendRoutingSpec {
                traffic_type: *traffic_type,
                routes: routes.collect(),
                backend: Placed { object: backend.clone(), cluster },
                forked_backends: None,
                forwarding: None,
            };
            let mut routing = BackendRouting::new(&name, spec);
            routing.metadata.namespace = topology.namespace();
            routing.metadata.owner_references =
                topology.controller_owner_ref(&()).map(|mut owner| {
                    owner.block_owner_deletion = Some(true);
                    vec![owner]
                });
            let class = topology.labels().get(CLASS_LABEL);
            routing.metadata.labels = class.map(|it| [(CLASS_LABEL.into(), it.clone())].into());
            (name, routing)
        };
        self.entries(topology).into_iter().map(routing).collect()
    }

    /// The topology's status, given the `failure` to write a routing, if there was one.
    pub(crate) fn status(
        &self,
        topology: &TrafficTopology,
        failure: Option<&str>,
        now: Option<Timestamp>,
    ) -> TrafficTopologyStatus {
        let (spec, entries) = (&topology.spec, self.entries(topology));
        let unmatched = format!("No {} matches", spec.workload_ref.kind);
        let fault = (self.fault.as_deref().map(|why| ("Invalid", why)))
            .or(failure.map(|why| ("SyncFailed", why)))
            .or(entries.is_empty().then_some(("NoWorkload", &unmatched)));
        let mut conditions = vec![RolloutCondition::new("Ready", self.generation, fault)];

        // Its routings say so too, but it may have none.
        let id = Id::of(kinds::TRAFFIC_TOPOLOGY, &topology.metadata);
        let route = spec.routes.iter().find_map(|it| routing::route(&id, it).err());
        let route = route.map(|why| ("UnsupportedRouteKind", why));
        let backend = routing::origin(&id, &spec.backend).err();
        if let Some((reason, why)) = route.or(backend.map(|why| ("UnsupportedBackendKind", why))) {
            let fault = Some((reason, why.as_str()));
            conditions.push(RolloutCondition::new("blixt.dev/Supported", self.generation, fault));
        }

        for condition in &mut conditions {
            condition.stamp(topology.status.iter().flat_map(|it| &it.conditions), now);
        }
        let topologies = entries.into_iter().collect();
        TrafficTopologyStatus { observed_generation: self.generation, topologies, conditions }
    }
}
