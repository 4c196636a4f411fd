//! What is known about who announces each address.

use std::net::IpAddr;

use super::Engine;
use crate::object::Id;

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

        let Announcement { by, last } = self.announcements.get_mut(&ip)?;
        *by = announcer;
        match by {
            Announcer::Awaited => None,
            Announcer::Nobody => last.take(),
            Announcer::Node(node) => last.replace(node.clone()).filter(|last| last != node),
        }
    }

    /// The addresses to announce of a Gateway, or of a ListenerSet's Gateway.
    pub(crate) fn announcers_of(&self, id: &Id) -> impl Iterator<Item = (IpAddr, &Announcer)> {
        let gateway = self.covering.get(id).next().unwrap_or(id);
        let addresses = self.holders.keys_of(gateway).iter();
        addresses.filter_map(|ip| Some((*ip, &self.announcements.get(ip)?.by)))
    }
}
