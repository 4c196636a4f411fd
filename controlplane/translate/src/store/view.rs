//! Dependency tracking: a view of the store that remembers what was read.

use std::{cell::RefCell, collections::BTreeSet};

use super::{Content, Id, Kind, Ref, Store};

/// A question put to the [`Store`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lookup {
    Object(Id),
    Children(Id, Kind),
}

impl Lookup {
    pub(super) fn children(parent: Id, kind: Kind) -> Self {
        if kind.is_policy { Self::Object(parent) } else { Self::Children(parent, kind) }
    }
}

/// Reads a [`Store`] and records each look-up, also one that finds nothing. The record is exactly
/// what the reader's result depends on, so no list of dependencies is kept in step by hand.
pub struct View<'a> {
    store: &'a Store,
    lookups: RefCell<BTreeSet<Lookup>>,
}

impl<'a> View<'a> {
    /// A view that has read nothing yet.
    pub fn new(store: &'a Store) -> Self {
        Self { store, lookups: RefCell::default() }
    }

    /// One object.
    pub fn get<T: Content>(&self, id: &Id) -> Option<Ref<'a, T>> {
        self.lookups.borrow_mut().insert(Lookup::Object(id.clone()));
        self.store.get(id)
    }

    /// The children that are not being deleted, the oldest first.
    pub fn children<T: Content>(&self, parent: &Id, kind: Kind) -> Vec<Ref<'a, T>> {
        self.lookups.borrow_mut().insert(Lookup::children(parent.clone(), kind));
        let mut children: Vec<_> =
            self.store.children(parent, kind).filter(|child| !child.meta.deleting).collect();
        children.sort_by_cached_key(Ref::seniority);
        children
    }

    /// The kind, if its objects are not known. When that ends, everything is read again.
    pub(crate) fn unlisted(&self, kind: Kind) -> Option<Kind> {
        self.store.unlisted.get(&kind).copied()
    }

    /// The first kind of policy whose objects are not known.
    pub(crate) fn unlisted_policy(&self) -> Option<Kind> {
        self.store.unlisted.iter().copied().find(|kind| kind.is_policy)
    }

    pub(crate) fn into_lookups(self) -> BTreeSet<Lookup> {
        self.lookups.into_inner()
    }
}
