//! The committed CRDs are what the types generate.

use std::{env, fs, path::Path};

use blixt_controlplane::api::{AddressPool, GatewayConfig};
use kube::CustomResourceExt;

const UPDATE: &str = "INSTA_UPDATE=always cargo test -p blixt-controlplane";

#[test]
fn crds_match_their_types() {
    for crd in [AddressPool::crd(), GatewayConfig::crd()] {
        let file = format!("../deploy/crds/{}.yaml", crd.spec.names.plural);
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(&file);
        let yaml = serde_yaml_ng::to_string(&crd).unwrap();
        let generated = format!("# Generated from controlplane/src/api by `{UPDATE}`.\n{yaml}");
        if env::var("INSTA_UPDATE").is_ok_and(|mode| mode == "always") {
            fs::write(&path, &generated).unwrap();
        }
        assert!(fs::read_to_string(path).unwrap() == generated, "{file} is stale: run {UPDATE}");
    }
}
