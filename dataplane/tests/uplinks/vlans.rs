//! Uplinks whose frames carry a tag.

use blixt_lab::net::{Host, Network, Shape};

use crate::setup::{Lab, make_uplink, unplug};

#[test]
fn a_vlan_is_an_uplink_whether_the_nic_or_the_kernel_tags() {
    let lab = Lab::new(|network| {
        let vlan = "ip link set port0 up; ip link add vlan7 link port0 up type vlan id 7";
        unplug(network).sh(vlan);
        network.switch.sh(&format!("{vlan}; ip link set vlan7 master br0"));
        make_uplink(network, "vlan7");
    });
    lab.connect_every_client();

    let no_offloads = "ethtool -K port0 txvlan off rxvlan off tx off rx off tso off gso off";
    lab.network.nodes[0].sh(no_offloads);
    lab.network.switch.sh(no_offloads);
    lab.connect_every_client();
}

/// The program on the trunk sees these frames first, and would answer them without their tag.
#[test]
fn a_vlan_on_an_uplink_is_served_on_its_own_device() {
    let network = Network::new(Shape::Routed);
    let in_vlan = |host| [format!("10.97.0.{host}"), format!("fd00:97::{host}")];
    let in_vlan = |host| in_vlan(host).map(|address| address.parse().unwrap());
    let guest = Host::plug("guest", &network.switch, "guest", in_vlan(100), false);
    network.switch.sh("ip link add br7 up type bridge; ip link set guest master br7
         ip link add vlan7 link node1 up master br7 type vlan id 7");
    network.nodes[0].sh("ip link add vlan7 link eth0 up type vlan id 7
         ip addr add 10.97.0.11/24 dev vlan7; ip addr add fd00:97::11/64 dev vlan7");
    Lab::serving(network, in_vlan(200), &["--interface", "vlan7"]).connect(&guest);
}
