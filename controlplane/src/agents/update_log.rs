//! Updates in encoded form, each made once however many agents get it.
//!
//! A snapshot of a large cluster takes megabytes, and a new leader sends one to every agent at once.
//! Protobuf reads messages that are laid end to end as one, so a snapshot is kept as pages. All
//! streams share them, and so do the snapshots of different generations, but for those that changed.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    net::IpAddr,
};

use blixt_proto::{
    model::{Config, Delta, Frontend},
    v1::{self, update},
};
use prost::{Message, bytes::Bytes};
use tokio::time::Instant;

/// The pages that a snapshot's listeners are spread over.
const PAGES: u64 = 128;
/// Agents that are at different generations share no delta. So one that names more listeners than
/// this, and more than a quarter of all, is sent as a snapshot.
const LARGE_DELTA: usize = 256;

/// Pieces that together are a [`v1::Update`] without its term and generation.
pub(crate) type Content = Vec<Bytes>;

/// What one generation changed. It has only names, so a stalled agent keeps no old listeners alive.
struct Entry {
    made: Instant,
    addresses: Vec<IpAddr>,
    listeners: Vec<Frontend>,
    cluster: bool,
}

#[derive(Default)]
pub(super) struct UpdateLog {
    /// The generations that some agent has yet to be sent.
    entries: BTreeMap<u64, Entry>,
    /// The ways to the newest generation that have been asked for, by where they start.
    deltas: BTreeMap<u64, Content>,
    /// All of a snapshot but its listeners. Like each page, it is absent while it is out of date.
    head: Option<Bytes>,
    pages: BTreeMap<u64, Bytes>,
}

impl UpdateLog {
    /// Notes the change that makes a new generation.
    pub(super) fn record(&mut self, generation: u64, delta: &Delta, now: Instant) {
        let entry = Entry {
            made: now,
            addresses: delta.addresses.keys().copied().collect(),
            listeners: delta.listeners.keys().copied().collect(),
            cluster: delta.cluster.is_some(),
        };
        if entry.cluster || !entry.addresses.is_empty() {
            self.head = None;
        }
        for frontend in &entry.listeners {
            self.pages.remove(&page_of(frontend));
        }
        self.deltas.clear();
        self.entries.insert(generation, entry);
    }

    /// For a change that no delta shows.
    pub(super) fn forget_head(&mut self) {
        self.head = None;
    }

    /// Forgets how to get anywhere from before this generation.
    pub(super) fn forget_until(&mut self, generation: u64) {
        self.entries = self.entries.split_off(&(generation + 1));
    }

    /// When the first change after a generation was made.
    pub(super) fn outdated_since(&self, generation: u64) -> Option<Instant> {
        Some(self.entries.get(&(generation + 1))?.made)
    }

    /// What brings an agent from an earlier generation to `config`, which is the newest.
    pub(super) fn since(&mut self, generation: u64, config: &Config) -> Content {
        if let Some(content) = self.deltas.get(&generation) {
            return content.clone();
        }
        let delta = self.fold(generation, config);
        let content = if delta.listeners.len() > LARGE_DELTA.max(config.listeners.len() / 4) {
            self.snapshot(config)
        } else {
            vec![encode(update::Content::Delta((&delta).into()))]
        };
        self.deltas.insert(generation, content.clone());
        content
    }

    fn fold(&self, generation: u64, config: &Config) -> Delta {
        let entries = || self.entries.range(generation + 1..).map(|(_, entry)| entry);
        let addresses: BTreeSet<_> = entries().flat_map(|it| &it.addresses).collect();
        let listeners: BTreeSet<_> = entries().flat_map(|it| &it.listeners).collect();
        let address = |ip: &IpAddr| (*ip, config.addresses.get(ip).cloned());
        let listener = |at: &Frontend| (*at, config.listeners.get(at).cloned());
        Delta {
            addresses: addresses.into_iter().map(address).collect(),
            listeners: listeners.into_iter().map(listener).collect(),
            cluster: entries().any(|it| it.cluster).then(|| config.cluster.clone()),
        }
    }

    /// All of `config`, which is the newest generation.
    pub(super) fn snapshot(&mut self, config: &Config) -> Content {
        self.fill_pages(config);
        let head = self.head.get_or_insert_with(|| {
            encode(update::Content::Snapshot(v1::Snapshot {
                seed: config.seed,
                addresses: config.addresses.values().map(Into::into).collect(),
                listeners: Vec::new(),
                cluster: Some((&config.cluster).into()),
                kept: config.kept.iter().map(Into::into).collect(),
            }))
        });
        let pages = self.pages.values().filter(|page| !page.is_empty());
        [&*head].into_iter().chain(pages).cloned().collect()
    }

    fn fill_pages(&mut self, config: &Config) {
        let missing = (0..PAGES).filter(|page| !self.pages.contains_key(page));
        let mut missing: BTreeMap<_, _> = missing.map(|page| (page, Vec::new())).collect();
        if missing.is_empty() {
            return;
        }
        for (frontend, listener) in &config.listeners {
            missing.entry(page_of(frontend)).and_modify(|page| page.push(&**listener));
        }
        for (page, listeners) in missing {
            let listeners: Vec<_> = listeners.into_iter().map(Into::into).collect();
            let part = (!listeners.is_empty())
                .then(|| v1::Snapshot { listeners, ..v1::Snapshot::default() });
            self.pages
                .insert(page, part.map(update::Content::Snapshot).map_or(Bytes::new(), encode));
        }
    }
}

fn page_of(frontend: &Frontend) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(frontend) % PAGES
}

fn encode(content: update::Content) -> Bytes {
    v1::Update { content: Some(content), ..v1::Update::default() }.encode_to_vec().into()
}
