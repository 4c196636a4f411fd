//! SMI's TrafficSplit, at any version.

use blixt_api::{Event, Quantity, Reason, TrafficSplitSpec};
use blixt_translate::{
    resources::Service,
    store::{Content, Id, Malformed, Ref, Store, View, spec},
};
use kube::api::ObjectMeta;
use serde_json::Value;

use super::kinds;

const MAX_BACKENDS: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Split {
    /// `None` if it names no Service of its own namespace.
    root: Option<Id>,
    /// Each with its weight in thousandths. There are none if it has a fault.
    pub(crate) backends: Box<[(Id, u64)]>,
    /// Why it is ignored.
    pub(super) fault: Option<Event>,
}

impl Content for Split {
    fn parse(id: &Id, _: &ObjectMeta, data: &Value) -> Result<Self, Malformed> {
        Ok(Self::new(id, &spec(data)?))
    }

    fn parents(&self, _: &Id) -> Vec<Id> {
        self.root.iter().chain(self.backends.iter().map(|(service, _)| service)).cloned().collect()
    }
}

/// A split has no status, so these Events are all that its author hears.
pub(crate) fn split_events(store: &Store, id: &Id) -> Option<Vec<Event>> {
    let object = store.object(id)?;
    Some(match object.get::<Split>() {
        Some(split) => split.events(store, id),
        None => Vec::from_iter(object.malformed_event()),
    })
}

impl Split {
    fn new(id: &Id, spec: &TrafficSplitSpec) -> Self {
        let root = service(id, &spec.service).map_err(|why| invalid(&format!("service: {why}")));
        let (backends, fault) = match root.clone().and_then(|_| backends(id, spec)) {
            Ok(backends) => (backends, None),
            Err(fault) => (Box::default(), Some(fault)),
        };
        Self { root: root.ok(), backends, fault }
    }

    /// The splits whose root is `service`, oldest first.
    pub(super) fn rooted_at<'a>(view: &View<'a>, service: &Id) -> Vec<Ref<'a, Self>> {
        let mut splits = view.children::<Self>(service, kinds::TRAFFIC_SPLIT);
        splits.retain(|split| split.root.as_ref() == Some(service));
        splits
    }

    /// The split that divides the flows to `service`.
    pub(crate) fn of<'a>(view: &View<'a>, service: &Id) -> Option<Ref<'a, Self>> {
        Self::rooted_at(view, service).into_iter().find(|split| split.fault.is_none())
    }

    fn events(&self, store: &Store, id: &Id) -> Vec<Event> {
        let (Some(root), None) = (&self.root, &self.fault) else {
            return Vec::from_iter(self.fault.clone());
        };
        if let Some(winner) = Self::of(&View::new(store), root).filter(|it| it.id != id) {
            let message = format!("The older TrafficSplit {} governs Service {root}", winner.id);
            return vec![Event::warning(Reason::Superseded, message)];
        }
        let Some(Service { ports, .. }) = store.get(root).map(|it| it.content) else {
            let message = format!("It has no effect: its root, Service {root}, does not exist");
            return vec![Event::warning(Reason::BackendNotFound, message)];
        };
        let problem = |(backend, weight): &(Id, u64)| {
            let Some(service) = store.get::<Service>(backend) else {
                // Rollout tools list a canary at weight 0 before they create it.
                return (*weight > 0).then(|| format!("Service {backend} does not exist"));
            };
            if service.external_name {
                return Some(format!(
                    "Service {backend} is an ExternalName, which has no endpoints"
                ));
            }
            let lacking = ports.iter().filter(|port| {
                !service.ports.iter().any(|it| (it.port, it.protocol) == (port.port, port.protocol))
            });
            let lacking: Vec<_> = lacking.map(ToString::to_string).collect();
            (!lacking.is_empty())
                .then(|| format!("Service {backend} lacks the root's {}", lacking.join(" and ")))
        };
        let left_out = |why| Event::warning(Reason::BackendNotFound, format!("Left out: {why}"));
        self.backends.iter().filter_map(problem).map(left_out).collect()
    }
}

