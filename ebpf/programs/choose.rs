//! Whether a client may open a flow, and to which backend.

use core::num::NonZeroU64;

use blixt_ebpf::{
    choice::{Choice, ChunkKey, Draw},
    config::{Listener, Source},
    flow::Tuple,
    peer::Peer,
    report::Reason,
};

use crate::{
    kernel,
    maps::{self, BACKENDS, CHUNKS, PEERS, SOURCES},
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
    let (seed, mut draw) = (maps::settings().ok()?.seed, Draw::default());
    kernel::repeat(Draw::ATTEMPTS, |attempt| {
        let winner = winner(Choice::for_flow(seed, client, listener, attempt), listener);
        let node = winner.and_then(|key| PEERS.get(&BACKENDS.get(&key.get())?.node));
        draw.offer(attempt, winner, node.is_some_and(Peer::is_down))
    });
    draw.winner()
}

#[inline(always)]
fn winner(mut choice: Choice, listener: &Listener) -> Option<NonZeroU64> {
    let table = listener.table;
    kernel::repeat(listener.chunks, |index| {
        let chunk = CHUNKS.get(&ChunkKey { table, index: index.into() });
        chunk.is_some_and(|chunk| choice.consider(chunk))
    });
    choice.winner()
}
