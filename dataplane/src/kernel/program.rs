//! The tc programs, and the side of a device that each belongs on.

use super::Hook;

/// The kernel programs. `ebpf/programs/main.rs` says what each does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "see above")]
pub enum Program {
    Uplink,
    Egress,
    Host,
    Backend,
    Tunnel,
    Split,
    Trim,
}

impl Program {
    /// Every program.
    pub const ALL: [Self; 7] = [
        Self::Uplink,
        Self::Egress,
        Self::Host,
        Self::Backend,
        Self::Tunnel,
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
            Self::Split => "blixt_split",
            Self::Trim => "blixt_trim",
        }
    }

    /// The part that a device with this program plays.
    pub(crate) fn role(self) -> &'static str {
        match self {
            Self::Uplink | Self::Egress => "uplink",
            Self::Backend | Self::Tunnel => "backend",
            Self::Host | Self::Split | Self::Trim => "host",
        }
    }

    /// Where it goes on a device.
    pub(crate) fn on(self, ifindex: u32) -> (Hook, Self) {
        (Hook { ifindex, is_egress: matches!(self, Self::Egress | Self::Host | Self::Trim) }, self)
    }
}
