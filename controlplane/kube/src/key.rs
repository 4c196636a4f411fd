//! The name of an object whose kind is known.

use derive_more::Display;
use kube::api::ObjectMeta;

/// Names an object of a known kind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("{namespace}{}{name}", if namespace.is_empty() { "" } else { "/" })]
pub struct Key {
    /// The object's namespace, which is empty for a cluster-scoped kind.
    pub namespace: String,
    /// The object's name.
    pub name: String,
}

impl Key {
    /// The key of the object `name` in `namespace`.
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// The key of the object with this metadata.
    pub fn of(metadata: &ObjectMeta) -> Self {
        let ObjectMeta { namespace, name, .. } = metadata;
        Self::new(namespace.clone().unwrap_or_default(), name.clone().unwrap_or_default())
    }
}
