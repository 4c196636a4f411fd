//! The node's network as netlink shows it, and the few packets that the agent sends itself.

mod announce;
mod changes;
mod conntrack;
mod detection;
mod devices;
mod features;
mod filters;
mod host_pair;
mod link_layer;
mod masquerade;
mod nfnetlink;
mod routes;
mod rules;
mod segments;

pub(crate) use announce::Announcer;
pub(crate) use changes::{Changes, Watch};
pub(crate) use conntrack::Conntrack;
pub(crate) use detection::{Detector, Question};
pub(crate) use devices::{Device, Devices};
pub(crate) use features::Features;
pub(crate) use host_pair::HostPair;
pub(crate) use masquerade::Masquerade;
pub(crate) use routes::{HostRoute, Route};
use rtnetlink::sys::{Socket, protocols::NETLINK_ROUTE};
pub(crate) use segments::Segments;

/// A netlink connection, in the namespace that the agent runs in, and a socket for looking up routes.
pub(crate) struct Netlink(rtnetlink::Handle, Socket);

impl Netlink {
    pub(crate) fn connect() -> std::io::Result<Self> {
        let (connection, handle, _) = rtnetlink::new_connection()?;
        tokio::spawn(connection);
        let lookups = Socket::new(NETLINK_ROUTE)?;
        lookups.set_non_blocking(true)?;
        Ok(Self(handle, lookups))
    }
}
