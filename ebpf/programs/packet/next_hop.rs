//! A cache of the MAC addresses of next hops. Without one, XDP leaves a packet to tc, and tc leaves
//! the addresses to the kernel.

use blixt_ebpf::{Addr, Mac, Tick, route_cache::Route};

use super::fib::{self, Context};
use crate::maps::{NEXT_HOPS, NextHop};

/// The kernel checks only on neighbours that it sends to itself. So after this many seconds, one
/// packet is left to it.
const UNCHECKED_SECONDS: u32 = 5;

/// Where each hook's slots start. They have their own, so that tc passes on what XDP has left to it.
pub(crate) const XDP: u32 = 0;
pub(crate) const TC: u32 = NextHop::SLOTS;

/// The destination and source MAC addresses for a packet along an entry of `ROUTES` to `destination`.
#[inline(always)]
pub(crate) fn macs(
    context: Context,
    hook: u32,
    (number, route): (u16, &Route),
    destination: &Addr,
    now: Tick,
) -> Option<[Mac; 2]> {
    let slot = NEXT_HOPS.get_mut(&(hook + u32::from(number) % NextHop::SLOTS))?;
    if slot.asked != now {
        ask(context, route, destination, slot);
        slot.asked = now;
        if !now.is_before(slot.check) {
            slot.check = now.after(UNCHECKED_SECONDS);
            return None;
        }
    }
    let is_known = bytemuck::cast::<_, [u16; 3]>(slot.macs[0]) != [0; 3];
    (is_known && slot.address == route.next_hop && slot.ifindex == route.ifindex)
        .then_some(slot.macs)
}

#[inline(never)]
fn ask(context: Context, route: &Route, destination: &Addr, slot: &mut NextHop) {
    let step = fib::lookup(context, route.ifindex, *destination, true);
    let macs = step.filter(|step| step.next_hop == route.next_hop).and_then(|step| step.macs);
    (slot.address, slot.ifindex, slot.macs) =
        (route.next_hop, route.ifindex, macs.unwrap_or_default());
}
