//! The veth pair of [`blixt_ebpf::host`].

use std::os::{fd::AsRawFd, unix::net::UnixDatagram};

use anyhow::Context;
use blixt_ebpf::host;
use nix::{errno::Errno, libc, net::if_::if_nametoindex};
use rtnetlink::{LinkUnspec, LinkVeth};

use super::{Devices, Netlink};

const HOST: &str = "blixt0";
const PEER: &str = "blixt1";
/// The pair itself must never be the narrow link.
const MTU: u32 = 65_535;

/// The indexes of the pair's ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct HostPair {
    pub(crate) host: u32,
    pub(crate) peer: u32,
}

impl HostPair {
    /// Whether both ends are among `devices`, as [`HostPair::set_up`] left them.
    pub(crate) fn is_intact(self, devices: &Devices) -> bool {
        let is_up = |index| devices.get(&index).is_some_and(|it| it.has_carrier && it.mtu == MTU);
        is_up(self.host) && is_up(self.peer) && devices[&self.host].mac == Some(host::MAC)
    }

    /// Makes the pair, or repairs the one that is there.
    pub(crate) async fn set_up(netlink: &Netlink) -> anyhow::Result<Self> {
        let links = netlink.0.link();
        if if_nametoindex(HOST).is_err() {
            let pair = LinkVeth::new(HOST, PEER).address(host::MAC.0.into());
            links.add(pair.build()).execute().await.context("cannot make the veth pair")?;
        }
        let pair = Self { host: if_nametoindex(HOST)?, peer: if_nametoindex(PEER)? };
        let end = |index| LinkUnspec::new_with_index(index).mtu(MTU).arp(false).up();
        for end in [end(pair.host).address(host::MAC.0.into()), end(pair.peer)] {
            links.set(end.build()).execute().await.context("cannot set up the veth pair")?;
        }
        finish_checksums(HOST).context("cannot turn checksum offload off on the veth pair")?;
        Ok(pair)
    }

    /// Removes the pair, and with it the routes into it.
    pub(crate) async fn remove(netlink: &Netlink) -> anyhow::Result<()> {
        if let Ok(index) = if_nametoindex(HOST) {
            netlink.0.link().del(index).execute().await.context("cannot remove the veth pair")?;
        }
        Ok(())
    }
}

/// Does `ethtool -K DEVICE tx off`, so that a packet has its checksum before it is fragmented.
#[expect(unsafe_code, reason = "calls the kernel")]
fn finish_checksums(device: &str) -> std::io::Result<()> {
    const ETHTOOL_STXCSUM: u32 = 0x17;
    let mut command = [ETHTOOL_STXCSUM, 0];
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_data: command.as_mut_ptr().cast() },
    };
    request.ifr_name[..device.len()].copy_from_slice(bytemuck::cast_slice(device.as_bytes()));
    let socket = UnixDatagram::unbound()?;
    // SAFETY: the request has a terminated name, and points at a command that outlives the call.
    let status =
        unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut request) };
    Ok(Errno::result(status).map(drop)?)
}