fn invalid(why: &str) -> Event {
    Event::warning(Reason::Invalid, format!("Blixt ignores it: spec.{why}"))
}

fn backends(id: &Id, spec: &TrafficSplitSpec) -> Result<Box<[(Id, u64)]>, Event> {
    if spec.matches.as_ref().is_some_and(|matches| !matches.is_empty()) {
        let why =
            "Blixt ignores it: spec.matches selects HTTP requests, which no TCP or UDP flow is";
        return Err(Event::warning(Reason::UnsupportedValue, why));
    }
    let count = spec.backends.len();
    if count > MAX_BACKENDS {
        return Err(invalid(&format!("backends: there are {count}; the limit is {MAX_BACKENDS}")));
    }
    let backends = spec.backends.iter().enumerate().map(|(index, backend)| {
        let at = |field, why| invalid(&format!("backends[{index}].{field}: {why}"));
        let service = service(id, &backend.service).map_err(|why| at("service", why))?;
        Ok((service, thousandths(&backend.weight).map_err(|why| at("weight", why))?))
    });
    backends.collect()
}

/// The Service that the split `from` means by `name`, `name.namespace` or a full DNS name.
fn service(from: &Id, text: &str) -> Result<Id, String> {
    let mut labels = text.trim_end_matches('.').split('.');
    let (name, namespace) = (labels.next().unwrap_or_default(), &*from.namespace);
    if name.is_empty() || labels.zip([namespace, "svc"]).any(|(found, wanted)| found != wanted) {
        return Err(format!("{text:?} is not a Service in namespace {namespace}"));
    }
    Ok(from.sibling(kinds::SERVICE, name))
}

fn thousandths(weight: &Value) -> Result<u64, String> {
    let quantity =
        if weight.is_null() { Some(Quantity::default()) } else { Quantity::from_json(weight) };
    let thousandths = quantity.and_then(|it| u64::try_from(it.millis()).ok());
    thousandths.ok_or_else(|| format!("{weight} is not a quantity from 0 to 18P"))
}

#[cfg(test)]
mod tests {
    use blixt_translate::store::ClusterName;
    use serde_json::json;

    use super::*;

    #[test]
    fn weights_are_quantities() {
        for (weight, expected) in [
            (json!(null), 0),
            (json!(0), 0),
            (json!(100), 100_000),
            (json!(0.5), 500),
            (json!("100"), 100_000),
            (json!("500m"), 500),
            (json!("1.1"), 1_100),
            (json!("1k"), 1_000_000),
            (json!("1e3"), 1_000_000),
            (json!("1E3"), 1_000_000),
            (json!("2Ki"), 2_048_000),
            (json!("1n"), 1),
        ] {
            assert_eq!(thousandths(&weight), Ok(expected), "{weight}");
        }
        for weight in
            json!([-1, "-1m", "", "ten", "10%", "NaN", "inf", "1E", true, [1]]).as_array().unwrap()
        {
            assert!(thousandths(weight).is_err(), "{weight}");
        }
    }

    #[test]
    fn a_split_names_services_of_its_own_namespace_only() {
        let split = Id::new(kinds::TRAFFIC_SPLIT, "shop", "db");
        for text in ["db", "db.shop", "db.shop.svc", "db.shop.svc.cluster.local."] {
            assert_eq!(service(&split, text).unwrap().to_string(), "shop/db");
            let remote = service(&split.in_cluster(&ClusterName::new("east")), text);
            assert_eq!(remote.unwrap().to_string(), "east/shop/db");
        }
        for text in ["", "db.bank", "db.bank.svc.cluster.local", "db.shop.example.com"] {
            assert!(service(&split, text).is_err(), "{text}");
        }
    }
}
