//! The HorizontalPodAutoscaler, which scales the custom resource and not its StatefulSet.

use kube::Resource;
use serde_json::{Value, json};

use super::pruned;
use crate::{
    api::Function,
    component::{Component, Role},
    validate::builtin_rule,
};

fn utilization((resource, percent): (&str, u8)) -> Value {
    let target = json!({"type": "Utilization", "averageUtilization": percent});
    json!({"type": "Resource", "resource": {"name": resource, "target": target}})
}

/// The lower bound, if there is an autoscaler. To follow `replicas`, which the autoscaler writes,
/// would keep the workload at its largest for ever. `live` is the autoscaler's spec, or null.
pub(super) fn min_replicas(component: Component<'_>, live: &Value) -> Option<i32> {
    let recorded = component.status.and_then(|status| status.min_replicas);
    let inherited = live["minReplicas"].as_i64().and_then(|min| min.try_into().ok());
    let min = component.common.min_replicas.or(recorded).or(inherited);
    Some(min.unwrap_or(component.replicas).clamp(1, component.common.max_replicas?))
}

pub(super) fn spec(component: Component<'_>, min_replicas: i32) -> Value {
    let (max_replicas, pod) = (component.common.max_replicas, &component.common.pod);
    let has_room = max_replicas > Some(min_replicas);
    let is_custom = !pod.auto_scaling_metrics.is_empty() || pod.auto_scaling_behavior.is_some();
    let metrics = if has_room && !pod.builtin_autoscaler.is_empty() {
        pod.builtin_autoscaler
            .iter()
            .filter_map(|rule| builtin_rule(rule))
            .map(utilization)
            .collect()
    } else if has_room && !is_custom {
        json!([utilization(("cpu", 80))])
    } else {
        json!(pod.auto_scaling_metrics)
    };
    let kind = match component.role {
        Role::Function(_) => "Function",
        Role::Source => "Source",
        Role::Sink { .. } => "Sink",
    };
    let version = Function::api_version(&());
    pruned(json!({
        "scaleTargetRef": {"apiVersion": version, "kind": kind, "name": component.name()},
        "minReplicas": min_replicas,
        "maxReplicas": max_replicas,
        "metrics": metrics,
        "behavior": pod.auto_scaling_behavior,
    }))
}
