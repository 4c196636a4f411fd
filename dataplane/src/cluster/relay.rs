//! Passing on the probes of a node that cannot reach another, and their answers. These are the
//! indirect probes of SWIM. Both are signed end to end, so a relay can only deliver them or not.

use std::{collections::HashMap, net::SocketAddr};

use blixt_ebpf::peer::{PORT, Probe, Signed};

use super::{Peers, peers::Message};

#[derive(Default)]
pub(super) struct Relay {
    /// Where each node that has asked waits for its answers.
    askers: HashMap<u64, SocketAddr>,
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
        let [asker, answerer] = [probe.asker, probe.answerer].map(|id| peers.members.get(&id));
        let (asker, answerer) = asker.zip(answerer)?;
        match probe.kind {
            _ if probe.signature != probe.due_signature(&peers.key) => None,
            Probe::QUESTION if from.ip() == asker.address() => {
                self.askers.insert(probe.asker, from);
                Some((answerer.address(), PORT.get()).into())
            }
            Probe::ANSWER => self.askers.get(&probe.asker).copied(),
            _ => None,
        }
    }
}
