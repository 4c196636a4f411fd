//! Which program belongs on each of the node's devices.

use std::collections::{BTreeMap, BTreeSet};

use rtnetlink::packet_route::link::InfoKind;

use super::Wiring;
use crate::{
    kernel::{Hook, Program},
    network::{Device, HostPair},
};

impl Wiring {
    /// Attaches to a device that leads to a backend.
    pub(super) fn attach_for_backend(&mut self, ifindex: u32) -> anyhow::Result<()> {
        self.programs_for(ifindex).into_iter().try_for_each(|hook| self.hooks.attach(hook))
    }

    fn program_for(&self, device: &Device) -> Program {
        match device.mac {
            None => Program::Tunnel,
            Some(_) if self.is_uplink(device) => Program::Uplink,
            Some(_) => Program::Backend,
        }
    }

    /// The hooks that see replies from a device. For a bridge that includes its ports, since
    /// netfilter reassembles fragments on their way from a port to the bridge itself.
    fn programs_for(&self, ifindex: u32) -> Vec<(Hook, Program)> {
        let Some(device) = self.devices.get(&ifindex) else { return Vec::new() };
        let ports = self
            .devices
            .iter()
            .filter(|(_, port)| device.is(InfoKind::Bridge) && port.controller == Some(ifindex));
        let hook = |(index, device): (&u32, &Device)| self.program_for(device).on(*index);
        [(&ifindex, device)].into_iter().chain(ports).map(hook).collect()
    }

    /// Attaches to the host pair, the uplinks and `backend_devices`, and to nothing else. All that the
    /// node sends passes an uplink's egress, so that is hooked only if it `serves_direct`.
    pub(super) fn attach_exactly(
        &mut self,
        mut backend_devices: BTreeSet<u32>,
        serves_direct: bool,
    ) -> anyhow::Result<()> {
        let HostPair { host, peer } = self.pair;
        backend_devices.remove(&host);
        let mut wanted: BTreeMap<_, _> =
            backend_devices.iter().flat_map(|it| self.programs_for(*it)).collect();
        for (hook, program) in &wanted {
            // Pods come and go, so this device may be gone by now.
            if let Err(error) = self.hooks.attach((*hook, *program)) {
                tracing::warn!("{error:#}");
            }
        }
        let uplinks = self.devices.iter().filter(|(_, device)| self.is_uplink(device));
        let egress = uplinks.clone().filter(|(_, device)| serves_direct && device.mac.is_some());
        let essential: Vec<_> =
            [Program::Trim.on(peer), Program::Split.on(peer), Program::Host.on(host)]
                .into_iter()
                .chain(egress.map(|(index, _)| Program::Egress.on(*index)))
                .chain(uplinks.map(|(index, device)| self.program_for(device).on(*index)))
                .collect();
        essential.iter().try_for_each(|hook| self.hooks.attach(*hook))?;
        wanted.extend(essential);
        self.hooks.retain(&wanted)
    }
}
