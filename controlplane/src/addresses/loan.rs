//! The LoadBalancer Service through which a Gateway borrows an address from another provider.

use std::{collections::BTreeSet, net::IpAddr};

use serde_json::{Value, json};

use super::{Assignment, Claim};
use crate::{
    names::{CONTROLPLANE, GATEWAY_GROUP, OWNED_BY_GATEWAY_LABEL},
    object::{Gateway, Id, Kind, Labels, Service, Slice},
    store::{Ref, View},
};

/// The most bytes in a Service's name or a label's value.
const NAME_BYTES: usize = 63;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Loan {
    pub(crate) service: Id,
    /// The Service's resourceVersion, if it exists. That is empty offline.
    pub(crate) existing: Option<String>,
    /// What our EndpointSlices hold. With that here, one that goes missing is a change.
    endpoints: Vec<IpAddr>,
    /// Whether it has the [placeholder](placeholder_port) in place of the listeners' ports.
    has_placeholder: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Manifests {
    pub(crate) service: Value,
    /// By name. They lack their owner, the Service, whose UID is known only once it exists.
    pub(crate) slices: Vec<(String, Value)>,
}

/// The Gateway's Service, existing or not, and the addresses that its provider offers.
pub(crate) fn loan(view: &View<'_>, gateway: &Ref<'_, Gateway>) -> (Loan, Vec<IpAddr>) {
    for service in view.children::<Service>(gateway.id, Kind::Service) {
        if let Some(lender) =
            service.lender.as_ref().filter(|it| it.gateway_uid == gateway.meta.uid)
        {
            let existing = Some(lender.resource_version.clone().unwrap_or_default());
            let slices = view.children::<Slice>(gateway.id, Kind::EndpointSlice);
            let endpoints = slices.iter().flat_map(|it| &it.endpoints).map(|it| it.ip).collect();
            let has_placeholder = service.ports.iter().any(|port| *port.name == *PLACEHOLDER);
            return (
                Loan { service: service.id.clone(), existing, endpoints, has_placeholder },
                lender.addresses.clone(),
            );
        }
    }
    let named = |name: &str| Id::new(Kind::Service, &gateway.id.namespace, name);
    let mut service = named(&format!("{}-{}", gateway.id.name, gateway.spec.gateway_class_name));
    if !is_service_name(&service.name) || view.get::<Service>(&service).is_some() {
        service = named(&format!("gateway-{}", gateway.meta.uid));
    }
    (Loan { service, existing: None, endpoints: Vec::new(), has_placeholder: false }, Vec::new())
}

const PLACEHOLDER: &str = "placeholder";

/// A provider that hands out the nodes' addresses, as k3s's does, takes the Service's ports on every
/// node. That must not be port 22, say. So such a Service gets one port above the ephemeral ones,
/// which differs between Gateways, until it has an address that can be served.
fn placeholder_port(gateway: &Ref<'_, Gateway>) -> Value {
    let hash = gateway.meta.uid.bytes().fold(0, |hash, byte| (hash * 31 + u32::from(byte)) % 4000);
    json!({ "name": PLACEHOLDER, "protocol": "TCP", "port": 61_000 + hash })
}

fn is_service_name(name: &str) -> bool {
    name.len() <= NAME_BYTES && name.starts_with(char::is_alphabetic) && !name.contains('.')
}

fn label_value(name: &str) -> String {
    name[..name.floor_char_boundary(NAME_BYTES)].trim_end_matches(['-', '.']).to_owned()
}

fn family_name(ip: IpAddr) -> &'static str {
    if ip.is_ipv4() { "IPv4" } else { "IPv6" }
}

impl Loan {
    /// The Service, and then an EndpointSlice for each of the borrowed addresses: MetalLB
    /// announces only a Service with a ready endpoint, so the address is given as its own.
    pub(crate) fn manifests(
        &self,
        gateway: &Ref<'_, Gateway>,
        claim: &Claim,
        assignment: &Assignment,
    ) -> Manifests {
        let name = &self.service.name;
        let of_sets = claim.set_ports.keys().filter(|it| !assignment.lost_ports.contains(it));
        let ports: BTreeSet<_> = claim.ports.iter().chain(of_sets).collect();
        let ports = ports
            .iter()
            .map(|port| {
                let name = format!("{}-{}", port.protocol, port.number).to_lowercase();
                json!({ "name": name, "protocol": port.protocol, "port": port.number })
            })
            .collect::<Vec<_>>();
        let is_useless = assignment.addresses.is_empty()
            && (assignment.is_offered_a_node || self.has_placeholder);
        let ports = if is_useless { vec![placeholder_port(gateway)] } else { ports };
        let mut spec = json!({ "type": "LoadBalancer", "allocateLoadBalancerNodePorts": false, "ports": ports });
        if let Some(&ip) = claim.requests.iter().flatten().next() {
            spec["loadBalancerIP"] = json!(ip);
            spec["ipFamilies"] = json!([family_name(ip)]);
        }
        let mut metadata = metadata(gateway, name, &[(OWNED_BY_GATEWAY_LABEL, &gateway.id.name)]);
        metadata["ownerReferences"] = json!([{
            "apiVersion": format!("{GATEWAY_GROUP}/v1"),
            "kind": Kind::Gateway,
            "name": gateway.id.name,
            "uid": gateway.meta.uid,
            "controller": true,
        }]);
        let service =
            json!({ "apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec });

        let slices = assignment.addresses.keys().map(|&ip| {
            let labels = [
                ("kubernetes.io/service-name", name.as_str()),
                (OWNED_BY_GATEWAY_LABEL, &gateway.id.name),
                ("endpointslice.kubernetes.io/managed-by", CONTROLPLANE),
            ];
            let name = format!("{name}-{}", family_name(ip).to_lowercase());
            let slice = json!({
                "apiVersion": "discovery.k8s.io/v1",
                "kind": "EndpointSlice",
                "metadata": self::metadata(gateway, &name, &labels),
                "addressType": family_name(ip),
                "endpoints": [{ "addresses": [ip], "conditions": { "ready": true } }],
            });
            (name, slice)
        });
        Manifests { service, slices: slices.collect() }
    }
}

fn metadata(gateway: &Ref<'_, Gateway>, name: &str, own_labels: &[(&str, &str)]) -> Value {
    let infrastructure = gateway.spec.infrastructure.clone().unwrap_or_default();
    let mut labels: Labels = infrastructure.labels.unwrap_or_default();
    let common = [
        ("gateway.networking.k8s.io/gateway-name", gateway.id.name.as_str()),
        ("gateway.networking.k8s.io/gateway-class-name", &gateway.spec.gateway_class_name),
        // Keeps kube-proxy off the address, which a provider may even have taken from a node.
        ("service.kubernetes.io/service-proxy-name", "blixt"),
    ];
    labels.extend(
        common.iter().chain(own_labels).map(|(key, value)| ((*key).into(), label_value(value))),
    );
    json!({
        "name": name,
        "namespace": gateway.id.namespace,
        "labels": labels,
        "annotations": infrastructure.annotations.unwrap_or_default(),
    })
}
