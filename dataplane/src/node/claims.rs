//! The addresses that this node claims, and how they are won and lost.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    net::IpAddr,
    time::{Duration, Instant, SystemTime},
};

use blixt_ebpf::Mac;

use crate::cluster::{
    Health, Inquiry, Peers, Role,
    election::{self, Candidate, Decision, PROVISIONAL, Rivals},
};

/// A node waits this long for each node before it, whose agent may be away, to claim an address.
const TURN: Duration = Duration::from_millis(250);
/// For an address that nobody has had, there is no hurry, and the others may not know of it yet.
const FIRST_TURN: Duration = Duration::from_secs(2);
/// It waits no longer than for this many.
const MOST_TURNS: u32 = 8;
/// It starts to ask the link this long before its turn, so as to have the answer by then.
const LEAD: Duration = Duration::from_millis(200);
/// Rounds between questions about an address that a host has, for the node that is first in line.
const PAUSE: u32 = 10;
/// A peer that answers for an address this often has not just been slow to say so, or to give it up.
const PERSISTENT: u32 = 3;

/// How far a takeover has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    /// The node is asking the others for the address's flows, and does not announce yet.
    Asking,
    /// It announces, while some have yet to answer.
    Recovering,
    Settled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Claim {
    pub(super) epoch: u32,
    pub(super) phase: Phase,
    /// Whether a peer claims the address too, with less right.
    is_contested: bool,
    /// Whether another host has been heard to have it, and has not fallen silent since.
    is_challenged: bool,
}

impl Claim {
    fn new(epoch: u32, phase: Phase) -> Self {
        Self { epoch, phase, is_contested: false, is_challenged: false }
    }

    /// Whether clients may have heard another host last, which has lost or gone since `before`. One
    /// that is only heard on the link may be a peer that has won, so it is not talked over.
    pub(super) fn has_outlasted(self, before: Self) -> bool {
        self.is_contested != before.is_contested || before.is_challenged && !self.is_challenged
    }
}

/// Whose an address is, as far as this node knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    /// The link has yet to tell, or its owner has just gone.
    Unknown,
    /// A node announces it, or none could.
    Blixts,
    /// Another host answers for it, and no node does.
    Foreign,
    /// This node's uplink has it.
    Stacks,
}

#[derive(Default)]
pub(crate) struct Claims {
    pub(super) own: BTreeMap<IpAddr, Claim>,
    /// Addresses that this node could take, and since when.
    pub(super) vacant: BTreeMap<IpAddr, Instant>,
    /// Addresses that have been seen with an owner.
    placed: BTreeSet<IpAddr>,
    /// The highest epoch heard of.
    highest: u32,
    /// The addresses that the link is being asked about.
    inquiries: BTreeMap<IpAddr, Inquiry>,
    /// Those of them that a host has which is no rival in the election.
    pub(crate) conflicts: BTreeMap<IpAddr, Mac>,
    standings: BTreeMap<IpAddr, Standing>,
}

/// What an update leaves to be done.
pub(super) struct Outcome {
    /// The claims as they were.
    pub(super) before: BTreeMap<IpAddr, Claim>,
    /// The addresses whose [`Standing`] has changed.
    pub(super) moved: Vec<IpAddr>,
    /// The addresses to ask the link about.
    pub(super) questions: Vec<IpAddr>,
}

/// The state of one update.
struct Update<'a> {
    view: &'a View<'a>,
    inquiries: BTreeMap<IpAddr, Inquiry>,
    questions: Vec<IpAddr>,
}

impl Update<'_> {
    /// Starts an address's inquiry, or moves it on.
    fn inquire(&mut self, address: IpAddr, rank: usize) -> Inquiry {
        let old = self.inquiries.remove(&address);
        let is_due = old.is_none() || self.view.is_new_round;
        let pause = PAUSE.saturating_mul(u32::try_from(rank + 1).unwrap_or(u32::MAX));
        let mut inquiry = old.unwrap_or_default();
        if is_due && inquiry.count_round(pause) {
            self.questions.push(address);
        }
        inquiry
    }
}

impl Claims {
    /// The link is asked about each, as another host may have come while no agent listened.
    pub(super) fn recover(epochs: impl Iterator<Item = (IpAddr, u32)>) -> Self {
        let claim = |(ip, epoch)| (ip, Claim::new(epoch, Phase::Settled));
        let own: BTreeMap<_, _> = epochs.map(claim).collect();
        let inquiries = own.keys().map(|ip| (*ip, Inquiry::default())).collect();
        Self { own, inquiries, ..Self::default() }
    }

    pub(super) fn get(&self, address: IpAddr) -> Option<&Claim> {
        self.own.get(&address)
    }

    pub(super) fn standing(&self, address: IpAddr) -> Standing {
        self.standings.get(&address).copied().unwrap_or(Standing::Unknown)
    }

