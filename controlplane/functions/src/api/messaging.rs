//! Reading and writing topics.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Strings;

/// What a Function and a Sink have.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Consuming {
    /// The topics to read.
    pub input: Input,
    /// Whether a message is acknowledged once it is processed. True by default.
    pub auto_ack: Option<bool>,
    /// After how many milliseconds an unacknowledged message is delivered again.
    pub timeout: i32,
    /// How often a failed message is delivered again. For ever by default.
    pub max_message_retry: i32,
    /// Where a message goes after `maxMessageRetry`.
    pub dead_letter_topic: String,
    /// Whether messages are processed in order.
    pub retain_ordering: bool,
    pub subscription_name: String,
    pub cleanup_subscription: bool,
    /// Where a new subscription starts. `earliest` by default.
    pub subscription_position: Position,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Position {
    Latest,
    #[default]
    Earliest,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Input {
    /// The messages' Java type. `[B`, which is bytes, by default.
    pub type_class_name: String,
    pub topics: Vec<String>,
    /// A regular expression for more topics.
    pub topic_pattern: String,
    /// More topics, each with the class that deserializes its messages.
    pub custom_serde_sources: Strings,
    /// More topics, each with a schema type, or with JSON that has `schemaType`.
    pub custom_schema_sources: Strings,
    /// More topics, each with its consumer's settings.
    pub source_specs: BTreeMap<String, Consumer>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[expect(clippy::struct_field_names, reason = "the names are the API's")]
pub(crate) struct Consumer {
    pub schema_type: String,
    pub serde_classname: String,
    pub is_regex_pattern: bool,
    pub schema_properties: Strings,
    pub consumer_properties: Strings,
    pub receiver_queue_size: Option<i32>,
    pub crypto_config: Option<Crypto>,
}

/// What a Function and a Source have.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Producing {
    /// The topic to write.
    pub output: Output,
    /// Whether a message's properties are copied to its result. True by default.
    pub forward_source_message_property: Option<bool>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Output {
    /// The messages' Java type. `[B`, which is bytes, by default.
    pub type_class_name: String,
    pub topic: String,
    pub sink_serde_class_name: String,
    pub sink_schema_type: String,
    /// By topic, JSON with `schemaProperties` and `consumerProperties`.
    pub custom_schema_sinks: Strings,
    pub producer_conf: Option<Producer>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Producer {
    pub max_pending_messages: i32,
    pub max_pending_messages_across_partitions: i32,
    pub use_thread_local_producers: bool,
    pub batch_builder: String,
    pub crypto_config: Option<Crypto>,
}

/// End-to-end encryption of the messages.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[expect(clippy::struct_field_names, reason = "the names are the API's")]
pub(crate) struct Crypto {
    pub crypto_key_reader_class_name: String,
    pub crypto_key_reader_config: Strings,
    pub encryption_keys: Vec<String>,
    pub producer_crypto_failure_action: FailureAction,
    pub consumer_crypto_failure_action: FailureAction,
    pub crypto_secrets: Vec<CryptoSecret>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum FailureAction {
    #[default]
    Fail,
    Discard,
    Consume,
    Send,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct CryptoSecret {
    pub secret_name: String,
    pub secret_key: String,
    /// The directory in which the key is mounted.
    #[serde(default)]
    pub as_volume: String,
}
