//! A socket to netfilter. The kernel has done its part when `send` returns, so nothing here waits.

use std::io;

use netlink_packet_netfilter::{
    NetfilterHeader, NetfilterMessage, NetfilterMessageInner, NetfilterProtoFamily,
};
use rtnetlink::{
    packet_core::{
        NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR, NetlinkBuffer, NetlinkMessage, NetlinkPayload,
    },
    sys::{Socket, protocols::NETLINK_NETFILTER},
};

/// A message with its netlink flags.
pub(super) struct Request(pub(super) u16, pub(super) NetfilterMessage);

impl Request {
    pub(super) fn new(
        flags: u16,
        family: NetfilterProtoFamily,
        message: NetfilterMessageInner,
    ) -> Self {
        Self(flags, NetfilterMessage::new(NetfilterHeader::new(family, 0, 0), message))
    }
}

/// A message from the kernel. Most callers only count them.
pub(super) struct Object(Vec<u8>);

impl Object {
    pub(super) fn decode(&self) -> Option<NetfilterMessageInner> {
        match NetlinkMessage::<NetfilterMessage>::deserialize(&self.0).ok()?.payload {
            NetlinkPayload::InnerMessage(message) => Some(message.inner),
            _ => None,
        }
    }
}

pub(super) struct Nfnetlink(Socket);

impl Nfnetlink {
    pub(super) fn connect() -> io::Result<Self> {
        let socket = Socket::new(NETLINK_NETFILTER)?;
        socket.set_non_blocking(true)?;
        Ok(Self(socket))
    }

    /// Sends requests in one datagram. Returns the objects that come back, or the first error.
    pub(super) fn call(
        &self,
        requests: impl IntoIterator<Item = Request>,
    ) -> io::Result<Vec<Object>> {
        let mut datagram = Vec::new();
        for Request(flags, message) in requests {
            let (mut message, start) = (NetlinkMessage::from(message), datagram.len());
            message.header.flags = NLM_F_REQUEST | flags;
            message.finalize();
            datagram.resize(start + message.buffer_len(), 0);
            message.serialize(&mut datagram[start..]);
        }
        self.0.send(&datagram, 0)?;
        let (mut objects, mut error) = (Vec::new(), None);
        loop {
            let answers = match self.0.recv_from_full() {
                Ok((answers, _)) => answers,
                Err(end) if end.kind() == io::ErrorKind::WouldBlock => break,
                Err(failure) => return Err(failure),
            };
            let mut rest = &answers[..];
            while let Ok(answer) = NetlinkBuffer::new_checked(&rest) {
                let code = answer.payload().first_chunk().map_or(0, |it| i32::from_ne_bytes(*it));
                match answer.message_type() {
                    NLMSG_ERROR | NLMSG_DONE => error = error.or((code < 0).then_some(-code)),
                    _ => objects.push(Object(rest[..answer.length() as usize].into())),
                }
                rest = rest.get((answer.length() as usize).next_multiple_of(4)..).unwrap_or(&[]);
            }
        }
        error.map_or(Ok(objects), |code| Err(io::Error::from_raw_os_error(code)))
    }
}
