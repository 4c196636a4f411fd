//! `PEERS`, `PEER_MACS` and `PAGES`, and the probes that keep the first two true.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, RandomState},
    io,
    net::IpAddr,
    sync::Arc,
};

use blixt_ebpf::{
    Mac,
    choice::combine,
    peer::{Page, Peer, Probe, Signed},
    sign::Key,
};
use blixt_proto::model::Cluster;
use bytemuck::{Pod, Zeroable};

use super::{Health, Stance, election::Candidate, liveness::Liveness, reachability::Reachability};
use crate::{kernel::Maps, plan};

/// While nothing hangs on a peer, it is probed in one of this many rounds.
const LEISURE: u64 = 10;
/// How many nodes are asked to relay a probe. One may be without an agent.
const RELAYS: usize = 2;
const SILENCE: u16 = Peer::DOWN | Peer::UNREACHABLE | Peer::DEAD;

/// A probe or its answer, as it is sent.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct Message {
    pub(super) probe: Probe,
    page: Page,
}

/// What is to be sent in a round.
#[derive(Default)]
pub(super) struct Round {
    pub(super) probes: Vec<(IpAddr, Message)>,
    /// The addresses to ask the link for.
    pub(super) neighbours: Vec<IpAddr>,
    /// Whether to ask for the default gateway too.
    pub(super) asks_gateway: bool,
    /// Whether a peer has turned out to be dead.
    pub(super) has_death: bool,
}

/// Another node.
pub(crate) struct Member {
    /// Empty until a restarted agent has had its first snapshot.
    pub(crate) name: String,
    pub(crate) entry: Peer,
    pub(crate) liveness: Liveness,
    pub(crate) reachability: Reachability,
}

impl Member {
    fn new(entry: Peer) -> Self {
        Self {
            name: String::new(),
            entry,
            liveness: Liveness::new(RandomState::new().hash_one(())),
            reachability: Reachability::default(),
        }
    }

    pub(crate) fn address(&self) -> IpAddr {
        self.entry.address.into()
    }

    pub(crate) fn is_excluded(&self) -> bool {
        self.entry.flags & Peer::EXCLUDED != 0
    }

    /// Its name, or else its address.
    pub(crate) fn label(&self) -> String {
        if self.name.is_empty() { self.address().to_string() } else { self.name.clone() }
    }
}

/// What the list of peers makes of this node.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Eligible,
    /// It announces only what no other node can.
    Excluded,
    /// The list lacks it. Nobody would hear its claims, so it makes none.
    LeftOut,
}

impl Role {
    fn of(me: Option<&Member>, others: &BTreeMap<u64, Member>) -> Self {
        match me {
            Some(me) if me.is_excluded() => Self::Excluded,
            None if !others.is_empty() => Self::LeftOut,
            _ => Self::Eligible,
        }
    }
}

pub(crate) struct Peers {
    maps: Arc<Maps>,
    /// This node.
    pub(crate) id: u64,
    pub(crate) role: Role,
    pub(crate) key: Key,
    pub(crate) members: BTreeMap<u64, Member>,
    /// What `PAGES` holds, and the key that it is signed with.
    published: Option<(Stance, Key)>,
    round: u64,
    /// Whether anything that an election depends on has changed since the last.
    pub(crate) has_news: bool,
    /// The peers that have come back since the last election. They may have announced our addresses.
    pub(crate) returners: Vec<u64>,
    /// The default gateway and its uplink. If it answers, this node is not the one cut off.
    pub(crate) gateway: Option<(u32, IpAddr)>,
    /// Questions in a row that it has not answered.
    gateway_misses: u32,
}

impl Peers {
    pub(crate) fn recover(maps: Arc<Maps>, id: u64, key: Key) -> io::Result<Self> {
        let entries = maps.peers.entries()?.into_iter();
        let mut members: BTreeMap<_, _> =
            entries.map(|(id, entry)| (id, Member::new(entry))).collect();
        let me = members.remove(&id);
        note_any_down(&maps, &members)?;
        Ok(Self {
            maps,
            id,
            role: Role::of(me.as_ref(), &members),
            key,
            members,
            published: None,
            round: 0,
            has_news: true,
            returners: Vec::new(),
            gateway: None,
            gateway_misses: 0,
        })
    }

