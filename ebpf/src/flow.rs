//! Flows: what is kept about them, how long, and how many each address may have.
//!
//! `FLOWS` maps a client's tuple to its [`Flow`], and `REPLIES` maps the tuple of the backend's
//! replies to the client's. The entry in `REPLIES` is made first and removed first.

use bytemuck::{Pod, Zeroable, cast};

use crate::{
    Addr, Mac, Port, Tick,
    config::{Backend, Forwarding, Frontend},
    header::{TCP, Tcp},
    report::Reason,
    ticket::Ticket,
};

/// Seconds that a TCP handshake may take.
const HANDSHAKE_SECONDS: u32 = 60;
/// Seconds that a closed TCP flow is kept, for its last retransmissions.
const CLOSED_SECONDS: u32 = 10;

/// The addresses, ports and protocol of a packet.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Tuple {
    /// The source address.
    pub source: Addr,
    /// The destination address.
    pub destination: Addr,
    /// The source port.
    pub source_port: Port,
    /// The destination port.
    pub destination_port: Port,
    /// The IP protocol number.
    pub protocol: u8,
    padding: [u8; 3],
}

impl Tuple {
    /// Makes a tuple.
    #[inline]
    pub fn new(protocol: u8, source: (Addr, Port), destination: (Addr, Port)) -> Self {
        Self {
            source: source.0,
            destination: destination.0,
            source_port: source.1,
            destination_port: destination.1,
            protocol,
            padding: [0; 3],
        }
    }

    /// The tuple of a packet going the other way.
    #[inline]
    #[must_use]
    pub fn reversed(&self) -> Self {
        let (source, destination) = (self.source, self.destination);
        Self::new(self.protocol, (destination, self.destination_port), (source, self.source_port))
    }

    /// Its ports as they stand in a packet, in one word.
    #[inline]
    pub fn ports(&self) -> u32 {
        cast([self.source_port, self.destination_port])
    }

    /// Whether its source could take the answers, as that of a new flow must.
    #[inline]
    pub fn can_open(&self) -> bool {
        self.source.can_be_answered() && self.source_port != Port::new(0)
    }

    /// The listener that it is addressed to.
    #[inline]
    pub fn frontend(&self) -> Frontend {
        Frontend::new(self.destination, self.destination_port, self.protocol)
    }
}

/// The value in `FLOWS`.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Flow {
    /// The tuple that the client's packets are given.
    pub translated: Tuple,
    /// Its key in `BACKENDS`.
    pub backend: u64,
    /// For a flow that is handed on, the key in `PEERS` of the node that holds it. Any other flow
    /// keeps its [`Ticket`] here.
    pub node: u64,
    /// The way back to the client.
    pub hop: Hop,
    /// What the client has sent. Each direction writes only its own side, so neither needs a lock.
    pub from_client: Side,
    /// What the backend has sent.
    pub from_backend: Side,
    /// Seconds that it may be silent.
    pub idle: u32,
    /// Fixed when it opens.
    pub forwarding: Forwarding,
    /// 1 if `hop` is a node that handed the packet over, and so no way back.
    pub is_hop_a_peer: u16,
}

/// Where a client's last packet came from.
#[repr(C, align(8))]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Hop {
    /// The device.
    pub ifindex: u32,
    /// The Ethernet destination and source for a packet going back.
    pub macs: [Mac; 2],
}

impl Hop {
    /// Compares in two steps, where the derived comparison goes byte by byte.
    #[inline]
    pub fn is(&self, other: &Self) -> bool {
        let ([a, b], [c, d]): ([u64; 2], [u64; 2]) = (cast(*self), cast(*other));
        a == c && b == d
    }
}

/// One direction of a flow.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Side {
    /// Bytes of IP packets.
    pub bytes: u64,
    /// Packets; it wraps.
    pub packets: u32,
    /// When the last one came.
    pub seen: Tick,
    /// The TCP sequence number that this end expects next, which a reset must carry. Until the flow
    /// is confirmed, the backend's holds the number after its own SYN instead.
    pub sequence: u32,
    flags: u32,
}

impl Side {
    /// The backend has answered, or the client has shown that it got the answer.
    const REACHED: u32 = 1 << 0;
    const FIN: u32 = 1 << 1;
    const RST: u32 = 1 << 2;

    #[inline]
    fn has(&self, flags: u32) -> bool {
        self.flags & flags != 0
    }

    /// Follows FIN and RST. Anything else undoes a reset, so that a forged one cannot end a flow
    /// whose ends took no notice of it.
    #[inline]
    fn follow(&mut self, segment: &Segment) {
        let reset = if segment.has(Tcp::RST) { Self::RST } else { 0 };
        let fin = if segment.has(Tcp::FIN) { Self::FIN } else { 0 };
        self.flags = self.flags & !Self::RST | reset | fin;
    }
}

