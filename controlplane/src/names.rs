//! The names that Blixt puts on objects in a cluster.

/// The `controllerName` of the GatewayClasses that Blixt serves.
pub const CONTROLLER_NAME: &str = "gateway.networking.k8s.io/blixt";
/// Keeps a Gateway or route until the agents have dropped its configuration.
pub const DATAPLANE_FINALIZER: &str = "blixt/dataplane-configuration";
/// Keeps a GatewayClass while Gateways name it. Other controllers use it on their classes too.
pub const GATEWAY_EXISTS_FINALIZER: &str = "gateway-exists-finalizer.gateway.networking.k8s.io";

/// The API group of Gateway API.
pub const GATEWAY_GROUP: &str = "gateway.networking.k8s.io";
/// The API group of AddressPool and GatewayConfig.
pub const BLIXT_GROUP: &str = "blixt.dev";
/// The annotation that gives the release of a Gateway API CRD.
pub const BUNDLE_VERSION_ANNOTATION: &str = "gateway.networking.k8s.io/bundle-version";
/// The label on a Service that a Gateway borrows its address from.
pub const OWNED_BY_GATEWAY_LABEL: &str = "blixt.gateway.networking.k8s.io/owned-by-gateway";

/// The namespace that Blixt is installed in by default.
pub const NAMESPACE: &str = "blixt-system";
/// The control plane's name as a field manager, as a reporter of Events, and on its Lease.
pub const CONTROLPLANE: &str = "blixt-controlplane";
/// The label selector for the agents' pods.
pub const AGENT_SELECTOR: &str = "app=blixt,component=dataplane";

/// The ConfigMap in which the leader records the agents' peers for its successor.
pub const PEERS_CONFIG_MAP: &str = "blixt-peers";

/// The annotation on [`CA_SECRET`] that asks for a new certificate authority.
pub const ROTATE_ANNOTATION: &str = "blixt.dev/rotate";
/// The Secret with the certificate authority, its key, and the key that agents sign with.
pub const CA_SECRET: &str = "blixt-ca";
/// The Secret with the agents' server certificate.
pub const DATAPLANE_SECRET: &str = "blixt-dataplane-tls";
/// The Secret with an administrator's client certificate.
pub const ADMIN_SECRET: &str = "blixt-admin-tls";
