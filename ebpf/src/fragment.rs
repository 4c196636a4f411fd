//! What is kept about fragmented datagrams.

use bytemuck::{Pod, Zeroable};

use crate::{Addr, Port, Tick};

/// The key in `FRAGMENTS`: a datagram whose first fragment has come by.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Datagram {
    /// The source address.
    pub source: Addr,
    /// The destination address.
    pub destination: Addr,
    /// The identification in its fragments.
    pub id: u32,
    /// The IP protocol number.
    pub protocol: u32,
}

/// The value in `FRAGMENTS`: the ports, which later fragments lack.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct DatagramPorts {
    /// The source port.
    pub source: Port,
    /// The destination port.
    pub destination: Port,
    /// Later fragments are recognised until then.
    pub until: Tick,
}

/// The key in `EARLY_FRAGMENTS`: one of the fragments that have overtaken their first.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct EarlyKey {
    /// Its datagram.
    pub datagram: Datagram,
    /// How many came before it.
    pub index: u64,
}

/// The value in `EARLY_FRAGMENTS`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Early {
    /// It waits for its first until then.
    pub until: Tick,
    /// The length of the IP packet.
    pub len: u32,
    /// The IP packet.
    pub bytes: [[u8; 1024]; 9],
}

impl Early {
    /// The longest that fits, which is that of a jumbo frame.
    pub const LONGEST: u32 = 9 * 1024;
}
