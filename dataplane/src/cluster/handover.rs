//! Learning where an address's flows are held, when this node takes it over.
//!
//! Hashing alone would send a flow elsewhere if the backends have changed since it opened. So the
//! new owner asks every living node for the flows that it holds, and hands their packets there.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
    io,
    net::{IpAddr, SocketAddr},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, ensure};
use blixt_ebpf::{
    Addr, Port, Tick,
    config::Forwarding,
    flow::{Flow, State, Tuple},
    header::UDP,
    sign::Key,
};
use blixt_proto::{
    HEALTH_PORT,
    v1::{
        FlowsWanted, HeldFlow, HeldFlows, Signed, Socket, handover_client::HandoverClient,
        handover_server::Handover,
    },
};
use futures::future::join_all;
use prost::Message;
use tokio::{
    runtime::Handle,
    sync::{Semaphore, mpsc},
    time,
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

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
    /// Whether a living owner hands them over. It opens flows until its clients have heard of us.
    pub(crate) is_handed_over: bool,
}

pub(super) async fn take_over(agent: Arc<Agent>, takeover: Takeover) {
    let ask = async |holder: &(u64, IpAddr)| {
        let mut last_error = None;
        let persist = async {
            while let Err(error) = fetch(&agent.maps, &takeover, *holder).await {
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
    if takeover.is_handed_over {
        advance(Phase::Recovering).await;
        time::sleep(PAUSE).await;
        ask_all().await;
    }
    advance(Phase::Settled).await;
}

async fn fetch(
    maps: &Maps,
    takeover: &Takeover,
    (node, address): (u64, IpAddr),
) -> anyhow::Result<()> {
    let nonce = RandomState::new().hash_one(());
    let addresses = takeover.addresses.iter().map(|ip| bytes_of((*ip).into())).collect();
    let request = sign(&takeover.key, QUESTION, &FlowsWanted { addresses, nonce, node });
    let mut client =
        HandoverClient::connect(format!("http://{}", SocketAddr::new(address, HEALTH_PORT)))
            .await?;
    let mut answers = client.list_held_flows(request).await?.into_inner();
    // The holders may be under a flood, which must not take all the room here.
    let mut unconfirmed_room = maps.free_flows()? / 4 / i64::try_from(takeover.holders.len())?;
    while let Some(answer) = answers.message().await? {
        let held: HeldFlows = verify(&takeover.key, ANSWER, &answer).context("a forged answer")?;
        ensure!((held.nonce, held.node) == (nonce, node), "an answer to another question");
        for flow in &held.flows {
            unconfirmed_room -= i64::from(!flow.established);
            if flow.established || unconfirmed_room >= 0 {
                adopt(maps, node, flow)?;
            }
        }
    }
    Ok(())
}

/// Has a flow's packets handed to the node that holds it.
fn adopt(maps: &Maps, node: u64, held: &HeldFlow) -> anyhow::Result<()> {
    let [client, frontend, backend] =
        [&held.client, &held.frontend, &held.backend].map(|it| it.as_ref().and_then(decode));
    let (client, backend) = client.zip(backend).context("a malformed flow")?;
    let protocol = held.protocol.try_into()?;
    let tuple = Tuple::new(protocol, client, frontend.context("a malformed flow")?);
    let frontend = plan::frontend_of(&tuple.frontend()).context("a malformed flow")?;
    let key = plan::backend_key(plan::listener_id(frontend), backend.0.with(backend.1));
    let now = kernel::now();
    let Some(entry) = maps.backends.get(&key)? else { return Ok(()) };
    if let Some(own) = maps.flows.get(&tuple)? {
        // A datagram that came before this answer has opened a flow anew, which gives way.
        let is_rival = protocol == UDP && own.silence(now) < Tick::PER_SECOND * RECENT_SECONDS;
        let stays =
            if is_rival { own.from_client.packets > held.packets } else { !own.is_handed() };
        if stays {
            return Ok(());
        }
        maps.remove_flow(&tuple, &own)?;
    }
    let mut flow =
        Flow::new(Tuple::new(protocol, client, backend), key, &entry, Forwarding::HANDED, now);
    (flow.node, flow.from_client.packets) = (node, held.packets);
    if held.established {
        flow.confirm(held.sequence);
    }
    // With no room for it, the flow is found by its hash, and asking again would not help.
    let _ = maps.flows.set(&tuple, &flow);
    Ok(())
}

/// Walks of the flow table at once. A request can be replayed, so this bounds what one can cost.
static WALKS: Semaphore = Semaphore::const_new(8);

pub(crate) struct Service(pub(crate) Arc<Agent>);

#[tonic::async_trait]
impl Handover for Service {
    type ListHeldFlowsStream = ReceiverStream<Result<Signed, Status>>;

    async fn list_held_flows(
        &self,
        request: Request<Signed>,
    ) -> Result<Response<Self::ListHeldFlowsStream>, Status> {
        let maps = Arc::clone(&self.0.maps);
        let settings = maps.current_settings()?;
        // A node that stands alone has no key, and nobody to tell.
        let wanted = verify::<FlowsWanted>(&settings.key, QUESTION, request.get_ref())
            .filter(|wanted| settings.key.is_set() && wanted.node == settings.node);
        let FlowsWanted { addresses, nonce, .. } =
            wanted.ok_or_else(|| Status::unauthenticated("not signed with the cluster's key"))?;
        let mut in_use = HashSet::new();
        for address in addresses
            .iter()
            .filter_map(|bytes| bytemuck::try_pod_read_unaligned::<Addr>(bytes).ok())
        {
            if maps.usage_of(address)?.flows != 0 {
                in_use.insert(address);
            }
        }
        let (answers, stream) = mpsc::channel(4);
        if !in_use.is_empty() {
            let walk = WALKS
                .try_acquire()
                .map_err(|_| Status::unavailable("too many handovers at once"))?;
            tokio::task::spawn_blocking(move || {
                let _walk = walk;
                let answer = |page: io::Result<Vec<(Tuple, Flow)>>| {
                    let now = kernel::now();
                    let is_held = |(client, flow): &(Tuple, Flow)| {
                        in_use.contains(&client.destination)
                            && !flow.is_handed()
                            && flow.hop.ifindex != settings.host_ifindex
                            && flow.state() != State::Closed
                            && !flow.is_expired(now)
                    };
                    let flows = page?
                        .into_iter()
                        .filter(is_held)
                        .map(|(client, flow)| encode(&client, &flow))
                        .collect();
                    Ok(sign(
                        &settings.key,
                        ANSWER,
                        &HeldFlows { nonce, node: settings.node, flows },
                    ))
                };
                let send =
                    |page| Handle::current().block_on(answers.send_timeout(answer(page), PATIENCE));
                maps.flows.pages().all(|page| send(page).is_ok())
            });
        }
        Ok(Response::new(ReceiverStream::new(stream)))
    }
}

fn encode(client: &Tuple, flow: &Flow) -> HeldFlow {
    let socket =
        |address, port: Port| Some(Socket { address: bytes_of(address), port: port.get().into() });
    HeldFlow {
        protocol: client.protocol.into(),
        client: socket(client.source, client.source_port),
        frontend: socket(client.destination, client.destination_port),
        backend: socket(flow.translated.destination, flow.translated.destination_port),
        sequence: flow.from_client.sequence,
        established: !flow.is_unconfirmed(),
        packets: flow.from_client.packets,
    }
}

fn decode(socket: &Socket) -> Option<(Addr, Port)> {
    Some((
        bytemuck::try_pod_read_unaligned(&socket.address).ok()?,
        Port::new(socket.port.try_into().ok()?),
    ))
}

fn bytes_of(address: Addr) -> Vec<u8> {
    bytemuck::bytes_of(&address).into()
}

// These lead what is signed, so that no message passes for one of another kind.
const QUESTION: u64 = u64::from_le_bytes(*b"flows?\0\0");
const ANSWER: u64 = u64::from_le_bytes(*b"flows!\0\0");

fn signature(key: &Key, kind: u64, message: &[u8]) -> u64 {
    let word = |chunk: &[u8]| chunk.iter().fold(0, |word, byte| word << 8 | u64::from(*byte));
    key.sign([kind, message.len() as u64].into_iter().chain(message.chunks(8).map(word)))
}

fn sign(key: &Key, kind: u64, message: &impl Message) -> Signed {
    let message = message.encode_to_vec();
    Signed { signature: signature(key, kind, &message), message }
}

fn verify<M: Message + Default>(key: &Key, kind: u64, signed: &Signed) -> Option<M> {
    (signed.signature == signature(key, kind, &signed.message))
        .then(|| M::decode(&*signed.message).ok())?
}
