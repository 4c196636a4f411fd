//! Which splits, routings, topologies and Services to look at again after a change.

use blixt_translate::{
    resources::{EndpointSlice, Route, Service},
    store::{ClusterName, Id, Object, Store},
};

use super::{ClusterWeights, ForkOwner, Routing, Split, kinds, topology::Workload};

/// Those whose status or Events may depend on an object, as it is now or as it was.
pub(crate) fn dependents(store: &Store, id: &Id, object: &Object) -> Vec<Id> {
    let local = |id: &Id| id.in_cluster(&ClusterName::LOCAL);
    let children = |parent: &Id, kind| store.child_ids(local(parent), kind).cloned();
    let topologies =
        || children(&Id::cluster_scoped(kinds::NAMESPACE, &id.namespace), kinds::TRAFFIC_TOPOLOGY);
    // What happens in another cluster is reported on our Service of the same name.
    let importer = |service: &Id| Some(local(service)).filter(|it| has_weights(store, it));
    let parents = || object.parents(id).into_iter();

    let mut found = Vec::new();
    if object.get::<EndpointSlice>().is_some() {
        found.extend(parents().flat_map(|it| children(&it, kinds::BACKEND_ROUTING)));
    } else if object.get::<Route>().is_some() {
        found.extend(children(id, kinds::BACKEND_ROUTING));
    } else if let Some(service) = object.get::<Service>() {
        found
            .extend(children(id, kinds::BACKEND_ROUTING).chain(children(id, kinds::TRAFFIC_SPLIT)));
        found.extend(ForkOwner::of(&service.annotations).map(|owner| owner.routing(id)));
        found.extend(ClusterWeights::of(id, service).map(|_| id.clone()).or_else(|| importer(id)));
    } else if object.get::<Split>().is_some() {
        found.extend(
            parents().flat_map(|it| children(&it, kinds::TRAFFIC_SPLIT).chain(importer(&it))),
        );
    } else if object.get::<Routing>().is_some() {
        found.extend(parents().flat_map(|it| children(&it, kinds::BACKEND_ROUTING)));
        found.extend(topologies().filter(|topology| id.name.starts_with(&*topology.name)));
    } else if object.get::<Workload>().is_some() {
        found.extend(topologies());
    }
    if kinds::TRAFFIC.contains(&id.kind) && id.cluster.is_local() {
        found.push(id.clone());
    }
    found
}

/// Those whose status or Events may depend on which clusters are connected.
pub(crate) fn dependents_of_clusters(store: &Store) -> impl Iterator<Item = &Id> {
    let services = store.ids(kinds::SERVICE).filter(|id| has_weights(store, id));
    services.chain(store.ids(kinds::TRAFFIC_TOPOLOGY)).chain(store.ids(kinds::BACKEND_ROUTING))
}

fn has_weights(store: &Store, id: &Id) -> bool {
    store.get::<Service>(id).is_some_and(|it| ClusterWeights::of(id, &it).is_some())
}
