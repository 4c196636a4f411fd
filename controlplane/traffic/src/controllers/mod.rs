//! Starts the watches, and a controller for each kind.

mod routings;
mod splits;
mod topologies;

use blixt_kube::{Cache, Context, Controller, WatchEvent};
use blixt_translate::store::{ClusterName, Id, Kind, Object};
use futures::{
    FutureExt, Stream, StreamExt, future,
    stream::{self, BoxStream},
};
use serde::de::DeserializeOwned;
use tokio::{sync::mpsc, task::JoinSet};

use self::{routings::Routings, splits::Splits, topologies::Topologies};
use crate::{
    evaluations::Evaluations,
    input::{Input, Message, Messages, watch},
    model::kinds,
    notifier::Notifier,
    remote::{Clients, Registry},
};

/// Adds this crate's tasks to `tasks`. The Secrets that register clusters are in `namespace`.
pub fn start(
    context: &Context,
    namespace: &str,
    tasks: &mut JoinSet<()>,
) -> (Notifier, impl Stream<Item = Input> + Send + use<>) {
    let (messages, mut receiver) = mpsc::channel(64);
    let splits = follow(context, kinds::TRAFFIC_SPLIT, &messages, tasks);
    let routings = follow(context, kinds::BACKEND_ROUTING, &messages, tasks);
    let topologies = follow(context, kinds::TRAFFIC_TOPOLOGY, &messages, tasks);
    let clients = Clients::new(context.client.clone());

    let (of_splits, triggers) = Evaluations::new();
    let controller = Controller::new(Splits(of_splits.clone()), &splits);
    tasks.spawn(controller.triggered_by(triggers).run());

    let (of_routings, triggers) = Evaluations::new();
    let reconciler = Routings { evaluations: of_routings.clone(), clients: clients.clone() };
    tasks.spawn(Controller::new(reconciler, &routings).triggered_by(triggers).run());

    let (of_topologies, triggers) = Evaluations::new();
    let reconciler =
        Topologies { evaluations: of_topologies.clone(), client: context.client.clone() };
    tasks.spawn(Controller::new(reconciler, &topologies).triggered_by(triggers).run());

    // Workloads and Secrets have no CRD. The kinds of the manifest that gives the right to list them
    // stand in, so that an installation without it makes no request that is refused.
    for kind in kinds::WORKLOADS {
        let read = move |it: kube::api::DynamicObject| {
            Some(kind.read(&ClusterName::LOCAL, &it.metadata, &it.data))
        };
        let forward = forward(kind, watch(context, kind).events(read), messages.clone());
        let topologies = topologies.clone();
        tasks.spawn(async move { topologies.served().then(|()| forward).await });
    }
    let (registry, namespace) =
        (Registry::new(context, messages.clone(), clients), namespace.to_owned());
    tasks.spawn(async move {
        let none_served = async {
            future::join3(splits.ready(), routings.ready(), topologies.ready()).await;
            if !(splits.is_served() || routings.is_served() || topologies.is_served()) {
                messages.send(Message::ClustersListed).await.ok();
            }
            future::pending::<()>().await;
        };
        tokio::select! {
            () = none_served => {}
            () = splits.served() => {}
            () = routings.served() => {}
            () = topologies.served() => {}
        }
        registry.run(&namespace).await;
    });

    let notifier = Notifier::new(of_splits, of_routings, of_topologies, context.events.clone());
    (notifier, stream::poll_fn(move |task| receiver.poll_recv(task)).map(Input))
}

/// Watches one of this cluster's kinds, for both the engine and the kind's controller.
fn follow<T: DeserializeOwned + Send + Sync>(
    context: &Context,
    kind: Kind,
    messages: &Messages,
    tasks: &mut JoinSet<()>,
) -> Cache<T> {
    let (cache, events) = watch(context, kind)
        .follow_crd()
        .cache_and_events(move |it| kind.read(&ClusterName::LOCAL, &it.metadata, &it.data));
    tasks.spawn(forward(kind, events, messages.clone()));
    cache
}

async fn forward(
    kind: Kind,
    mut events: BoxStream<'_, WatchEvent<(Id, Object)>>,
    messages: Messages,
) {
    while let Some(event) = events.next().await {
        messages.send(Message::Objects(ClusterName::LOCAL, kind, event)).await.ok();
    }
}
