//! Hands the list of peers on from leader to leader, in a ConfigMap.
//!
//! An upgrade replaces agents and leader at once. From the pods alone, the new leader would miss a
//! node that is between two of them, and the other agents would take its addresses.

use std::{collections::BTreeMap, net::IpAddr};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api,
    api::{ObjectMeta, Patch, PatchParams},
};
use tokio::sync::watch;

use super::{Input, Inputs, insist};
use crate::names::{CONTROLPLANE, PEERS_CONFIG_MAP};

/// Each peer's address, by its node's name.
pub(super) type Peers = BTreeMap<String, IpAddr>;

/// Reports the recorded peers, and then records `current` whenever it differs.
pub(super) async fn record(
    api: Api<ConfigMap>,
    inputs: Inputs,
    mut current: watch::Receiver<Peers>,
) {
    let found = insist("read the list of peers", || api.get_opt(PEERS_CONFIG_MAP)).await;
    let entries = found.and_then(|it| it.data).into_iter().flatten();
    let mut recorded: Peers =
        entries.filter_map(|(node, address)| Some((node, address.parse().ok()?))).collect();
    inputs.send(Input::FormerPeers(recorded.clone())).await.ok();

    let params = PatchParams::apply(CONTROLPLANE).force();
    while current.changed().await.is_ok() {
        let peers = current.borrow_and_update().clone();
        if peers != recorded {
            let patch = Patch::Apply(config_map(&peers));
            insist("record the peers", || api.patch(PEERS_CONFIG_MAP, &params, &patch)).await;
            recorded = peers;
        }
    }
}

fn config_map(peers: &Peers) -> ConfigMap {
    ConfigMap {
        metadata: ObjectMeta {
            name: Some(PEERS_CONFIG_MAP.into()),
            labels: Some([("app".into(), "blixt".into())].into()),
            ..ObjectMeta::default()
        },
        data: Some(peers.iter().map(|(node, ip)| (node.clone(), ip.to_string())).collect()),
        ..ConfigMap::default()
    }
}
