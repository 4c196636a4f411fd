//! A BackendRouting's status.

use blixt_api::{
    BackendRoutingStatus, BackendStatus, ForwardingStatus, Lane, Lanes, Readiness,
    RolloutCondition, RouteStatus, RouteSync,
};
use blixt_translate::status::Rollout;
use jiff::Timestamp;

use super::Assessment;

/// A reason and a message.
type Fault<'a> = Option<(&'a str, &'a str)>;

impl Assessment {
    /// The status that follows `before`. Without `now`, new conditions get no time.
    pub(crate) fn status(
        &self,
        rollout: &Rollout,
        before: &BackendRoutingStatus,
        now: Option<Timestamp>,
    ) -> BackendRoutingStatus {
        let backend_fault = self.backend_fault();
        // What keeps the traffic of every route from being as the spec says.
        let common = match (&self.routing.fault, backend_fault, rollout) {
            (Some(why), ..) => Some(("SyncFailed", why.as_str())),
            (_, Some((_, why)), _) => Some(("WaitForSync", why)),
            (.., Rollout::Pending(why)) => Some(("WaitForSync", why.as_str())),
            _ => None,
        };
        let own =
            self.route_faults.iter().map(|it| it.as_ref().map(|(reason, why)| (*reason, &**why)));
        let route_fault = own.clone().flatten().next().or(common);
        let leaving = self.obsolete.first().map(|it| format!("Service {it} is yet to be deleted"));
        let fault = backend_fault.or(route_fault).map(|(_, why)| why).or(leaving.as_deref());

        let conditions = [
            ("BackendReady", backend_fault),
            ("RouteReady", route_fault),
            ("Ready", fault.map(|why| ("NotReady", why))),
        ];
        let conditions = conditions.map(|(r#type, fault)| {
            let mut condition = RolloutCondition::new(r#type, self.meta.generation, fault);
            condition.stamp(&before.conditions, now);
            condition
        });
        let routes = self.routing.routes.iter().zip(own).map(|(route, own)| {
            let mut condition =
                RolloutCondition::new("Ready", self.meta.generation, own.or(common));
            let before = before.routes.iter().filter(|it| it.route == *route);
            condition.stamp(before.map(|it| &it.condition), now);
            let forwarding = self.forwarding(condition.is_true());
            RouteStatus { route: route.clone(), condition, forwarding }
        });
        let routes: Vec<_> = routes.collect();
        let in_older_shape = |it: &RouteStatus| RouteSync {
            route: it.route.clone(),
            synced: it.condition.is_true(),
        };

        BackendRoutingStatus {
            observed_generation: self.meta.generation,
            phase: match (backend_fault, fault) {
                (_, None) => "Ready",
                (None | Some(("CanaryBackendNotReady", _)), _) => "RouteSyncing",
                _ => "BackendUpgrading",
            }
            .into(),
            conditions: conditions.into(),
            backends: Lanes {
                origin: Some(backend(&self.routing.backend.name, self.origin_fault.is_none())),
                stable: self.fork(Lane::Stable, before.backends.stable.as_ref()),
                canary: self.fork(Lane::Canary, before.backends.canary.as_ref()),
            },
            route_statuses: routes.iter().map(in_older_shape).collect(),
            routes,
        }
    }

    fn backend_fault(&self) -> Fault<'_> {
        let mut forks = self.routing.forks.iter().zip(&self.fork_faults);
        let origin = self.origin_fault.as_deref().map(|why| ("OriginBackendNotReady", why));
        origin.or_else(|| {
            forks.find_map(|(fork, fault)| match fork.lane {
                Lane::Stable => Some(("StableBackendNotReady", fault.as_deref()?)),
                Lane::Canary => Some(("CanaryBackendNotReady", fault.as_deref()?)),
            })
        })
    }

    /// A fork that has left the spec stays in the status until it is gone.
    fn fork(&self, lane: Lane, before: Option<&BackendStatus>) -> Option<BackendStatus> {
        let mut forks = self.routing.forks.iter().zip(&self.fork_faults);
        if let Some((fork, fault)) = forks.find(|(fork, _)| fork.lane == lane) {
            return Some(backend(&fork.name, fault.is_none()));
        }
        let name = &before?.name;
        self.obsolete.iter().any(|it| *it.name == **name).then(|| BackendStatus {
            name: name.clone(),
            conditions: Readiness { ready: false, terminating: true },
        })
    }

    fn forwarding(&self, ready: bool) -> Option<Lanes<ForwardingStatus>> {
        let to = |name: &String| ForwardingStatus {
            backend_name: name.clone(),
            conditions: Readiness { ready, terminating: false },
        };
        self.routing.is_shifting().then(|| Lanes {
            origin: self.routing.pinned.as_ref().map(to),
            stable: self.routing.pinned.as_ref().map(to),
            canary: self.routing.canary.as_ref().map(|(name, _)| to(name)),
        })
    }
}

fn backend(name: &str, ready: bool) -> BackendStatus {
    BackendStatus { name: name.into(), conditions: Readiness { ready, terminating: false } }
}
