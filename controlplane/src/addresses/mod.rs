//! Shares addresses out among Gateways. It is a pure function of their claims, the pools and the
//! previous outcome, and applying it to its own outcome changes nothing.
//!
//! The order of the passes is the policy: live addresses stay where they are, then explicit
//! requests are granted, and only then are free addresses handed out. ListenerSets come last,
//! and get the ports that are left, so that none can cost a Gateway its address.

mod ledger;
mod loan;
mod pool;
mod supply;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use jiff::Timestamp;

use self::{ledger::Ledger, pool::Family, supply::Supply};
pub(crate) use self::{
    loan::{Loan, Manifests, loan},
    pool::Pool,
    supply::PoolUse,
};
use crate::{
    object::Id,
    status::{Condition, ConditionType::Programmed, Reason},
    store::Store,
    translate::Port,
};

/// What a Gateway asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Claim {
    /// A Gateway that is not accepted keeps what it has, so that a typo costs it no address, and
    /// gets nothing new.
    pub(crate) active: bool,
    /// Its `spec.addresses`, with `None` for "any".
    pub(crate) requests: Vec<Option<IpAddr>>,
    /// Those of its own listeners.
    pub(crate) ports: BTreeSet<Port>,
    /// Those that its ListenerSets add, each with its set's seniority.
    pub(crate) set_ports: BTreeMap<Port, (Timestamp, String)>,
    pub(crate) pool: Option<String>,
    /// What a provider has put on its LoadBalancer Service.
    pub(crate) offered: Vec<IpAddr>,
}

impl Claim {
    /// Whether the Gateway asks for this very address, or is offered it.
    pub(crate) fn names(&self, ip: IpAddr) -> bool {
        self.requests.contains(&Some(ip)) || self.offered.contains(&ip)
    }
}

/// Where an address came from, and so who announces it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Source {
    /// A pool, and one of the nodes.
    Announced,
    /// A pool with `announce: false`.
    Routed,
    /// A LoadBalancer Service, and its provider.
    Borrowed,
}

/// What a Gateway has.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Assignment {
    pub(crate) addresses: BTreeMap<IpAddr, Source>,
    /// The ports that it had them for.
    pub(crate) ports: BTreeSet<Port>,
    /// The ports of its ListenerSets that another Gateway has on one of the addresses.
    pub(crate) lost_ports: BTreeSet<Port>,
    /// The addresses that it has only because they are live.
    pub(crate) strays: Vec<IpAddr>,
    /// It needs a LoadBalancer Service.
    pub(crate) borrows: bool,
    /// That Service's provider has offered an address that cannot be served, such as a node's.
    pub(crate) is_offered_a_node: bool,
    /// The Programmed condition, if part of the claim was not met.
    pub(crate) unmet: Option<Condition>,
}

#[derive(Debug, Default)]
pub(crate) struct Allocation {
    pub(crate) gateways: BTreeMap<Id, Assignment>,
    pub(crate) pools: BTreeMap<Id, PoolUse>,
}

/// An address that a host outside Blixt has been found to answer for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Conflict {
    pub(crate) mac: String,
    /// Whether clients may know the address as a Gateway's, which then keeps it.
    pub(crate) has_served: bool,
}

pub(crate) type Conflicts = BTreeMap<IpAddr, Conflict>;

/// `claims` are in order of seniority, and `held` tells what a Gateway has had so far.
pub(crate) fn allocate<'a>(
    store: &Store,
    claims: &[(&Id, &Claim)],
    conflicts: &Conflicts,
    held: impl Fn(&Id) -> Option<&'a Assignment>,
) -> Allocation {
    let mut supply = Supply::new(store, conflicts);
    let mut ledger = Ledger::new(store);
    let mut claimants: Vec<_> = claims
        .iter()
        .map(|&(id, claim)| Claimant {
            id,
            claim,
            has: Assignment::default(),
            given_up: Vec::new(),
        })
        .collect();

    let mut holders: Vec<_> =
        claimants.iter_mut().filter_map(|it| Some((held(it.id)?, it))).collect();
    // Of two Gateways on one address, the one that grew into the other's port has to go.
    holders.sort_by_key(|(held, it)| !it.claim.ports.is_subset(&held.ports));
    for (held, claimant) in holders {
        claimant.keep(held, &supply, &mut ledger);
    }
    for claimant in &mut claimants {
        claimant.borrow(&supply, &mut ledger);
    }
    claimants.iter_mut().filter(|it| it.draws()).for_each(|it| it.request(&supply, &mut ledger));
    claimants.iter_mut().filter(|it| it.draws()).for_each(|it| it.fill(&mut supply, &mut ledger));
    admit_sets(&mut claimants, &mut ledger);

    let gateways = claimants.into_iter().map(|it| (it.id.clone(), it.finish(&supply)));
    Allocation { gateways: gateways.collect(), pools: supply.usage(&ledger) }
}

