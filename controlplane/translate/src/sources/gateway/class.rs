//! A GatewayClass's parameters and status.

use blixt_api::{Reason, names::GATEWAY_GROUP};
use gateway_api::gatewayclasses::GatewayClassSpec;

use super::status::{
    Condition,
    ConditionType::{Accepted, SupportedVersion},
    Feature, Status,
};
use crate::{
    resources::{Crd, Parameters, kinds},
    store::{Store, View},
};

/// The conformance features that Blixt implements, in the ascending order that the API demands.
const FEATURES: [&str; 9] = [
    "Gateway",
    "GatewayAddressEmpty",
    "GatewayInfrastructurePropagation",
    "GatewayPort8080",
    "GatewayStaticAddresses",
    "ListenerSet",
    "ReferenceGrant",
    "TCPRoute",
    "UDPRoute",
];

/// The minor releases of Gateway API that Blixt supports.
const SUPPORTED_RELEASES: [&str; 2] = ["v1.5", "v1.6"];

pub(super) fn parameters(view: &View<'_>, class: &GatewayClassSpec) -> Result<Parameters, String> {
    let Some(it) = &class.parameters_ref else { return Ok(Parameters::default()) };
    Parameters::find(view, (&it.group, &it.kind), it.namespace.as_deref(), &it.name)
}

pub(super) fn class_status(store: &Store, class: &GatewayClassSpec) -> Status {
    let accepted = match parameters(&View::new(store), class) {
        Ok(_) => Accepted.holds(Reason::Accepted, "Blixt serves this class"),
        Err(error) => Accepted.fails(Reason::InvalidParameters, error),
    };
    Status::Class {
        conditions: [accepted].into_iter().chain(supported_version(store)).collect(),
        supported_features: FEATURES.map(|name| Feature { name }).into(),
    }
}

/// `None` offline, where there may be no CRDs to judge.
fn supported_version(store: &Store) -> Option<Condition> {
    let ours = |name: &str| name.split_once('.').is_some_and(|(_, group)| group == GATEWAY_GROUP);
    let crds = store.all::<Crd>(kinds::CRD).filter(|crd| ours(&crd.id.name));
    let mut found: Vec<_> =
        crds.map(|crd| crd.content.bundle_version.as_deref().unwrap_or("unknown")).collect();
    found.sort_unstable();
    found.dedup();
    if found.is_empty() {
        return None;
    }
    let message = format!(
        "The Gateway API CRDs are of release {}; Blixt supports {}",
        found.join(" and "),
        SUPPORTED_RELEASES.join(" and "),
    );
    let supported = |version: &&str| {
        SUPPORTED_RELEASES.iter().any(|minor| version.starts_with(&format!("{minor}.")))
    };
    Some(if found.iter().all(supported) {
        SupportedVersion.holds(Reason::SupportedVersion, message)
    } else {
        SupportedVersion.fails(Reason::UnsupportedVersion, message)
    })
}
