//! Installing and upgrading, and the lab that shows it.

use std::{fs, path::Path, process::Command};

use anyhow::ensure;
use blixt_lab::{
    cluster::{
        Cluster, Kind, NODES, SYSTEM, checkout, dist,
        manifest::{PORT, backend, gateway, route, routes},
        output, reserve_lab,
    },
    eventually,
};
use blixt_proto::model::Protocol::Tcp;
use serde_json::{Value, json};

use crate::ACCEPTED;

/// Each of Blixt's pods, and how often its container has restarted.
pub(crate) fn restart_counts(cluster: &Cluster) -> Vec<(String, Value)> {
    let pods = cluster.list(Kind::POD, SYSTEM, "app=blixt").unwrap();
    let restarts = |pod: &Value| pod["status"]["containerStatuses"][0]["restartCount"].clone();
    pods.iter().map(|pod| (pod.name().to_owned(), restarts(pod))).collect()
}

#[test]
fn crds_may_come_late_and_be_upgraded_without_a_restart() {
    let network = [("POD_NETWORK", "bridge"), ("PROXY_MODE", "iptables")];
    let cluster = Cluster::start(&[&[("GATEWAY_API", "none")], &network[..]].concat());
    let client = cluster.client();
    let install = || cluster.try_kubectl(&["apply", "-f", &dist("install.yaml")], "");
    cluster.call(&["load_image", &dist("image.tar")]);
    crate::assert_names(&install().unwrap_err().to_string(), "GatewayClass");
    // The agents start only once the control plane has made their certificate.
    cluster.kubectl(&["-n", SYSTEM, "rollout", "status", "--timeout=2m", "daemonset"]);
    let started = restart_counts(&cluster);
    assert!(started.iter().all(|(_, restarts)| restarts == 0), "{started:?}");

    cluster.call(&["install_gateway_api", "v1alpha2"]);
    install().unwrap();
    let tenant = cluster.tenant();
    let old_kinds = [Kind::TCP_ROUTE, Kind::UDP_ROUTE].map(|kind| kind.at("v1alpha2"));
    let rules = ["a", "b"].map(|service| json!({"backendRefs": [backend(service, 1)]}));
    let old_routes = old_kinds.map(|kind| route(kind, "old", "old", "").with("spec.rules", &rules));
    tenant.apply([gateway("old")].into_iter().chain(old_routes));
    let pods = [tenant.backend("a", 1), tenant.backend("b", 1)].concat();
    let address = tenant.await_address("old");
    tenant.await_condition(old_kinds[0], "old", ACCEPTED);
    client.await_pods(address, &pods);
    let mut flow = client.open(Tcp, (address, PORT)).unwrap();
    let pod = flow.ask().unwrap();

    cluster.call(&["install_gateway_api", "experimental"]);
    tenant.apply([gateway("new")]);
    eventually("routes are served at v1", || tenant.try_apply(routes("new", "a")));
    tenant.await_condition(Kind::TCP_ROUTE, "new", ACCEPTED);
    client.await_pods(tenant.await_address("new"), &pods[..1]);
    client.await_pods(address, &pods);
    assert_eq!(flow.ask().unwrap(), pod);

    // v1 allows one rule, yet the route from before must still get its status and be deletable.
    tenant.delete(Kind::SERVICE, "b");
    tenant.await_condition(old_kinds[0], "old", ("ResolvedRefs", false, "BackendNotFound"));
    tenant.delete(Kind::TCP_ROUTE, "old");
    tenant.await_gone(Kind::TCP_ROUTE, "old");

    // Starting a cluster is slow, so this one also stands for its kind of pod network.
    crate::networks::every_client_reaches_every_backend(&cluster);

    assert_eq!(restart_counts(&cluster), started);
    let mut forbidden = cluster.requests();
    forbidden.retain(|request| request["responseStatus"]["code"] == 403);
    assert_eq!(forbidden, [Value::Null; 0], "the roles cover what the control plane does");

    crate::conflicts::a_node_whose_address_changes_is_back_within_seconds(&cluster);
}

#[test]
fn pins_are_on_each_nodes_bpffs_though_one_node_had_none() {
    let cluster = Cluster::shared();
    for node in NODES {
        let mut stat = cluster.on(node, "stat");
        let kind = output(stat.args(["--file-system", "--format=%T", "/sys/fs/bpf/blixt"]));
        assert_eq!(kind.unwrap().trim(), "bpf_fs");
    }
}

#[test]
fn the_control_plane_meets_the_restricted_pod_security_standard() {
    let cluster = Cluster::shared();
    let label = "pod-security.kubernetes.io/enforce=restricted";
    let arguments = [
        "label",
        "--dry-run=server",
        "--overwrite",
        "--warnings-as-errors",
        "namespace",
        SYSTEM,
        label,
    ];
    let warnings = cluster.try_kubectl(&arguments, "").unwrap_err().to_string();
    assert!(
        warnings.contains("blixt-dataplane") && !warnings.contains("blixt-controlplane"),
        "{warnings}"
    );
}

#[test]
fn a_server_side_apply_does_not_conflict_with_the_documented_install() {
    let cluster = Cluster::shared();
    cluster.kubectl(&["apply", "--server-side", "--dry-run=server", "-f", &dist("install.yaml")]);
}

#[test]
fn the_demo_shows_answers_from_both_nodes_and_cleans_up() {
    let _permit = reserve_lab();
    let temporary = tempfile::tempdir().unwrap();
    let mut demo = Command::new(checkout("lab/demo.sh"));
    let shown = output(demo.env("TMPDIR", temporary.path()).env_remove("KEEP")).unwrap();
    for protocol in ["TCP", "UDP"] {
        for node in NODES {
            let mut lines = shown.lines();
            assert!(lines.any(|it| it.starts_with(protocol) && it.ends_with(node)), "{shown}");
        }
    }
    assert_eq!(fs::read_dir(temporary.path()).unwrap().count(), 0);
}

#[test]
fn a_lab_does_not_outlive_a_killed_owner() {
    let _permit = reserve_lab();
    let temporary = tempfile::tempdir().unwrap();
    let state = temporary.path().join("lab");
    let mut owner = Command::new("sleep").arg("300").spawn().unwrap();
    let mut up = Command::new(checkout("lab/cluster/up.sh"));
    up.arg(&state).envs([("NODES", "0"), ("GATEWAY_API", "none")]);
    let started = output(up.env("OWNER", owner.id().to_string()));
    let cgroups = fs::read_to_string(state.join("cgroups"));
    owner.kill().unwrap();
    owner.wait().unwrap();
    started.unwrap();

    eventually("the lab is gone", || {
        ensure!(!state.exists(), "its directory exists");
        Ok(())
    });
    // A cgroup can be removed only once its processes have ended.
    assert!(cgroups.unwrap().lines().all(|cgroup| !Path::new(cgroup).exists()));
}
