use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The longest description, in bytes, that fits a column of `kubectl get`.
const DESCRIPTION_BYTES: usize = 80;

/// How the last reconcile ended.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct GenericStatus {
    /// The generation that this status describes.
    pub observed_generation: i64,
    /// At most one condition, whose type is the state.
    pub conditions: Vec<GenericCondition>,
    /// The state, in one short line.
    pub friendly_description: String,
    /// What is wrong, if anything is.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub useful_error_message: String,
}

/// The state that an object is in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct GenericCondition {
    /// The state.
    #[serde(rename = "type")]
    pub state: ReconcileState,
    /// Always `True`.
    pub status: String,
    /// The whole error, or a remark on a success.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

/// The type of a [`GenericCondition`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ReconcileState {
    /// The object is valid and in effect.
    ReconcileSucceeded,
    /// The object cannot be used.
    ReconcileFailed,
    /// The object is being deleted, and is no longer used.
    Deleting,
}

impl GenericStatus {
    /// The object is in effect.
    pub fn succeeded(generation: i64) -> Self {
        Self::new(generation, ReconcileState::ReconcileSucceeded, "Reconcile succeeded", "")
    }

    /// The object cannot be used.
    pub fn failed(generation: i64, error: &str) -> Self {
        let description = format!("Reconcile failed: {error}");
        Self {
            useful_error_message: error.to_owned(),
            ..Self::new(generation, ReconcileState::ReconcileFailed, &description, error)
        }
    }

    /// The object is on its way out.
    pub fn deleting(generation: i64) -> Self {
        Self::new(generation, ReconcileState::Deleting, "Deleting", "")
    }

    fn new(generation: i64, state: ReconcileState, description: &str, message: &str) -> Self {
        let condition = GenericCondition { state, status: "True".into(), message: message.into() };
        Self {
            observed_generation: generation,
            conditions: vec![condition],
            friendly_description: shorten(description),
            useful_error_message: String::new(),
        }
    }
}

fn shorten(text: &str) -> String {
    let line = text.lines().next().unwrap_or_default();
    let kept = &line[..line.floor_char_boundary(DESCRIPTION_BYTES)];
    if kept.len() < text.len() { format!("{kept}...") } else { kept.to_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_transition_leaves_one_condition_that_holds() {
        let error = "no room\nat all";
        for (status, state, description, message) in [
            (GenericStatus::succeeded(2), "ReconcileSucceeded", "Reconcile succeeded", ""),
            (
                GenericStatus::failed(2, error),
                "ReconcileFailed",
                "Reconcile failed: no room...",
                error,
            ),
            (GenericStatus::deleting(2), "Deleting", "Deleting", ""),
        ] {
            let json = serde_json::json!(status);
            let [condition] = &status.conditions[..] else { panic!("{json}") };
            assert_eq!(
                (&json["conditions"][0]["type"], &json["observedGeneration"]),
                (&state.into(), &2.into())
            );
            assert_eq!((&*condition.status, &*condition.message), ("True", message));
            assert_eq!(status.friendly_description, description);
            assert_eq!(json.get("usefulErrorMessage").is_some(), state == "ReconcileFailed");
        }
    }

    #[test]
    fn descriptions_are_one_short_line() {
        assert_eq!(shorten("short"), "short");
        assert_eq!(shorten("first\nsecond"), "first...");
        assert_eq!(shorten(&"x".repeat(80)), "x".repeat(80));
        assert_eq!(shorten(&format!("{}é", "x".repeat(79))), format!("{}...", "x".repeat(79)));
    }
}
