//! The state of this node's datapath, and every change to it.

mod addresses;
mod attachments;
mod claims;
mod counters;
mod links;
mod listeners;
mod manual;
mod migration;
mod ownership;
mod paths;
#[cfg(test)]
mod tests;
mod update;
mod wiring;
mod xdp;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io, mem,
    net::IpAddr,
    sync::Arc,
};

use anyhow::{Context, ensure};
use blixt_ebpf::{
    Addr, Mac,
    config::{Forwarding, Settings},
    flow::Usage,
};
use blixt_proto::{
    Invalid,
    model::Frontend,
    v1::{AddressConflict, NodeState},
};
use ipnet::IpNet;
use tokio::sync::{Notify, mpsc, watch};

use self::{
    addresses::Addresses, claims::Claims, listeners::Listeners, paths::Paths, wiring::Wiring,
};
pub(crate) use self::{
    claims::Phase,
    listeners::{Installed, Model, read_plans},
    xdp::Xdp,
};
use crate::{
    Options,
    cluster::{Peers, handover::Takeover},
    kernel::{self, Hooks, Maps, Pins, Programs, Resize},
    network::{Changes, Conntrack, HostPair, Masquerade, Netlink},
    plan::{self, Plan},
};

/// Seconds without an agent after which this node lets others take its addresses.
const CLAIM_SECONDS: u32 = 60;

/// Why a change was not made.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Refused {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("{0} belongs to the control plane")]
    Managed(Frontend),
    #[error("there is no manual listener {0}")]
    Missing(Frontend),
    #[error("the host {host} answers for {address}")]
    Taken { address: IpAddr, host: Mac },
    #[error("Blixt has been uninstalled from this node")]
    Uninstalled,
    #[error("{0:#}")]
    Kernel(#[from] anyhow::Error),
}

/// Listeners to add, replace or with `None` remove.
type Edits = BTreeMap<Frontend, Option<Installed>>;

pub(crate) struct Node {
    name: String,
    pub(crate) maps: Arc<Maps>,
    pub(crate) pins: Pins,
    pub(crate) wiring: Wiring,
    /// `None` unless it was asked for.
    pub(crate) xdp: Option<Xdp>,
    pub(crate) listeners: Listeners,
    pub(crate) addresses: Addresses,
    pub(crate) peers: Peers,
    pub(crate) claims: Claims,
    takeovers: mpsc::UnboundedSender<Takeover>,
    paths: Paths,
    settings: Settings,
    /// The links as they were when the network was last followed.
    links: BTreeSet<IpNet>,
    /// What the control plane needs to know of this node.
    pub(crate) state: watch::Sender<NodeState>,
    /// Rung when backends were removed or a peer has died, whose flows are then to be swept.
    pub(crate) sweep_now: Arc<Notify>,
    pub(crate) is_uninstalled: bool,
}

impl Node {
    /// Loads the programs and takes over from those that are running. What their maps hold stays
    /// until the control plane sends a snapshot.
    pub(crate) async fn start(
        options: &Options,
        takeovers: mpsc::UnboundedSender<Takeover>,
    ) -> anyhow::Result<Self> {
        let netlink = Netlink::connect()?;
        let devices = netlink.devices().await?;
        Wiring::check_uplinks(options, &devices)?;
        if let Err(error) = Conntrack::load() {
            tracing::warn!(%error, "cannot reach conntrack");
        }
        let mut pins = Pins::open(&options.pin_dir)?;
        pins.prepare()?;
        let flow_capacity = Usage::capacity_for(options.max_flows);
        let resize = Resize::begin(&pins, flow_capacity)?;
        let (mut programs, maps) = Programs::load(&pins, flow_capacity)?;
        let (sieves, shortcuts) = (programs.sieves()?, programs.shortcuts()?);
        let xdp = if options.xdp {
            Some(Xdp::new(programs.load_xdp()?, pins.links())?)
        } else {
            kernel::detach_xdp(&pins.links(), |_| false)?;
            None
        };
        let maps = Arc::new(maps);
        ensure!(maps.replies.capacity() == flow_capacity, "the pinned flow maps differ in size");
        if let Some(resize) = &resize {
            resize.copy(&maps)?;
        }
        if maps.usage.get(&Addr::default())?.is_none() {
            maps.usage.set(&Addr::default(), &Usage::default())?;
        }

        let (first, last) = options.nat_ports.clone().into_inner();
        let settings = Settings {
            node: plan::node_id(&options.node_name),
            flow_capacity,
            first_nat_port: first,
            nat_ports: last - first + 1,
            ..maps.current_settings()?
        };
        programs.conntrack_error().inspect(|error| tracing::warn!("{error}"));
        let uplinks = programs.uplinks()?;
        let hooks = Hooks::new(programs, pins.links(), options.attach)?;
        let listeners = Listeners::recover(Arc::clone(&maps))?;
        let addresses = Addresses::recover(Arc::clone(&maps), sieves)?;
        let mut node = Self {
            name: options.node_name.clone(),
            peers: Peers::recover(Arc::clone(&maps), settings.node, settings.key)?,
            claims: Claims::recover(addresses.announced()),
            wiring: Wiring::new(options, (netlink, devices), hooks, uplinks),
            paths: Paths::recover(Arc::clone(&maps), shortcuts)?,
            links: BTreeSet::new(),
            state: watch::Sender::new(NodeState {
                node: options.node_name.clone(),
                ..NodeState::default()
            }),
            sweep_now: Arc::default(),
            is_uninstalled: false,
            takeovers,
            xdp,
            addresses,
            listeners,
            settings,
            maps,
            pins,
        };
        node.replace_programs().await?;
        if let Some(resize) = resize {
            resize.finish(&node.maps)?;
        }
        node.migrate().await?;
        node.follow(&Changes::everything()).await?;
        Ok(node)
    }