/// What a flow needs to know of a TCP header, in host order.
#[derive(Clone, Copy, Debug, Default)]
pub struct Segment {
    /// Its sequence number.
    pub sequence: u32,
    /// Its acknowledgement number.
    pub acknowledgement: u32,
    /// Its flags.
    pub flags: u8,
}

impl Segment {
    /// Whether any of `flags` is set.
    #[inline]
    pub fn has(&self, flags: u8) -> bool {
        self.flags & flags != 0
    }

    /// Whether it asks for a new connection.
    #[inline]
    pub fn opens(&self) -> bool {
        self.flags & (Tcp::SYN | Tcp::ACK | Tcp::RST | Tcp::FIN) == Tcp::SYN
    }
}

/// How far a flow has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Only the client has spoken.
    Opening,
    /// The backend has answered.
    Answered,
    /// The client has finished the TCP handshake, or sent UDP again after an answer.
    Established,
    /// TCP was reset, or closed from both ends.
    Closed,
}

impl Flow {
    /// A flow that has seen no packet, to the backend with the given key.
    #[inline]
    pub fn new(
        translated: Tuple,
        key: u64,
        backend: &Backend,
        forwarding: Forwarding,
        now: Tick,
    ) -> Self {
        let side = Side { seen: now, ..Side::zeroed() };
        Self {
            translated,
            backend: key,
            node: if forwarding == Forwarding::HANDED { backend.node } else { 0 },
            hop: Hop::zeroed(),
            from_client: side,
            from_backend: side,
            idle: backend.idle,
            forwarding,
            is_hop_a_peer: 0,
        }
    }

    /// Whether another node holds it, so that this one sees only the client's packets.
    #[inline]
    pub fn is_handed(&self) -> bool {
        self.forwarding == Forwarding::HANDED
    }

    /// The last ticket of a flow that is not handed on, which may be void.
    #[inline]
    pub fn ticket(&self) -> Ticket {
        cast(self.node)
    }

    /// Whether replies should follow the node's route, and not go back by `hop`: that is another
    /// node, or the client has been silent for so long that its router may be gone.
    #[inline]
    pub fn is_hop_doubtful(&self, now: Tick) -> bool {
        self.is_hop_a_peer != 0 || now.since(self.from_client.seen) > Tick::PER_SECOND
    }

    /// Marks it as established, with the client expecting `sequence` next.
    pub fn confirm(&mut self, sequence: u32) {
        self.from_client.flags |= Side::REACHED;
        self.from_client.sequence = sequence;
    }

    /// Whether the client has yet to show that it gets our packets, as in a flood it never does.
    #[inline]
    pub fn is_unconfirmed(&self) -> bool {
        !self.from_client.has(Side::REACHED)
    }

    /// Whether either end has begun to close it, so that a SYN means a new connection.
    #[inline]
    pub fn is_ending(&self) -> bool {
        (self.from_client.flags | self.from_backend.flags) & (Side::FIN | Side::RST) != 0
    }

    /// How far it has come.
    #[inline]
    pub fn state(&self) -> State {
        let (client, backend) = (self.from_client.flags, self.from_backend.flags);
        let by_both = if self.is_handed() { client } else { client & backend };
        if (client | backend) & Side::RST != 0 || by_both & Side::FIN != 0 {
            State::Closed
        } else if client & Side::REACHED != 0 {
            State::Established
        } else if backend & Side::REACHED != 0 {
            State::Answered
        } else {
            State::Opening
        }
    }

    /// Ticks since its last packet.
    #[inline]
    pub fn silence(&self, now: Tick) -> u32 {
        now.since(self.from_client.seen).min(now.since(self.from_backend.seen))
    }

    /// Seconds that it may be silent in its present state.
    #[inline]
    pub fn timeout(&self) -> u32 {
        match self.state() {
            // It may be only half closed.
            State::Closed if self.is_handed() => HANDSHAKE_SECONDS,
            State::Closed => CLOSED_SECONDS.min(self.idle),
            State::Opening | State::Answered if self.translated.protocol == TCP => {
                HANDSHAKE_SECONDS
            }
            _ => self.idle,
        }
    }

    /// Whether its time is up. It then counts as absent, whether or not it has been swept.
    #[inline]
    pub fn is_expired(&self, now: Tick) -> bool {
        self.silence(now) > self.timeout().wrapping_mul(Tick::PER_SECOND)
    }

