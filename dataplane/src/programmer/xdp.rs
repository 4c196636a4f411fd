//! Attaching the XDP program to the uplinks that can take it, and knowing why the others do not. Its
//! links are pinned, so that it outlives the agent and is replaced without a gap.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::Context;
use aya::programs::{
    self, ProgramError, XdpMode,
    links::{FdLink, PinnedLink},
};
use nix::errno::Errno;
use rtnetlink::packet_route::link::InfoKind;

use super::Interfaces;
use crate::{
    bpf::{Map, Programs},
    netlink::{Device, Features},
};

const NO_ANSWER: &str = "cannot ask what the drivers can do";
/// Starts the name of a link's pin, which ends with its device's index.
const PREFIX: &str = "xdp-";

/// Why a device did not take the program.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Unattached {
    #[error("it has another XDP program")]
    Taken,
    #[error("its driver has no native XDP, or none with this MTU and these offloads")]
    Unsupported,
    #[error("it is a bond, whose frames XDP sees on its members and not on itself")]
    Bond,
    #[error(
        "it is a veth whose other end would lose the frames; that end needs GRO on, or an XDP \
         program, and Linux 6.3 or later"
    )]
    PeerWithoutNapi,
    #[error("its driver refused the program: {0}")]
    Refused(String),
}

impl From<anyhow::Error> for Unattached {
    fn from(error: anyhow::Error) -> Self {
        let errno = match error.downcast_ref() {
            Some(ProgramError::SyscallError(error)) => error.io_error.raw_os_error(),
            _ => None,
        };
        match errno.map(Errno::from_raw) {
            Some(Errno::EBUSY | Errno::EEXIST) => Self::Taken,
            Some(Errno::EOPNOTSUPP) => Self::Unsupported,
            _ => Self::Refused(format!("{error:#}")),
        }
    }
}

pub(crate) struct Xdp {
    program: programs::Xdp,
    /// `TX_PORTS`, and what it holds.
    tx_ports: (Map<u32, [u32; 2]>, BTreeSet<u32>),
    features: Features,
    links: PathBuf,
    uplinks: BTreeMap<u32, Attempt>,
}

struct Attempt {
    outcome: Result<(), Unattached>,
    /// The device's MTU at the time, which is the commonest reason for a refusal.
    mtu: u32,
}

impl Xdp {
    pub(super) fn load(programs: &mut Programs, links: PathBuf) -> anyhow::Result<Self> {
        let (program, features) = (programs.load_xdp()?, Features::find().context(NO_ANSWER)?);
        let tx_ports = (programs.derived("TX_PORTS")?, BTreeSet::new());
        Ok(Self { program, tx_ports, features, links, uplinks: BTreeMap::new() })
    }

    /// Each uplink, and whether it has the program.
    pub(crate) fn uplinks(&self) -> impl Iterator<Item = (u32, &Result<(), Unattached>)> {
        self.uplinks.iter().map(|(ifindex, attempt)| (*ifindex, &attempt.outcome))
    }

    /// Attaches to each uplink that can take the program now. It is due every second, since nothing
    /// tells of a change at the other end of a veth, or of another program's departure.
    pub(super) fn sync(&mut self, interfaces: &Interfaces) -> anyhow::Result<()> {
        let redirects = self.features.redirects().context(NO_ANSWER)?;
        self.uplinks.retain(|ifindex, _| interfaces.devices.contains_key(ifindex));
        for (&ifindex, device) in &interfaces.devices {
            // Attaching can drop a link, and with it the address that made it an uplink. If that
            // were cause to detach, and later to try again, the link would flap for ever.
            if interfaces.is_uplink(device) || self.uplinks.contains_key(&ifindex) {
                self.attempt(ifindex, device, redirects.to.contains(&ifindex));
            }
        }
        let attached: BTreeSet<_> =
            self.uplinks().filter(|it| it.1.is_ok()).map(|it| it.0).collect();
        let can_redirect = attached.is_subset(&redirects.from);
        let mut wanted = if can_redirect { redirects.to } else { BTreeSet::new() };
        let (map, present) = &mut self.tx_ports;
        present.difference(&wanted).try_for_each(|ifindex| map.remove(ifindex))?;
        // One that has just gone, or finds no room, is served by tc.
        wanted.retain(|it| present.contains(it) || map.set(it, &[*it, 0]).is_ok());
        *present = wanted;
        Ok(detach(&self.links, |ifindex| attached.contains(&ifindex))?)
    }

    fn attempt(&mut self, ifindex: u32, device: &Device, sends_frames: bool) {
        let last = self.uplinks.get(&ifindex);
        let outcome = match last.map(|last| (&last.outcome, last.mtu)) {
            _ if device.mac.is_none() => Err(Unattached::Unsupported),
            _ if device.is(InfoKind::Bond) => Err(Unattached::Bond),
            _ if device.is(InfoKind::Veth) && !sends_frames => Err(Unattached::PeerWithoutNapi),
            Some((Ok(()), _)) => Ok(()),
            // A driver may drop its link for each try, so it gets another only with cause.
            Some((Err(why @ (Unattached::Unsupported | Unattached::Refused(_))), mtu))
                if mtu == device.mtu =>
            {
                Err(why.clone())
            }
            _ => attach(&mut self.program, &self.links, ifindex).map_err(Unattached::from),
        };
        match &outcome {
            _ if last.is_some_and(|last| last.outcome == outcome) => {}
            Ok(()) => tracing::info!(device = device.name, "forwarding in XDP"),
            Err(why) => tracing::warn!(device = device.name, "staying on tc, as {why}"),
        }
        self.uplinks.insert(ifindex, Attempt { outcome, mtu: device.mtu });
    }
}

/// Attaches in a device's driver, in the place of an earlier agent's program but of no other.
fn attach(program: &mut programs::Xdp, links: &Path, ifindex: u32) -> anyhow::Result<()> {
    let pin = links.join(format!("{PREFIX}{ifindex}"));
    if pin.exists() {
        let link = FdLink::from(PinnedLink::from_pin(&pin)?).try_into()?;
        if let Ok(id) = program.attach_to_link(link) {
            return Ok(program.take_link(id).map(drop)?);
        }
        // The link's device is gone, and another has its number.
        fs::remove_file(&pin)?;
    }
    let id = program.attach_to_if_index(ifindex, XdpMode::Driver)?;
    Ok(FdLink::try_from(program.take_link(id)?)?.pin(pin).map(drop)?)
}

/// Detaches the program, also an earlier agent's, from every device for which `is_wanted` is false.
pub(super) fn detach(dir: &Path, is_wanted: impl Fn(u32) -> bool) -> io::Result<()> {
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let ifindex =
            entry.file_name().to_str().and_then(|it| it.strip_prefix(PREFIX)?.parse().ok());
        if ifindex.is_some_and(|ifindex| !is_wanted(ifindex)) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}
