//! What the programs tell the agent: counters, reasons for not forwarding, and trace events.

use core::ops::{AddAssign, Sub};

use bytemuck::{Pod, Zeroable};

use crate::{Addr, Port, Tick, flow::Tuple, header::TCP};

/// The value in `COUNTERS`, for each listener and CPU.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Counters {
    /// What clients sent.
    pub from_clients: Traffic,
    /// What backends sent.
    pub from_backends: Traffic,
    /// Flows opened.
    pub flows: u64,
}

/// An amount of traffic. A packet that the kernel has coalesced counts once.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Traffic {
    /// Packets.
    pub packets: u64,
    /// Bytes of IP packets.
    pub bytes: u64,
}

impl AddAssign for Traffic {
    #[inline]
    fn add_assign(&mut self, more: Self) {
        self.packets += more.packets;
        self.bytes += more.bytes;
    }
}

impl Sub for Traffic {
    type Output = Self;

    fn sub(self, less: Self) -> Self {
        Self { packets: self.packets - less.packets, bytes: self.bytes - less.bytes }
    }
}

macro_rules! reasons {
    ($($variant:ident $name:literal $meaning:literal,)*) => {
        /// Why a packet was not forwarded. It indexes `DROPS`, so new ones go at the end.
        #[repr(u8)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Reason {
            $(#[doc = $meaning] $variant,)*
        }

        impl Reason {
            /// Every reason, in order.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its name in metrics and traces.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// What it means, in a sentence.
            pub fn meaning(self) -> &'static str {
                match self { $(Self::$variant => $meaning,)* }
            }
        }
    };
}

reasons! {
    Malformed "malformed" "The packet is truncated, or its headers contradict each other.",
    Unsupported "unsupported" "The packet is neither TCP, UDP nor a ping.",
    NoListener "no_listener" "The address has no listener for this protocol and port.",
    SourceDenied "source_denied" "The client is not among the listener's allowed sources.",
    NoBackend "no_backend" "The flow falls in a share of the listener that has no ready endpoint.",
    NoRoute "no_route" "This node has no route to the chosen endpoint.",
    BackendGone "backend_gone" "The flow's endpoint has been removed.",
    UnknownFlow "unknown_flow" "The packet belongs to no flow that this node tracks.",
    TableFull "table_full" "The flow table is full.",
    ShareFull "share_full" "The address has used up its share of the flow table.",
    PortsExhausted "ports_exhausted" "Other flows use every source port toward the endpoint.",
    TooBig "too_big" "The packet is larger than the next link carries, and may not be fragmented.",
    HopLimit "hop_limit" "The packet's hop limit ran out.",
    OrphanFragment "orphan_fragment" "A fragment came before its first. It is sent on if that follows within two seconds.",
    Internal "internal" "The kernel could not change the packet, most likely for lack of memory.",
    Recovering "recovering" "This node has just taken the address over, and is learning where its flows are.",
}

/// How a sender learns that its packet was not forwarded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// A TCP reset.
    Reset,
    /// ICMP: port unreachable.
    Unreachable,
    /// ICMP: packet too big.
    TooBig,
    /// ICMP: time exceeded.
    TimeExceeded,
}

impl Reason {
    /// The entries of `DROPS`, with room for later reasons.
    pub const SLOTS: u32 = 64;

    /// What the sender is told; `None` if the packet is dropped in silence.
    #[inline]
    pub fn refusal(self, protocol: u8) -> Option<Refusal> {
        use Reason::{BackendGone, NoBackend, NoListener, NoRoute, UnknownFlow};
        match self {
            NoListener | NoBackend | NoRoute | BackendGone | UnknownFlow if protocol == TCP => {
                Some(Refusal::Reset)
            }
            NoListener => Some(Refusal::Unreachable),
            Self::TooBig => Some(Refusal::TooBig),
            Self::HopLimit => Some(Refusal::TimeExceeded),
            _ => None,
        }
    }
}

/// An allowance that is renewed at every tick.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Budget {
    tick: Tick,
    spent: u32,
}

impl Budget {
    /// Takes one from an allowance of `per_tick`, if any is left.
    #[inline]
    pub fn take(&mut self, now: Tick, per_tick: u32) -> bool {
        if self.tick != now {
            *self = Self { tick: now, spent: 0 };
        }
        self.spent = self.spent.saturating_add(1);
        self.spent <= per_tick
    }
}

/// The one entry of `TRACE`: which events to send. A zero in a filter matches everything.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Trace {
    /// The client's prefix.
    pub client: Addr,
    /// That prefix's mask.
    pub client_mask: Addr,
    /// The frontend's address.
    pub address: Addr,
    /// The backend's address.
    pub backend: Addr,
    /// The frontend's port.
    pub port: Port,
    /// The IP protocol number.
    pub protocol: u16,
    /// Tracing ends then, unless the agent has moved it on.
    pub until: Tick,
    /// Events that may be sent in a tick; zero when tracing is off.
    pub per_tick: u32,
    /// Events left out since the last one sent.
    pub skipped: u32,
    /// What is left of this tick's allowance.
    pub budget: Budget,
}

impl Trace {
    /// Whether an event about a client's tuple, and the backend if one was chosen, is wanted.
    #[inline]
    pub fn matches(&self, tuple: &Tuple, backend: Addr) -> bool {
        fn allows<T: Default + PartialEq + Copy>(filter: T, value: T) -> bool {
            filter == T::default() || filter == value
        }
        let (source, mask) = (tuple.source.halves(), self.client_mask.halves());
        let client = self.client.halves();
        (source[0] & mask[0], source[1] & mask[1]) == (client[0], client[1])
            && allows(self.address, tuple.destination)
            && allows(self.backend, backend)
            && allows(self.port, tuple.destination_port)
            && allows(self.protocol, tuple.protocol.into())
    }
}

/// A record in `EVENTS`: a flow was opened, or a packet was not forwarded.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Event {
    /// The client's tuple.
    pub tuple: Tuple,
    /// The backend's address; zero if none was chosen.
    pub backend: Addr,
    /// The backend's port.
    pub backend_port: Port,
    /// A [`Reason`], or [`Event::OPENED`].
    pub reason: u16,
    /// Events left out before this one.
    pub skipped: u32,
}

impl Event {
    /// Stands in place of a reason when a flow was opened.
    pub const OPENED: u16 = u16::MAX;
}
