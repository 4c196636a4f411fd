use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

/// The most that a message holds, in bytes. It has to fit an Event's note too.
const MESSAGE_BYTES: usize = 1000;

/// The conditions that Blixt writes on Gateway API objects. All other types belong to others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum ConditionType {
    Accepted,
    Programmed,
    ResolvedRefs,
    Conflicted,
    SupportedVersion,
    #[serde(rename = "blixt.dev/Announced")]
    Announced,
}

impl ConditionType {
    /// The type of a condition as the API server holds it, if it is one of ours.
    pub(crate) fn of(condition: &Value) -> Option<Self> {
        Self::deserialize(&condition["type"]).ok()
    }

    pub(crate) fn holds(self, reason: Reason, message: impl Into<String>) -> Condition {
        Condition::new(self, Some(true), reason, message.into())
    }

    pub(crate) fn fails(self, reason: Reason, message: impl Into<String>) -> Condition {
        Condition::new(self, Some(false), reason, message.into())
    }

    pub(crate) fn unknown(self, message: impl Into<String>) -> Condition {
        Condition::new(self, None, Reason::Pending, message.into())
    }
}

/// The reason of a condition or an Event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "docs/reference/gateway-api.md explains each")]
pub enum Reason {
    Accepted,
    AddressNotAssigned,
    AddressNotUsable,
    BackendNotFound,
    Invalid,
    InvalidKind,
    InvalidParameters,
    InvalidRouteKinds,
    ListenerConflict,
    ListenersNotResolved,
    ListenersNotValid,
    NoConflicts,
    NoMatchingParent,
    NoResources,
    NotAllowed,
    NotAllowedByListeners,
    ParentNotAccepted,
    Pending,
    PortUnavailable,
    Programmed,
    ProtocolConflict,
    RefNotPermitted,
    ResolvedRefs,
    SupportedVersion,
    UnsupportedAddress,
    UnsupportedProtocol,
    UnsupportedValue,
    UnsupportedVersion,

    // Those of `blixt.dev/Announced`.
    Announced,
    Borrowed,
    Routed,

    // Those of Events alone.
    AddressAssigned,
    AddressMoved,
    ConfigurationRejected,
    Malformed,
    ReconcileFailed,
    Superseded,
    WriteFailed,
    ClusterUnavailable,
}

/// A condition without its generation and time, which are added when it is written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Condition {
    pub(crate) r#type: ConditionType,
    #[serde(serialize_with = "truth")]
    status: Option<bool>,
    pub(crate) reason: Reason,
    pub(crate) message: String,
}

impl Condition {
    fn new(r#type: ConditionType, status: Option<bool>, reason: Reason, message: String) -> Self {
        Self { r#type, status, reason, message: clip(message) }
    }

    pub(crate) fn is_true(&self) -> bool {
        self.status == Some(true)
    }

    /// An Event for it, if it reports something that a person has to put right.
    pub(crate) fn warning(&self) -> Option<Notice> {
        let healthy = match self.r#type {
            ConditionType::Announced | ConditionType::Conflicted => true,
            _ => self.is_true() || self.reason == Reason::Pending,
        };
        (!healthy).then(|| Notice::warning(self.reason, self.message.clone()))
    }
}

#[allow(clippy::ref_option, clippy::trivially_copy_pass_by_ref, reason = "serde's signature")]
fn truth<S: Serializer>(status: &Option<bool>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(match status {
        Some(true) => "True",
        Some(false) => "False",
        None => "Unknown",
    })
}

/// What a Kubernetes Event says.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Notice {
    /// Whether its type is `Warning`, not `Normal`.
    pub warning: bool,
    /// Why it is sent.
    pub reason: Reason,
    /// What happened.
    pub message: String,
}

impl Notice {
    pub(crate) fn normal(reason: Reason, message: String) -> Self {
        Self { warning: false, reason, message: clip(message) }
    }

    pub(crate) fn warning(reason: Reason, message: String) -> Self {
        Self { warning: true, reason, message: clip(message) }
    }
}

fn clip(mut message: String) -> String {
    if message.len() > MESSAGE_BYTES {
        message.truncate(message.floor_char_boundary(MESSAGE_BYTES));
        message.push_str("...");
    }
    message
}