    /// Attaches this agent's programs wherever the maps, as they are, need them.
    async fn replace_programs(&mut self) -> anyhow::Result<()> {
        self.wiring.survey().await?;
        self.settings.host_ifindex = self.wiring.pair.host;
        self.peers.publish(self.stance())?;
        self.renew()?;
        self.attach()?;
        self.sync_xdp()
    }

    /// Brings paths, hooks and routes in line with the node's network.
    pub(crate) async fn follow(&mut self, changes: &Changes) -> anyhow::Result<()> {
        if self.is_uninstalled {
            return Ok(());
        }
        self.wiring.survey().await?;
        let links = mem::replace(&mut self.links, self.wiring.links());
        if !self.links.is_subset(&links) {
            self.peers.listen_again();
        }
        // Most changes are a pod's device or route, and have no bearing on who announces what.
        let needs_election =
            changes.is_everything() || self.links != links || changes.has_addresses();
        self.settings.host_ifindex = self.wiring.pair.host;
        if needs_election {
            self.peers.gateway = self.wiring.gateway();
            self.peers.publish(self.stance())?;
        }
        self.renew()?;
        self.paths.refresh(changes, &mut self.wiring).await?;
        self.attach()?;
        let mut addresses = self.addresses.check_routes(changes, &self.wiring).await?;
        if changes.is_everything() {
            addresses.extend(self.listeners.iter().map(|(frontend, _)| frontend.address.ip()));
        }
        self.sync_addresses(addresses).await?;
        if needs_election {
            self.elect().await?;
        }
        Ok(())
    }

    fn attach(&mut self) -> anyhow::Result<()> {
        self.wiring.attach_exactly(self.paths.devices())
    }

    /// Brings XDP in line with what the devices can do.
    fn sync_xdp(&mut self) -> anyhow::Result<()> {
        match &mut self.xdp {
            Some(xdp) => xdp.sync(&self.wiring),
            None => Ok(()),
        }
    }

    /// Does what is due every second.
    pub(crate) fn tick(&mut self) -> anyhow::Result<()> {
        if !self.is_uninstalled {
            self.renew()?;
            self.hear_links()?;
            self.addresses.announce_again();
            self.listeners.collect_garbage()?;
            self.paths.follow_remaps()?;
        }
        Ok(())
    }

    /// Mends what other software changes without notice. It is due every second too, and may fail.
    pub(crate) async fn repair(&mut self) -> anyhow::Result<()> {
        if self.is_uninstalled {
            return Ok(());
        }
        self.wiring.masquerade.repair();
        if self.wiring.look_for_second_cards() {
            self.attach()?;
        }
        let chains = self.wiring.repair_chains().await;
        self.sync_xdp().context("cannot keep XDP up to date").and(chains)
    }

    fn renew(&mut self) -> io::Result<()> {
        let has_lapsed = !kernel::now().is_before(self.settings.claims_until);
        self.settings.claims_until = kernel::now().after(CLAIM_SECONDS);
        self.maps.settings.set(&0, &self.settings)?;
        if has_lapsed { self.addresses.restore() } else { Ok(()) }
    }

