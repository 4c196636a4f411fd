//! Kinds of object. Each is declared once, by whoever reads it.

use std::{cmp::Ordering, ptr};

use derive_more::{Deref, Display};
use kube::api::{ApiResource, GroupVersionKind, ObjectMeta};
use serde::{Serialize, Serializer};
use serde_json::Value;

use super::{ClusterName, Content, Id, Object};

/// A kind of object that can be stored.
#[derive(Clone, Copy, Display, derive_more::Debug, Deref)]
#[deref(forward)]
#[debug("{self}")]
#[display("{}", _0.name)]
pub struct Kind(pub &'static KindInfo);

/// What there is to know about a [`Kind`].
#[must_use]
pub struct KindInfo {
    /// The API group, which is empty for the core kinds.
    pub group: &'static str,
    /// The name, as in an object's `kind`.
    pub name: &'static str,
    /// The versions that Blixt reads, the preferred one first. They all have one shape.
    pub versions: &'static [&'static str],
    pub(super) is_namespaced: bool,
    pub(super) is_policy: bool,
    parse: fn(&Id, &ObjectMeta, &Value) -> Object,
}

impl KindInfo {
    /// A namespaced kind at `v1`, whose objects are stored as `T`.
    pub const fn new<T: Content>(group: &'static str, name: &'static str) -> Self {
        let parse = Object::parse::<T>;
        Self { group, name, versions: &["v1"], is_namespaced: true, is_policy: false, parse }
    }

    /// At these versions instead.
    pub const fn at(self, versions: &'static [&'static str]) -> Self {
        Self { versions, ..self }
    }

    /// Without namespaces.
    pub const fn cluster_scoped(self) -> Self {
        Self { is_namespaced: false, ..self }
    }

    /// Its objects attach to their parents, and count as a part of them. So to look for them adds
    /// no dependency to a reader of the parent, which mostly has none.
    pub const fn policy(self) -> Self {
        Self { is_policy: true, ..self }
    }
}

impl Kind {
    /// Whether a reference with this group and kind means it.
    pub fn is(self, group: &str, name: &str) -> bool {
        (self.name, self.group) == (name, group)
    }

    /// The resource, at the preferred version.
    pub fn resource(self) -> ApiResource {
        ApiResource::from_gvk(&GroupVersionKind::gvk(self.group, self.versions[0], self.name))
    }

    /// Reads an object of a cluster, giving absent fields the defaults that an API server would.
    pub fn read(self, cluster: &ClusterName, metadata: &ObjectMeta, data: &Value) -> (Id, Object) {
        let id = Id::of(self, metadata).in_cluster(cluster);
        let object = (self.parse)(&id, metadata, data);
        (id, object)
    }
}

impl Ord for Kind {
    fn cmp(&self, other: &Self) -> Ordering {
        if ptr::eq(self.0, other.0) {
            return Ordering::Equal;
        }
        (self.name, self.group).cmp(&(other.name, other.group))
    }
}

impl PartialOrd for Kind {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Kind {
    fn eq(&self, other: &Self) -> bool {
        self.is(other.group, other.name)
    }
}

impl Eq for Kind {}

impl Serialize for Kind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name)
    }
}