    /// Takes the control plane's list. What is known of the nodes that stay is kept.
    pub(crate) fn assign(&mut self, cluster: Cluster) -> io::Result<()> {
        let mut old = std::mem::take(&mut self.members);
        (self.key, self.has_news) = (bytemuck::cast(cluster.key.0), true);
        let mut me = None;
        self.maps.peers.remove(&self.id)?;
        for (name, peer) in cluster.peers {
            let (id, address) = (plan::node_id(&name), peer.address.into());
            let mut member = old.remove(&id).unwrap_or_else(|| Member::new(Peer::default()));
            let excluded = if peer.excluded { Peer::EXCLUDED } else { 0 };
            let entry = Peer {
                address,
                flags: member.entry.flags & !Peer::EXCLUDED | excluded,
                ..member.entry
            };
            write(&self.maps, id, &mut member.entry, entry)?;
            if id == self.id {
                me = Some(member);
            } else {
                self.members.insert(id, Member { name, ..member });
            }
        }
        self.role = Role::of(me.as_ref(), &self.members);
        for (id, gone) in old {
            self.maps.peer_macs.remove(&gone.entry.mac)?;
            self.maps.peers.remove(&id)?;
        }
        // A machine that has joined again under another name has the same MAC address.
        let mut on_link = self.members.iter().filter(|(_, member)| member.entry.ifindex != 0);
        on_link.try_for_each(|(id, member)| self.maps.peer_macs.set(&member.entry.mac, id))
    }

    /// Has the programs answer probes with `stance`.
    pub(crate) fn publish(&mut self, stance: Stance) -> io::Result<()> {
        let wanted = (stance, self.key);
        if self.published.as_ref() != Some(&wanted) {
            self.published = None;
            // The first page goes last, as that is where a reader starts.
            for page in wanted.0.to_pages(&self.key).iter().rev() {
                self.maps.pages.set(&page.index, page)?;
            }
            self.published = Some(wanted);
        }
        Ok(())
    }

