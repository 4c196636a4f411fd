//! The annotations that put a listening Source behind a Gateway.

use super::{Invalid, is_dns_label, require};
use crate::component::{Component, Role};

const GATEWAY: &str = "blixt.dev/gateway";
const LISTENER: &str = "blixt.dev/listener";
const PORT: &str = "blixt.dev/port";
pub(crate) const ANNOTATIONS: [&str; 3] = [GATEWAY, LISTENER, PORT];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    Tcp,
    Udp,
}

impl Protocol {
    pub(crate) const ALL: [Self; 2] = [Self::Tcp, Self::Udp];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Tcp => "TCP",
            Self::Udp => "UDP",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Exposure<'a> {
    pub(crate) gateway: &'a str,
    /// The Gateway's, if that is not the Source's.
    pub(crate) namespace: Option<&'a str>,
    pub(crate) listener: Option<&'a str>,
    /// What the Source listens on.
    pub(crate) port: u16,
    pub(crate) protocol: Protocol,
}

impl<'a> Exposure<'a> {
    /// Reads a Source's annotations or else its pods', which are all that an entry of a mesh has.
    pub(crate) fn of(component: Component<'a>) -> Result<Option<Self>, Invalid> {
        let places = [
            ("metadata.annotations", component.metadata.annotations.as_ref()),
            ("spec.pod.annotations", Some(&component.common.pod.annotations)),
        ];
        let found = places.into_iter().find_map(|(place, annotations)| {
            Some((place, annotations?, annotations?.get(GATEWAY)?))
        });
        let Some((place, annotations, gateway)) = found else { return Ok(None) };
        let field = |key| format!("{place}[{key}]");
        require(matches!(component.role, Role::Source), field(GATEWAY), "is for Sources only")?;

        let split = gateway.split_once('/');
        let (namespace, gateway) = split.map_or((None, &**gateway), |(it, name)| (Some(it), name));
        let is_named = is_name(gateway) && namespace.is_none_or(is_name);
        require(is_named, field(GATEWAY), "must be NAME or NAMESPACE/NAME")?;
        let listener = annotations.get(LISTENER).map(String::as_str);
        require(listener.is_none_or(is_name), field(LISTENER), "must be a listener's name")?;
        let port = annotations.get(PORT).and_then(|it| parse_port(it));
        let hint = "must be the port that the Source listens on, such as 5140 or 5140/UDP";
        let (port, protocol) = port.ok_or_else(|| Invalid::new(field(PORT), hint))?;
        Ok(Some(Self { gateway, namespace, listener, port, protocol }))
    }
}

fn is_name(text: &str) -> bool {
    text.split('.').all(is_dns_label)
}

fn parse_port(text: &str) -> Option<(u16, Protocol)> {
    let (port, name) = text.split_once('/').unwrap_or((text, "TCP"));
    let protocol = Protocol::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(name))?;
    Some((port.parse().ok().filter(|port| *port != 0)?, protocol))
}
