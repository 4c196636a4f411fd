//! A silent agent, a new leader, and a control plane without the rights.

use std::{thread, time::Duration};

use blixt_lab::{
    cluster::{Cluster, Fault, Kind, SYSTEM, manifest::gateway},
    eventually,
};
use blixt_proto::model::Protocol::Tcp;
use serde_json::json;

use super::{
    App,
    canaries::{READY, canary},
    splits::backends,
};
use crate::{assert_names, blixtctl::agent_pod};

#[test]
fn shifted_traffic_outlasts_a_leader_and_waits_for_the_agents_but_not_for_rights() {
    let cluster = Cluster::exclusive();
    let (split, routed, client) = (cluster.tenant(), cluster.tenant(), cluster.client());
    let [by_split, by_routing] = [&split, &routed].map(|tenant| App::start(&cluster, tenant));
    by_routing.apply("topology");
    by_split.split();
    by_split.patch("trafficsplit/echo", &json!({"backends": backends(0, 1)}));
    by_split.deploy_v2();
    by_routing.deploy_v2();
    by_routing.await_routing("echo-ics");
    routed.await_condition(Kind::TRAFFIC_TOPOLOGY, "echo", READY);
    canary(&by_routing, "start", "--pods version=v2 --weight 100").unwrap();
    by_split.await_v2(100);

    // Only a leader that has caught up programs a new Gateway.
    let replace_leader = |name| {
        cluster.kubectl(&["-n", SYSTEM, "delete", "pods", "--selector", "component=controlplane"]);
        split.apply([gateway(name)]);
        split.await_address(name);
    };
    let routing = || routed.get(Kind::BACKEND_ROUTING, "echo-ics").unwrap();
    let written = || [routing()["metadata"].clone(), routing()["status"].clone()];
    let before = written();
    thread::scope(|scope| {
        let replacing = scope.spawn(|| replace_leader("first"));
        while !replacing.is_finished() {
            for address in [by_split.address, by_routing.address] {
                client.sends(Tcp, address, 100, "echo-v2").unwrap();
            }
            thread::sleep(Duration::from_millis(100));
        }
    });
    assert_eq!(written(), before, "a new leader writes nothing");

    let frozen = cluster.freeze(&agent_pod(&cluster, "node2"));
    split.delete(Kind::TRAFFIC_SPLIT, "echo");
    let unanswered = canary(&by_routing, "weight", "0 --wait 1s").unwrap_err();
    assert_names(&unanswered.to_string(), "is not ready after 1s");
    split.get(Kind::TRAFFIC_SPLIT, "echo").expect("an agent still has the split");
    drop(frozen);
    split.await_gone(Kind::TRAFFIC_SPLIT, "echo");
    routed.await_condition(Kind::BACKEND_ROUTING, "echo-ics", READY);

    // As where a service mesh has brought the CRD, and install-traffic.yaml was never applied.
    cluster.kubectl(&["-n", SYSTEM, "delete", "clusterrolebinding,rolebinding", "blixt-traffic"]);
    let denied = Fault::until(|| _ = cluster.call(&["install_traffic"]));
    replace_leader("second");
    by_routing.sends_to_v2(50).unwrap();
    drop(denied);
    eventually("the rights are noticed", || client.sends(Tcp, by_routing.address, 0, "echo-v2"));
    cluster.call(&["await_blixt"]);
}
