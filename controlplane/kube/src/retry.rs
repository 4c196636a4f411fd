//! Retrying with exponential backoff and jitter.

use std::{error::Error, time::Duration};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::sleep;

use crate::describe;

/// Delays that double, each lengthened at random by up to as much again.
pub struct Backoff {
    policy: ExponentialBuilder,
    delays: ExponentialBackoff,
}

/// For requests to the API server, which should resume soon after an outage.
impl Default for Backoff {
    fn default() -> Self {
        Self::new(Duration::from_millis(250), Duration::from_secs(2))
    }
}

impl Backoff {
    /// With jitter, no delay is below `shortest` or above `longest`.
    pub fn new(shortest: Duration, longest: Duration) -> Self {
        let policy = ExponentialBuilder::new().with_min_delay(shortest).with_max_delay(longest / 2);
        let policy = policy.with_jitter().without_max_times();
        Self { policy, delays: policy.build() }
    }

    /// The next delay.
    pub fn delay(&mut self) -> Duration {
        self.delays.next().expect("the policy has no last attempt")
    }

    /// Sleeps for the next delay.
    pub async fn wait(&mut self) {
        sleep(self.delay()).await;
    }

    /// Starts again from the shortest delay.
    pub fn reset(&mut self) {
        self.delays = self.policy.build();
    }
}

/// Makes a request until it succeeds. To exit instead would add the kubelet's backoff, of up to
/// five minutes, to an outage of the API server.
pub async fn retry<T, E: Error, F: Future<Output = Result<T, E>>>(
    what: &str,
    request: impl Fn() -> F,
) -> T {
    let mut backoff = Backoff::default();
    loop {
        match request().await {
            Ok(answer) => return answer,
            Err(error) => tracing::warn!(error = describe(&error), "cannot {what}; trying again"),
        }
        backoff.wait().await;
    }
}
