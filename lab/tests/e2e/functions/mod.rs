//! The Function Mesh controllers, with real pods. `make test-pulsar` adds a real broker.

mod exposure;
mod meshes;
mod references;
mod workloads;

use std::{collections::BTreeMap, sync::Once};

use anyhow::{Context, ensure};
use blixt_lab::{
    cluster::{
        Cluster, Kind, Tenant,
        functions::{ACCOUNT, pulsar_config},
    },
    eventually,
};
use serde_json::{Value, json};

/// A tenant with the ConfigMap `pulsar`, on the common cluster.
fn tenant(cluster: &Cluster) -> Tenant<'_> {
    static READY: Once = Once::new();
    READY.call_once(|| cluster.await_function_kinds());
    let tenant = cluster.tenant();
    tenant.apply([pulsar_config("pulsar", "pulsar://first")]);
    tenant
}

/// Waits until every condition of a component's present spec holds, and returns its pods' UIDs.
#[track_caller]
fn await_ready(tenant: &Tenant<'_>, kind: Kind, name: &str) -> BTreeMap<String, String> {
    eventually(&format!("{name} is ready"), || {
        let object = tenant.get(kind, name)?;
        let status = &object["status"];
        ensure!(status["observedGeneration"] == object["metadata"]["generation"], "{status}");
        let conditions = status["conditions"].as_object().context("no conditions")?;
        ensure!(conditions.values().all(|it| it["status"] == "True"), "{status}");
        let pods = tenant.list(Kind::POD, object.text("/status/selector"))?;
        ensure!(status["replicas"] == pods.len(), "it has {} pods", pods.len());
        Ok(pods.iter().map(|it| (it.name().into(), it.text("/metadata/uid").into())).collect())
    })
}

/// Waits for an Event about an object, with this reason and with `text` in its message.
#[track_caller]
fn await_event(tenant: &Tenant<'_>, name: &str, reason: &str, text: &str) {
    eventually(&format!("{name} has an Event {reason} about {text}"), || {
        let mut events = tenant.list(Kind::EVENT, "")?;
        events.retain(|it| it.text("/involvedObject/name") == name && it["reason"] == reason);
        let messages: Vec<_> = events.iter().map(|event| event.text("/message")).collect();
        ensure!(messages.iter().any(|message| message.contains(text)), "{messages:?}");
        Ok(())
    });
}

/// Waits until a pod has logged `text`, and returns its log.
#[track_caller]
fn await_log(tenant: &Tenant<'_>, pod: &str, text: &str) -> String {
    eventually(&format!("{pod} has logged {text}"), || {
        let log = tenant.kubectl(&["logs", pod]);
        ensure!(log.contains(text), "{log}");
        Ok(log)
    })
}

/// Waits until the field at a JSON pointer of an object has a value.
#[track_caller]
fn await_field(
    tenant: &Tenant<'_>,
    kind: Kind,
    name: &str,
    pointer: &str,
    value: impl Into<Value>,
) {
    let value = value.into();
    eventually(&format!("{name} has {value} at {pointer}"), || {
        let found = json!(tenant.get(kind, name)?.pointer(pointer));
        ensure!(found == value, "it has {found}");
        Ok(())
    });
}

/// The controllers' requests in a namespace that are not reads, and checks that none was forbidden.
fn writes(cluster: &Cluster, namespace: &str) -> Vec<String> {
    let mut requests = cluster.requests();
    requests.retain(|it| it["user"]["username"] == ACCOUNT);
    let is_forbidden = |it: &&Value| it["annotations"]["authorization.k8s.io/decision"] == "forbid";
    assert_eq!(requests.iter().find(is_forbidden), None);
    requests.retain(|it| it["objectRef"]["namespace"] == namespace && it["verb"] != "get");
    requests.iter().map(|it| format!("{} {}", it["verb"], it["requestURI"])).collect()
}

#[test]
fn no_default_role_may_create_a_function_and_the_control_plane_no_workload() {
    let cluster = Cluster::shared();
    let tenant = tenant(&cluster);
    tenant.kubectl(&["create", "rolebinding", "admin", "--clusterrole=admin", "--user=owner"]);
    let may_create = |user: &str, resource: &str| {
        let question = ["auth", "can-i", "create", resource, "-n", tenant.name(), "--as", user];
        cluster.try_kubectl(&question, "").is_ok()
    };
    assert!(may_create("owner", "statefulsets") && may_create(ACCOUNT, "functions"));
    for resource in ["functions", "sources", "sinks", "functionmeshes"] {
        assert!(!may_create("owner", resource), "{resource}");
    }
    assert!(!may_create("system:serviceaccount:blixt-system:blixt-controlplane", "statefulsets"));
}
