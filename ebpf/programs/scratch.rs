//! What the programs keep in per-CPU memory, and not on their 512 bytes of stack.

use blixt_ebpf::{
    flow::{Flow, Tuple},
    fragment::Early,
    report::Event,
};
use bytemuck::Zeroable;

use crate::{packet::Packet, ports::Search, respond::Quote};

/// Each field belongs to one step, so none is borrowed twice.
#[derive(Zeroable)]
#[repr(C)]
pub(crate) struct Workspace {
    /// The packet being served.
    pub(crate) packet: Packet,
    /// The tuple that it is given, where no map has that.
    pub(crate) translated: Tuple,
    /// The search for a source port.
    pub(crate) search: Search,
    /// A flow on its way into `FLOWS`.
    pub(crate) flow: Flow,
    /// A trace event on its way into `EVENTS`.
    pub(crate) event: Event,
    /// The start of a packet that is being turned into an ICMP error.
    pub(crate) quote: Quote,
    /// A fragment that is being set aside.
    pub(crate) fragment: Early,
}
