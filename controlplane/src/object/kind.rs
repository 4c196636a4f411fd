use std::fmt;

use serde::Serialize;

use crate::names::{BLIXT_GROUP, GATEWAY_GROUP};

/// A kind of object that the control plane reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[allow(missing_docs, reason = "the variants are Kubernetes' names")]
pub enum Kind {
    CustomResourceDefinition,
    Namespace,
    Node,
    Service,
    EndpointSlice,
    AddressPool,
    GatewayConfig,
    GatewayClass,
    Gateway,
    ListenerSet,
    ReferenceGrant,
    #[serde(rename = "TCPRoute")]
    TcpRoute,
    #[serde(rename = "UDPRoute")]
    UdpRoute,
}

impl Kind {
    /// The kinds that every cluster serves.
    pub const BUILT_IN: [Self; 4] =
        [Self::Namespace, Self::Node, Self::Service, Self::EndpointSlice];

    /// The kinds that a cluster serves once it has their CRDs.
    pub const CUSTOM: [Self; 8] = [
        Self::AddressPool,
        Self::GatewayConfig,
        Self::GatewayClass,
        Self::Gateway,
        Self::ListenerSet,
        Self::ReferenceGrant,
        Self::TcpRoute,
        Self::UdpRoute,
    ];

    /// The kind with this group and name.
    pub fn find(group: &str, name: &str) -> Option<Self> {
        let mut all =
            Self::BUILT_IN.into_iter().chain(Self::CUSTOM).chain([Self::CustomResourceDefinition]);
        all.find(|kind| kind.group() == group && kind.name() == name)
    }

    /// The name, as in an object's `kind`.
    pub fn name(self) -> &'static str {
        match self {
            Self::CustomResourceDefinition => "CustomResourceDefinition",
            Self::Namespace => "Namespace",
            Self::Node => "Node",
            Self::Service => "Service",
            Self::EndpointSlice => "EndpointSlice",
            Self::AddressPool => "AddressPool",
            Self::GatewayConfig => "GatewayConfig",
            Self::GatewayClass => "GatewayClass",
            Self::Gateway => "Gateway",
            Self::ListenerSet => "ListenerSet",
            Self::ReferenceGrant => "ReferenceGrant",
            Self::TcpRoute => "TCPRoute",
            Self::UdpRoute => "UDPRoute",
        }
    }

    /// The name of the resource, as in URLs and roles.
    pub fn plural(self) -> String {
        let ending = if self == Self::GatewayClass { "es" } else { "s" };
        self.name().to_lowercase() + ending
    }

    /// The API group, which is empty for the core kinds.
    pub fn group(self) -> &'static str {
        match self {
            Self::Namespace | Self::Node | Self::Service => "",
            Self::CustomResourceDefinition => "apiextensions.k8s.io",
            Self::EndpointSlice => "discovery.k8s.io",
            Self::AddressPool | Self::GatewayConfig => BLIXT_GROUP,
            _ => GATEWAY_GROUP,
        }
    }

    /// The versions that Blixt reads, the preferred one first. They all have one shape.
    pub fn versions(self) -> &'static [&'static str] {
        match self {
            Self::AddressPool | Self::GatewayConfig => &["v1alpha1"],
            Self::GatewayClass | Self::Gateway | Self::ReferenceGrant => &["v1", "v1beta1"],
            Self::TcpRoute | Self::UdpRoute => &["v1", "v1alpha2"],
            _ => &["v1"],
        }
    }

    /// Whether its objects live in namespaces.
    pub fn is_namespaced(self) -> bool {
        !matches!(
            self,
            Self::CustomResourceDefinition
                | Self::Namespace
                | Self::Node
                | Self::AddressPool
                | Self::GatewayClass
        )
    }

    /// Whether Blixt writes status on its objects.
    pub(crate) fn has_status(self) -> bool {
        Self::CUSTOM.contains(&self) && self != Self::ReferenceGrant
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
