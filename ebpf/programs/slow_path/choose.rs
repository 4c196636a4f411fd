//! Whether a client may open a flow, and to which backend.

use core::num::NonZeroU64;

use blixt_ebpf::{
    choice::{Choice, ChunkKey, Rehash},
    config::{Listener, Source},
    flow::Tuple,
    peer::Peer,
    reason::Reason,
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
    if listener.flags & Listener::RESTRICTS_SOURCES != 0 {
        SOURCES.get(&Source::new(listener.id, client.source, 128)).ok_or(Reason::SourceDenied)?;
    }
    Ok(())
}

/// The key in `BACKENDS` for a new flow.
#[inline(never)]
pub(crate) fn backend(client: &Tuple, listener: &Listener) -> Option<NonZeroU64> {
    let (seed, mut rehash) = (maps::settings().ok()?.seed, Rehash::default());
    kernel::repeat(Rehash::ATTEMPTS, |attempt| {
        let winner = winner(Choice::for_flow(seed, client, listener, attempt), listener);
        let node = winner.and_then(|key| PEERS.get(&BACKENDS.get(&key.get())?.node));
        rehash.offer(attempt, winner, node.is_some_and(Peer::is_down))
    });
    rehash.winner()
}

#[inline(always)]
fn winner(mut choice: Choice, listener: &Listener) -> Option<NonZeroU64> {
    let chunk_set = listener.chunk_set;
    kernel::repeat(listener.chunks, |index| {
        let chunk = CHUNKS.get(&ChunkKey { chunk_set, index: index.into() });
        chunk.is_some_and(|chunk| choice.consider(chunk))
    });
    choice.winner()
}
