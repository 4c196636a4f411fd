//! Summing up how far an object has come.

use blixt_kube::Operation;
use kube::api::DynamicObject;
use serde_json::Value;

use crate::{
    api::{Condition, Conditions, Status, Strings},
    component::Component,
    render::Part,
};

/// What an owned object still needs. The worst of several is their maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Step {
    NoAction,
    Wait,
    Update,
    Create,
}

impl Step {
    /// For an object that is wanted, and that `operation` is about to be done to.
    pub(crate) fn of(
        live: Option<&DynamicObject>,
        operation: Option<Operation>,
        is_ready: impl FnOnce(&DynamicObject) -> bool,
    ) -> Self {
        match live {
            None => Self::Create,
            Some(_) if operation.is_some() => Self::Update,
            Some(live) if live.metadata.deletion_timestamp.is_none() && is_ready(live) => {
                Self::NoAction
            }
            Some(_) => Self::Wait,
        }
    }

    /// For an object that cannot be made what it should be.
    pub(crate) fn blocked(live: Option<&DynamicObject>) -> Self {
        if live.is_some() { Self::Update } else { Self::Create }
    }

    pub(crate) fn condition(self, condition: &str) -> Condition {
        let status = if self == Self::NoAction { "True" } else { "False" };
        Condition {
            condition: condition.into(),
            status: status.into(),
            action: format!("{self:?}"),
        }
    }
}

/// Whether a part that is as it should be also does its job.
pub(crate) fn is_ready(part: Part, live: &DynamicObject) -> bool {
    let (spec, status) = (&live.data["spec"], &live.data["status"]);
    let is_current = |it: &Value| it["observedGeneration"].as_i64() == live.metadata.generation;
    match part {
        Part::Service | Part::Autoscaler | Part::Backend => true,
        Part::StatefulSet => {
            let is_full = |count| status[count].as_i64().or(Some(0)) == spec["replicas"].as_i64();
            is_current(status) && ["readyReplicas", "updatedReplicas"].into_iter().all(is_full)
        }
        Part::Route(_) => ["Accepted", "ResolvedRefs"].into_iter().all(|type_| {
            let mut conditions =
                status["parents"][0]["conditions"].as_array().into_iter().flatten();
            conditions.any(|it| it["type"] == type_ && it["status"] == "True" && is_current(it))
        }),
    }
}

/// Adds a part's condition.
pub(crate) fn record(conditions: &mut Conditions, part: Part, step: Step) {
    let (key, condition) = match part {
        Part::StatefulSet => ("StatefulSet", "StatefulSetReady"),
        Part::Service => ("Service", "ServiceReady"),
        Part::Autoscaler => ("HorizontalPodAutoscaler", "HPAReady"),
        Part::Route(_) => ("Route", "RouteReady"),
        // The route is not ready without it.
        Part::Backend => return,
    };
    conditions.insert(key.into(), step.condition(condition));
}

/// A component's status. `stateful_set` is the spec that its StatefulSet has now, or null.
pub(crate) fn status(
    component: Component<'_>,
    conditions: Conditions,
    stateful_set: &Value,
    min_replicas: Option<i32>,
) -> Status {
    let selected =
        serde_json::from_value::<Strings>(stateful_set["selector"]["matchLabels"].clone());
    let selected = selected.unwrap_or_else(|_| component.labels());
    let terms: Vec<_> = selected.iter().map(|(key, value)| format!("{key}={value}")).collect();
    Status {
        conditions,
        replicas: serde_json::from_value(stateful_set["replicas"].clone()).unwrap_or(0),
        selector: terms.join(","),
        min_replicas,
        observed_generation: component.metadata.generation,
    }
}

/// Whether a mesh's child runs as its present spec says.
pub(crate) fn is_child_ready(child: &DynamicObject) -> bool {
    let status = &child.data["status"];
    status["observedGeneration"].as_i64() == child.metadata.generation
        && ["StatefulSet", "Service"]
            .iter()
            .all(|key| status["conditions"][key]["status"] == "True")
}