    /// Seconds until it expires, if it stays silent.
    pub fn remaining(&self, now: Tick) -> u32 {
        self.timeout().saturating_sub(self.silence(now) / Tick::PER_SECOND)
    }

    /// Whether it has most likely served its purpose, like a DNS query that has had its answer.
    /// Such flows make way when ports or room run short.
    #[inline]
    pub fn is_spent(&self, now: Tick) -> bool {
        match self.state() {
            State::Established => self.is_expired(now),
            State::Opening => self.silence(now) > 3 * Tick::PER_SECOND,
            State::Answered | State::Closed => self.silence(now) > Tick::PER_SECOND,
        }
    }

    /// Whether it is UDP at rest, with each query answered. A resolver that comes back to a port
    /// leaves such a flow, which cannot be told from an established one.
    #[inline]
    pub fn is_settled(&self, now: Tick) -> bool {
        self.translated.protocol != TCP
            && self.from_client.packets == self.from_backend.packets
            && self.silence(now) > Tick::PER_SECOND
    }

    /// Follows a packet from the client; `segment` is `None` for UDP.
    #[inline]
    pub fn follow_client(&mut self, segment: Option<&Segment>) {
        if self.is_handed() {
            return self.follow_client_alone(segment);
        }
        let mut confirms = self.is_unconfirmed() && self.from_backend.has(Side::REACHED);
        if let Some(segment) = segment {
            self.from_client.follow(segment);
            if !segment.has(Tcp::ACK) {
                return;
            }
            self.from_client.sequence = segment.acknowledgement;
            // A sender that has not seen the backend's SYN cannot come this close to its number.
            confirms &= segment.acknowledgement.wrapping_sub(self.from_backend.sequence) < 1 << 20;
            if confirms {
                self.from_backend.sequence = segment.sequence;
            }
        }
        if confirms {
            self.from_client.flags |= Side::REACHED;
        }
    }

    /// With no sight of the backend, a client that carries on is taken to have been answered.
    #[inline]
    fn follow_client_alone(&mut self, segment: Option<&Segment>) {
        match segment {
            Some(segment) => {
                self.from_client.follow(segment);
                if segment.has(Tcp::ACK) {
                    self.confirm(segment.acknowledgement);
                }
            }
            None if self.from_client.packets > 0 => self.confirm(0),
            None => {}
        }
    }

    /// Follows a packet from the backend; `segment` is `None` for UDP.
    #[inline]
    pub fn follow_backend(&mut self, segment: Option<&Segment>) {
        if let Some(segment) = segment {
            self.from_backend.follow(segment);
            if !segment.has(Tcp::SYN) {
                if segment.has(Tcp::ACK) && !self.is_unconfirmed() {
                    self.from_backend.sequence = segment.acknowledgement;
                }
                return;
            }
            self.from_backend.sequence = segment.sequence.wrapping_add(1);
        }
        self.from_backend.flags |= Side::REACHED;
    }
}

/// The value in `USAGE`: an address's flows, or under the unspecified address the whole node's.
///
/// The programs count up and down, and each sweep puts in what it found, so errors do not pile up.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Usage {
    /// Flows in the table.
    pub flows: i32,
    /// Those of them that are unconfirmed.
    pub unconfirmed: i32,
}

impl Usage {
    /// An address may hold this many times the room that is left.
    const GREED: u32 = 8;

    /// The size of table in which one address can hold `flows`.
    pub fn capacity_for(flows: u32) -> u32 {
        flows + flows.div_ceil(Self::GREED)
    }

    /// Whether an address that uses this much may open another flow, with `free` entries left.
    ///
    /// Its limits shrink with the free room, so a busy address stops short of filling the table and
    /// leaves some for the others, however many there are.
    #[inline]
    pub fn admits(&self, free: i64) -> bool {
        i64::from(self.flows) < free * i64::from(Self::GREED)
            && i64::from(self.unconfirmed) * 2 < free
    }

    /// Why it may not open a flow of this kind.
    ///
    /// Handed flows stop earlier. A forged ACK can confirm one, and they must leave room for the
    /// flows that cannot do without an entry.
    #[inline]
    pub fn shortage(&self, free: i64, forwarding: Forwarding) -> Option<Reason> {
        let is_past_handing = forwarding == Forwarding::HANDED && i64::from(self.flows) >= free * 2;
        let reason = if free > 0 { Reason::ShareFull } else { Reason::TableFull };
        (is_past_handing || !self.admits(free)).then_some(reason)
    }
}

/// The key in `FRAGMENTS`: a datagram whose first fragment was forwarded.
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

#[cfg(test)]
mod tests;
