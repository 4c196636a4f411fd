//! The agents among themselves: who is alive, and who announces each address.
//!
//! Each node states only its own claims, and the others read them by probing it. Of the claims of
//! living nodes the highest epoch wins. An address with no such claim goes to the best node on its
//! link, in an order that all compute alike, once no host on that link answers for it. None of this
//! needs the control plane.

pub(crate) mod election;
pub(crate) mod handover;
pub(crate) mod holder;
mod inquiry;
mod liveness;
mod peers;
mod prober;
mod reachability;
mod relay;
pub(crate) mod rpc;
mod stance;
pub(crate) mod standby;

pub(crate) use inquiry::Inquiry;
pub(crate) use liveness::Health;
pub(crate) use peers::{Member, Peers, Role};
pub(crate) use prober::run;
pub(crate) use stance::{MOST_PAGES, Stance};
