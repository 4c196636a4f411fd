//! The names of objects and clusters.

use std::{fmt, sync::Arc};

use derive_more::Display;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::ObjectMeta;
use serde::Serialize;

use super::Kind;

/// The cluster that Blixt runs in, or one that is registered with it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Display)]
#[display("{}", _0.as_deref().unwrap_or("local"))]
pub struct ClusterName(Option<Arc<str>>);

impl ClusterName {
    /// The cluster that Blixt runs in.
    pub const LOCAL: Self = Self(None);

    /// The cluster of this name. The local one has an empty name.
    pub fn new(name: &str) -> Self {
        Self((!name.is_empty()).then(|| name.into()))
    }

    /// Whether Blixt runs in it.
    pub fn is_local(&self) -> bool {
        self.0.is_none()
    }

    /// The name that it was made from.
    pub fn as_str(&self) -> &str {
        self.0.as_deref().unwrap_or_default()
    }
}

/// Names one object. It is displayed as `cluster/namespace/name`, without the parts that it lacks.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Id {
    /// Its kind.
    pub kind: Kind,
    /// Its cluster.
    #[serde(skip)]
    pub cluster: ClusterName,
    /// Its namespace, which is empty for a cluster-scoped kind.
    #[serde(skip_serializing_if = "str::is_empty")]
    pub namespace: Arc<str>,
    /// Its name.
    pub name: Arc<str>,
}

impl Id {
    /// An object in the local cluster.
    pub fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        let namespace = if kind.is_namespaced { namespace.into() } else { Arc::default() };
        Self { kind, cluster: ClusterName::LOCAL, namespace, name: name.into() }
    }

    /// An object in the local cluster, of a kind without namespaces.
    pub fn cluster_scoped(kind: Kind, name: &str) -> Self {
        Self::new(kind, "", name)
    }

    /// The object in the local cluster that has this metadata.
    pub fn of(kind: Kind, metadata: &ObjectMeta) -> Self {
        let namespace = metadata.namespace.as_deref().filter(|namespace| !namespace.is_empty());
        Self::new(kind, namespace.unwrap_or("default"), metadata.name.as_deref().unwrap_or(""))
    }

    /// Another object in the same namespace of the same cluster.
    #[must_use]
    pub fn sibling(&self, kind: Kind, name: &str) -> Self {
        Self { kind, name: name.into(), ..self.clone() }
    }

    /// The object with the same namespace and name in a cluster.
    #[must_use]
    pub fn in_cluster(&self, cluster: &ClusterName) -> Self {
        Self { cluster: cluster.clone(), ..self.clone() }
    }

    /// What an Event names the object by.
    pub fn reference(&self, uid: &str) -> ObjectReference {
        ObjectReference {
            api_version: Some(self.kind.resource().api_version),
            kind: Some(self.kind.to_string()),
            namespace: self.kind.is_namespaced.then(|| self.namespace.to_string()),
            name: Some(self.name.to_string()),
            uid: Some(uid.into()),
            ..ObjectReference::default()
        }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for part in [self.cluster.as_str(), &self.namespace].iter().filter(|it| !it.is_empty()) {
            write!(f, "{part}/")?;
        }
        f.write_str(&self.name)
    }
}
