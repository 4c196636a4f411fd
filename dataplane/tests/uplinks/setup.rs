//! A network whose first node is rewired before its agent starts, and the traffic to try on it.

use std::net::{IpAddr, SocketAddr};

use blixt_lab::net::{Agent, Connection, Family, Host, Network, Node, Server, Shape, listener};
use blixt_proto::model::Protocol;

const TARGET: u16 = 8080;

/// Each node has a pod. Each address has a port that leads to the first, and one for the second.
pub(crate) struct Lab {
    pub(crate) network: Network,
    pods: [Host; 2],
    addresses: [IpAddr; 2],
    _agent: Agent,
    _servers: [Server; 2],
}

impl Lab {
    /// Serves two addresses on the nodes' link.
    pub(crate) fn new(rewire: impl FnOnce(&Network)) -> Self {
        let network = Network::new(Shape::Routed);
        rewire(&network);
        Self::serving(network, Family::BOTH.map(|family| family.vip(0, 0).ip()), &[])
    }

    pub(crate) fn serving(network: Network, addresses: [IpAddr; 2], arguments: &[&str]) -> Self {
        let pods = network.nodes.each_ref().map(Node::pod);
        let servers = pods.each_ref().map(|pod| pod.serve(TARGET));
        let agent = Agent::start(&network.nodes[0], arguments);
        agent.serve(frontends(addresses, &pods).map(|(protocol, frontend, family, pod)| {
            listener(protocol, frontend, &[pod.at(family, TARGET)])
        }));
        Self { network, pods, addresses, _agent: agent, _servers: servers }
    }

    /// Opens a flow from `client` to each pod, by each protocol and family, and exercises them.
    pub(crate) fn connect(&self, client: &Host) -> Flows {
        let open = |(protocol, frontend, _, pod): (_, _, _, &Host)| {
            let name = format!("{protocol} from {} to {frontend}", client.name);
            let reached = client.connect(protocol, frontend).and_then(|it| Ok((it.ask()?, it)));
            let (reply, connection) = reached.unwrap_or_else(|error| panic!("{name}: {error}"));
            assert_eq!(reply.name, pod.name, "{name}");
            (name, protocol, connection)
        };
        let flows = Flows(frontends(self.addresses, &self.pods).map(open).collect());
        flows.exercise();
        flows
    }

    /// Connects from the link, from behind the router, and from the node itself.
    pub(crate) fn connect_every_client(&self) {
        for client in [&self.network.client, &self.network.far, &self.network.nodes[0]] {
            self.connect(client);
        }
    }
}

pub(crate) struct Flows(Vec<(String, Protocol, Connection)>);

impl Flows {
    /// Echoes enough on each flow to need segments or fragments.
    pub(crate) fn exercise(&self) {
        for (name, protocol, connection) in &self.0 {
            let echoed = match protocol {
                Protocol::Tcp => connection.echo(100_000),
                Protocol::Udp => connection.echo_over_narrow_path(5000),
            };
            echoed.unwrap_or_else(|error| panic!("{name}: {error}"));
        }
    }
}

fn frontends(
    addresses: [IpAddr; 2],
    pods: &[Host; 2],
) -> impl Iterator<Item = (Protocol, SocketAddr, Family, &Host)> {
    Family::BOTH.into_iter().zip(addresses).flat_map(move |(family, ip)| {
        pods.iter().zip(80..).flat_map(move |(pod, port)| {
            [Protocol::Tcp, Protocol::Udp].map(|it| (it, SocketAddr::new(ip, port), family, pod))
        })
    })
}

/// Unplugs the first node, and returns it with two bare devices, `port0` and `port1`. The switch's
/// ends have the same names, and all four are down.
pub(crate) fn unplug(network: &Network) -> &Node {
    let node = &network.nodes[0];
    node.sh("ip link del eth0");
    for port in ["port0", "port1"] {
        let peer = format!("peer name {port} netns {}", node.path().display());
        network.switch.sh(&format!("ip link add {port} type veth {peer}"));
    }
    node
}

/// Gives `device` the addresses and routes that [`unplug`] took from the node.
pub(crate) fn make_uplink(network: &Network, device: &str) {
    let [node, other] = &network.nodes;
    node.sh(&format!("ip link set {device} up"));
    for (family, bits, pods) in
        [(Family::V4, 24, "10.244.2.0/24"), (Family::V6, 64, "fd00:244:2::/48")]
    {
        node.sh(&format!(
            "ip addr add {}/{bits} dev {device}; ip route add default via {}; ip route add {pods} via {}",
            node.ip(family),
            network.router.ip(family),
            other.ip(family),
        ));
    }
}
