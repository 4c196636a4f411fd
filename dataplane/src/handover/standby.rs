//! Telling the clients of a dead owner that their connections are gone.
//!
//! A client learns that from the answer to its next packet, but one that only reads sends none. So
//! each owner has a standby, which keeps a list of its connections. If the owner dies, the standby
//! sends each client a keepalive, and the new owner answers the client's answer with a reset.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use blixt_ebpf::{flow::Tuple, peer::Peer};
use blixt_proto::v1::HeldFlow;
use tokio::{sync::watch, time};

use super::client::Client;
use crate::{
    membership::{Health, Member, Members},
    packet::TcpSender,
};

/// The lists are this far apart while they are cheap, and else take a fiftieth of the time.
const PERIOD: Duration = Duration::from_millis(500);
const LONGEST_PERIOD: Duration = Duration::from_secs(30);
const TIMEOUT: Duration = Duration::from_secs(10);
/// The seconds after an owner's death at which keepalives go out. A new owner drops the answers
/// for up to ten seconds, while it learns where flows are held.
const KEEPALIVES: [u64; 3] = [0, 2, 12];

/// A connection, and the sequence numbers that its client and its backend expect.
type Connection = (Tuple, [u32; 2]);

#[derive(Default)]
struct Owner {
    connections: Vec<Connection>,
    /// When it is next asked for them.
    due: Option<Instant>,
    died: Option<Instant>,
    keepalives_sent: usize,
}

pub(crate) async fn run(own: IpAddr, mut membership: watch::Receiver<Arc<Members>>) -> Infallible {
    let (mut owners, tcp) = (BTreeMap::<u64, Owner>::new(), TcpSender::new());
    loop {
        time::sleep(PERIOD).await;
        let members = Arc::clone(&membership.borrow());
        let is_silent =
            |id: &u64| members.peers.get(id).is_some_and(|it| it.liveness.health != Health::Up);
        let watched: BTreeMap<_, _> = watched(&members).collect();
        owners.retain(|id, _| watched.contains_key(id) || is_silent(id));
        for (id, owner) in &mut owners {
            let is_dead = members.peers[id].entry.is(Peer::DEAD);
            owner.died = is_dead.then(|| owner.died.unwrap_or_else(Instant::now));
            owner.tell_clients(&tcp).await;
        }
        for (id, (address, claims)) in watched {
            let (owner, start) = (owners.entry(id).or_default(), Instant::now());
            if owner.due.is_some_and(|due| start < due) {
                continue;
            }
            let mut connections = Vec::new();
            let take = |client, flow: &HeldFlow| {
                connections.push((client, [flow.sequence, flow.acknowledgement]));
                Ok(())
            };
            let client = Client::connect(own, members.key, (id, address));
            let list = async { client.await?.list(&claims, true, take).await };
            // An owner whose agent is away still has the connections that were listed last.
            let has_died =
                membership.wait_for(|it| it.peers.get(&id).is_none_or(|it| it.entry.is_down()));
            let listed = tokio::select! {
                listed = time::timeout(TIMEOUT, list) => matches!(listed, Ok(Ok(()))),
                _ = has_died => false,
            };
            if listed {
                *owner = Owner { connections, ..Owner::default() };
            }
            owner.due = Some(start + (start.elapsed() * 50).min(LONGEST_PERIOD));
        }
    }
}

impl Owner {
    async fn tell_clients(&mut self, tcp: &TcpSender) {
        let due = KEEPALIVES.get(self.keepalives_sent).map(|it| Duration::from_secs(*it));
        if self.died.zip(due).is_none_or(|(died, due)| died.elapsed() < due) {
            return;
        }
        self.keepalives_sent += 1;
        // In bursts that a NIC's queue has room for.
        for burst in self.connections.chunks(100) {
            for (client, numbers) in burst {
                tcp.keepalive(client, *numbers);
            }
            time::sleep(Duration::from_millis(1)).await;
        }
    }
}

/// The owners whose standby this node is, with their own and their claimed addresses. That is the
/// node with the next id among those on the same link.
fn watched(members: &Members) -> impl Iterator<Item = (u64, (IpAddr, Vec<IpAddr>))> {
    members.peers.iter().filter_map(move |(&id, owner)| {
        let claims = &owner.liveness.advertised.claims;
        let (&first, _) = claims.first_key_value()?;
        members.uplinks.on_link(first)?;
        let is_closer = |(other, member): (&u64, &Member)| {
            (1..members.id.wrapping_sub(id)).contains(&other.wrapping_sub(id))
                && member.liveness.advertised.is_on_link(first)
        };
        (!members.peers.iter().any(is_closer))
            .then(|| (id, (owner.address(), claims.keys().copied().collect())))
    })
}
