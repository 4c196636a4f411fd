//! What should be written on one object.

use gateway_api::gatewayclasses::GatewayClassSpec;

use super::Engine;
use crate::{
    addresses::{Loan, Manifests, Pool, loan},
    api::{AddressConflict, AddressPoolStatus, GenericStatus},
    names::{CONTROLLER_NAME, DATAPLANE_FINALIZER, GATEWAY_EXISTS_FINALIZER},
    object::{Body, Gateway, Id, Kind, Meta},
    status::{
        ConditionType::{Accepted, Programmed},
        Notice, Reason, Status,
    },
    store::View,
    translate::class_status,
};

/// How far the configuration of an object has got.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Rollout {
    /// There are no agents to ask, and the status is what it would be once they had answered.
    Offline,
    Acknowledged,
    /// With what it waits for.
    Pending(String),
}

#[derive(Debug, Default)]
pub(crate) struct Verdict {
    /// `None` if the status is not ours to write.
    pub(crate) status: Option<Status>,
    pub(crate) finalizer: Option<Finalizer>,
    pub(crate) notices: Vec<Notice>,
    pub(crate) lending: Option<Lending>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Finalizer {
    Hold(&'static str),
    Release(&'static str),
}

impl Finalizer {
    fn new(name: &'static str, hold: bool) -> Self {
        if hold { Self::Hold(name) } else { Self::Release(name) }
    }
}

/// What to do about the Service that a Gateway borrows its address from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Lending {
    Apply(Loan, Manifests),
    Delete(Loan),
}

impl Engine {
    pub(crate) fn verdict(&self, id: &Id, rollout: &Rollout) -> Verdict {
        let Some(object) = self.store.object(id) else { return Verdict::default() };
        let meta = &object.meta;
        let only = |status| Verdict { status: Some(status), ..Verdict::default() };
        let mut verdict = match &object.body {
            Body::Pool(pool) => {
                let usage = self.pools().get(id).copied().unwrap_or_default();
                only(Status::Pool(AddressPoolStatus {
                    generic: generic_status(meta, pool.as_ref().err()),
                    assigned: usage.assigned,
                    available: usage.available,
                    conflicts: pool.iter().flat_map(|pool| self.conflicts_in(pool)).collect(),
                }))
            }
            Body::Config(config) => {
                only(Status::Config(generic_status(meta, config.as_ref().err())))
            }
            Body::Class(class) if class.controller_name == CONTROLLER_NAME => {
                let in_use = self.store.children::<Gateway>(id, Kind::Gateway).next().is_some();
                Verdict {
                    finalizer: Some(Finalizer::new(GATEWAY_EXISTS_FINALIZER, in_use)),
                    ..only(class_status(&self.store, class))
                }
            }
            Body::Gateway(_) if self.plans.contains_key(id) => self.gateway_verdict(id, rollout),
            Body::Gateway(_) => self.former_gateway(id).unwrap_or_default(),
            Body::ListenerSet(_) => {
                Verdict { status: self.set_status(id, rollout), ..Verdict::default() }
            }
            Body::Route(_) => self.route_verdict(id),
            Body::Split(split) => Verdict {
                finalizer: Some(Finalizer::new(DATAPLANE_FINALIZER, !meta.deleting)),
                notices: if meta.deleting { Vec::new() } else { split.notices(&self.store, id) },
                ..Verdict::default()
            },
            Body::Malformed(error) => Verdict {
                finalizer: Some(Finalizer::Release(DATAPLANE_FINALIZER)),
                notices: vec![Notice::warning(
                    Reason::Malformed,
                    format!("Blixt ignores it: {error}"),
                )],
                ..Verdict::default()
            },
            _ => Verdict::default(),
        };
        for warning in verdict.status.iter().flat_map(Status::warnings) {
            if !verdict.notices.contains(&warning) {
                verdict.notices.push(warning);
            }
        }
        verdict
    }

    fn conflicts_in(&self, pool: &Pool) -> impl Iterator<Item = AddressConflict> {
        const MOST: usize = 100;
        let within = self.conflicts.iter().filter(|(ip, _)| pool.contains(**ip)).take(MOST);
        within.map(|(ip, it)| AddressConflict { address: ip.to_string(), mac: it.mac.clone() })
    }

    fn gateway_verdict(&self, id: &Id, rollout: &Rollout) -> Verdict {
        let (plan, assignment) = (&self.plans[id], &self.allocation.gateways[id]);
        let lending = match self.store.get(id) {
            Some(gateway) if assignment.borrows && plan.claim.active => {
                let manifests = plan.loan.manifests(&gateway, &plan.claim, assignment);
                Some(Lending::Apply(plan.loan.clone(), manifests))
            }
            _ if !assignment.borrows && plan.loan.existing.is_some() => {
                Some(Lending::Delete(plan.loan.clone()))
            }
            _ => None,
        };
        let assigned = |ip| Notice::normal(Reason::AddressAssigned, format!("Assigned {ip}"));
        Verdict {
            status: Some(self.gateway_status(id, rollout)),
            finalizer: Some(Finalizer::Hold(DATAPLANE_FINALIZER)),
            notices: assignment.addresses.keys().map(assigned).collect(),
            lending,
        }
    }

    /// A Gateway that we do not serve is touched only while our finalizer shows that we did.
    fn former_gateway(&self, id: &Id) -> Option<Verdict> {
        let gateway = self.store.get::<Gateway>(id).filter(|it| it.meta.guarded)?;
        let class = Id::global(Kind::GatewayClass, &gateway.spec.gateway_class_name);
        let unserved = |why: &str| Status::Gateway {
            addresses: Vec::new(),
            conditions: vec![Accepted.unknown(why), Programmed.unknown(why)],
            listeners: Vec::new(),
            attached_listener_sets: None,
        };
        let status = match self.store.get::<GatewayClassSpec>(&class) {
            Some(class) if class.controller_name != CONTROLLER_NAME => Status::Disowned,
            Some(_) => unserved("The Gateway is being deleted"),
            None => unserved(&format!("GatewayClass {class} does not exist")),
        };
        let (loan, _) = loan(&View::new(&self.store), &gateway);
        Some(Verdict {
            status: Some(status),
            finalizer: Some(Finalizer::Release(DATAPLANE_FINALIZER)),
            notices: Vec::new(),
            lending: loan.existing.is_some().then_some(Lending::Delete(loan)),
        })
    }

    fn route_verdict(&self, id: &Id) -> Verdict {
        let plans = self.covering.get(id).map(|gateway| &self.plans[gateway]);
        let attachments: Vec<_> = plans.flat_map(|plan| &plan.routes[id]).collect();
        let parents = attachments.iter().map(|it| it.status.clone()).collect();
        Verdict {
            status: Some(Status::Route { parents }),
            finalizer: Some(Finalizer::new(DATAPLANE_FINALIZER, !attachments.is_empty())),
            notices: attachments.iter().filter_map(|it| it.superseded.clone()).collect(),
            lending: None,
        }
    }
}

fn generic_status(meta: &Meta, error: Option<&String>) -> GenericStatus {
    match error {
        _ if meta.deleting => GenericStatus::deleting(meta.generation),
        None => GenericStatus::succeeded(meta.generation),
        Some(error) => GenericStatus::failed(meta.generation, error),
    }
}