    pub(crate) fn living(&self) -> Vec<Candidate<'_>> {
        let living = self.members.iter().filter(|(_, member)| member.liveness.health == Health::Up);
        living
            .map(|(id, it)| Candidate {
                id: *id,
                is_excluded: it.is_excluded(),
                stance: &it.liveness.stance,
            })
            .collect()
    }

    /// Whether there is a peer whose claims we have yet to hear.
    pub(crate) fn is_listening(&self) -> bool {
        self.members.values().any(|member| member.liveness.health == Health::Unknown)
    }

    pub(crate) fn listen_again(&mut self) {
        self.members.values_mut().for_each(|member| member.liveness.listen_again());
    }

    /// The peer that has a MAC address.
    pub(crate) fn with_mac(&self, mac: Mac) -> Option<(u64, &Member)> {
        let has_it = |it: &Member| it.entry.mac == mac || it.reachability.mac == Some(mac);
        self.members.iter().find(|(_, member)| has_it(member)).map(|(id, member)| (*id, member))
    }

    /// The names of the peers that something keeps from answering probes.
    pub(crate) fn blocked(&self) -> Vec<String> {
        let blocked = self.members.values().filter(|member| member.reachability.is_blocked());
        let mut names: Vec<_> = blocked.map(Member::label).collect();
        names.sort_unstable();
        names
    }

    /// Takes note of the hosts that have answered the link, or announced themselves.
    pub(crate) fn hear_on_link(&mut self, hosts: &BTreeMap<IpAddr, Mac>) -> io::Result<()> {
        if self.gateway.is_some_and(|(_, gateway)| hosts.contains_key(&gateway)) {
            self.gateway_misses = 0;
        }
        for (id, member) in &mut self.members {
            if let Some(mac) = hosts.get(&member.address()) {
                member.reachability.hear_on_link(*mac);
                let flags = member.entry.flags & !(Peer::UNREACHABLE | Peer::DEAD);
                let entry = Peer { flags, ..member.entry };
                write(&self.maps, *id, &mut member.entry, entry)?;
            }
        }
        Ok(())
    }

    /// The next round of probes. With `is_urgent`, every peer gets one. `link_of` gives the device on
    /// whose link an address lies.
    pub(super) fn round(
        &mut self,
        is_urgent: bool,
        link_of: impl Fn(IpAddr) -> Option<u32>,
    ) -> io::Result<Round> {
        self.round += 1;
        // When an owner falls silent, it matters whether the others have too.
        let is_failing =
            |it: &Member| !it.liveness.stance.claims.is_empty() && it.liveness.has_missed();
        let is_urgent = is_urgent || self.members.values().any(is_failing);
        let relays = self.relays();
        let has_witness = !relays.is_empty() || self.gateway.is_some() && self.gateway_misses <= 2;
        let mut round = Round::default();
        for (id, member) in &mut self.members {
            let Liveness { health, stance, .. } = &member.liveness;
            let matters = is_urgent
                || *health == Health::Unknown
                || !stance.claims.is_empty()
                || member.reachability.is_unsettled()
                || *health == Health::Up && member.entry.is_down();
            if !matters && self.round % LEISURE != id % LEISURE {
                continue;
            }
            let before = (*health, member.reachability.is_blocked());
            let is_on_link = link_of(member.address()).is_some();
            member.liveness.count_round();
            let due = member.reachability.count_round(has_witness && is_on_link);
            if member.liveness.health != before.0 {
                tracing::warn!(peer = member.label(), "a peer does not answer probes");
            }
            self.has_news |= (member.liveness.health, member.reachability.is_blocked()) != before;
            // One that never has answered may just be behind a firewall.
            if member.entry.mac != Zeroable::zeroed() {
                let flags = member.entry.flags | member.reachability.flags();
                round.has_death |= (flags ^ member.entry.flags) & Peer::DEAD != 0;
                let entry = Peer { flags, ..member.entry };
                write(&self.maps, *id, &mut member.entry, entry)?;
            }
            round.neighbours.extend((due.asks_link && is_on_link).then(|| member.address()));
            // The direct probe goes last, so that no relayed answer makes its answer look old.
            if due.relays {
                let message = question(self.id, &self.key, *id, member);
                round.probes.extend(relays.iter().map(|relay| (*relay, message)));
            }
            round.probes.push((member.address(), question(self.id, &self.key, *id, member)));
        }
        note_any_down(&self.maps, &self.members)?;
        round.asks_gateway = relays.is_empty() && !round.neighbours.is_empty();
        self.gateway_misses = self.gateway_misses.saturating_add(round.asks_gateway.into());
        Ok(round)
    }

    /// A few of the peers that answer directly, and others in each round.
    fn relays(&self) -> Vec<IpAddr> {
        let start = combine(self.id, self.round);
        let around = self.members.range(start..).chain(self.members.range(..start));
        let answering =
            around.filter(|(_, it)| it.reachability.is_answering() && it.liveness.is_answering());
        answering.map(|(_, member)| member.address()).take(RELAYS).collect()
    }

    /// Takes an answer that has come `from` a peer or a relay, if it is genuine. Returns a further
    /// probe for the same way if the peer has more to say.
    pub(super) fn hear(
        &mut self,
        Message { probe, page }: &Message,
        from: IpAddr,
        link_of: impl FnOnce(IpAddr) -> Option<u32>,
    ) -> io::Result<Option<Message>> {
        let is_genuine = (probe.kind, probe.requester) == (Probe::REPLY, self.id)
            && probe.signature == probe.expected_signature(&self.key);
        let Some(member) = self.members.get_mut(&probe.responder).filter(|_| is_genuine) else {
            return Ok(None);
        };
        if !member.liveness.hear(probe.nonce) {
            return Ok(None);
        }
        // Frames from off the link come from a router, whatever address the peer has.
        let ifindex = link_of(member.address()).unwrap_or(0);
        let disproved = if from == member.address() {
            self.has_news |= member.reachability.is_blocked();
            member.reachability.hear_directly();
            SILENCE
        } else {
            member.reachability.hear_relayed();
            Peer::DEAD
        };
        let flags = member.entry.flags & !disproved;
        let entry = Peer { ifindex, mac: probe.mac, flags, ..member.entry };
        write(&self.maps, probe.responder, &mut member.entry, entry)?;

        let before = member.liveness.summary();
        let mut has_more = false;
        if probe.is_claiming == 0 {
            member.liveness.lapse();
        } else if [page.signature, page.expected_signature(&self.key)] == [probe.page_signature; 2]
        {
            // Otherwise its agent was rewriting the page, and the next probe gets it whole.
            has_more = member.liveness.read(page);
        }
        self.has_news |= member.liveness.summary() != before;
        if before.0 != Health::Up && member.liveness.health == Health::Up {
            tracing::info!(peer = member.label(), "a peer is up");
            self.returners.extend((before.0 == Health::Down).then_some(probe.responder));
        }
        Ok(has_more.then(|| question(self.id, &self.key, probe.responder, member)))
    }
}

fn question(requester: u64, key: &Key, responder: u64, member: &mut Member) -> Message {
    let (nonce, page) = member.liveness.ask();
    let mut probe =
        Probe { kind: Probe::REQUEST, page, requester, responder, nonce, ..Probe::zeroed() };
    probe.signature = probe.expected_signature(key);
    Message { probe, page: Page::zeroed() }
}

/// Only a round takes a peer down, so it is soon enough there.
fn note_any_down(maps: &Maps, members: &BTreeMap<u64, Member>) -> io::Result<()> {
    maps.any_peer_down.set(&0, &members.values().any(|member| member.entry.is_down()).into())
}

fn write(maps: &Maps, id: u64, current: &mut Peer, new: Peer) -> io::Result<()> {
    if *current == new {
        return Ok(());
    }
    let mac_on_link = |peer: &Peer| (peer.ifindex != 0).then_some(peer.mac);
    if mac_on_link(current) != mac_on_link(&new) {
        mac_on_link(current).map(|mac| maps.peer_macs.remove(&mac)).transpose()?;
        mac_on_link(&new).map(|mac| maps.peer_macs.set(&mac, &id)).transpose()?;
    }
    maps.peers.set(&id, &new)?;
    *current = new;
    Ok(())
}
