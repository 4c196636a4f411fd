//! The intermediate representation: what every source produces, and all that the later steps know.
//!
//! It leaves out the two things that change for reasons of their own. Addresses are allocated among
//! all load balancers together. Endpoints change far more often than anything else, and are filled
//! in for one listener at a time.

mod endpoints;
mod weights;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use blixt_proto::model::{Origin, Policy, Protocol};
use derive_more::Display;

use crate::store::{Id, Kind, Seniority, View};

/// What one object, its *owner*, asks of Blixt.
#[derive(Debug, PartialEq)]
pub(crate) struct LoadBalancer {
    /// The older of two wins an address, a port, or room under a limit.
    pub(crate) seniority: Seniority,
    pub(crate) request: AddressRequest,
    /// What the agents get, on each of its addresses.
    pub(crate) listeners: Vec<Arc<Listener>>,
    pub(crate) waiting: Option<Box<Waiting>>,
}

/// What is not known of a load balancer, because a kind that it depends on cannot be listed.
#[derive(Debug, PartialEq)]
pub(crate) struct Waiting {
    pub(crate) kind: Kind,
    /// The listeners whose backends stay as they are, each with its policy.
    pub(crate) ports: BTreeMap<Port, Policy>,
    /// It may have listeners on any other port too.
    pub(crate) has_unknown_ports: bool,
}

/// The addresses that a load balancer asks for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct AddressRequest {
    /// An owner that is invalid keeps what it has, so that a typo costs it no address, and gets
    /// nothing new.
    pub(crate) active: bool,
    /// `None` stands for any address. With no entry, it gets one of each family that its pool has.
    pub(crate) addresses: Vec<Option<IpAddr>>,
    /// The ports that must be free on an address.
    pub(crate) ports: BTreeSet<Port>,
    /// The ports that it takes if they are left, each with the seniority of whoever adds it.
    pub(crate) optional_ports: BTreeMap<Port, Seniority>,
    pub(crate) pool: Option<String>,
    /// What another LoadBalancer provider has offered it.
    pub(crate) offered: Vec<IpAddr>,
}

impl AddressRequest {
    /// Whether it asks for this very address, or is offered it.
    pub(crate) fn names(&self, ip: IpAddr) -> bool {
        self.addresses.contains(&Some(ip)) || self.offered.contains(&ip)
    }
}

/// A port of an address or a Service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display)]
#[display("{protocol} port {number}")]
pub struct Port {
    /// Its number.
    pub number: u16,
    /// Its protocol.
    pub protocol: Protocol,
}

/// A listener that lacks only its address and its endpoints.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Listener {
    pub(crate) port: Port,
    pub(crate) origin: Origin,
    pub(crate) backends: Vec<Backend>,
    pub(crate) policy: Policy,
}

/// A backend group that lacks only its endpoints.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Backend {
    pub(crate) name: String,
    pub(crate) weight: u32,
    /// `None` for an invalid backend, which keeps its share and refuses it.
    pub(crate) target: Option<Target>,
    /// Where its flows go instead of to the target.
    pub(crate) rewritten: Option<Box<Destination>>,
}

/// A port of a Service.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// The Service.
    pub service: Id,
    /// Slices give the target port under this name, and it may differ from slice to slice.
    pub port_name: String,
}

/// The seam for splits, canaries and other clusters: where the flows from an object, such as a
/// route, to a port of a Service go instead. With `None` they simply go there.
///
/// It runs again whenever anything that it read through the view changes.
pub type Rewrite = fn(view: &View<'_>, from: &Id, service: &Id, port: Port) -> Option<Rewritten>;

/// The outcome of a [`Rewrite`].
pub struct Rewritten {
    /// Where the flows go.
    pub destination: Destination,
    /// The objects that say so, for the status.
    pub by: Vec<Id>,
}

/// Where flows go. Which branches get any depends on the endpoints that they have at the time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    /// To the endpoints of one Service, as the group of this name.
    Group(String, Target),
    /// By weight, to the branches that have endpoints.
    Weighted(Vec<(u64, Self)>),
    /// To the first branch that has endpoints.
    Priority(Vec<Self>),
}

impl Destination {
    /// Every Service port that it may lead to, some more than once.
    pub(crate) fn targets(&self) -> Vec<&Target> {
        match self {
            Self::Group(_, target) => vec![target],
            Self::Weighted(branches) => branches.iter().flat_map(|(_, it)| it.targets()).collect(),
            Self::Priority(branches) => branches.iter().flat_map(Self::targets).collect(),
        }
    }
}
