//! Hands the list of peers on from leader to leader, in a ConfigMap.
//!
//! An upgrade replaces agents and leader at once. From the pods alone, the new leader would miss a
//! node that is between two of them, and the other agents would take its addresses.

use blixt_api::names::{CONTROLPLANE, PEERS_CONFIG_MAP};
use blixt_kube::retry;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api,
    api::{ObjectMeta, Patch, PatchParams},
};
use tokio::sync::watch;

use super::Peers;

/// The peers that the last leader recorded.
pub(crate) async fn read(api: &Api<ConfigMap>) -> Peers {
    let found = retry("read the list of peers", || api.get_opt(PEERS_CONFIG_MAP)).await;
    let entries = found.and_then(|it| it.data).into_iter().flatten();
    entries.filter_map(|(node, address)| Some((node, address.parse().ok()?))).collect()
}

/// Records `peers` whenever they change.
pub(crate) async fn write(api: Api<ConfigMap>, mut peers: watch::Receiver<Peers>) {
    let params = PatchParams::apply(CONTROLPLANE).force();
    while peers.changed().await.is_ok() {
        let patch = Patch::Apply(config_map(&peers.borrow_and_update()));
        retry("record the peers", || api.patch(PEERS_CONFIG_MAP, &params, &patch)).await;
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
