//! The I/O: one controller for each of the four kinds.

mod digests;
mod meshes;
mod workloads;

use std::{convert::Infallible, marker::PhantomData, sync::Arc};

use blixt_kube::{Cache, Context, Controller, References, RequestError, Watch, WriteError};
use k8s_openapi::api::{
    apps::v1::StatefulSet, autoscaling::v2::HorizontalPodAutoscaler, core::v1::Service,
};
use kube::{
    Client, Resource,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use serde::de::DeserializeOwned;
use tokio::task::JoinSet;

use self::{digests::Digests, meshes::Meshes, workloads::Workloads};
use crate::{
    Settings,
    api::{Function, FunctionMesh, Sink, Source},
    component::Kind,
    render::{self, Part},
    validate::{Invalid, exposure::Protocol},
};

/// The controllers' name as a reporter of Events, and on their Lease and their Secret.
pub const NAME: &str = "blixt-functions";
/// Matches what components own, so that the cluster's other workloads are not cached.
const OWNED: &str = "component in (function,source,sink),name,namespace";

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("cannot read {0}")]
    Read(String, #[source] Box<kube::Error>),
    #[error(transparent)]
    Write(#[from] WriteError),
    #[error("cannot write the status")]
    Status(#[from] RequestError),
}

/// What the controllers of Functions, Sources and Sinks have in common.
struct Shared {
    client: Client,
    settings: Settings,
    digests: Digests,
    stateful_sets: Cache<DynamicObject>,
    services: Cache<DynamicObject>,
    autoscalers: Cache<DynamicObject>,
    tcp_routes: Cache<DynamicObject>,
    udp_routes: Cache<DynamicObject>,
}

impl Shared {
    fn cache(&self, part: Part) -> &Cache<DynamicObject> {
        match part {
            Part::StatefulSet => &self.stateful_sets,
            Part::Service | Part::Backend => &self.services,
            Part::Autoscaler => &self.autoscalers,
            Part::Route(Protocol::Tcp) => &self.tcp_routes,
            Part::Route(Protocol::Udp) => &self.udp_routes,
        }
    }
}

/// Runs the controllers in `namespace`, until the future is dropped.
pub async fn run(context: Context, namespace: &str, settings: Settings) -> Infallible {
    let references = References::watch(&context);
    let digests = Digests::open(&context.client, namespace, references.clone()).await;
    let owned = |watch: Watch| watch.labels(OWNED).cache();
    let routes = |kind| {
        let name = GroupVersionKind::gvk("gateway.networking.k8s.io", "v1", kind);
        owned(
            Watch::new(&context, ApiResource::from_gvk(&name))
                .versions(&["v1", "v1alpha2"])
                .follow_crd(),
        )
    };
    let shared = Arc::new(Shared {
        client: context.client.clone(),
        settings,
        digests,
        stateful_sets: owned(Watch::of::<StatefulSet>(&context)),
        services: owned(Watch::of::<Service>(&context)),
        autoscalers: owned(Watch::of::<HorizontalPodAutoscaler>(&context)),
        tcp_routes: routes("TCPRoute"),
        udp_routes: routes("UDPRoute"),
    });

    let meshes = watch::<FunctionMesh, _>(&context);
    // Untyped, so that fields of later releases are compared and kept too.
    let children =
        [watch::<Function, _>(&context), watch::<Source, _>(&context), watch::<Sink, _>(&context)];
    let controller = Controller::new(Meshes { children: children.clone() }, &meshes);

    let mut tasks = JoinSet::new();
    tasks.spawn(children.iter().fold(controller, Controller::owns).run());
    tasks.spawn(controller_of::<Function>(&context, &shared, &references).run());
    tasks.spawn(controller_of::<Source>(&context, &shared, &references).run());
    tasks.spawn(controller_of::<Sink>(&context, &shared, &references).run());
    tasks.join_all().await;
    unreachable!("a controller ends only by a panic, which is passed on")
}

fn watch<K: Resource<DynamicType = ()>, T: DeserializeOwned + Send + Sync>(
    context: &Context,
) -> Cache<T> {
    Watch::of::<K>(context).follow_crd().cache()
}

fn controller_of<K: Kind>(
    context: &Context,
    shared: &Arc<Shared>,
    references: &References,
) -> Controller<Workloads<K>> {
    let reconciler = Workloads { shared: Arc::clone(shared), kind: PhantomData };
    let controller = Controller::new(reconciler, &watch::<K, K>(context))
        .refers(references, |object| render::references(object.component()).into_keys().collect());
    Part::ALL.into_iter().fold(controller, |controller, part| controller.owns(shared.cache(part)))
}

async fn find(
    cache: &Cache<DynamicObject>,
    namespace: &str,
    name: &str,
) -> Result<Option<Arc<DynamicObject>>, Error> {
    cache.find(namespace, name).await.map_err(|error| Error::Read(name.into(), error.into()))
}
