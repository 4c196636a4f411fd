//! The pods of a routing's Service, and the label that puts each in a lane.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, ensure};
use blixt_api::{
    Lane, TrafficType,
    names::{CLUSTER_FAILOVER_ANNOTATION, CLUSTER_WEIGHTS_ANNOTATION, LANE_LABEL},
};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::{
    apps::v1::ReplicaSet,
    core::v1::{Pod, Service},
    discovery::v1::EndpointSlice,
};
use kube::{
    Api, Client, ResourceExt,
    api::{
        ApiResource, DynamicObject, GroupVersionKind, ListParams, PartialObjectMeta, Patch,
        PatchParams,
    },
};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    Labels,
    routing::{POLL, Routing},
    selector,
};
use crate::{
    connect::{Options, cluster::Cluster},
    output::note,
};

const CONCURRENT_PATCHES: usize = 8;
/// A pod that has ended lingers, for long if it was evicted, and is no endpoint.
const ALIVE: &str = "status.phase!=Failed,status.phase!=Succeeded";
const IN_ANY_PHASE: &str = "";

fn lane_of(pod: &PartialObjectMeta<Pod>) -> Option<Lane> {
    let label = pod.labels().get(LANE_LABEL)?;
    [Lane::Stable, Lane::Canary].into_iter().find(|lane| lane.to_string() == *label)
}

pub(super) struct Pods {
    services: Vec<ClusterService>,
    timeout: Duration,
}

/// The Service in one cluster.
struct ClusterService {
    client: Client,
    namespace: String,
    name: String,
    selector: String,
}

impl Pods {
    pub(super) async fn find(
        options: &Options,
        routing: &Routing,
        contexts: &[String],
        timeout: Duration,
    ) -> Result<Self> {
        let backend = &routing.spec().backend;
        ensure!(
            backend.cluster.is_empty() || !contexts.is_empty(),
            "the pods of {routing} are in cluster {}: give its context with --pods-context",
            backend.cluster
        );
        let is_for_all = routing.spec().traffic_type == TrafficType::MultiCluster;
        let contexts_are_default = contexts.is_empty();
        let contexts = contexts.iter().cloned().map(Some);
        let own = contexts_are_default.then(|| options.context.clone());
        let mut services = Vec::new();
        for context in contexts.chain(own) {
            let mut options = options.clone();
            options.context = context;
            let Cluster { client, server, .. } = Cluster::open(&options).await?;
            let (namespace, name) = (routing.namespace(), &backend.object.name);
            let service = Api::<Service>::namespaced(client.clone(), &namespace).get(name).await;
            let service =
                service.with_context(|| format!("cannot read Service {name} at {server}"))?;
            let is_spread = [CLUSTER_WEIGHTS_ANNOTATION, CLUSTER_FAILOVER_ANNOTATION]
                .iter()
                .any(|key| service.annotations().contains_key(*key));
            ensure!(
                !(is_spread && is_for_all && contexts_are_default),
                "{routing} shifts all of its Service's clusters: give each one's context with --pods-context"
            );
            let labels = service.spec.and_then(|it| it.selector).filter(|it| !it.is_empty());
            let labels = labels.with_context(|| format!("Service {name} has no selector"))?;
            let selector = selector(&labels);
            services.push(ClusterService { client, namespace, name: name.clone(), selector });
        }
        Ok(Self { services, timeout })
    }

    /// Puts the pods with the `canary`'s labels in its lane, and if asked all others in the other.
    pub(super) async fn label(&self, canary: &Labels, stable_too: bool) -> Result<()> {
        self.relabel(ALIVE, |pod| {
            let is_canary = canary.iter().all(|(key, value)| pod.labels().get(key) == Some(value));
            match lane_of(pod) {
                // A routing that was forked by hand may tell its pods apart by the lane alone.
                lane if canary.is_empty() => lane,
                _ if is_canary => Some(Lane::Canary),
                _ if stable_too => Some(Lane::Stable),
                lane => lane,
            }
        })
        .await
    }

    pub(super) async fn unlabel(&self) -> Result<()> {
        self.relabel(IN_ANY_PHASE, |_| None).await
    }

    async fn relabel(
        &self,
        phases: &str,
        lane: impl Fn(&PartialObjectMeta<Pod>) -> Option<Lane>,
    ) -> Result<()> {
        for service in &self.services {
            let (api, pods) = (service.api(), service.pods(phases).await?);
            let patches = pods.iter().filter(|pod| lane(pod) != lane_of(pod)).map(async |pod| {
                let labels = json!({LANE_LABEL: lane(pod).map(|it| it.to_string())});
                let patch = Patch::Merge(json!({"metadata": {"labels": labels}}));
                match api.patch_metadata(&pod.name_any(), &PatchParams::default(), &patch).await {
                    Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
                    other => other
                        .map(drop)
                        .with_context(|| format!("cannot label pod {}", pod.name_any())),
                }
            });
            stream::iter(patches).buffer_unordered(CONCURRENT_PATCHES).try_collect::<()>().await?;
        }
        Ok(())
    }

    pub(super) async fn in_lane(&self, lane: Lane) -> Result<Vec<PartialObjectMeta<Pod>>> {
        let mut pods = Vec::new();
        for service in &self.services {
            pods.extend(service.pods(ALIVE).await?);
        }
        pods.retain(|pod| lane_of(pod) == Some(lane));
        Ok(pods)
    }

