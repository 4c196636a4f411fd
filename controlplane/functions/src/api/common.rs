//! What a Function, a Source and a Sink all have.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Opaque, Strings};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Common {
    /// The name in Pulsar. The object's by default.
    pub name: String,
    /// The Pulsar tenant. `public` by default.
    pub tenant: String,
    /// The Pulsar namespace. `default` by default.
    pub namespace: String,
    /// The Pulsar cluster. `kubernetes` by default.
    pub cluster_name: String,
    /// The class to run.
    pub class_name: String,
    /// Passed to the runner in its function details.
    pub runtime_flags: String,
    /// The container's image. The runtime's runner by default.
    pub image: String,
    /// `IfNotPresent` by default.
    pub image_pull_policy: String,
    /// The autoscaler's lower bound. By default, `replicas` when the autoscaler was made.
    pub min_replicas: Option<i32>,
    /// The autoscaler's upper bound. Without it there is no autoscaler.
    pub max_replicas: Option<i32>,
    /// The container's requests and limits.
    pub resources: Opaque,
    /// The container's mounts, of `pod.volumes`.
    pub volume_mounts: Vec<Opaque>,
    /// Keys of Secrets, by the name that the code knows them by.
    pub secrets_map: BTreeMap<String, SecretKey>,
    /// How often a message may be processed. `atleast_once` by default.
    pub processing_guarantee: Guarantee,
    /// How to reach Pulsar.
    pub pulsar: Pulsar,
    /// Runs the code with the Java runner.
    pub java: Option<Java>,
    /// Settings for the pods and their autoscaler.
    pub pod: Pod,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct SecretKey {
    /// The Secret's name.
    pub path: String,
    pub key: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
// The numbers are Pulsar's.
pub(crate) enum Guarantee {
    #[default]
    #[serde(rename = "atleast_once")]
    AtLeast = 0,
    #[serde(rename = "atmost_once")]
    AtMost = 1,
    #[serde(rename = "effectively_once")]
    Effectively = 2,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[expect(clippy::struct_field_names, reason = "the names are the API's")]
pub(crate) struct Pulsar {
    /// A ConfigMap with `brokerServiceURL` and, for downloads, `webServiceURL`.
    pub pulsar_config: String,
    /// A Secret with `clientAuthenticationPlugin` and `clientAuthenticationParameters`.
    pub auth_secret: String,
    /// A Secret with `tlsTrustCertsFilePath`, `tlsAllowInsecureConnection` and
    /// `tlsHostnameVerificationEnable`.
    pub tls_secret: String,
    /// TLS settings, which win over `tlsSecret`.
    pub tls_config: Option<Tls>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Tls {
    pub enabled: bool,
    pub allow_insecure: bool,
    pub hostname_verification: bool,
    /// The Secret with the certificate to trust.
    pub cert_secret_name: String,
    pub cert_secret_key: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Java {
    /// The JAR or NAR file in the container.
    pub jar: String,
    /// Where the file is downloaded from, if the image lacks it.
    #[serde(default)]
    pub jar_location: String,
    /// A directory of more JAR files for the class path.
    #[serde(default)]
    pub extra_dependencies_dir: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Pod {
    pub labels: Strings,
    pub annotations: Strings,
    pub node_selector: Strings,
    pub affinity: Option<Opaque>,
    pub tolerations: Vec<Opaque>,
    /// User 10000 and group 10001 by default.
    pub security_context: Option<Opaque>,
    /// 0 by default.
    pub termination_grace_period_seconds: i64,
    pub volumes: Vec<Opaque>,
    pub image_pull_secrets: Vec<Opaque>,
    pub init_containers: Vec<Opaque>,
    /// More containers, which come before the runner's.
    pub sidecars: Vec<Opaque>,
    pub service_account_name: String,
    /// More variables for the runner's container.
    pub env: Vec<Opaque>,
    /// Rules such as `AverageUtilizationCPUPercent80`, for `CPU` or `Memory` at 20, 50 or 80.
    pub builtin_autoscaler: Vec<String>,
    /// The autoscaler's metrics, where there is no built-in rule.
    pub auto_scaling_metrics: Vec<Opaque>,
    /// The autoscaler's behavior.
    pub auto_scaling_behavior: Option<Opaque>,
}
