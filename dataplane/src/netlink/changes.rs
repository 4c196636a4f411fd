//! Notifications of changes to devices, addresses and routes.

use std::{collections::BTreeSet, io, net::IpAddr};

use anyhow::Context;
use blixt_proto::limits;
use futures::{FutureExt, StreamExt, channel::mpsc::UnboundedReceiver};
use ipnet::IpNet;
use rtnetlink::{
    MulticastGroup as Group,
    packet_core::{NetlinkMessage, NetlinkPayload},
    packet_route::RouteNetlinkMessage as Message,
    sys::SocketAddr,
};

use super::{devices::global_address, routes::Parts};

/// Past this many changed routes, asking for every path again is quicker than matching them. The
/// agent's own routes count too, and it may set one for every address at once.
const MAX_PREFIXES: usize = 2 * limits::ADDRESSES;

/// What has changed, in enough detail to tell which paths are worth asking for again.
#[derive(Debug, Default)]
pub(crate) struct Changes {
    pub(crate) is_everything: bool,
    devices: BTreeSet<u32>,
    addresses: BTreeSet<IpAddr>,
    prefixes: BTreeSet<IpNet>,
    /// Devices that have lost a route.
    unrouted: BTreeSet<u32>,
}

impl Changes {
    pub(crate) fn everything() -> Self {
        Self { is_everything: true, ..Self::default() }
    }

    #[cfg(test)]
    pub(crate) fn of_route(destination: IpNet) -> Self {
        Self { prefixes: [destination].into(), ..Self::default() }
    }

    /// Whether any device, or its addresses, may have changed.
    pub(crate) fn has_devices(&self) -> bool {
        self.is_everything || !self.devices.is_empty()
    }

    /// Whether paths by this device and from this source may be others now, wherever they lead.
    pub(crate) fn affect(&self, ifindex: u32, source: IpAddr) -> bool {
        self.is_everything
            || self.devices.contains(&ifindex)
            || ifindex == 0 && !self.devices.is_empty()
            || self.addresses.contains(&source)
    }

    /// The destinations whose routes have changed.
    pub(crate) fn prefixes(&self) -> impl Iterator<Item = IpNet> {
        self.prefixes.iter().copied()
    }

    /// Whether routes into a device may have gone. Those that go with their device or their source
    /// address are not reported one by one.
    pub(crate) fn may_have_unrouted(&self, ifindex: u32, sources: &[IpAddr]) -> bool {
        self.is_everything
            || self.devices.contains(&ifindex)
            || self.unrouted.contains(&ifindex)
            || sources.iter().any(|source| self.addresses.contains(source))
    }

    fn note(&mut self, payload: &NetlinkPayload<Message>) {
        // Anything else says that messages were lost.
        let NetlinkPayload::InnerMessage(message) = payload else {
            return self.is_everything = true;
        };
        match message {
            Message::NewLink(link) | Message::DelLink(link) => {
                self.devices.insert(link.header.index);
            }
            Message::NewAddress(address) | Message::DelAddress(address) => {
                self.devices.insert(address.header.index);
                self.addresses.extend(global_address(address).map(|prefix| prefix.addr()));
            }
            Message::NewRoute(route) | Message::DelRoute(route) => {
                let Parts { destination, ifindex, .. } = route.into();
                self.unrouted.extend(ifindex.filter(|_| matches!(message, Message::DelRoute(_))));
                match destination {
                    Some(prefix) if self.prefixes.len() < MAX_PREFIXES => {
                        self.prefixes.insert(prefix);
                    }
                    _ => self.is_everything = true,
                }
            }
            _ => self.is_everything = true,
        }
    }
}

pub(crate) struct Watch(UnboundedReceiver<(NetlinkMessage<Message>, SocketAddr)>);

impl Watch {
    pub(crate) fn start() -> io::Result<Self> {
        let (connection, handle, messages) = rtnetlink::new_multicast_connection(&[
            Group::Link,
            Group::Ipv4Ifaddr,
            Group::Ipv6Ifaddr,
            Group::Ipv4Route,
            Group::Ipv6Route,
            Group::Ipv4Rule,
            Group::Ipv6Rule,
        ])?;
        tokio::spawn(async move {
            connection.await;
            drop(handle);
        });
        Ok(Self(messages))
    }

    /// Waits for a change, and takes all that have come with it.
    pub(crate) async fn next(&mut self) -> anyhow::Result<Changes> {
        let mut changes = Changes::default();
        changes.note(&self.0.next().await.context("netlink has closed")?.0.payload);
        while let Some(Some((message, _))) = self.0.next().now_or_never() {
            changes.note(&message.payload);
        }
        Ok(changes)
    }
}
