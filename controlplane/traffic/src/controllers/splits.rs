//! The TrafficSplit controller: Events and finalizer. The engine splits the traffic.

use std::convert::Infallible;

use blixt_api::{Event, names::DATAPLANE_FINALIZER};
use blixt_kube::{Action, Cleanup, Handle, Reconciler};
use serde::de::IgnoredAny;

use crate::evaluations::Evaluations;

pub(super) struct Splits(pub(super) Evaluations<Vec<Event>>);

impl Reconciler for Splits {
    type Object = IgnoredAny;
    type Error = Infallible;

    const FINALIZER: Option<&'static str> = Some(DATAPLANE_FINALIZER);

    async fn reconcile(&self, split: &Handle<IgnoredAny>) -> Result<Action, Infallible> {
        for event in self.0.get(split.metadata()).into_iter().flat_map(|it| it.value) {
            split.raise(event);
        }
        Ok(Action::await_change())
    }

    async fn finalize(&self, split: &Handle<IgnoredAny>) -> Result<Cleanup, Infallible> {
        Ok(self.0.released(split.metadata()).map_or_else(Cleanup::Pending, |_| Cleanup::Done))
    }
}
