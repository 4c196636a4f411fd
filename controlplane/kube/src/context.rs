//! What every watch and controller is started with.

use k8s_openapi::api::core::v1::Service;
use kube::{
    Api, Client, Resource,
    api::{ApiResource, ListParams},
    core::DynamicResourceScope,
};
use prometheus_client::{
    metrics::{counter::Counter, family::Family},
    registry::Registry,
};

use crate::{Events, StaleCaches};

/// A cluster's API server, and where to report what happens there.
#[derive(Clone)]
pub struct Context {
    /// The client for the cluster.
    pub client: Client,
    /// Records Events in the cluster that Blixt runs in.
    pub events: Events,
    /// Counts writes and failures.
    pub metrics: Metrics,
    /// The controller's name, as a field manager and a reporter of Events.
    pub name: &'static str,
}

impl Context {
    /// For the pod `instance` of the controller `name`.
    pub fn new(client: Client, name: &'static str, instance: &str, metrics: Metrics) -> Self {
        let events = Events::start(client.clone(), name, instance);
        Self { client, events, metrics, name }
    }

    /// For another cluster, whose caches do not count as this one's.
    #[must_use]
    pub fn for_cluster(&self, client: Client) -> Self {
        let metrics = Metrics { stale: StaleCaches::default(), ..self.metrics.clone() };
        Self { client, metrics, ..self.clone() }
    }

    /// The API for a kind's objects in `namespace`, or in the whole cluster if that is empty.
    pub fn api<K>(&self, resource: &ApiResource, namespace: &str) -> Api<K>
    where
        K: Resource<DynamicType = ApiResource, Scope = DynamicResourceScope>,
    {
        match namespace {
            "" => Api::all_with(self.client.clone(), resource),
            _ => Api::namespaced_with(self.client.clone(), namespace, resource),
        }
    }

    /// Makes a small request that Blixt has the right to in every cluster.
    pub async fn ping(&self) -> kube::Result<()> {
        let services = Api::<Service>::all(self.client.clone());
        services.list_metadata(&ListParams::default().limit(1)).await.map(drop)
    }
}

/// Counters by kind of object.
#[derive(Clone, Default)]
pub struct Metrics {
    errors: Family<[(&'static str, String); 2], Counter>,
    writes: Family<[(&'static str, String); 1], Counter>,
    /// The watches that are failing now.
    pub stale: StaleCaches,
}

impl Metrics {
    /// Adds the counters to `registry`.
    pub fn register(&self, registry: &mut Registry) {
        let Self { errors, writes, stale } = self.clone();
        registry.register("reconcile_errors", "Failures to watch, parse or write objects", errors);
        let help = "Writes to the API server, by the kind that they are for";
        registry.register("api_writes", help, writes);
        registry.register("stale_caches", "Caches whose watch is failing", stale.by_kind);
    }

    /// The failures of one step: `watch`, `parse` or `write`.
    pub fn errors(&self, kind: &str, step: &str) -> Counter {
        self.errors.get_or_create_owned(&[("kind", kind.into()), ("step", step.into())])
    }

    /// The writes that are made for objects of a kind.
    pub fn writes(&self, kind: &str) -> Counter {
        self.writes.get_or_create_owned(&[("kind", kind.into())])
    }
}
