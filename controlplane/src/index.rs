//! A many-to-many relation that can be read from both sides.

use std::collections::{BTreeMap, BTreeSet};

/// Files each member under any number of keys.
#[derive(Debug)]
pub(crate) struct Index<K, M> {
    members: BTreeMap<K, BTreeSet<M>>,
    keys: BTreeMap<M, Vec<K>>,
}

impl<K, M> Default for Index<K, M> {
    fn default() -> Self {
        Self { members: BTreeMap::new(), keys: BTreeMap::new() }
    }
}

impl<K: Ord + Clone, M: Ord + Clone> Index<K, M> {
    /// The members that are filed under `key`, in order.
    pub(crate) fn get<'a>(&'a self, key: &K) -> impl Iterator<Item = &'a M> + use<'a, K, M> {
        self.members.get(key).into_iter().flatten()
    }

    /// The keys that `member` is filed under.
    pub(crate) fn keys_of(&self, member: &M) -> &[K] {
        self.keys.get(member).map_or(&[], Vec::as_slice)
    }

    /// Files `member` under `keys`, and under no others.
    pub(crate) fn set(&mut self, member: &M, keys: impl IntoIterator<Item = K>) {
        for key in self.keys.remove(member).unwrap_or_default() {
            if let Some(members) = self.members.get_mut(&key) {
                members.remove(member);
                if members.is_empty() {
                    self.members.remove(&key);
                }
            }
        }
        let keys: Vec<K> = keys.into_iter().collect();
        for key in &keys {
            self.members.entry(key.clone()).or_default().insert(member.clone());
        }
        if !keys.is_empty() {
            self.keys.insert(member.clone(), keys);
        }
    }
}
