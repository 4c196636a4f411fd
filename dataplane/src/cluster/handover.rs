//! Learning where an address's flows are held, when this node takes it over.
//!
//! Hashing alone would send a flow elsewhere if the backends have changed since it opened. So the
//! new owner asks every living node for the flows that it holds, and hands their packets there.

use std::{net::IpAddr, pin::pin, sync::Arc, time::Duration};

use anyhow::Context;
use blixt_ebpf::{
    Tick,
    config::Forwarding,
    flow::{Flow, Tuple},
    header::UDP,
    sign::Key,
};
use blixt_proto::v1::HeldFlow;
use futures::future::join_all;
use tokio::time;

use super::rpc::{self, Client};
use crate::{
    agent::Agent,
    kernel::{self, Maps},
    node::Phase,
    plan,
};

/// The new owner announces after this long, whether or not every node has answered.
const HEAD_START: Duration = Duration::from_millis(200);
/// It gives up on a node, whose agent may be restarting, after this long.
const PATIENCE: Duration = Duration::from_secs(RECENT_SECONDS as u64);
const RECENT_SECONDS: u32 = 10;
const PAUSE: Duration = Duration::from_millis(250);

/// Addresses that this node has just claimed, and the nodes to ask about them.
pub(crate) struct Takeover {
    pub(crate) addresses: Vec<IpAddr>,
    pub(crate) holders: Vec<(u64, IpAddr)>,
    pub(crate) key: Key,
    pub(crate) cause: Cause,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cause {
    /// They have no living owner.
    Vacancy,
    /// A living owner hands them over. It opens flows until its clients have heard of us.
    Handover,
    /// They were taken over earlier, and the nodes were away then. Their UDP has found new backends.
    Return,
}

pub(super) async fn take_over(agent: Arc<Agent>, takeover: Takeover) {
    let ask = async |holder: &(u64, IpAddr)| {
        let mut last_error = None;
        let persist = async {
            while let Err(error) = fetch(&agent, &takeover, *holder).await {
                last_error = Some(error);
                time::sleep(PAUSE).await;
            }
        };
        if time::timeout(PATIENCE, persist).await.is_err() {
            let error = last_error.map_or("no answer".into(), |error| format!("{error:#}"));
            tracing::warn!(peer = %holder.1, error, "cannot learn a peer's flows, and will find them by hash");
        }
    };
    let ask_all = || join_all(takeover.holders.iter().map(&ask));
    let mut fetching = pin!(ask_all());
    let advance = async |phase| {
        if let Err(error) = agent.node.lock().await.advance(&takeover.addresses, phase).await {
            tracing::warn!(%error, "cannot announce");
        }
    };
    if time::timeout(HEAD_START, &mut fetching).await.is_err() {
        advance(Phase::Recovering).await;
        fetching.await;
    }
    if takeover.cause == Cause::Handover {
        advance(Phase::Recovering).await;
        time::sleep(PAUSE).await;
        ask_all().await;
    }
    advance(Phase::Settled).await;
}

async fn fetch(agent: &Agent, takeover: &Takeover, holder: (u64, IpAddr)) -> anyhow::Result<()> {
    let mut client = Client::connect(agent.options.listen_ip(), takeover.key, holder).await?;
    // The holders may be under a flood, which must not take all the room here.
    let mut unconfirmed_room =
        agent.maps.free_flows()? / 4 / i64::try_from(takeover.holders.len())?;
    let take = |tuple, flow: &HeldFlow| {
        unconfirmed_room -= i64::from(!flow.established);
        let fits = flow.established || unconfirmed_room >= 0;
        if fits { adopt(&agent.maps, holder.0, tuple, flow) } else { Ok(()) }
    };
    client.list(&takeover.addresses, takeover.cause == Cause::Return, take).await
}

/// Has a flow's packets handed to the node that holds it.
fn adopt(maps: &Maps, node: u64, tuple: Tuple, held: &HeldFlow) -> anyhow::Result<()> {
    let translated = rpc::tuple(held.protocol, held.client.as_ref(), held.backend.as_ref());
    let translated = translated.context("a malformed flow")?;
    let frontend = plan::frontend_of(&tuple.frontend()).context("a malformed flow")?;
    let key = plan::backend_key(
        plan::listener_id(frontend),
        translated.destination.with(translated.destination_port),
    );
    let now = kernel::now();
    let Some(entry) = maps.backends.get(&key)? else { return Ok(()) };
    if let Some(own) = maps.flows.get(&tuple)? {
        // A datagram that came before this answer has opened a flow anew, which gives way.
        let is_rival =
            tuple.protocol == UDP && own.idle_ticks(now) < Tick::PER_SECOND * RECENT_SECONDS;
        let stays =
            if is_rival { own.from_client.packets > held.packets } else { !own.is_redirected() };
        if stays {
            return Ok(());
        }
        maps.remove_flow(&tuple, &own)?;
    }
    let mut flow = Flow::new(translated, key, &entry, Forwarding::REDIRECTED, now);
    (flow.node, flow.from_client.packets) = (node, held.packets);
    if held.established {
        flow.confirm(held.sequence);
    }
    // With no room for it, the flow is found by its hash, and asking again would not help.
    let _ = maps.flows.set(&tuple, &flow);
    Ok(())
}
