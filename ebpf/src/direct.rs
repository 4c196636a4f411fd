//! Whether a flow to a Direct listener can go direct. Every node applies this one rule.

use crate::peer::Peer;

/// How a flow's first packet came to this node.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    /// The device that it came by.
    pub ifindex: u32,
    /// Whether it came from this node's own stack: from the node, or one of its pods.
    pub is_local: bool,
    /// Whether another node handed it over.
    pub is_from_peer: bool,
    /// Whether the node's route to the client leaves by that same device.
    pub has_way_back: bool,
}

/// What this node does with a flow that goes direct.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// The backend is here: rewrite the destination, and leave the rest to the stack.
    Deliver,
    /// Hand the packets to the backend's node as they are.
    Hand,
}

/// Why a flow is forwarded by Nat instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "see `meaning`")]
pub enum Fallback {
    LocalClient,
    NoWayBack,
    NoNode,
    NodeOffLink,
    Disagreement,
}

impl Fallback {
    /// What it means, in a sentence.
    pub fn meaning(self) -> &'static str {
        match self {
            Self::LocalClient => "The client is inside the cluster.",
            Self::NoWayBack => {
                "The node's route to the client does not leave by the uplink that its packets come by."
            }
            Self::NoNode => "The endpoint is on no node that runs an agent.",
            Self::NodeOffLink => {
                "The endpoint's node is not on this link, or has not answered a probe."
            }
            Self::Disagreement => {
                "Another node handed the flow over, but this one chooses an endpoint elsewhere."
            }
        }
    }
}

impl Arrival {
    /// The way to a backend that `is_here`, or else on the node `peer`.
    #[inline]
    pub fn way(&self, is_here: bool, peer: Option<&Peer>) -> Result<Way, Fallback> {
        match peer {
            _ if self.is_local => Err(Fallback::LocalClient),
            _ if !self.has_way_back => Err(Fallback::NoWayBack),
            _ if is_here => Ok(Way::Deliver),
            // Handing it on again could bounce it for as long as the nodes disagree.
            _ if self.is_from_peer => Err(Fallback::Disagreement),
            None => Err(Fallback::NoNode),
            Some(peer) if peer.ifindex != self.ifindex => Err(Fallback::NodeOffLink),
            Some(_) => Ok(Way::Hand),
        }
    }
}
