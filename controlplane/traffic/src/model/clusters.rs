//! The registered clusters, and how a Service imports their endpoints.

use std::collections::{BTreeMap, BTreeSet};

use blixt_api::{
    Event, Reason,
    names::{CLUSTER_FAILOVER_ANNOTATION, CLUSTER_WEIGHTS_ANNOTATION},
};
use blixt_translate::{
    resources::Service,
    store::{ClusterName, Id, Kind, Store, View},
};

use super::{Split, kinds};

/// What annotations call the cluster that Blixt runs in.
pub(crate) const LOCAL_NAME: &str = "local";

const MAX_CLUSTERS: usize = 16;
const MAX_WEIGHT: u64 = 1_000_000;

/// For each cluster, the kinds whose objects are known.
#[derive(Debug, Default)]
pub(crate) struct Clusters(BTreeMap<ClusterName, BTreeSet<Kind>>);

impl Clusters {
    /// Registers the cluster if it is new, and returns whether anything changed.
    pub(crate) fn set_known(&mut self, cluster: &ClusterName, kind: Kind, known: bool) -> bool {
        let new = !self.0.contains_key(cluster);
        let kinds = self.0.entry(cluster.clone()).or_default();
        new | if known { kinds.insert(kind) } else { kinds.remove(&kind) }
    }

    pub(crate) fn remove(&mut self, cluster: &ClusterName) {
        self.0.remove(cluster);
    }

    /// How many of the registered ones are connected, or are not.
    pub(crate) fn count(&self, connected: bool) -> usize {
        self.names().skip(1).filter(|it| self.fault(it).is_none() == connected).count()
    }

    /// All of them, the local one first.
    pub(super) fn names(&self) -> impl Iterator<Item = &ClusterName> {
        [&ClusterName::LOCAL].into_iter().chain(self.0.keys().filter(|it| !it.is_local()))
    }

    pub(super) fn knows(&self, cluster: &ClusterName, kind: Kind) -> bool {
        self.0.get(cluster).is_some_and(|kinds| kinds.contains(&kind))
    }

    /// Why a cluster's endpoints cannot be used.
    pub(super) fn fault(&self, cluster: &ClusterName) -> Option<String> {
        if cluster.is_local() || self.knows(cluster, kinds::ENDPOINT_SLICE) {
            return None;
        }
        let state = if self.0.contains_key(cluster) { "connected" } else { "registered" };
        Some(format!("Cluster {cluster} is not {state}"))
    }

    /// Why nothing can be written in a cluster. That is so long before its endpoints are withdrawn.
    pub(super) fn write_fault(&self, cluster: &ClusterName) -> Option<String> {
        let is_silent = !cluster.is_local() && !self.knows(cluster, kinds::SERVICE);
        self.fault(cluster)
            .or_else(|| is_silent.then(|| format!("Cluster {cluster} is out of reach")))
    }

    /// The Events for a Service that imports endpoints.
    pub(crate) fn events(&self, store: &Store, id: &Id) -> Vec<Event> {
        let weights = match store.get(id).and_then(|it| ClusterWeights::of(id, &it)) {
            None => return Vec::new(),
            Some(Ok(weights)) => weights,
            Some(Err(why)) => {
                let message = format!("Blixt uses this cluster's endpoints alone: {why}");
                return vec![Event::warning(Reason::Invalid, message)];
            }
        };
        let event = |cluster: &ClusterName| {
            if let Some(fault) = self.fault(cluster) {
                return Some(Event::warning(Reason::ClusterUnavailable, fault));
            }
            let remote = id.in_cluster(cluster);
            let splits = Split::rooted_at(&View::new(store), &remote);
            match splits.iter().find_map(|split| Some((split.id, split.fault.as_ref()?))) {
                Some((split, Event { reason, message, .. })) => {
                    Some(Event::warning(*reason, format!("TrafficSplit {split}: {message}")))
                }
                None if splits.is_empty() && store.object(&remote).is_none() => {
                    let message = format!("Cluster {cluster} offers no Service {id}");
                    Some(Event::warning(Reason::BackendNotFound, message))
                }
                None => None,
            }
        };
        weights.clusters().iter().filter(|it| !it.is_local()).filter_map(event).collect()
    }
}

