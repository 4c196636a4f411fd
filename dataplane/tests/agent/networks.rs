//! Every kind of client reaches every kind of backend, on each shape of pod network.

use std::io;

use blixt_lab::net::{Connection, Host, Reply, Shape};
use blixt_proto::model::Protocol;

use crate::setup::{Lab, TARGET, frontends, to};

/// The largest payload that IPv4 carries.
const LARGEST_DATAGRAM: usize = 65_507;

fn every_client_reaches_every_backend(shape: Shape, has_offloads: bool, attach: &str) {
    let lab = Lab::new(shape, &["--attach", attach]);
    let [own_node, other_node] = &lab.network.nodes;
    let (client, far) = (&lab.network.client, &lab.network.far);
    let backends: [&Host; 5] = [&lab.pods[0], &lab.pods[1], own_node, other_node, far];
    let _servers = [own_node.serve(TARGET), other_node.serve(TARGET), far.serve(TARGET)];
    lab.agent.serve(backends.iter().zip(0..).flat_map(|(backend, vip)| to(vip, &[backend])));

    let neighbour = own_node.pod();
    let clients: [&Host; 7] =
        [client, far, own_node, other_node, &neighbour, &lab.pods[0], &lab.pods[1]];
    if !has_offloads {
        for host in clients {
            host.disable_offloads("eth0");
        }
        own_node.disable_offloads(&lab.pods[0].name);
    }
    for client in clients {
        for (backend, vip) in backends.iter().zip(0..) {
            for (protocol, address) in frontends(vip) {
                let reached =
                    client.connect(protocol, address).and_then(|it| exercise(&it, protocol, shape));
                let reached = reached.map_or_else(|error| error.to_string(), |reply| reply.name);
                assert_eq!(reached, backend.name, "from {} by {protocol} {address}", client.name);
            }
        }
    }
}

/// Sends a flow the traffic that is hardest to carry, and returns who answers it.
pub(crate) fn exercise(
    connection: &Connection,
    protocol: Protocol,
    shape: Shape,
) -> io::Result<Reply> {
    let reply = connection.ask()?;
    let echo =
        if shape == Shape::Vxlan { Connection::echo_over_narrow_path } else { Connection::echo };
    match protocol {
        Protocol::Tcp => connection.echo(256 << 10)?,
        Protocol::Udp => {
            [1400, 3000, LARGEST_DATAGRAM].into_iter().try_for_each(|len| echo(connection, len))?;
        }
    }
    Ok(reply)
}

#[test]
fn routed_with_offloads() {
    every_client_reaches_every_backend(Shape::Routed, true, "auto");
}

#[test]
fn routed_without_offloads_on_the_older_tc() {
    every_client_reaches_every_backend(Shape::Routed, false, "netlink");
}

#[test]
fn bridge_with_offloads_on_the_older_tc() {
    every_client_reaches_every_backend(Shape::Bridge, true, "netlink");
}

#[test]
fn bridge_without_offloads() {
    every_client_reaches_every_backend(Shape::Bridge, false, "auto");
}

#[test]
fn vxlan_with_offloads() {
    every_client_reaches_every_backend(Shape::Vxlan, true, "auto");
}

#[test]
fn vxlan_without_offloads_on_the_older_tc() {
    every_client_reaches_every_backend(Shape::Vxlan, false, "netlink");
}

#[test]
fn redirected_with_offloads() {
    every_client_reaches_every_backend(Shape::Redirected, true, "auto");
}