    /// Whether a peer's claim may come at any moment, and this node should hear of it at once.
    pub(super) fn awaits_claim(&self) -> bool {
        self.standings.values().any(|standing| *standing == Standing::Unknown)
    }

    /// Whether time alone, or a client's packet, may change something.
    pub(super) fn is_unsettled(&self) -> bool {
        !self.vacant.is_empty()
            || !self.inquiries.is_empty()
            || self.own.values().any(|claim| claim.epoch == PROVISIONAL)
    }

    /// Whether this node is about to take an address, unless a host answers for it.
    pub(crate) fn awaits_link(&self) -> bool {
        self.vacant.keys().any(|ip| self.inquiries.get(ip).is_some_and(|it| it.holder.is_none()))
    }

    /// Notes that another host has answered for an address, or announced it.
    pub(super) fn hear(&mut self, address: IpAddr, host: Mac) {
        if self.own.contains_key(&address) || self.inquiries.contains_key(&address) {
            self.inquiries.entry(address).or_default().hear(host);
        }
    }

    /// Decides on each address.
    pub(super) fn update(
        &mut self,
        addresses: &[IpAddr],
        view: &View,
        is_used: impl Fn(IpAddr) -> bool,
    ) -> Outcome {
        let epochs = view.rivals.all.iter().flat_map(|peer| peer.stance.claims.values());
        self.highest = epochs.copied().fold(self.highest, u32::max);
        let (before, was_vacant) = (mem::take(&mut self.own), mem::take(&mut self.vacant));
        let was_placed = mem::take(&mut self.placed);
        let mut update =
            Update { view, inquiries: mem::take(&mut self.inquiries), questions: Vec::new() };
        self.conflicts.clear();
        for &address in addresses.iter().filter(|_| view.peers.role != Role::LeftOut) {
            if was_placed.contains(&address) || view.rivals.owner(address).is_some() {
                self.placed.insert(address);
            }
            if let Some(mac) = view.own_addresses.get(&address) {
                self.conflicts.insert(address, *mac);
                continue;
            }
            match election::decide(address, view.me, &view.rivals) {
                Decision::Leave if view.is_heir(address) => {
                    self.inquiries.insert(address, update.inquire(address, 0));
                }
                Decision::Leave => {}
                Decision::Keep { is_contested } => {
                    let mut claim = Claim { is_contested, ..before[&address] };
                    if claim.epoch == PROVISIONAL && is_used(address) {
                        claim.epoch = self.next_epoch();
                    }
                    self.keep(address, claim, &mut update);
                }
                Decision::Contend { rank } => {
                    let since = was_vacant.get(&address).filter(|_| !view.is_listening);
                    let since = since.copied().unwrap_or_else(Instant::now);
                    self.contend(address, rank + view.silent_betters(address), since, &mut update);
                }
            }
        }
        let conflict =
            |(ip, inquiry): (&IpAddr, &Inquiry)| Some((*ip, view.stranger(*ip, inquiry)?));
        self.conflicts.extend(self.inquiries.iter().filter_map(conflict));
        let standings = addresses.iter().map(|ip| (*ip, self.judge(*ip, view))).collect();
        let old = mem::replace(&mut self.standings, standings);
        let moved = addresses.iter().copied().filter(|ip| old.get(ip) != self.standings.get(ip));
        Outcome { before, moved: moved.collect(), questions: update.questions }
    }

    fn judge(&self, address: IpAddr, view: &View) -> Standing {
        let holder = self.inquiries.get(&address).and_then(|it| view.peers.with_mac(it.holder?));
        let is_unheard = holder.is_some_and(|(_, peer)| peer.liveness.health == Health::Down);
        let is_off_every_link = || {
            let mut nodes = view.rivals.all.iter().chain([&view.me]);
            !view.is_listening && !nodes.any(|node| node.stance.is_on_link(address))
        };
        if view.own_addresses.contains_key(&address) {
            Standing::Stacks
        } else if self.own.contains_key(&address) || view.rivals.owner(address).is_some() {
            Standing::Blixts
        } else if self.conflicts.contains_key(&address) {
            Standing::Foreign
        } else if is_unheard || view.peers.role == Role::LeftOut || is_off_every_link() {
            Standing::Blixts
        } else {
            Standing::Unknown
        }
    }

    /// Keeps a claim, unless a peer whose probes are blocked has the address too. The worse of the two
    /// then gives it up. So does the better if the other does not, as when only one hears the other.
    ///
    /// Against any other host the address is defended, or a stray one could cut every flow.
    fn keep(&mut self, address: IpAddr, mut claim: Claim, update: &mut Update) {
        let view = update.view;
        if view.has_blocked_peer || update.inquiries.contains_key(&address) {
            let inquiry = update.inquire(address, 0);
            let peer = inquiry.holder.and_then(|mac| view.peers.with_mac(mac));
            let must_yield = peer.is_some_and(|(id, peer)| {
                let is_better = view.is_better(address, id, peer.is_excluded());
                let patience = if is_better { 1 } else { PERSISTENT };
                peer.liveness.health == Health::Down
                    && peer.reachability.is_only_on_link()
                    && inquiry.answers >= patience
            });
            claim.is_challenged = inquiry.holder.is_some();
            if view.has_blocked_peer || !inquiry.is_free {
                self.inquiries.insert(address, inquiry);
            }
            if must_yield {
                return;
            }
        }
        self.own.insert(address, claim);
    }