    fn check(&self, edits: &Edits) -> Result<(), Refused> {
        if self.is_uninstalled {
            return Err(Refused::Uninstalled);
        }
        Ok(self.listeners.check_limits(edits)?)
    }

    /// Writes listeners, and then the addresses in `touched` and those of the listeners.
    async fn edit(
        &mut self,
        mut edits: Edits,
        mut touched: BTreeSet<IpAddr>,
    ) -> anyhow::Result<()> {
        touched.extend(edits.keys().map(|frontend| frontend.address.ip()));
        let is_direct =
            |installed: &Installed| installed.plan.listener.forwarding == Forwarding::DIRECT;
        if self.settings.has_served_direct == 0 && edits.values().flatten().any(is_direct) {
            self.settings.has_served_direct = 1;
            self.renew()?;
        }
        let mut has_followed_remaps = false;
        // Removals go first, to make room.
        let removals: Vec<_> = edits.extract_if(.., |_, it| it.is_none()).collect();
        for (frontend, new) in removals.into_iter().chain(edits) {
            let old = self.listeners.get(frontend).map(|installed| &installed.plan);
            let new_plan = new.as_ref().map(|installed| &installed.plan);
            // A backend has its entry and its hook before any table names it, and until none does.
            if let Some(plan) = new_plan {
                self.paths.add(plan, old, &mut self.wiring).await?;
            }
            let dropped = old.map(|old| dropped_backends(old, new_plan)).unwrap_or_default();
            self.listeners.put(frontend, new)?;
            if !dropped.is_empty() {
                if !mem::replace(&mut has_followed_remaps, true) {
                    self.paths.follow_remaps()?;
                }
                self.paths.remove(&dropped)?;
                self.sweep_now.notify_one();
            }
        }
        Ok(self.sync_addresses(touched).await?)
    }

    /// Brings some addresses up to date, and tells the peers and the control plane what that changed.
    async fn sync_addresses(&mut self, addresses: BTreeSet<IpAddr>) -> io::Result<()> {
        if self.is_uninstalled {
            return Ok(());
        }
        let is_changed =
            self.addresses.sync(addresses, &self.listeners, &self.claims, &self.wiring).await?;
        let links: Vec<_> = self.wiring.links().iter().map(ToString::to_string).collect();
        if is_changed || links != self.state.borrow().links {
            self.peers.publish(self.stance())?;
            self.report();
        }
        Ok(())
    }

    /// Tells the control plane what has changed on this node.
    fn report(&self) {
        let conflict = |(address, mac): (&IpAddr, &Mac)| AddressConflict {
            address: address.to_string(),
            mac: mac.to_string(),
        };
        let state = NodeState {
            node: self.name.clone(),
            links: self.wiring.links().iter().map(ToString::to_string).collect(),
            announced: self.addresses.owned().map(|(ip, _)| ip.to_string()).collect(),
            conflicts: self.claims.conflicts.iter().map(conflict).collect(),
            blocked_peers: self.peers.blocked(),
        };
        self.state.send_if_modified(|current| mem::replace(current, state) != *current);
    }

    /// Removes everything from the node, and changes nothing from then on.
    pub(crate) async fn uninstall(&mut self) -> anyhow::Result<()> {
        self.is_uninstalled = true;
        self.addresses.stop_announcing();
        self.wiring.forget();
        self.xdp = None;
        remove_all(&self.pins, &self.wiring.netlink).await
    }
}

fn dropped_backends(old: &Plan, new: Option<&Plan>) -> Vec<u64> {
    let is_dropped = |key: &u64| new.is_none_or(|new| !new.backends.contains_key(key));
    old.backends.keys().copied().filter(is_dropped).collect()
}

/// Detaches the programs, and removes their pins, the nftables table, and the host pair with its routes.
pub(crate) async fn remove_all(pins: &Pins, netlink: &Netlink) -> anyhow::Result<()> {
    kernel::detach_all(&pins.links())?;
    for frontend in netlink.rules().await? {
        netlink.remove_rule(frontend).await?;
    }
    HostPair::remove(netlink).await?;
    Masquerade::remove().context("cannot remove the nftables table")?;
    if pins.root().exists() {
        fs::remove_dir_all(pins.root())?;
    }
    tracing::info!("removed the programs, pins and devices");
    Ok(())
}
