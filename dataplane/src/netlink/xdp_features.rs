//! Asking drivers what they can do with XDP. Only the generic netlink family `netdev` tells.

use std::{collections::BTreeSet, io};

use rtnetlink::{
    packet_core::{DefaultNla, Emitable, NLM_F_DUMP, NlasIterator},
    sys::protocols::NETLINK_GENERIC,
};

use super::socket::{Packet, Socket};

// From linux/genetlink.h.
const GENL_ID_CTRL: u16 = 0x10;
const CTRL_CMD_GETFAMILY: u8 = 3;
const CTRL_ATTR_FAMILY_ID: u16 = 1;
const CTRL_ATTR_FAMILY_NAME: u16 = 2;
// From linux/netdev.h.
const NETDEV_CMD_DEV_GET: u8 = 1;
const NETDEV_A_DEV_IFINDEX: u16 = 1;
const NETDEV_A_DEV_XDP_FEATURES: u16 = 3;
const NETDEV_XDP_ACT_REDIRECT: u64 = 1 << 1;
const NETDEV_XDP_ACT_NDO_XMIT: u64 = 1 << 2;

/// The number of the family, which Linux has had since 6.3. It is asked for once, as the kernel
/// looks for a module each time that it has none.
pub(crate) struct Features(Option<u16>);

/// The devices that are known to play each part in a redirect. Any other may lose frames in silence.
#[derive(Default)]
pub(crate) struct Redirects {
    pub(crate) from: BTreeSet<u32>,
    pub(crate) to: BTreeSet<u32>,
}

impl Features {
    pub(crate) fn find() -> io::Result<Self> {
        let name = DefaultNla::new(CTRL_ATTR_FAMILY_NAME, b"netdev\0".into());
        let family = match call(GENL_ID_CTRL, CTRL_CMD_GETFAMILY, 0, &[name]) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            answers => answers?.iter().find_map(|it| attribute(it, CTRL_ATTR_FAMILY_ID)),
        };
        Ok(Self(family.map(u16::from_ne_bytes)))
    }

    pub(crate) fn redirects(&self) -> io::Result<Redirects> {
        let Some(family) = self.0 else { return Ok(Redirects::default()) };
        let devices = call(family, NETDEV_CMD_DEV_GET, NLM_F_DUMP, &[])?;
        let with = |feature| {
            let index_if_able = |device: &Packet| {
                let features = u64::from_ne_bytes(attribute(device, NETDEV_A_DEV_XDP_FEATURES)?);
                let ifindex = u32::from_ne_bytes(attribute(device, NETDEV_A_DEV_IFINDEX)?);
                (features & feature != 0).then_some(ifindex)
            };
            devices.iter().filter_map(index_if_able).collect()
        };
        Ok(Redirects { from: with(NETDEV_XDP_ACT_REDIRECT), to: with(NETDEV_XDP_ACT_NDO_XMIT) })
    }
}

/// The bytes of a generic netlink header, which the attributes follow.
const HEADER: usize = 4;

fn call(
    family: u16,
    command: u8,
    flags: u16,
    attributes: &[DefaultNla],
) -> io::Result<Vec<Packet>> {
    const VERSION: u8 = 1;
    let mut payload = vec![command, VERSION, 0, 0];
    payload.resize(HEADER + attributes.buffer_len(), 0);
    attributes.emit(&mut payload[HEADER..]);
    Socket::open(NETLINK_GENERIC)?.call([Packet::raw(family, flags, &payload)])
}

fn attribute<const LEN: usize>(message: &Packet, kind: u16) -> Option<[u8; LEN]> {
    let mut attributes = NlasIterator::new(message.payload().get(HEADER..)?).flatten();
    attributes.find(|it| it.kind() == kind)?.value().try_into().ok()
}
