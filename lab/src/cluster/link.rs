//! The nodes' link, as the client sees it.

use std::net::IpAddr;

use anyhow::{Context, Result};

use super::{Cluster, Fault};

impl Cluster {
    /// The one of `nodes` that the client sends its packets for `ip` to.
    pub fn resolve<'a>(&self, ip: IpAddr, nodes: &[&'a str]) -> Result<&'a str> {
        let entry = self.network("client").sh(&format!("ip neighbour show {ip}"));
        let found = nodes.iter().find(|node| entry.contains(&self.mac(node)));
        found.copied().with_context(|| format!("the client's entry for {ip} is {entry:?}"))
    }

    /// Makes the client send its packets for `ip` to `node`, whoever announces it.
    pub fn pin_neighbour(&self, ip: IpAddr, node: &str) -> Fault<'_> {
        let (client, mac) = (self.network("client"), self.mac(node));
        client.sh(&format!("ip neighbour replace {ip} dev eth0 lladdr {mac} nud permanent"));
        Fault::until(move || _ = client.sh(&format!("ip neighbour delete {ip} dev eth0")))
    }

    /// The MAC address of a host's `eth0`.
    pub fn mac(&self, node: &str) -> String {
        let brief = self.network(node).sh("ip -brief link show eth0");
        brief.split_whitespace().nth(2).expect("an Ethernet device").to_owned()
    }
}