/// Which clusters' endpoints a Service stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ClusterWeights {
    pub(crate) weights: Vec<(ClusterName, u64)>,
    /// Tried in order, once those with a weight have no endpoint.
    pub(crate) failover: Vec<ClusterName>,
}

impl ClusterWeights {
    /// `None` unless the annotations opt in. Only a local Service can, so no cluster is passed through.
    pub(super) fn of(id: &Id, service: &Service) -> Option<Result<Self, String>> {
        let annotations = id.cluster.is_local().then_some(&service.annotations)?;
        let get = |key| annotations.get(key).map(String::as_str).filter(|it| !it.trim().is_empty());
        let (weights, failover) =
            (get(CLUSTER_WEIGHTS_ANNOTATION), get(CLUSTER_FAILOVER_ANNOTATION));
        weights.or(failover)?;
        Some(Self::parse(weights.unwrap_or(LOCAL_NAME), failover.unwrap_or_default()))
    }

    /// Those that a Service has, if they are valid.
    pub(super) fn in_effect(view: &View<'_>, id: &Id) -> Option<Self> {
        Self::of(id, view.get(id)?.content)?.ok()
    }

    fn parse(weights: &str, failover: &str) -> Result<Self, String> {
        Ok(Self {
            weights: list(CLUSTER_WEIGHTS_ANNOTATION, weights, weighted)?,
            failover: list(CLUSTER_FAILOVER_ANNOTATION, failover, cluster)?,
        })
    }

    /// The clusters that it names, each once.
    pub(super) fn clusters(&self) -> BTreeSet<ClusterName> {
        self.weights.iter().map(|(cluster, _)| cluster).chain(&self.failover).cloned().collect()
    }
}

fn list<T>(key: &str, text: &str, parse: fn(&str) -> Result<T, String>) -> Result<Vec<T>, String> {
    let entries = text.split([',', '\n']).map(str::trim).filter(|entry| !entry.is_empty());
    if entries.clone().count() > MAX_CLUSTERS {
        return Err(format!("annotation {key} names more than {MAX_CLUSTERS} clusters"));
    }
    entries.map(|entry| parse(entry).map_err(|why| format!("annotation {key}: {why}"))).collect()
}

fn weighted(entry: &str) -> Result<(ClusterName, u64), String> {
    let (name, weight) = entry.split_once('=').unwrap_or((entry, "1"));
    let number = weight.trim().parse().ok().filter(|number| *number <= MAX_WEIGHT);
    let number = number.ok_or_else(|| format!("{weight:?} is not from 0 to {MAX_WEIGHT}"))?;
    Ok((cluster(name.trim())?, number))
}

fn cluster(name: &str) -> Result<ClusterName, String> {
    let fits = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.');
    match name {
        LOCAL_NAME => Ok(ClusterName::LOCAL),
        _ if (1..=253).contains(&name.len()) && name.bytes().all(fits) => {
            Ok(ClusterName::new(name))
        }
        _ => Err(format!("{name:?} is not a cluster's name")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_may_be_spaced_and_folded() {
        let clean = ClusterWeights::parse("local=3,east=1", "west,north").unwrap();
        assert_eq!(clean.weights, [(ClusterName::LOCAL, 3), (ClusterName::new("east"), 1)]);
        assert_eq!(ClusterWeights::parse(" local = 3, east,", "west\r\nnorth\r\n"), Ok(clean));
    }

    #[test]
    fn an_error_names_the_annotation_and_the_entry() {
        for (weights, failover, expected) in [
            ("east=-1", "", r#"cluster-weights: "-1" is not from 0 to 1000000"#),
            ("east/bank=1", "", r#"cluster-weights: "east/bank" is not a cluster's name"#),
            ("=1", "", r#"cluster-weights: "" is not a cluster's name"#),
            ("local", "east=1", r#"cluster-failover: "east=1" is not a cluster's name"#),
            ("local", &"east,".repeat(17), "cluster-failover names more than 16 clusters"),
        ] {
            let error = ClusterWeights::parse(weights, failover).unwrap_err();
            assert!(error.ends_with(expected), "{error}");
        }
    }
}
