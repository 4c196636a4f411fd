//! A safe form of the frame that a driver hands to an XDP program.

#![expect(unsafe_code, reason = "calls the kernel")]

use aya_ebpf::{bindings::xdp_md, programs::XdpContext};
use blixt_ebpf::{Addr, Tick, checksum::Sum, header::pseudo_header, ticket::Route};

use crate::{
    frame::{Action, Change, Exit, Frame, Front},
    kernel,
    maps::OUTLETS,
    next_hop,
    packet::Packet,
    route,
};

#[derive(Clone, Copy)]
pub(crate) struct Xdp(*mut xdp_md);

impl Xdp {
    #[inline(always)]
    #[expect(clippy::needless_pass_by_value, reason = "takes the context's place")]
    pub(crate) fn new(context: XdpContext) -> Self {
        Self(context.ctx)
    }
}

impl Frame for Xdp {
    #[inline(always)]
    fn front(self) -> Front {
        let (start, end) = (kernel::field!(self.0, data), kernel::field!(self.0, data_end));
        // SAFETY: they are those two.
        unsafe { Front::new(start, end) }
    }

    /// A frame in several buffers seems cut short, and so is left to tc.
    #[inline(always)]
    fn len(self) -> u32 {
        self.front().len()
    }

    #[inline(always)]
    fn ifindex(self) -> u32 {
        kernel::field!(self.0, ingress_ifindex)
    }

    #[inline(always)]
    fn segment_size(self) -> u32 {
        0
    }

    #[inline(always)]
    fn mtu_of(self, ifindex: u32) -> u32 {
        route::mtu_of(self.0.cast(), ifindex)
    }

    /// A virtual device can deliver a packet whose sender left the checksum for a card to finish.
    /// Only tc is told so, but such a field holds the sum of the pseudo-header and nothing else.
    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "the length is from a 16-bit field")]
    fn can_mend(self, packet: &Packet, checksum: u16) -> bool {
        let (tuple, len) = (&packet.tuple, packet.len.wrapping_sub(packet.transport) as u16);
        checksum != !pseudo_header(tuple.source, tuple.destination, tuple.protocol, len).checksum()
    }

    /// The sum ends here, with a frame that is sent on.
    #[inline(always)]
    fn add_to_sum(self, _: Sum) {}

    #[inline(always)]
    fn mend(self, change: &Change) -> Option<()> {
        let (field, sum) = (self.front().at(change.offset)?, change.addresses.plus(change.ports));
        *field = if change.is_udp { sum.update_udp(*field) } else { sum.update(*field) };
        Some(())
    }

    #[inline(always)]
    fn aim_out(self, ifindex: u32) -> Option<Action> {
        if ifindex == self.ifindex() {
            return Some(Action::Bounce);
        }
        OUTLETS.redirect(ifindex).then_some(Action::Redirect)
    }

    #[inline(always)]
    fn aim_along(self, route: (u16, &Route), destination: &Addr, now: Tick) -> Option<Exit> {
        let action = self.aim_out(route.1.ifindex)?;
        let macs = next_hop::macs(self.0.cast(), next_hop::XDP, route, destination, now)?;
        Some(Exit { action, macs: Some(macs) })
    }

    /// XDP has no way to correct the sum over the whole packet that some cards deliver.
    #[inline(always)]
    fn aim_on(self) -> Option<Action> {
        None
    }

    #[inline(always)]
    fn aim_in(self, _: u32) -> Option<Action> {
        None
    }
}
