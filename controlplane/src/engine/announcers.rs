//! What is known about who announces each address.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use super::Engine;
use crate::{
    addresses::{Conflict, Conflicts},
    object::{Id, Kind},
};

/// What the agents have found that keeps addresses from having exactly one owner.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct LinkFaults {
    /// The addresses that another host answers for, each with that host's MAC address.
    pub(crate) conflicts: BTreeMap<IpAddr, String>,
    /// The nodes that are on the link, and that some other node's probes do not reach.
    pub(crate) blocked: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Announcer {
    /// A node could announce the address, and none has said yet that it does.
    #[default]
    Awaited,
    /// No node is on the address's link.
    Nobody,
    Node(String),
}

impl Announcer {
    pub(crate) fn node(&self) -> Option<&str> {
        if let Self::Node(node) = self { Some(node) } else { None }
    }
}

#[derive(Default)]
pub(super) struct Announcement {
    by: Announcer,
    /// The last node to announce it. In a handover, that one may let go before the next reports.
    last: Option<String>,
    /// Whether a node has ever announced it, or an earlier leader has published it.
    pub(super) has_served: bool,
}

impl Engine {
    /// The addresses that a node should announce.
    pub(crate) fn announcers(&self) -> impl Iterator<Item = (IpAddr, &Announcer)> {
        self.announcements.iter().map(|(ip, it)| (*ip, &it.by))
    }

    /// Returns the node that the address has left for good, if it has.
    pub(crate) fn set_announcer(&mut self, ip: IpAddr, announcer: Announcer) -> Option<String> {
        let parents = self.holders(ip).flat_map(|gateway| self.plans[gateway].parents.keys());
        let parents: Vec<_> = parents.cloned().collect();
        self.changes.moved.extend(parents);

        let Announcement { by, last, has_served } = self.announcements.get_mut(&ip)?;
        *has_served |= announcer.node().is_some();
        *by = announcer;
        match by {
            Announcer::Awaited => None,
            Announcer::Nobody => last.take(),
            Announcer::Node(node) => last.replace(node.clone()).filter(|last| last != node),
        }
    }

    /// Takes what the agents report now. The next [`settle`](Self::settle) acts on it.
    pub(crate) fn set_faults(&mut self, faults: LinkFaults) {
        let is_announced =
            |ip: &IpAddr| self.announcements.get(ip).is_some_and(|it| it.by.node().is_some());
        let remembered = self.conflicts.iter().filter(|(ip, _)| !is_announced(ip));
        let macs = remembered.map(|(ip, it)| (ip, &it.mac)).chain(&faults.conflicts);
        let conflict = |(ip, mac): (&IpAddr, &String)| {
            let has_served = self.announcements.get(ip).is_some_and(|it| it.has_served);
            (*ip, Conflict { mac: mac.clone(), has_served })
        };
        let conflicts: Conflicts = macs.map(conflict).collect();
        if conflicts != self.conflicts {
            (self.conflicts, self.stale.allocation) = (conflicts, true);
            self.changes.objects.extend(self.store.ids(Kind::AddressPool).cloned());
        }
        let (old, is_all) = (&self.faults, faults.blocked != self.faults.blocked);
        let differs = |ip: &&IpAddr| is_all || old.conflicts.get(ip) != faults.conflicts.get(ip);
        if faults != *old {
            let gateways =
                self.announcements.keys().filter(differs).flat_map(|ip| self.holders.get(ip));
            let parents =
                gateways.filter_map(|id| self.plans.get(id)).flat_map(|it| it.parents.keys());
            self.changes.moved.extend(parents.cloned());
            self.faults = faults;
        }
    }

    /// The addresses to announce of a Gateway, or of a ListenerSet's Gateway.
    pub(crate) fn announcers_of(&self, id: &Id) -> impl Iterator<Item = (IpAddr, &Announcer)> {
        let gateway = self.covering.get(id).next().unwrap_or(id);
        let addresses = self.holders.keys_of(gateway).iter();
        addresses.filter_map(|ip| Some((*ip, &self.announcements.get(ip)?.by)))
    }
}
