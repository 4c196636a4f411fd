//! The Function Mesh controllers, and workloads for them whose runner is an echo server.

use std::fs;

use serde_json::{Value, json};

use super::{Cluster, Kind, SYSTEM, checkout, dist, manifest::Manifest};
use crate::eventually;

const GROUP: &str = "compute.functionmesh.io";
const IMAGE: &str = "localhost/stand-in:lab";

/// The user that the controllers act as.
pub const ACCOUNT: &str = "system:serviceaccount:blixt-system:blixt-functions";
/// The port on which the runner answers TCP, or UDP if its variables say so.
pub const RUNNER_PORT: u16 = 3000;

#[expect(missing_docs, reason = "the names are the APIs' own")]
impl Kind {
    pub const AUTOSCALER: Self = Self::new("autoscaling", "v2", "HorizontalPodAutoscaler");
    pub const CONFIG_MAP: Self = Self::new("", "v1", "ConfigMap");
    pub const FUNCTION: Self = Self::new(GROUP, "v1alpha1", "Function");
    pub const FUNCTION_MESH: Self = Self::new(GROUP, "v1alpha1", "FunctionMesh");
    pub const SINK: Self = Self::new(GROUP, "v1alpha1", "Sink");
    pub const SOURCE: Self = Self::new(GROUP, "v1alpha1", "Source");
    pub const STATEFUL_SET: Self = Self::new("apps", "v1", "StatefulSet");
}

impl Cluster {
    /// Applies `install-functions.yaml` as a user would, and loads the image that [`spec`] names.
    pub fn install_functions(&self) {
        self.kubectl(&["apply", "-f", &dist("install-functions.yaml")]);
        let [java, image] =
            ["java", "stand-in.tar"].map(|it| self.state.join(it).display().to_string());
        fs::copy(checkout("lab/pulsar/stand-in.sh"), &java)
            .expect("the lab's directory is writable");
        let script = checkout("scripts/image.sh").display().to_string();
        let echo =
            format!("{}/gateway-api/echo-basic", self.call(&["printenv", "BLIXT_CACHE"]).trim());
        self.call(&[&script, &image, IMAGE, "/bin/sh", &java, &echo]);
        self.call(&["load_image", &image]);
        self.kubectl(&[
            "-n",
            SYSTEM,
            "rollout",
            "status",
            "--timeout=2m",
            "deployment/blixt-functions",
        ]);
    }

    /// Waits until the Function Mesh kinds can own objects. Admission looks for new kinds twice a minute.
    pub fn await_function_kinds(&self) {
        let owners = [Kind::FUNCTION, Kind::FUNCTION_MESH, Kind::SINK, Kind::SOURCE].map(|kind| {
            let (version, kind) = (kind.resource().api_version, kind.name());
            json!({"apiVersion": version, "kind": kind, "name": "a", "uid": kind, "blockOwnerDeletion": true})
        });
        let owned = Manifest::new(Kind::SERVICE, "owned")
            .with("metadata.ownerReferences", owners)
            .with("spec.clusterIP", "None");
        let create = ["create", "--dry-run=server", "--validate=false", "--as", ACCOUNT, "-f", "-"];
        eventually("the new kinds can be owners", || {
            self.try_kubectl(&create, &json!(owned).to_string())
        });
    }
}

/// A ConfigMap for a [`spec`] to name. No broker is at its address.
pub fn pulsar_config(name: &str, broker: &str) -> Manifest {
    Manifest::new(Kind::CONFIG_MAP, name).with("data.brokerServiceURL", broker)
}

/// A spec that suits a Function, a Source and a Sink, with the [`pulsar_config`] `pulsar`.
pub fn spec(name: &str) -> Value {
    json!({
        "name": name,
        "className": "Echo",
        "image": IMAGE,
        "java": {"jar": "echo.jar"},
        "input": {"topics": ["in"]},
        "output": {"topic": "out"},
        "pulsar": {"pulsarConfig": "pulsar"},
        "resources": {
            "requests": {"cpu": "0.01", "memory": "10M"},
            "limits": {"cpu": 1, "memory": "0.1G"},
        },
        "pod": {"env": [
            {"name": "TCP_ECHO_SERVER", "value": "1"},
            {"name": "TCP_PORT", "value": RUNNER_PORT.to_string()},
        ]},
    })
}

/// A Function, Source or Sink with that [`spec`].
pub fn component(kind: Kind, name: &str) -> Manifest {
    Manifest::new(kind, name).with("spec", spec(name))
}
