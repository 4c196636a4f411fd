//! The schemas by which the API server refuses what the control plane would.
//!
//! Kubernetes 1.30 admits no CRD that uses CEL's IP library, so regular expressions check the syntax of
//! addresses, and arithmetic the rest. The API server also estimates each rule's cost, and knows the
//! length only of a string that comes straight from `self`. So the rules pass on numbers alone.

use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

const OCTET: &str = "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])";
const GROUP: &str = "[0-9a-fA-F]{1,4}";
const IPV4_LENGTH: &str = "/(3[0-2]|[12]?[0-9])";
const IPV6_LENGTH: &str = "/(12[0-8]|1[01][0-9]|[1-9]?[0-9])";
const DURATION: &str = "^([0-9]{1,7}[dhms]){1,4}$";

fn ipv4() -> String {
    format!(r"{OCTET}(\.{OCTET}){{3}}")
}

fn ipv6() -> String {
    format!("({GROUP}(:{GROUP}){{7}}|({GROUP}(:{GROUP})*)?::({GROUP}(:{GROUP})*)?)")
}

/// A condition on the syntax. A schema's `pattern` would show itself to the user, and explain nothing.
fn matches(pattern: &str) -> String {
    const TOO_MANY_GROUPS: &str = "(:[0-9a-fA-F]*){8}";
    format!("self.matches(r'^ *({pattern}) *$') && !self.matches('{TOO_MANY_GROUPS}')")
}

/// Says of a string that breaks the rule that it has this `fault`.
fn rule(rule: &str, fault: &str) -> Value {
    json!({ "rule": rule, "message": fault, "messageExpression": format!("self + ' {fault}'") })
}

/// The entries of an AddressPool.
pub(crate) fn address_ranges(_: &mut SchemaGenerator) -> Schema {
    let (v4, v6) = (ipv4(), ipv6());
    let syntax = matches(&format!("{v4}({IPV4_LENGTH}| *- *{v4})?|{v6}({IPV6_LENGTH}| *- *{v6})?"));
    let fault = "ends before it starts, has bits set past its prefix length, or includes \
                 addresses that no host can have";
    let values = |check: &str| rule(&format!("!({syntax}) || (\n{check})"), fault);
    json_schema!({
        "type": "array",
        "minItems": 1,
        "maxItems": 256,
        "items": {
            "type": "string",
            "maxLength": 100,
            "x-kubernetes-validations": [
                rule(&syntax, "is not an address, a prefix, or a range within one IP family"),
                values(include_str!("ipv4_range.cel")),
                values(include_str!("ipv6_range.cel")),
            ],
        },
    })
}

/// Prefixes, or single addresses.
pub(crate) fn sources(_: &mut SchemaGenerator) -> Schema {
    let syntax = matches(&format!("{}({IPV4_LENGTH})?|{}({IPV6_LENGTH})?", ipv4(), ipv6()));
    json_schema!({
        "type": "array",
        "nullable": true,
        "maxItems": blixt_proto::limits::SOURCES_PER_LISTENER,
        "items": {
            "type": "string",
            "maxLength": 49,
            "x-kubernetes-validations": [rule(&syntax, "is neither a prefix nor an address")],
        },
    })
}

pub(crate) fn idle_timeout(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "string",
        "nullable": true,
        "maxLength": 32,
        "pattern": DURATION,
        "x-kubernetes-validations": [rule(include_str!("idle_timeout.cel"), "is not from 1s to 30d")],
    })
}

/// For a label selector.
pub(crate) fn selector() -> Value {
    let valid = "it.operator == 'Exists' || it.operator == 'DoesNotExist' || \
                 has(it.values) && (it.operator == 'In' || it.operator == 'NotIn')";
    json!([{
        "rule": format!("!has(self.matchExpressions) || self.matchExpressions.all(it, {valid})"),
        "message": "each operator must be Exists, DoesNotExist, or In or NotIn with values",
    }])
}
