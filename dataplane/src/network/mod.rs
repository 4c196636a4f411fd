//! The node's network as netlink shows it, and the few packets that the agent sends itself.

mod announce;
mod changes;
pub(crate) mod conntrack;
pub(crate) mod detection;
mod devices;
mod features;
mod host_pair;
pub(crate) mod masquerade;
mod reset;
mod routes;

pub(crate) use announce::Announcer;
pub(crate) use changes::{Changes, Watch};
pub(crate) use devices::{Device, Devices};
pub(crate) use features::Features;
pub(crate) use host_pair::HostPair;
pub(crate) use reset::Resetter;
pub(crate) use routes::{HostRoute, Route};
use rtnetlink::sys::{Socket, protocols::NETLINK_ROUTE};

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
