//! `blixtctl uninstall`, and the cluster's half of `uninstall.yaml`.
//!
//! The order matters. The control plane goes first, or it would put its finalizers back. The
//! DaemonSet goes last, because its agents are what cleans the nodes.

use std::{
    fmt::Debug,
    io::{self, IsTerminal},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use blixt_api::names;
use blixt_proto::v1;
use futures::{StreamExt, stream};
use k8s_openapi::{
    NamespaceResourceScope,
    api::apps::v1::{DaemonSet, Deployment},
};
use kube::{
    Api, Resource, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, Patch, PatchParams},
};
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{
    connect::{
        Agents, Options,
        cluster::{Cluster, Component, full_name, items},
    },
    output::{self, note},
};

/// A kubelet kills a pod after 30 s. One that outlasts this is on a node that is dead, or cut off
/// from the API server, and so can undo nothing.
const POD_PATIENCE: Duration = Duration::from_secs(45);
/// How often to try an object that others keep writing to.
const ATTEMPTS: usize = 10;
const CONCURRENT_PATCHES: usize = 8;
const FINALIZED_GROUPS: [&str; 3] =
    [names::GATEWAY_GROUP, names::SPLIT_GROUP, names::ROLLOUT_GROUP];
const FINALIZED_KINDS: [&str; 8] = [
    "TCPRoute",
    "UDPRoute",
    "ListenerSet",
    "Gateway",
    "GatewayClass",
    "TrafficSplit",
    "TrafficTopology",
    "BackendRouting",
];

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Do not ask first.
    #[arg(short, long)]
    yes: bool,
}

pub(super) async fn run(args: Args, options: &Options) -> Result<()> {
    let agents = Agents::find_any(options).await?;
    let Some(cluster) = agents.cluster.as_ref().filter(|_| options.node.is_none()) else {
        confirm(&args, "This stops Blixt's traffic on one node, until its agent restarts.")?;
        return detach(&Agents::find(options).await?).await;
    };
    confirm(&args, &format!("This stops all of Blixt's traffic in {}.", cluster.server))?;

    stop::<Deployment>(cluster, Component::Controlplane).await?;
    // Whatever becomes of the nodes, no object may be left undeletable.
    let detached = detach(&agents).await;
    let stopped = match &detached {
        Ok(()) => stop::<DaemonSet>(cluster, Component::Dataplane).await,
        Err(_) => Ok(()),
    };
    release_all(cluster).await?;
    stopped?;
    if detached.is_err() {
        note("Run this again, or apply uninstall.yaml, which needs no working agent.");
        return detached;
    }

    if agents.len() == 0 {
        note("There were no agents to ask. If any node still forwards, apply uninstall.yaml.");
    }
    note("To remove what is left: kubectl delete --ignore-not-found -f install.yaml");
    Ok(())
}

/// Everything but the nodes, which `blixt-dataplane cleanup` sees to once their agents are gone.
pub(super) async fn retire(options: &Options) -> Result<()> {
    let cluster = Cluster::open(options).await?;
    tokio::try_join!(
        stop::<Deployment>(&cluster, Component::Controlplane),
        stop::<DaemonSet>(&cluster, Component::Dataplane),
    )?;
    release_all(&cluster).await
}

fn confirm(args: &Args, consequence: &str) -> Result<()> {
    if args.yes {
        return Ok(());
    }
    note(consequence);
    ensure!(io::stdin().is_terminal(), "nothing was changed: confirm with --yes");
    note("Type yes to go on:");
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    ensure!(answer.trim() == "yes", "nothing was changed");
    Ok(())
}

async fn detach(agents: &Agents) -> Result<()> {
    let results = agents.for_each(async |mut agent| {
        agent.client.uninstall(v1::UninstallRequest {}).await?;
        note(format_args!("Cleaned node {}.", agent.status.node));
        Ok(())
    });
    results.await?.check()
}

