//! The control plane's two replicas.

use std::collections::BTreeSet;

use anyhow::ensure;
use blixt_lab::{
    cluster::{Cut, Fault, Kind, OpenFlows, SYSTEM},
    eventually,
};
use blixt_proto::model::Protocol::Tcp;
use serde_json::json;

use super::{NODES, assert_no_losses, await_owner, backends, expose, frontends, on_three_nodes};
use crate::assert_names;

#[test]
fn the_standby_takes_over_from_a_leader_that_is_cut_off() {
    on_three_nodes(|cluster, tenant| {
        let backends = backends(tenant, "echo");
        let leader = cluster.leader().unwrap();
        let node = leader.text("/spec/nodeName");
        let cut = cluster.cut(node, Cut::Carrier);

        expose(tenant, "edge", "nat", "echo");
        let [frontend, _] = frontends(tenant, "edge");
        eventually("it carries traffic", || backends.are_reached(Tcp, frontend, node));
        let successor = cluster.leader().unwrap();
        assert_ne!(successor.text("/spec/nodeName"), node);

        drop(cut);
        cluster.await_agents(NODES.len());
        assert_eq!(cluster.leader().unwrap().name(), successor.name());
        backends.await_reached(frontend);
    });
}

#[test]
fn replicas_are_apart_and_are_evicted_one_at_a_time() {
    on_three_nodes(|cluster, _| {
        let replicas = eventually("one replica may be evicted", || {
            let allowed = "jsonpath={.items[0].status.disruptionsAllowed}";
            ensure!(cluster.kubectl(&["-n", SYSTEM, "get", "pdb", "-o", allowed]) == "1");
            cluster.system_pods("controlplane")
        });
        let nodes: BTreeSet<_> = replicas.iter().map(|pod| pod.text("/spec/nodeName")).collect();
        assert_eq!((replicas.len(), nodes.len()), (2, 2));

        let evict = |name: &str| {
            let path = format!("/api/v1/namespaces/{SYSTEM}/pods/{name}/eviction");
            let eviction =
                json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
            cluster.try_kubectl(&["create", "--raw", &path, "-f", "-"], &eviction.to_string())
        };
        let leader = cluster.leader().unwrap();
        let standby = replicas.iter().find(|pod| pod.name() != leader.name()).unwrap();
        // With no node to go to, the standby's successor cannot become ready in between.
        cluster.kubectl(&[&["cordon"], &NODES[..]].concat());
        let outcomes = [standby.name(), leader.name()].map(evict);
        // The leader's node comes last, or the successor might join it there.
        cluster.kubectl(&["uncordon", standby.text("/spec/nodeName")]);
        cluster.call(&["await_blixt"]);
        cluster.kubectl(&[&["uncordon"], &NODES[..]].concat());
        let [first, second] = outcomes;
        first.unwrap();
        assert_names(&second.unwrap_err().to_string(), "disruption budget");
    });
}

#[test]
fn replacing_every_pod_at_once_moves_no_address() {
    on_three_nodes(|cluster, tenant| {
        let names = ["a", "b", "c"];
        for name in names {
            expose(tenant, name, "nat", "echo");
        }
        let backends = backends(tenant, "echo");
        let frontends = names.map(|name| frontends(tenant, name)).concat();
        frontends[..2].iter().for_each(|frontend| backends.await_reached(*frontend));
        let owners = || frontends.iter().map(|it| await_owner(cluster, *it)).collect::<Vec<_>>();
        // Nat connections would end if their address moved even for a moment.
        let open = OpenFlows::open(cluster, frontends.repeat(4).into_iter().map(|it| (Tcp, it)));
        let before = owners();

        // One node's agent stays away until the new leader has published.
        let select = |affinity| {
            let patch = json!({"spec": {"template": {"spec": {"affinity": affinity}}}}).to_string();
            cluster.kubectl(&["-n", SYSTEM, "patch", "daemonset/blixt-dataplane", "-p", &patch]);
        };
        let elsewhere =
            json!({"key": "kubernetes.io/hostname", "operator": "NotIn", "values": [before[0]]});
        let terms = json!({"nodeSelectorTerms": [{"matchExpressions": [elsewhere]}]});
        select(json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}));
        let absence = Fault::until(|| select(json!(null)));
        eventually("that agent is gone", || {
            let agents = cluster.system_pods("dataplane")?;
            ensure!(agents.iter().all(|pod| pod["spec"]["nodeName"] != before[0]), "it is there");
            Ok(())
        });
        for pod in cluster.list(Kind::POD, SYSTEM, "app=blixt").unwrap() {
            cluster.kill(&pod);
        }
        expose(tenant, "after", "nat", "echo");
        tenant.await_address("after");
        assert_no_losses(&open);

        drop(absence);
        cluster.call(&["await_blixt"]);
        cluster.await_agents(NODES.len());
        assert_eq!(owners(), before);
        assert_no_losses(&open);
    });
}
