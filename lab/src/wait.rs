//! Waiting on conditions.

use std::{
    thread,
    time::{Duration, Instant},
};

/// Polls `check` until it succeeds, and panics with its last error after a minute.
#[track_caller]
pub fn eventually<T>(what: &str, check: impl FnMut() -> anyhow::Result<T>) -> T {
    eventually_within(Duration::from_mins(1), what, check)
}

/// Polls `check` until it succeeds, and panics with its last error after `limit`.
#[track_caller]
pub fn eventually_within<T>(
    limit: Duration,
    what: &str,
    mut check: impl FnMut() -> anyhow::Result<T>,
) -> T {
    let start = Instant::now();
    loop {
        match check() {
            Ok(value) => return value,
            Err(error) => assert!(start.elapsed() < limit, "timed out until {what}: {error:#}"),
        }
        // Quick conditions are seen quickly, and slow ones do not keep a core busy.
        let pause = start.elapsed() / 4;
        thread::sleep(pause.clamp(Duration::from_millis(5), Duration::from_millis(500)));
    }
}

/// Polls `condition` until it holds, and panics after a minute.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    eventually(what, || {
        condition().then_some(()).ok_or_else(|| anyhow::anyhow!("it does not hold"))
    });
}
