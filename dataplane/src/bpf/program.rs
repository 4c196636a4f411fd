//! The tc programs, and the side of a device that each belongs on.

use super::Hook;

/// A tc program. `ebpf/programs/main.rs` says what each does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Program {
    /// Its name in the object file, and in `bpftool`.
    pub(crate) name: &'static str,
    /// The part that a device plays if it has this program at its ingress.
    pub(crate) role: &'static str,
    is_egress: bool,
}

impl Program {
    pub(crate) const UPLINK: Self = Self::new("blixt_uplink", "uplink", false);
    pub(crate) const PORT: Self = Self::new("blixt_port", "uplink", false);
    pub(crate) const BACKEND: Self = Self::new("blixt_backend", "backend", false);
    pub(crate) const TUNNEL: Self = Self::new("blixt_tunnel", "backend", false);
    pub(crate) const EGRESS: Self = Self::new("blixt_egress", "backend", true);
    pub(crate) const TUNNEL_TX: Self = Self::new("blixt_tunnel_tx", "backend", true);
    pub(crate) const HOST: Self = Self::new("blixt_host", "host", true);
    pub(crate) const SPLIT: Self = Self::new("blixt_split", "host", false);
    pub(crate) const TRIM: Self = Self::new("blixt_trim", "host", true);
    /// Every program.
    pub const ALL: [Self; 9] = [
        Self::UPLINK,
        Self::PORT,
        Self::BACKEND,
        Self::TUNNEL,
        Self::EGRESS,
        Self::TUNNEL_TX,
        Self::HOST,
        Self::SPLIT,
        Self::TRIM,
    ];

    const fn new(name: &'static str, role: &'static str, is_egress: bool) -> Self {
        Self { name, role, is_egress }
    }

    /// Whether it takes what the other programs have not marked for the stack's own packets.
    pub(crate) fn relies_on_marks(self) -> bool {
        self == Self::EGRESS || self == Self::TUNNEL_TX
    }

    /// Where it goes on a device.
    pub(crate) fn on(self, ifindex: u32) -> (Hook, Self) {
        (Hook { ifindex, is_egress: self.is_egress }, self)
    }
}