/// Whether any pool contains the address.
pub(crate) fn is_pooled(store: &Store, ip: IpAddr) -> bool {
    Supply::new(store, &Conflicts::new()).source(ip).is_some()
}

/// Gives each port that is still free to the oldest ListenerSet that asks for it.
fn admit_sets(claimants: &mut [Claimant<'_>], ledger: &mut Ledger<'_>) {
    let mut queue = BTreeSet::new();
    for (index, Claimant { claim, .. }) in claimants.iter().enumerate() {
        queue.extend(claim.set_ports.iter().map(|(port, set)| (set, *port, index)));
    }
    for (_, port, index) in queue {
        let has = &mut claimants[index].has;
        if !ledger.add_port(&has.addresses, port) {
            has.lost_ports.insert(port);
        }
    }
}

fn unusable(ip: IpAddr, why: &str) -> Condition {
    Programmed.fails(Reason::AddressNotUsable, format!("{ip} {why}"))
}

fn unassigned(why: impl Into<String>) -> Condition {
    Programmed.fails(Reason::AddressNotAssigned, why)
}

struct Claimant<'a> {
    id: &'a Id,
    claim: &'a Claim,
    has: Assignment,
    /// The addresses that it had drawn, and that have turned out to be other hosts'.
    given_up: Vec<IpAddr>,
}

impl<'a> Claimant<'a> {
    fn draws(&self) -> bool {
        self.claim.active && !self.has.borrows
    }

    fn asked_for(&self, ip: IpAddr) -> bool {
        self.claim.requests.contains(&Some(ip))
    }

    /// The explicit requests that are not yet granted.
    fn missing(&self) -> Vec<IpAddr> {
        let requested = self.claim.requests.iter().flatten().copied();
        requested.filter(|ip| !self.has.addresses.contains_key(ip)).collect()
    }

    /// How many entries without a value still lack an address.
    fn blanks(&self) -> usize {
        let entries = self.claim.requests.iter().filter(|it| it.is_none()).count();
        entries.saturating_sub(self.has.addresses.keys().filter(|ip| !self.asked_for(**ip)).count())
    }

    fn count(&self, family: Family) -> usize {
        self.has.addresses.keys().filter(|ip| Family::of(**ip) == family).count()
    }

    fn wants(&self, ip: IpAddr) -> bool {
        if self.claim.requests.is_empty() {
            return self.count(Family::of(ip)) == 0;
        }
        self.asked_for(ip) || self.blanks() > 0
    }

    fn take(
        &mut self,
        ip: IpAddr,
        source: Source,
        ledger: &mut Ledger<'a>,
    ) -> Result<(), Condition> {
        let source = ledger.enter(ip, source, self.id, &self.claim.ports)?;
        self.has.addresses.insert(ip, source);
        Ok(())
    }

    fn note(&mut self, outcome: Result<(), Condition>) {
        self.has.unmet = self.has.unmet.take().or(outcome.err());
    }

    fn keep(&mut self, held: &Assignment, supply: &Supply<'_>, ledger: &mut Ledger<'a>) {
        for (&ip, &source) in &held.addresses {
            let source = match source {
                Source::Borrowed if !self.claim.offered.contains(&ip) => continue,
                Source::Borrowed => source,
                Source::Announced | Source::Routed => supply.source(ip).unwrap_or(source),
            };
            let is_drawn = self.claim.active && source == Source::Announced && !self.asked_for(ip);
            if is_drawn && supply.conflicts.get(&ip).is_some_and(|it| !it.has_served) {
                self.given_up.push(ip);
            } else if !self.claim.active || self.wants(ip) {
                // The later passes ask again or find another, and report the failure if need be.
                self.take(ip, source, ledger).ok();
            }
        }
    }

