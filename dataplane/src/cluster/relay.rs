//! Passing on the probes of a node that cannot reach another, and their answers. These are the
//! indirect probes of SWIM. Both are signed end to end, so a relay can only deliver them or not.

use std::{collections::HashMap, net::SocketAddr};

use blixt_ebpf::peer::{PORT, Probe, Signed};

use super::{Peers, peers::Message};

#[derive(Default)]
pub(super) struct Relay {
    /// Where each node that has asked waits for its answers.
    requesters: HashMap<u64, SocketAddr>,
}

impl Relay {
    /// Where a message goes next, if it is a genuine one between two peers.
    pub(super) fn route(
        &mut self,
        peers: &Peers,
        message: &Message,
        from: SocketAddr,
    ) -> Option<SocketAddr> {
        let probe = &message.probe;
        let [requester, responder] =
            [probe.requester, probe.responder].map(|id| peers.members.get(&id));
        let (requester, responder) = requester.zip(responder)?;
        match probe.kind {
            _ if probe.signature != probe.expected_signature(&peers.key) => None,
            Probe::REQUEST if from.ip() == requester.address() => {
                self.requesters.insert(probe.requester, from);
                Some((responder.address(), PORT.get()).into())
            }
            Probe::REPLY => self.requesters.get(&probe.requester).copied(),
            _ => None,
        }
    }
}
