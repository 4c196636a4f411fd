//! Uplinks made of two cables.

use blixt_lab::{Namespace, wait_until};

use crate::setup::{Lab, make_uplink, unplug};

fn bond(namespace: &Namespace, options: &str) {
    namespace.sh(&format!(
        "ip link add bond0 up type bond miimon 100 {options}
         ip link set port0 master bond0; ip link set port1 master bond0"
    ));
}

/// Pulls the first cable, and checks that open flows go on and new ones open.
fn survives_a_pulled_cable(lab: &Lab) {
    let flows = lab.connect(&lab.network.client);
    lab.network.switch.sh("ip link set port0 down");
    wait_until("the bond notices", || {
        lab.network.nodes[0].sh("ip -details link show port0").contains("mii_status DOWN")
    });
    flows.exercise();
    lab.connect_every_client();
}

#[test]
fn an_active_backup_bond_fails_over() {
    let lab = Lab::new(|network| {
        let node = unplug(network);
        network.switch.sh("ip link set port0 up master br0; ip link set port1 up master br0");
        bond(node, "mode active-backup");
        node.sh("ip link set bond0 type bond primary port0");
        make_uplink(network, "bond0");
    });
    survives_a_pulled_cable(&lab);
}

#[test]
fn a_vlan_on_an_lacp_bond_fails_over() {
    let lab = Lab::new(|network| {
        let node = unplug(network);
        for end in [node, &network.switch] {
            bond(end, "mode 802.3ad lacp_rate fast xmit_hash_policy layer3+4");
            end.sh("ip link add vlan7 link bond0 up type vlan id 7");
        }
        network.switch.sh("ip link set vlan7 master br0");
        make_uplink(network, "vlan7");
        for end in [node, &network.switch] {
            wait_until("both cables carry traffic", || {
                let ports = end.sh("ip -details link show master bond0");
                ports.matches("collecting,distributing").count() == 4 // Ours and the partner's.
            });
        }
    });
    survives_a_pulled_cable(&lab);
}
