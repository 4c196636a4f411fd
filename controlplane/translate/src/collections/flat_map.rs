//! A map that is made once, and takes no more memory than its entries.

use std::ops;

/// A `BTreeMap` has room for eleven entries even if it holds one, as most of a Gateway's maps do.
#[derive(Debug, PartialEq)]
pub(crate) struct FlatMap<K, V>(Box<[(K, V)]>);

impl<K: Ord, V> FlatMap<K, V> {
    pub(crate) fn get(&self, key: &K) -> Option<&V> {
        self.0.binary_search_by(|(it, _)| it.cmp(key)).ok().map(|index| &self.0[index].1)
    }

    /// The entries, in the order of their keys.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.0.iter().map(|(key, value)| (key, value))
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &K> {
        self.iter().map(|(key, _)| key)
    }
}

/// The keys must differ.
impl<K: Ord, V> FromIterator<(K, V)> for FlatMap<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let mut entries: Box<[_]> = entries.into_iter().collect();
        entries.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        Self(entries)
    }
}

impl<K: Ord, V> ops::Index<&K> for FlatMap<K, V> {
    type Output = V;

    fn index(&self, key: &K) -> &V {
        self.get(key).expect("the key is in the map")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_are_found_in_whatever_order_they_came() {
        let map: FlatMap<_, _> = [(5, 'e'), (1, 'a'), (3, 'c')].into_iter().collect();
        assert_eq!(map.keys().collect::<Vec<_>>(), [&1, &3, &5]);
        assert_eq!(
            [1, 2, 3, 5].map(|key| map.get(&key)),
            [Some(&'a'), None, Some(&'c'), Some(&'e')]
        );
    }
}
