//! Backends behind IP-in-IP tunnels.

use crate::setup::Lab;

/// As Calico sets it up, `tunl0` has no remote end: each packet's route names one.
#[test]
fn a_backend_behind_an_ip_tunnel_is_reached() {
    let lab = Lab::new(|network| {
        // The first tunnel loads the module, which gives every namespace its `tunl0`.
        network.switch.sh("ip link add first type ipip remote 192.0.2.1");
        for (node, (own, other)) in network.nodes.iter().zip([(1, 2), (2, 1)]) {
            node.sh(&format!(
                "ip link set tunl0 up mtu 1480; ip addr add 10.244.{own}.0/32 dev tunl0
                 ip route replace 10.244.{other}.0/24 via 10.99.0.1{other} dev tunl0 onlink
                 ip link add tunl6 up type ip6tnl mode ip6ip6 local fd00:99::1{own} remote fd00:99::1{other}
                 ip addr add fd00:244:{own}:1::1/128 dev tunl6
                 ip route replace fd00:244:{other}::/48 dev tunl6"
            ));
        }
    });
    lab.connect_every_client();
}
