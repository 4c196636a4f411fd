//! The tc programs, and the side of a device that each belongs on.

use super::Hook;

/// The kernel programs. `ebpf/programs/main.rs` says what each does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs, reason = "see above")]
pub enum Program {
    Uplink,
    Egress,
    Host,
    Backend,
    Tunnel,
    TunnelEgress,
    Port,
    Split,
    Trim,
}

impl Program {
    /// Every program.
    pub const ALL: [Self; 9] = [
        Self::Uplink,
        Self::Egress,
        Self::Host,
        Self::Backend,
        Self::Tunnel,
        Self::TunnelEgress,
        Self::Port,
        Self::Split,
        Self::Trim,
    ];

    /// Its name in the object file, and in `bpftool`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Uplink => "blixt_uplink",
            Self::Egress => "blixt_egress",
            Self::Host => "blixt_host",
            Self::Backend => "blixt_backend",
            Self::Tunnel => "blixt_tunnel",
            Self::TunnelEgress => "blixt_tunnel_tx",
            Self::Port => "blixt_port",
            Self::Split => "blixt_split",
            Self::Trim => "blixt_trim",
        }
    }

    /// The part that a device plays if it has this program at its ingress.
    pub(crate) fn role(self) -> &'static str {
        match self {
            Self::Uplink | Self::Port => "uplink",
            Self::Backend | Self::Tunnel | Self::Egress | Self::TunnelEgress => "backend",
            Self::Host | Self::Split | Self::Trim => "host",
        }
    }

    /// Whether it takes what the other programs have not marked for the stack's own packets.
    pub(crate) fn relies_on_marks(self) -> bool {
        matches!(self, Self::Egress | Self::TunnelEgress)
    }

    /// Where it goes on a device.
    pub(crate) fn on(self, ifindex: u32) -> (Hook, Self) {
        let is_egress = self.relies_on_marks() || matches!(self, Self::Host | Self::Trim);
        (Hook { ifindex, is_egress }, self)
    }
}
