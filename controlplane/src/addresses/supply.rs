//! The cluster's pools taken together: what a Gateway may have, and what is free.

use std::{collections::BTreeMap, net::IpAddr};

use super::{Claim, Conflicts, Pool, Source, ledger::Ledger, pool::Family, unassigned, unusable};
use crate::{
    object::{Id, Kind},
    status::Condition,
    store::Store,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct PoolUse {
    pub(crate) assigned: i64,
    pub(crate) available: i64,
}

pub(super) struct Supply<'a> {
    store: &'a Store,
    pub(super) conflicts: &'a Conflicts,
    /// By name, the invalid ones too.
    pools: BTreeMap<&'a Id, &'a Result<Pool, String>>,
    /// Nothing below these is free, and after `None` nothing at all. Addresses are only taken
    /// during one allocation, so each pool is walked once however many Gateways draw from it.
    cursors: BTreeMap<(&'a Id, Family), Option<IpAddr>>,
}

impl<'a> Supply<'a> {
    pub(super) fn new(store: &'a Store, conflicts: &'a Conflicts) -> Self {
        let pools = store.all(Kind::AddressPool).filter(|pool| !pool.meta.deleting);
        let pools = pools.map(|pool| (pool.id, pool.content)).collect();
        Self { store, conflicts, pools, cursors: BTreeMap::new() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.pools.is_empty()
    }

    fn valid(&self) -> impl Iterator<Item = (&'a Id, &'a Pool)> {
        self.pools.iter().filter_map(|(id, pool)| Some((*id, pool.as_ref().ok()?)))
    }

    /// The pools that the Gateway might draw from, each with the reason if it may not.
    fn candidates(&self, gateway: &Id, claim: &Claim) -> Vec<Result<(&'a Id, &'a Pool), String>> {
        let labels = self.store.namespace_labels(&gateway.namespace);
        let named =
            self.pools.iter().filter(|(id, _)| claim.pool.as_ref().is_none_or(|it| *it == id.name));
        let judged = named.map(|(&id, &pool)| match pool {
            Ok(pool) if pool.admits(&labels) => Ok((id, pool)),
            Ok(_) => {
                Err(format!("AddressPool {id} does not admit namespace {}", gateway.namespace))
            }
            Err(error) => Err(format!("AddressPool {id} is invalid: {error}")),
        });
        match (judged.collect::<Vec<_>>(), &claim.pool) {
            (none, Some(name)) if none.is_empty() => {
                vec![Err(format!("AddressPool {name} does not exist"))]
            }
            (none, None) if none.is_empty() => vec![Err("There is no AddressPool".into())],
            (some, _) => some,
        }
    }

    /// Whether a pool that the Gateway may use contains `ip`.
    pub(super) fn offers(&self, ip: IpAddr, gateway: &Id, claim: &Claim) -> bool {
        self.candidates(gateway, claim).iter().flatten().any(|(_, pool)| pool.contains(ip))
    }

    /// `None` outside every pool. Where pools overlap, one `announce: false` is enough.
    pub(super) fn source(&self, ip: IpAddr) -> Option<Source> {
        let containing = self.valid().filter(|(_, pool)| pool.contains(ip));
        containing
            .map(|(_, pool)| if pool.announce { Source::Announced } else { Source::Routed })
            .max()
    }

    /// Judges an explicit request.
    pub(super) fn grant(
        &self,
        ip: IpAddr,
        gateway: &Id,
        claim: &Claim,
        ledger: &Ledger<'_>,
    ) -> Result<Source, Condition> {
        ledger.check(ip)?;
        let shared = ledger.held_in(&gateway.namespace).any(|held| held == ip);
        let mut refusals = Vec::new();
        for candidate in self.candidates(gateway, claim) {
            let verdict = candidate.and_then(|(id, pool)| match self.source(ip) {
                Some(source) if pool.contains(ip) => {
                    within_cap(id, pool, (!shared).into(), gateway, ledger).map(|()| source)
                }
                _ => Err(format!("AddressPool {id} does not contain it")),
            });
            match verdict {
                Ok(source) => return Ok(source),
                Err(why) => refusals.push(why),
            }
        }
        Err(unusable(ip, &format!("is not available. {}", refusals.join(". "))))
    }

    /// Finds a free address of `family`, or else one of each family that the pool has, in the first
    /// pool that can give it all. One that another host had is the last resort: the agents then go on
    /// asking for it, and take it once that host has gone.
    pub(super) fn draw(
        &mut self,
        family: Option<Family>,
        gateway: &Id,
        claim: &Claim,
        ledger: &Ledger<'_>,
    ) -> Result<Vec<(IpAddr, Source)>, Condition> {
        let conflicts = self.conflicts;
        self.draw_among(&Conflicts::new(), family, gateway, claim, ledger)
            .or_else(|_| self.draw_among(conflicts, family, gateway, claim, ledger))
    }

    fn draw_among(
        &mut self,
        last_resort: &Conflicts,
        family: Option<Family>,
        gateway: &Id,
        claim: &Claim,
        ledger: &Ledger<'_>,
    ) -> Result<Vec<(IpAddr, Source)>, Condition> {
        let mut refusals = Vec::new();
        for candidate in self.candidates(gateway, claim) {
            let drawn = candidate.and_then(|(id, pool)| {
                let present = || Family::BOTH.into_iter().filter(|it| pool.first(*it).is_some());
                let families = family.map_or_else(|| present().collect(), |family| vec![family]);
                within_cap(id, pool, families.len(), gateway, ledger)?;
                let free = families.into_iter().map(|family| {
                    let fits = |ip: &IpAddr| {
                        Family::of(*ip) == family && pool.contains(*ip) && ledger.is_free(*ip)
                    };
                    let ip = self.next_free(id, pool, family, ledger);
                    let ip = ip.or_else(|| last_resort.keys().copied().find(fits))?;
                    Some((ip, self.source(ip)?))
                });
                free.collect::<Option<_>>().ok_or_else(|| format!("AddressPool {id} is exhausted"))
            });
            match drawn {
                Ok(addresses) => return Ok(addresses),
                Err(why) => refusals.push(why),
            }
        }
        Err(unassigned(refusals.join(". ")))
    }

    fn next_free(
        &mut self,
        id: &'a Id,
        pool: &Pool,
        family: Family,
        ledger: &Ledger<'_>,
    ) -> Option<IpAddr> {
        let is_free = |ip: &IpAddr| ledger.is_free(*ip) && !self.conflicts.contains_key(ip);
        let cursor = self.cursors.entry((id, family)).or_insert_with(|| pool.first(family));
        *cursor = pool.ascending((*cursor)?).find(is_free);
        *cursor
    }

    pub(super) fn usage(&self, ledger: &Ledger<'_>) -> BTreeMap<Id, PoolUse> {
        // IPv6 pools are larger than any tool that reads the status can count.
        let clamp = |count: u128| i32::try_from(count).unwrap_or(i32::MAX).into();
        let usage = self.valid().map(|(id, pool)| {
            let assigned = ledger.assigned().filter(|ip| pool.contains(*ip)).count() as u128;
            let of_nodes = ledger.node_addresses().filter(|ip| pool.contains(*ip)).count() as u128;
            let is_others = |ip: &&IpAddr| pool.contains(**ip) && ledger.is_free(**ip);
            let of_others = self.conflicts.keys().filter(is_others).count() as u128;
            let available = pool.size() - assigned - of_nodes - of_others;
            (id.clone(), PoolUse { assigned: clamp(assigned), available: clamp(available) })
        });
        usage.collect()
    }
}

fn within_cap(
    id: &Id,
    pool: &Pool,
    more: usize,
    gateway: &Id,
    ledger: &Ledger<'_>,
) -> Result<(), String> {
    let Some(cap) = pool.cap.filter(|_| more > 0) else { return Ok(()) };
    let held = ledger.held_in(&gateway.namespace).filter(|ip| pool.contains(*ip)).count();
    if held + more > cap as usize {
        return Err(format!(
            "AddressPool {id} gives a namespace no more than {cap} of its addresses"
        ));
    }
    Ok(())
}
