use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One aspect of an object's state.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RolloutCondition {
    /// The aspect.
    pub r#type: String,
    /// `True` or `False`.
    pub status: String,
    /// Why, in a word.
    pub reason: String,
    /// Why, in a sentence.
    pub message: String,
    /// The generation that it describes.
    pub observed_generation: i64,
    /// When `status` last changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<String>,
    /// When anything in it last changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_update_time: Option<String>,
}

impl RolloutCondition {
    /// One that holds unless there is a `fault`, which is a reason and a message.
    pub fn new(r#type: &str, generation: i64, fault: Option<(&str, &str)>) -> Self {
        let (reason, message) = fault.unwrap_or(("Ready", ""));
        Self {
            r#type: r#type.into(),
            status: if fault.is_none() { "True" } else { "False" }.into(),
            reason: reason.into(),
            message: message.into(),
            observed_generation: generation,
            last_transition_time: None,
            last_update_time: None,
        }
    }

    /// Whether it holds.
    pub fn is_true(&self) -> bool {
        self.status == "True"
    }

    /// Sets the times, such that a condition that has not changed comes out as it was `before`.
    pub fn stamp<'a>(
        &mut self,
        before: impl IntoIterator<Item = &'a Self>,
        now: Option<Timestamp>,
    ) {
        let now = now.map(|now| format!("{now:.0}"));
        let before = before.into_iter().find(|it| it.r#type == self.r#type);
        let unflipped = before.filter(|it| it.status == self.status);
        let same =
            unflipped.filter(|it| (&it.reason, &it.message) == (&self.reason, &self.message));
        self.last_transition_time =
            unflipped.and_then(|it| it.last_transition_time.clone()).or_else(|| now.clone());
        self.last_update_time = same.and_then(|it| it.last_update_time.clone()).or(now);
    }
}
