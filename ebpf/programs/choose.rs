//! Whether a client may open a flow, and to which backend.

use core::num::NonZeroU64;

use blixt_ebpf::{
    choice::{Choice, ChunkKey},
    config::{Listener, Source},
    flow::Tuple,
    report::Reason,
};

use crate::{
    kernel,
    maps::{self, CHUNKS, SOURCES},
};

#[inline(never)]
pub(crate) fn admit(client: &Tuple, listener: &Listener) -> Result<(), Reason> {
    if !client.can_open() {
        return Err(Reason::Malformed);
    }
    if listener.flags & Listener::GUARDED != 0 {
        SOURCES.get(&Source::new(listener.id, client.source, 128)).ok_or(Reason::SourceDenied)?;
    }
    Ok(())
}

/// The key in `BACKENDS` for a new flow.
#[inline(never)]
pub(crate) fn backend(client: &Tuple, listener: &Listener) -> Option<NonZeroU64> {
    let mut choice = Choice::for_flow(maps::settings().ok()?.seed, client, listener);
    let table = listener.table;
    kernel::repeat(listener.chunks, |index| {
        let chunk = CHUNKS.get(&ChunkKey { table, index: index.into() });
        chunk.is_some_and(|chunk| choice.consider(chunk))
    });
    choice.winner()
}
