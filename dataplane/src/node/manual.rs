//! Listeners that an operator sets by hand.

use std::{collections::BTreeSet, net::IpAddr, time::Duration};

use blixt_ebpf::config;
use blixt_proto::{
    Invalid,
    model::{Frontend, Listener, Origin},
    packed,
};

use super::{Edits, Installed, Node, Refused};

impl Node {
    /// Adds or replaces manual listeners, each with whether to announce its address. All or none.
    pub(crate) async fn set_manual(
        &mut self,
        listeners: Vec<(Listener, bool)>,
    ) -> Result<(), Refused> {
        let mut edits = Edits::new();
        for (listener, announce) in listeners {
            let frontend = listener.frontend;
            self.check_not_managed(frontend)?;
            if self.wiring.is_own(frontend.address.ip()) {
                return Err(
                    Invalid::Malformed(format!("{frontend} is on the node's own address")).into()
                );
            }
            let announced = if announce { config::Listener::ANNOUNCED } else { 0 };
            let listener = Listener { origin: Origin::default(), ..listener };
            let flags = config::Listener::MANUAL | announced;
            let installed = Installed::new(&listener, packed::pack(&listener).into(), flags);
            if edits.insert(frontend, Some(installed)).is_some() {
                return Err(Invalid::Malformed(format!("{frontend} is named twice")).into());
            }
        }
        self.check(&edits)?;
        let is_announced = |it: &Installed| it.plan.has(config::Listener::ANNOUNCED);
        let announced = edits.iter().filter(|(_, it)| it.as_ref().is_some_and(is_announced));
        self.check_free(announced.map(|(frontend, _)| frontend.address.ip()).collect()).await?;
        Ok(self.edit(edits, BTreeSet::new()).await?)
    }

    /// Refuses to start announcing an address that a host other than a peer answers for.
    async fn check_free(&mut self, mut addresses: BTreeSet<IpAddr>) -> Result<(), Refused> {
        const QUESTIONS: usize = 2;
        const PATIENCE: Duration = Duration::from_millis(50);
        addresses.retain(|ip| !self.addresses.is_owned(*ip) && !self.addresses.is_managed(*ip));
        for _ in (0..QUESTIONS).filter(|_| !addresses.is_empty()) {
            self.hear_links().map_err(anyhow::Error::from)?;
            for address in &addresses {
                self.wiring.probe_for(*address);
            }
            tokio::time::sleep(PATIENCE).await;
            let mut hosts = self.hear_links().map_err(anyhow::Error::from)?.into_iter();
            let is_taken =
                |(ip, mac): &_| addresses.contains(ip) && self.peers.with_mac(*mac).is_none();
            if let Some((address, host)) = hosts.find(is_taken) {
                return Err(Refused::Taken { address, host });
            }
        }
        Ok(())
    }

    /// Removes manual listeners. All or none.
    pub(crate) async fn delete_manual(&mut self, frontends: &[Frontend]) -> Result<(), Refused> {
        for frontend in frontends {
            self.check_not_managed(*frontend)?;
            self.listeners.get(*frontend).ok_or(Refused::Missing(*frontend))?;
        }
        let edits = frontends.iter().map(|frontend| (*frontend, None)).collect();
        self.check(&edits)?;
        Ok(self.edit(edits, BTreeSet::new()).await?)
    }

    fn check_not_managed(&self, frontend: Frontend) -> Result<(), Refused> {
        match self.listeners.get(frontend) {
            Some(installed) if !installed.plan.is_manual() => Err(Refused::Managed(frontend)),
            _ => Ok(()),
        }
    }
}
