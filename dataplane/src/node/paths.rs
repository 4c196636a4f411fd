//! `BACKENDS`, and this node's path to each endpoint's address.

use std::{
    collections::{BTreeSet, HashMap, hash_map::Entry},
    io,
    net::IpAddr,
    sync::Arc,
};

use blixt_ebpf::config::{Backend, Path};

use super::Wiring;
use crate::{
    kernel::Maps,
    network::Changes,
    plan::{self, Plan, Target},
};

pub(super) struct Paths {
    maps: Arc<Maps>,
    known: HashMap<IpAddr, Known>,
}

struct Known {
    path: Path,
    /// The entries in `BACKENDS` that hold it.
    backends: Vec<u64>,
}

impl Paths {
    pub(super) fn recover(maps: Arc<Maps>) -> io::Result<Self> {
        let mut known = HashMap::new();
        for (key, Backend { address, path, .. }) in maps.backends.entries()? {
            let entry = known.entry(address.into()).or_insert(Known { path, backends: Vec::new() });
            entry.backends.push(key);
            // An agent stopped while it rewrote them, so the next refresh has to.
            if entry.path != path {
                entry.path.ifindex = u32::MAX;
            }
        }
        Ok(Self { maps, known })
    }

    /// The devices that lead to backends.
    pub(super) fn devices(&self) -> BTreeSet<u32> {
        self.known.values().map(|known| known.path.ifindex).collect()
    }

    /// Writes the backends of `plan` that `old` lacks, or holds otherwise.
    pub(super) async fn add(
        &mut self,
        plan: &Plan,
        old: Option<&Plan>,
        wiring: &mut Wiring,
    ) -> io::Result<()> {
        let blixt_ebpf::config::Listener { id: listener, idle, .. } = plan.listener;
        let old = old.filter(|old| old.listener.idle == idle);
        for (key, target @ &Target { address: endpoint, node }) in &plan.backends {
            if old.is_some_and(|old| old.backends.get(key) == Some(target)) {
                continue;
            }
            let known = match self.known.entry(endpoint.ip()) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => entry.insert(Known {
                    path: wiring.open_path(endpoint.ip()).await,
                    backends: Vec::new(),
                }),
            };
            let (address, port) = plan::split(endpoint);
            let path = known.path;
            self.maps
                .backends
                .set(key, &Backend { path, listener, idle, port, padding: 0, address, node })?;
            if !known.backends.contains(key) {
                known.backends.push(*key);
            }
        }
        Ok(())
    }

    /// Removes backends, which ends their flows.
    pub(super) fn remove(&mut self, backends: &[(u64, IpAddr)]) -> io::Result<()> {
        for (key, address) in backends {
            self.maps.backends.remove(key)?;
            if let Entry::Occupied(mut entry) = self.known.entry(*address) {
                entry.get_mut().backends.retain(|other| other != key);
                if entry.get().backends.is_empty() {
                    entry.remove();
                }
            }
        }
        Ok(())
    }

    /// Asks again for the paths that may have changed.
    pub(super) async fn refresh(
        &mut self,
        changes: &Changes,
        wiring: &mut Wiring,
    ) -> io::Result<()> {
        for (address, known) in &mut self.known {
            if !changes.affect(*address, &known.path) {
                continue;
            }
            let path = wiring.open_path(*address).await;
            if path == known.path {
                continue;
            }
            for key in &known.backends {
                if let Some(backend) = self.maps.backends.get(key)? {
                    self.maps.backends.set(key, &Backend { path, ..backend })?;
                }
            }
            known.path = path;
        }
        Ok(())
    }
}