    /// A Gateway borrows while the cluster has no pool, and after that for as long as it has an
    /// address of its provider's.
    fn borrow(&mut self, supply: &Supply<'_>, ledger: &mut Ledger<'a>) {
        let Claim { active, pool, offered, .. } = self.claim;
        if self.has.addresses.values().any(|source| *source != Source::Borrowed) {
            return;
        }
        let must = supply.is_empty() && pool.is_none();
        if !active {
            self.has.borrows = must || offered.iter().any(|ip| ledger.can_serve(*ip));
            return;
        }
        self.has.is_offered_a_node = offered.iter().any(|ip| !ledger.can_serve(*ip));
        let outcome = self.take_offers(ledger);
        self.has.borrows = must || !self.has.addresses.is_empty();
        if self.has.borrows {
            // A live address stays, so a pool alone does nothing for a Gateway that has one.
            let remedy = if offered.is_empty() {
                "Create an AddressPool, or install a provider such as MetalLB"
            } else if self.has.addresses.is_empty() {
                "Create an AddressPool with unused addresses on the nodes' link"
            } else {
                "To move to an AddressPool, create one and then delete the Gateway's LoadBalancer \
                 Service"
            };
            let advise = |it: Condition| format!("{}. {remedy}", it.message);
            self.note(outcome.map_err(|it| Programmed.fails(it.reason, advise(it))));
        }
    }

    /// Takes what it can use of the provider's addresses, and tells the first thing that is amiss.
    fn take_offers(&mut self, ledger: &mut Ledger<'a>) -> Result<(), Condition> {
        let mut outcome = Ok(());
        for &ip in &self.claim.offered {
            if !self.has.addresses.contains_key(&ip) && self.wants(ip) {
                outcome = outcome.and(self.take(ip, Source::Borrowed, ledger));
            }
        }
        outcome.map_err(|refusal| {
            let cause = format!("The LoadBalancer provider's address {}", refusal.message);
            Programmed.fails(refusal.reason, cause)
        })?;
        match self.missing().first() {
            _ if self.claim.offered.is_empty() => Err(unassigned(
                "There is no AddressPool, and no provider has given the Gateway's LoadBalancer \
                 Service an address",
            )),
            Some(&ip) => {
                Err(unusable(ip, "is not the address that the LoadBalancer provider gave"))
            }
            None if self.blanks() > 0 => {
                Err(unassigned("The LoadBalancer provider gave too few addresses"))
            }
            None => Ok(()),
        }
    }

    fn request(&mut self, supply: &Supply<'_>, ledger: &mut Ledger<'a>) {
        for ip in BTreeSet::from_iter(self.missing()) {
            let granted = supply.grant(ip, self.id, self.claim, ledger);
            let outcome = granted.and_then(|source| self.take(ip, source, ledger));
            self.note(outcome);
        }
    }

    /// Without `spec.addresses` a Gateway gets one address of each family that its pool has. An
    /// entry without a value gets one of the family that the Gateway has fewer of.
    fn fill(&mut self, supply: &mut Supply<'_>, ledger: &mut Ledger<'a>) {
        if self.claim.requests.is_empty() && self.has.addresses.is_empty() {
            let drawn = supply.draw(None, self.id, self.claim, ledger);
            self.accept(drawn, ledger);
        }
        for ip in std::mem::take(&mut self.given_up) {
            if self.wants(ip) {
                let drawn = supply.draw(Some(Family::of(ip)), self.id, self.claim, ledger);
                self.accept(drawn, ledger);
            }
        }
        for _ in 0..self.blanks() {
            let mut families = Family::BOTH;
            families.sort_by_key(|family| self.count(*family));
            let mut draw = |family| supply.draw(Some(family), self.id, self.claim, ledger);
            let drawn = draw(families[0]).or_else(|_| draw(families[1]));
            self.accept(drawn, ledger);
        }
    }

    fn accept(&mut self, drawn: Result<Vec<(IpAddr, Source)>, Condition>, ledger: &mut Ledger<'a>) {
        let outcome = drawn.and_then(|addresses| {
            addresses.into_iter().try_for_each(|(ip, source)| self.take(ip, source, ledger))
        });
        self.note(outcome);
    }

    fn finish(self, supply: &Supply<'_>) -> Assignment {
        let pooled = self.has.addresses.keys().copied().filter(|_| !self.has.borrows);
        let strays = pooled.filter(|ip| !supply.offers(*ip, self.id, self.claim)).collect();
        Assignment { strays, ports: self.claim.ports.clone(), ..self.has }
    }
}
