//! Which node announces each address.
//!
//! Moving an address ends its flows, so it moves only when its owner can no longer have it.

use std::{collections::BTreeMap, net::IpAddr};

use super::{Agent, Fleet, Standing};

/// An address to be announced.
pub(crate) struct Placement<'a> {
    pub(crate) ip: IpAddr,
    pub(crate) owner: Option<&'a str>,
    /// An earlier leader may have given it to an agent that has not answered us yet.
    pub(crate) inherited: bool,
}

impl Agent {
    fn can_keep(&self, ip: IpAddr) -> bool {
        let returning = self.stream.is_some() && self.rejection.is_none();
        (self.standing != Standing::Gone || returning)
            && self.state.links.iter().any(|it| it.contains(&ip))
    }
}

impl Fleet {
    /// The addresses whose owner has to change, each with the new one. Nodes that are `excluded`
    /// get an address only if no other can have it.
    pub(crate) fn place<'a>(
        &self,
        addresses: impl Iterator<Item = Placement<'a>>,
        excluded: impl Fn(&str) -> bool,
    ) -> Vec<(IpAddr, Option<String>)> {
        let agents = || self.agents.iter().map(|(node, agent)| (node.as_str(), agent));
        let claims = agents().flat_map(|it| it.1.state.announced.iter().map(move |ip| (*ip, it)));
        let claims: BTreeMap<_, _> =
            claims.filter(|(ip, (_, agent))| agent.can_keep(*ip)).collect();
        let starting = agents().any(|(_, agent)| agent.awaited);

        let mut load: BTreeMap<&str, usize> = BTreeMap::new();
        let (mut moves, mut open) = (Vec::new(), Vec::new());
        for Placement { ip, owner, inherited } in addresses {
            let current = owner.and_then(|node| self.agents.get_key_value(node));
            if let Some((node, _)) = current.filter(|(_, agent)| agent.can_keep(ip)) {
                *load.entry(node).or_default() += 1;
            } else if let Some(&(node, _)) = claims.get(&ip) {
                *load.entry(node).or_default() += 1;
                moves.push((ip, Some(node.to_owned())));
            } else if owner.is_some() || !(inherited && starting) {
                open.push((ip, owner));
            }
        }

        let working = agents().filter(|(_, agent)| agent.standing == Standing::Working);
        let working: Vec<_> = working.map(|(node, agent)| (node, agent, excluded(node))).collect();
        for (ip, owner) in open {
            let able = working.iter().filter(|(_, agent, _)| agent.can_keep(ip));
            let chosen =
                able.min_by_key(|(node, _, excluded)| (*excluded, load.get(node).copied()));
            let chosen = chosen.map(|(node, ..)| *node);
            if let Some(node) = chosen {
                *load.entry(node).or_default() += 1;
            }
            if chosen != owner {
                moves.push((ip, chosen.map(str::to_owned)));
            }
        }
        moves
    }
}