/// Deletes a component's workload, and waits for its pods to end.
async fn stop<K>(cluster: &Cluster, component: Component) -> Result<()>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>
        + Clone
        + DeserializeOwned
        + Debug,
{
    let name = component.workload();
    match cluster.api::<K>().delete(&name, &DeleteParams::background()).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => {}
        other => drop(other.with_context(|| format!("cannot delete {name}"))?),
    }
    let deadline = Instant::now() + POD_PATIENCE;
    while let [pod, ..] = &cluster.pods(component, None).await?[..] {
        if Instant::now() >= deadline {
            note(format_args!("Pod {} has not ended. Is its node down?", pod.name_any()));
            return Ok(());
        }
        sleep(Duration::from_millis(500)).await;
    }
    note(format_args!("Stopped {name}."));
    Ok(())
}

/// Takes Blixt's finalizers off every object. One that cannot be changed holds up no other.
async fn release_all(cluster: &Cluster) -> Result<()> {
    let (mut released, mut failed) = (0, 0);
    let mut kinds = Vec::new();
    for group in FINALIZED_GROUPS {
        kinds.extend(cluster.kinds(group).await?);
    }
    for kind in kinds.iter().filter(|kind| FINALIZED_KINDS.contains(&kind.kind.as_str())) {
        let held = cluster.objects(kind).await?.into_iter().filter(|it| without_ours(it).is_some());
        let patches = stream::iter(held).map(|object| async {
            let name = format!("{} {}", kind.kind, full_name(&object));
            release(cluster, kind, object).await.context(name)
        });
        let mut patches = std::pin::pin!(patches.buffer_unordered(CONCURRENT_PATCHES));
        while let Some(outcome) = patches.next().await {
            match outcome {
                Ok(()) => released += 1,
                Err(error) => {
                    note(format_args!("error: {}", output::causes(&error)));
                    failed += 1;
                }
            }
        }
    }
    note(format_args!("Removed finalizers from {released} objects."));
    ensure!(failed == 0, "{failed} objects still have a finalizer of Blixt's");
    Ok(())
}

async fn release(cluster: &Cluster, kind: &ApiResource, mut object: DynamicObject) -> Result<()> {
    let api = match object.namespace() {
        Some(namespace) => {
            Api::<DynamicObject>::namespaced_with(cluster.client.clone(), &namespace, kind)
        }
        None => Api::all_with(cluster.client.clone(), kind),
    };
    let name = object.name_any();
    for _ in 0..ATTEMPTS {
        let Some(finalizers) = without_ours(&object) else { return Ok(()) };
        // The version keeps a finalizer that somebody else has just added from being lost.
        let version = object.resource_version();
        let patch = json!({"metadata": {"resourceVersion": version, "finalizers": finalizers}});
        match api.patch(&name, &PatchParams::default(), &Patch::Merge(patch)).await {
            Err(kube::Error::Api(status)) if status.is_conflict() => {}
            Err(kube::Error::Api(status)) if status.is_not_found() => return Ok(()),
            other => return Ok(other.map(drop)?),
        }
        let Some(current) = api.get_opt(&name).await? else { return Ok(()) };
        object = current;
    }
    anyhow::bail!("it keeps changing")
}

/// An object's other finalizers, if it has any of Blixt's.
fn without_ours(object: &DynamicObject) -> Option<Vec<&String>> {
    // Every implementation gives its classes the same finalizer.
    let our_class = object.data["spec"]["controllerName"] == names::CONTROLLER_NAME;
    // KusionStack's own controller uses the same one, and gives none of its conditions a reason.
    let our_topology =
        items(&object.data["status"]["conditions"]).all(|it| it["reason"].is_string());
    let ours = |finalizer: &str| {
        finalizer == names::DATAPLANE_FINALIZER
            || (our_class && finalizer == names::GATEWAY_EXISTS_FINALIZER)
            || (our_topology && finalizer == names::TOPOLOGY_FINALIZER)
    };
    let others: Vec<_> = object.finalizers().iter().filter(|it| !ours(it)).collect();
    (others.len() < object.finalizers().len()).then_some(others)
}