    /// Waits until a lane is empty. Unless it is `scaled_down`, returns at once the names of any
    /// that are not terminating.
    pub(super) async fn await_gone(&self, lane: Lane, scaled_down: bool) -> Result<Vec<String>> {
        let deadline = Instant::now() + self.timeout;
        loop {
            let pods = self.in_lane(lane).await?;
            let staying = pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none());
            let staying: Vec<_> = staying.map(ResourceExt::name_any).collect();
            let Some(pod) = pods.first().filter(|_| scaled_down || staying.is_empty()) else {
                return Ok(staying);
            };
            ensure!(
                Instant::now() < deadline,
                "pod {} has not ended; run this again",
                pod.name_any()
            );
            sleep(POLL).await;
        }
    }

    /// Waits until the Service's endpoints have caught up with the pods that are gone, which takes a
    /// while in a busy cluster.
    pub(super) async fn await_unlisted(&self) -> Result<()> {
        let deadline = Instant::now() + self.timeout;
        for service in &self.services {
            while let Some(pod) = service.stale_endpoint().await? {
                ensure!(
                    Instant::now() < deadline,
                    "pod {pod} has ended, and is still an endpoint of Service {}; run this again",
                    service.name
                );
                sleep(POLL).await;
            }
        }
        Ok(())
    }

    /// Scales the workloads of a lane's pods to zero, unless one of them has other pods too.
    pub(super) async fn scale_down(&self, lane: Lane) -> Result<()> {
        let winner = if lane == Lane::Stable { Lane::Canary } else { Lane::Stable };
        ensure!(
            !self.in_lane(winner).await?.is_empty(),
            "nothing was scaled: the {winner} lane has no pod"
        );
        let mut to_scale = Vec::new();
        for service in &self.services {
            let mut pods = service.pods(ALIVE).await?;
            pods.retain(|pod| pod.metadata.deletion_timestamp.is_none());
            let (losers, others): (Vec<_>, Vec<_>) =
                pods.iter().partition(|it| lane_of(it) == Some(lane));
            let mut to_keep = BTreeSet::new();
            for pod in others {
                to_keep.extend(service.workload(pod).await?);
            }
            let mut workloads = BTreeSet::new();
            for pod in losers {
                let name = pod.name_any();
                let workload = service.workload(pod).await?;
                let workload = workload
                    .with_context(|| format!("pod {name} is of no Deployment or StatefulSet"))?;
                ensure!(
                    !to_keep.contains(&workload),
                    "{} {} has pods outside the {lane} lane too",
                    workload.0,
                    workload.1
                );
                workloads.insert(workload);
            }
            to_scale.extend(workloads.into_iter().map(|workload| (service, workload)));
        }
        for (service, (kind, name)) in to_scale {
            let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("apps", "v1", &kind));
            let api = Api::<DynamicObject>::namespaced_with(
                service.client.clone(),
                &service.namespace,
                &resource,
            );
            let zero = Patch::Merge(json!({"spec": {"replicas": 0}}));
            let scaled = api.patch_scale(&name, &PatchParams::default(), &zero).await;
            scaled.with_context(|| format!("cannot scale {kind} {name}"))?;
            note(format_args!("Scaled {kind} {name} to zero."));
        }
        Ok(())
    }
}

impl ClusterService {
    fn api(&self) -> Api<Pod> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    async fn pods(&self, phases: &str) -> Result<Vec<PartialObjectMeta<Pod>>> {
        let parameters = ListParams { field_selector: Some(phases.into()), ..Default::default() };
        let pods = self.api().list_metadata(&parameters.labels(&self.selector)).await;
        Ok(pods.context("cannot list pods")?.items)
    }

    /// A pod that has ended, and that the Service still has as a ready endpoint.
    async fn stale_endpoint(&self) -> Result<Option<String>> {
        let slices = Api::<EndpointSlice>::namespaced(self.client.clone(), &self.namespace);
        let label = format!("kubernetes.io/service-name={}", self.name);
        let slices = slices.list(&ListParams::default().labels(&label)).await;
        let endpoints = slices.context("cannot list EndpointSlices")?.into_iter();
        let endpoints = endpoints.flat_map(|slice| slice.endpoints);
        let ready =
            endpoints.filter(|it| it.conditions.as_ref().is_none_or(|it| it.ready != Some(false)));
        let alive: BTreeSet<_> =
            self.pods(ALIVE).await?.iter().map(ResourceExt::name_any).collect();
        let pods =
            ready.filter_map(|it| it.target_ref).filter(|it| it.kind.as_deref() == Some("Pod"));
        Ok(pods.filter_map(|it| it.name).find(|pod| !alive.contains(pod)))
    }

    /// The kind and name of a pod's Deployment or StatefulSet.
    async fn workload(&self, pod: &PartialObjectMeta<Pod>) -> Result<Option<(String, String)>> {
        let mut owner = controller(pod);
        if let Some((_, name)) = owner.take_if(|(kind, _)| kind == "ReplicaSet") {
            let sets = Api::<ReplicaSet>::namespaced(self.client.clone(), &self.namespace);
            owner = controller(&sets.get_metadata(&name).await?);
        }
        Ok(owner.filter(|(kind, _)| kind == "Deployment" || kind == "StatefulSet"))
    }
}

fn controller(object: &impl ResourceExt) -> Option<(String, String)> {
    let mut owners = object.owner_references().iter();
    let owner = owners.find(|it| it.controller == Some(true) && it.api_version == "apps/v1")?;
    Some((owner.kind.clone(), owner.name.clone()))
}
