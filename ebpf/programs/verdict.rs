//! The slow path's verdicts, and the return codes of a tc program.

use blixt_ebpf::reason::Reason;

/// What becomes of a packet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// It goes on to the next program, and then to the stack.
    Pass,
    /// A redirect has been set up.
    Redirect,
    /// It goes no further, though its sender may be told.
    Stop(Reason),
}

impl From<Reason> for Verdict {
    fn from(reason: Reason) -> Self {
        Self::Stop(reason)
    }
}

// tcx and the older tc agree on these.
pub(crate) const NEXT: i32 = -1;
pub(crate) const DROP: i32 = 2;
pub(crate) const REDIRECT: i32 = 7;
