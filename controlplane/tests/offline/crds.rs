//! The committed CRDs are what the types generate.

use std::{env, fs, path::Path};

use blixt_api::{AddressPool, BackendRouting, GatewayConfig, TrafficSplit, TrafficTopology};
use kube::CustomResourceExt;

const UPDATE: &str = "INSTA_UPDATE=always cargo test -p blixt-controlplane";

#[test]
fn crds_match_their_types() {
    for (folder, crd) in [
        ("crds", AddressPool::crd()),
        ("crds", GatewayConfig::crd()),
        ("traffic", TrafficSplit::crd_of_all_versions()),
        ("traffic", TrafficTopology::crd()),
        ("traffic", BackendRouting::crd()),
    ] {
        let file = format!("../deploy/{folder}/{}.yaml", crd.spec.names.plural);
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(&file);
        let yaml = serde_yaml_ng::to_string(&crd).unwrap();
        let generated = format!("# Generated from controlplane/api by `{UPDATE}`.\n{yaml}");
        if env::var("INSTA_UPDATE").is_ok_and(|mode| mode == "always") {
            fs::write(&path, &generated).unwrap();
        }
        assert!(fs::read_to_string(path).unwrap() == generated, "{file} is stale: run {UPDATE}");
    }
}