    fn contend(&mut self, address: IpAddr, rank: usize, since: Instant, update: &mut Update) {
        let view = update.view;
        let turns = u32::try_from(rank).map_or(MOST_TURNS, |rank| rank.min(MOST_TURNS));
        let turn = if self.placed.contains(&address) { TURN } else { FIRST_TURN };
        let wait = (turn * turns).saturating_sub(since.elapsed());
        // An owner that hands over is heard, so this node is not the one cut off.
        let is_handed_over = view.rivals.owner(address).is_some();
        let inquiry = (!is_handed_over && !view.is_listening && wait <= LEAD)
            .then(|| update.inquire(address, rank));
        let is_free = is_handed_over || inquiry.as_ref().is_some_and(|it| it.is_free);
        if view.is_listening || !wait.is_zero() || !is_free {
            self.vacant.insert(address, since);
            self.inquiries.extend(inquiry.map(|inquiry| (address, inquiry)));
            return;
        }
        let epoch =
            if view.has_majority || is_handed_over { self.next_epoch() } else { PROVISIONAL };
        let phase = if view.rivals.all.is_empty() { Phase::Settled } else { Phase::Asking };
        self.own.insert(address, Claim::new(epoch, phase));
    }

    /// An epoch above those heard of. The clock also puts it above those of a node that died before
    /// this agent could hear it.
    fn next_epoch(&self) -> u32 {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        self.highest.saturating_add(1).max(now.try_into().unwrap_or(0))
    }
}

/// The cluster as this node sees it.
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub(super) struct View<'a> {
    me: Candidate<'a>,
    pub(super) rivals: Rivals<'a>,
    peers: &'a Peers,
    /// The addresses of this node's uplinks.
    own_addresses: BTreeMap<IpAddr, Mac>,
    /// Whether the prober has begun a round since the last election.
    is_new_round: bool,
    /// Whether some peer's claims are yet to be heard.
    is_listening: bool,
    /// Whether it hears enough of the nodes to be sure that it is not the one cut off.
    has_majority: bool,
    /// Whether a peer may claim addresses unheard.
    has_blocked_peer: bool,
}

impl<'a> View<'a> {
    pub(super) fn new(
        me: Candidate<'a>,
        peers: &'a Peers,
        own_addresses: BTreeMap<IpAddr, Mac>,
        is_new_round: bool,
    ) -> Self {
        let answering = peers.members.values().filter(|it| it.liveness.is_answering()).count();
        Self {
            me,
            peers,
            own_addresses,
            is_new_round,
            rivals: Rivals::new(peers.living()),
            is_listening: peers.is_listening(),
            has_majority: 2 * (answering + 1) > peers.members.len() + 1,
            has_blocked_peer: peers.members.values().any(|it| it.reachability.is_blocked()),
        }
    }

    /// Whether an address's owner is about to be down, and this node will then be first in line.
    fn is_heir(&self, address: IpAddr) -> bool {
        let is_failing = |peer: &Candidate| self.peers.members[&peer.id].liveness.is_failing();
        let others = self.rivals.all.iter().copied().filter(|peer| !is_failing(peer));
        self.rivals.owner(address).is_some_and(|owner| is_failing(&owner))
            && self.me.stance.is_on_link(address)
            && election::rank(address, self.me, others) == 0
    }

    fn is_better(&self, address: IpAddr, peer: u64, is_excluded: bool) -> bool {
        election::merit(address, peer, is_excluded)
            > election::merit(address, self.me.id, self.me.is_excluded)
    }

    /// How many peers come before this node that are on the link, and cannot be heard.
    fn silent_betters(&self, address: IpAddr) -> usize {
        let silent = (self.peers.members.iter()).filter(|(_, it)| {
            it.liveness.health == Health::Down && it.reachability.is_only_on_link()
        });
        silent.filter(|(id, it)| self.is_better(address, **id, it.is_excluded())).count()
    }

    /// The host that has an address, unless that may be a peer's claim. Other software on a peer can
    /// have it too.
    fn stranger(&self, address: IpAddr, inquiry: &Inquiry) -> Option<Mac> {
        let mac = inquiry.holder.filter(|_| inquiry.answers > 0)?;
        let is_strange = self.peers.with_mac(mac).is_none_or(|(_, peer)| {
            peer.liveness.health == Health::Up
                && !peer.liveness.stance.claims.contains_key(&address)
                && inquiry.answers >= PERSISTENT
        });
        is_strange.then_some(mac)
    }
}
