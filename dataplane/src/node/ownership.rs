//! Running the election for this node, and acting on its outcome.

use std::{
    collections::{BTreeMap, BTreeSet},
    io, mem,
    net::IpAddr,
};

use blixt_ebpf::Mac;

use super::{
    Node, Phase,
    claims::{Outcome, View},
};
use crate::cluster::{
    Role, Stance,
    election::{self, Candidate},
    handover::{Cause, Takeover},
};

impl Node {
    /// Whether this node needs to know at once when any other dies: as an owner, or to choose the
    /// same backends as the owner that hands it flows.
    pub(crate) fn has_stake(&self) -> bool {
        !self.claims.own.is_empty()
            || !self.claims.vacant.is_empty()
            || self.claims.awaits_claim()
            || self.settings.has_served_direct != 0
    }

    /// Whether an election is due in each of the prober's rounds.
    pub(crate) fn is_unsettled(&self) -> bool {
        let mut peers = self.peers.members.values().map(|member| &member.liveness);
        self.claims.is_unsettled()
            || peers.any(|it| it.is_failing() && !it.stance.claims.is_empty())
    }

    pub(crate) fn stance(&self) -> Stance {
        let claims = self.claims.own.iter().map(|(ip, claim)| (*ip, claim.epoch)).collect();
        Stance { links: self.wiring.links().into_iter().collect(), claims }
    }

    /// The node that announces an address, as far as this one knows.
    pub(crate) fn owner_of(&self, address: IpAddr) -> Option<String> {
        if self.addresses.is_owned(address) {
            return Some(self.name.clone());
        }
        Some(self.peers.members[&election::owner(address, self.peers.living())?.id].label())
    }

    /// Takes note of what other hosts have said by ARP and NDP, and returns it.
    pub(crate) fn hear_links(&mut self) -> io::Result<BTreeMap<IpAddr, Mac>> {
        let hosts = self.wiring.hear_links();
        for (address, mac) in &hosts {
            self.claims.hear(*address, *mac);
            self.addresses.stop_repeating(*address);
        }
        self.peers.hear_on_link(&hosts).map(|()| hosts)
    }

    /// Claims the addresses that fall to this node, and gives up those that no longer do.
    pub(crate) async fn elect(&mut self) -> io::Result<()> {
        self.run_election(false).await
    }

    /// Like [`Node::elect`], and the questions to the link have had a round's time for their answers.
    pub(crate) async fn elect_in_new_round(&mut self) -> io::Result<()> {
        self.run_election(true).await
    }

    async fn run_election(&mut self, is_new_round: bool) -> io::Result<()> {
        self.peers.has_news = false;
        let (returners, stance) = (mem::take(&mut self.peers.returners), self.stance());
        let me = Candidate {
            id: self.peers.id,
            is_excluded: self.peers.role == Role::Excluded,
            stance: &stance,
        };
        let view = View::new(me, &self.peers, self.wiring.uplink_addresses(), is_new_round);
        let is_used = |ip: IpAddr| {
            self.maps.addresses.get(&ip.into()).ok().flatten().is_some_and(|it| it.is_used != 0)
        };
        let announced = self.addresses.managed().filter(|address| address.announce);
        let announced: Vec<_> = announced.map(|address| address.ip).collect();
        let Outcome { before, moved, questions } = self.claims.update(&announced, &view, is_used);

        let after = &self.claims.own;
        let in_phase =
            |phase| after.iter().filter(move |(_, it)| it.phase == phase).map(|(ip, _)| *ip);
        let taken: Vec<_> = in_phase(Phase::Asking).filter(|ip| !before.contains_key(ip)).collect();
        let is_handed_over = taken.iter().any(|ip| view.rivals.owner(*ip).is_some());
        let cause = if is_handed_over { Cause::Handover } else { Cause::Vacancy };
        self.ask_for_flows(taken, view.rivals.all.iter().map(|peer| peer.id), cause);
        if !returners.is_empty() {
            self.ask_for_flows(
                in_phase(Phase::Settled).collect(),
                returners.iter().copied(),
                Cause::Return,
            );
        }
        // A peer that has come back may have announced and given up before this node could hear it.
        for (ip, claim) in after {
            if !returners.is_empty() || before.get(ip).is_some_and(|it| claim.has_outlasted(*it)) {
                self.addresses.announce_anew(*ip);
            }
        }
        let all = before.keys().chain(after.keys());
        let changed: BTreeSet<_> =
            all.filter(|ip| before.get(ip) != after.get(ip)).copied().chain(moved).collect();
        for address in questions {
            self.wiring.probe_for(address);
        }
        self.sync_addresses(changed).await?;
        self.report();
        self.peers.publish(self.stance())
    }

    fn ask_for_flows(
        &self,
        addresses: Vec<IpAddr>,
        nodes: impl Iterator<Item = u64>,
        cause: Cause,
    ) {
        if !addresses.is_empty() {
            let holders = nodes.filter_map(|id| Some((id, self.peers.members.get(&id)?.address())));
            let takeover =
                Takeover { addresses, holders: holders.collect(), key: self.peers.key, cause };
            // Nobody takes it only while the agent is stopping.
            let _ = self.takeovers.send(takeover);
        }
    }

    /// Moves takeovers on.
    pub(crate) async fn advance(&mut self, addresses: &[IpAddr], phase: Phase) -> io::Result<()> {
        for address in addresses {
            if let Some(claim) = self.claims.own.get_mut(address) {
                claim.phase = claim.phase.max(phase);
            }
        }
        self.sync_addresses(addresses.iter().copied().collect()).await
    }
}
