//! Secrets are deleted, and the authority is replaced, while everything goes on running.

use std::{collections::BTreeMap, fs};

use anyhow::{Context, Result, ensure};
use blixt_lab::{
    cluster::{Cluster, Kind, Object, OpenFlows, SYSTEM, output},
    eventually,
};
use blixt_proto::{API_PORT, model::Protocol::Tcp};
use k8s_openapi::api::core::v1::Secret;

use super::{NODES, assert_no_losses, backends, expose, frontends, on_three_nodes};
use crate::{blixtctl::blixtctl, install::restart_counts};

type Files = BTreeMap<String, Vec<u8>>;

fn files(cluster: &Cluster, name: &str) -> Result<Files> {
    let secret = cluster.find(Kind::SECRET, SYSTEM, name)?.context("there is no such Secret")?;
    let secret: Secret = serde_json::from_value((*secret).clone())?;
    Ok(secret.data.into_iter().flatten().map(|(name, content)| (name, content.0)).collect())
}

/// Waits until the agents' and the administrator's Secrets trust so many authorities.
fn await_authorities(cluster: &Cluster, count: usize) {
    eventually("the Secrets are written", || {
        for name in ["blixt-dataplane-tls", "blixt-admin-tls"] {
            let bundle = String::from_utf8(files(cluster, name)?["ca.crt"].clone())?;
            ensure!(bundle.matches("BEGIN CERTIFICATE").count() == count, "{name}: {bundle}");
        }
        Ok(())
    });
}

/// A kubelet updates a pod's files at once when the pod changes, and otherwise within minutes.
fn update_files(cluster: &Cluster, agent: &Object) {
    let (uid, wanted) =
        (agent.text("/metadata/uid"), files(cluster, "blixt-dataplane-tls").unwrap());
    let volume = format!("/var/lib/kubelet/pods/{uid}/volumes/kubernetes.io~secret/tls");
    let mut attempts = 0..;
    eventually("the agent has the Secret's files", || {
        let nudge = format!("nudge={}", attempts.next().unwrap());
        cluster.kubectl(&["-n", SYSTEM, "annotate", "--overwrite", "pod", agent.name(), &nudge]);
        let mut cat = cluster.on(agent.text("/spec/nodeName"), "cat");
        let found = output(cat.args(wanted.keys().map(|name| format!("{volume}/{name}"))))?;
        ensure!(found.bytes().eq(wanted.values().flatten().copied()), "they differ");
        Ok(())
    });
}

fn connect_as(cluster: &Cluster, admin: &Files, agent: &Object) -> Result<String> {
    let folder = tempfile::tempdir()?;
    admin.iter().try_for_each(|(name, content)| fs::write(folder.path().join(name), content))?;
    let (tls, address) = (folder.path().display(), agent.text("/status/podIP"));
    let flags = format!("--ca {tls}/ca.crt --cert {tls}/tls.crt --key {tls}/tls.key");
    output(&mut blixtctl(cluster, &format!("status --address {address} {flags}")))
}

/// Ends every stream, and checks that the control plane and an administrator can connect anew.
fn reconnect(cluster: &Cluster, agents: &[Object]) {
    let refusals = NODES.map(|node| cluster.refuse(node, API_PORT));
    eventually("the streams have ended", || {
        let connected =
            cluster.active_series(&cluster.leader()?, "blixt_controlplane_agent_connected")?;
        ensure!(connected.is_empty(), "{connected:?}");
        Ok(())
    });
    drop(refusals);
    let admin = files(cluster, "blixt-admin-tls").unwrap();
    for agent in agents {
        connect_as(cluster, &admin, agent).unwrap();
    }
    cluster.await_agents(NODES.len());
}

#[test]
fn secrets_come_back_and_the_authority_rotates_without_a_gap_or_a_restart() {
    on_three_nodes(|cluster, tenant| {
        expose(tenant, "edge", "nat", "echo");
        let backends = backends(tenant, "echo");
        let [frontend, _] = frontends(tenant, "edge");
        backends.await_reached(frontend);
        let open = OpenFlows::open(cluster, [(Tcp, frontend); 12]);
        cluster.call(&["await_blixt"]);
        let (started, agents) =
            (restart_counts(cluster), cluster.system_pods("dataplane").unwrap());
        let kubectl = |words: &[&str]| cluster.kubectl(&[&["-n", SYSTEM], words].concat());
        let [old, old_admin] =
            ["blixt-ca", "blixt-admin-tls"].map(|it| files(cluster, it).unwrap());

        kubectl(&["delete", "secrets", "--wait=false", "--selector", "app=blixt"]);
        await_authorities(cluster, 1);
        assert!(eventually("it is back", || files(cluster, "blixt-ca")) == old);

        kubectl(&["annotate", "secret", "blixt-ca", "blixt.dev/rotate=now"]);
        await_authorities(cluster, 2);
        update_files(cluster, &agents[0]);
        reconnect(cluster, &agents);

        for agent in &agents {
            update_files(cluster, agent);
        }
        kubectl(&["patch", "secret", "blixt-ca", "-p", r#"{"data": {"previous.until": null}}"#]);
        await_authorities(cluster, 1);
        update_files(cluster, &agents[0]);
        reconnect(cluster, &agents);

        let new = files(cluster, "blixt-ca").unwrap();
        assert!(new["tls.key"] != old["tls.key"] && new["cluster.key"] == old["cluster.key"]);
        let mut outdated = old_admin;
        outdated.insert("ca.crt".into(), new["ca.crt"].clone());
        connect_as(cluster, &outdated, &agents[0]).expect_err("the old authority has no say");
        assert_eq!(restart_counts(cluster), started);
        assert_no_losses(&open);
    });
}
