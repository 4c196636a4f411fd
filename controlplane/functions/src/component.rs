//! One view of a Function, a Source and a Sink, so that all else is written once.

use blixt_api::Quantity;
use kube::{Resource, api::ObjectMeta};
use serde::de::DeserializeOwned;

use crate::api::{
    Common, Consumer, Consuming, Crypto, Function, Java, Opaque, Processing, Producing, Sink,
    Source, Status, Strings,
};

/// A Function, a Source or a Sink.
pub(crate) trait Kind:
    Resource<DynamicType = ()> + DeserializeOwned + Send + Sync + 'static
{
    /// In labels, and in the names of owned objects.
    const WORD: &'static str;

    fn component(&self) -> Component<'_>;
}

#[derive(Clone, Copy)]
pub(crate) struct Component<'a> {
    pub(crate) metadata: &'a ObjectMeta,
    pub(crate) status: Option<&'a Status>,
    pub(crate) role: Role<'a>,
    pub(crate) replicas: i32,
    pub(crate) common: &'a Common,
    /// `funcConfig`, `sourceConfig` or `sinkConfig`.
    pub(crate) config: Option<&'a Opaque>,
    pub(crate) consuming: Option<&'a Consuming>,
    pub(crate) producing: Option<&'a Producing>,
}

#[derive(Clone, Copy)]
pub(crate) enum Role<'a> {
    Function(&'a Processing),
    Source,
    Sink { redelivery_delay_ms: i32 },
}

impl Kind for Function {
    const WORD: &'static str = "function";

    fn component(&self) -> Component<'_> {
        Component {
            metadata: &self.metadata,
            status: self.status.as_ref(),
            role: Role::Function(&self.spec.processing),
            replicas: self.spec.replicas,
            common: &self.spec.common,
            config: self.spec.func_config.as_ref(),
            consuming: Some(&self.spec.consuming),
            producing: Some(&self.spec.producing),
        }
    }
}

impl Kind for Source {
    const WORD: &'static str = "source";

    fn component(&self) -> Component<'_> {
        Component {
            metadata: &self.metadata,
            status: self.status.as_ref(),
            role: Role::Source,
            replicas: self.spec.replicas,
            common: &self.spec.common,
            config: self.spec.source_config.as_ref(),
            consuming: None,
            producing: Some(&self.spec.producing),
        }
    }
}

impl Kind for Sink {
    const WORD: &'static str = "sink";

    fn component(&self) -> Component<'_> {
        Component {
            metadata: &self.metadata,
            status: self.status.as_ref(),
            role: Role::Sink { redelivery_delay_ms: self.spec.negative_ack_redelivery_delay_ms },
            replicas: self.spec.replicas,
            common: &self.spec.common,
            config: self.spec.sink_config.as_ref(),
            consuming: Some(&self.spec.consuming),
            producing: None,
        }
    }
}

/// The code to run.
#[derive(Clone, Copy)]
pub(crate) struct Code<'a> {
    pub(crate) runtime: Runtime<'a>,
    pub(crate) file: &'a str,
    /// Where the file is downloaded from. Empty if the image has it.
    pub(crate) location: &'a str,
}

#[derive(Clone, Copy)]
pub(crate) enum Runtime<'a> {
    Java(&'a Java),
    Python,
    Go,
}

impl<'a> Code<'a> {
    /// What follows the scheme, if the location is in Pulsar's package store.
    pub(crate) fn package(self) -> Option<&'a str> {
        let (scheme, name) = self.location.split_once("://")?;
        [Function::WORD, Source::WORD, Sink::WORD].contains(&scheme).then_some(name)
    }
}

/// A topic that is read.
pub(crate) struct Subscription<'a> {
    /// The field of `spec.input` that names it.
    pub(crate) field: &'static str,
    pub(crate) topic: &'a str,
    pub(crate) consumer: Consumer,
}

impl<'a> Component<'a> {
    pub(crate) fn word(self) -> &'static str {
        match self.role {
            Role::Function(_) => Function::WORD,
            Role::Source => Source::WORD,
            Role::Sink { .. } => Sink::WORD,
        }
    }

    pub(crate) fn processing(self) -> Option<&'a Processing> {
        if let Role::Function(processing) = self.role { Some(processing) } else { None }
    }

    pub(crate) fn name(self) -> &'a str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub(crate) fn namespace(self) -> &'a str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    pub(crate) fn uid(self) -> &'a str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    /// The name of the StatefulSet, the autoscaler and the route.
    pub(crate) fn workload_name(self) -> String {
        format!("{}-{}", self.name(), self.word())
    }

    /// The labels of every owned object, which also select the pods.
    pub(crate) fn labels(self) -> Strings {
        let labels =
            [("component", self.word()), ("name", self.name()), ("namespace", self.namespace())];
        let app = self.processing().map(|_| ("app", "function-mesh"));
        labels.into_iter().chain(app).map(|(key, value)| (key.into(), value.into())).collect()
    }

    pub(crate) fn pulsar_name(self) -> &'a str {
        or(&self.common.name, self.name())
    }

    pub(crate) fn pulsar_namespace(self) -> &'a str {
        or(&self.common.namespace, "default")
    }

    pub(crate) fn tenant(self) -> &'a str {
        or(&self.common.tenant, "public")
    }

    pub(crate) fn cluster_name(self) -> &'a str {
        or(&self.common.cluster_name, "kubernetes")
    }

    pub(crate) fn auto_ack(self) -> bool {
        self.consuming.and_then(|it| it.auto_ack).unwrap_or(true)
    }

    /// What the container asks for of a resource, if that is given as a quantity.
    pub(crate) fn request(self, resource: &str) -> Option<Quantity> {
        Quantity::from_json(self.common.resources.get("requests")?.get(resource)?)
    }

    /// One for each runtime that the spec names. A valid spec names one.
    pub(crate) fn codes(self) -> Vec<Code<'a>> {
        let code = |runtime, file, location| Code { runtime, file, location };
        let java = self.common.java.as_ref();
        let python = self.processing().and_then(|it| it.python.as_ref());
        let go = self.processing().and_then(|it| it.golang.as_ref());
        let codes = [
            java.map(|it| code(Runtime::Java(it), &*it.jar, &*it.jar_location)),
            python.map(|it| code(Runtime::Python, &it.py, &it.py_location)),
            go.map(|it| code(Runtime::Go, &it.go, &it.go_location)),
        ];
        codes.into_iter().flatten().collect()
    }

    /// The topics that are read. Of two entries for one topic, the later counts.
    pub(crate) fn subscriptions(self) -> Vec<Subscription<'a>> {
        let Some(Consuming { input, .. }) = self.consuming else { return Vec::new() };
        let mut all = Vec::new();
        let mut add = |field, topic, consumer| all.push(Subscription { field, topic, consumer });
        for topic in &input.topics {
            add("topics", &**topic, Consumer::default());
        }
        if !input.topic_pattern.is_empty() {
            let consumer = Consumer { is_regex_pattern: true, ..Consumer::default() };
            add("topicPattern", &input.topic_pattern, consumer);
        }
        for (topic, class) in &input.custom_serde_sources {
            let consumer = Consumer { serde_classname: class.clone(), ..Consumer::default() };
            add("customSerdeSources", topic, consumer);
        }
        for (topic, schema) in &input.custom_schema_sources {
            let named = |_| Consumer { schema_type: schema.clone(), ..Consumer::default() };
            add("customSchemaSources", topic, serde_json::from_str(schema).unwrap_or_else(named));
        }
        for (topic, consumer) in &input.source_specs {
            add("sourceSpecs", topic, consumer.clone());
        }
        all
    }

    /// The encryption of each consumer that has any, by its topic.
    pub(crate) fn consumer_cryptos(self) -> impl Iterator<Item = (&'a String, &'a Crypto)> {
        let consumers = self.consuming.into_iter().flat_map(|it| &it.input.source_specs);
        consumers.filter_map(|(topic, consumer)| Some((topic, consumer.crypto_config.as_ref()?)))
    }

    pub(crate) fn producer_crypto(self) -> Option<&'a Crypto> {
        self.producing?.output.producer_conf.as_ref()?.crypto_config.as_ref()
    }
}

/// A string's value if it is set, and else its default.
pub(crate) fn or<'a>(value: &'a str, default: &'a str) -> &'a str {
    if value.is_empty() { default } else { value }
}

/// A string's value if it is set.
pub(crate) fn given(value: &str) -> Option<&str> {
    (!value.is_empty()).then_some(value)
}

/// Whether the controllers are to act on an object.
pub(crate) fn is_managed(metadata: &ObjectMeta) -> bool {
    let managed =
        metadata.annotations.as_ref().and_then(|it| it.get("compute.functionmesh.io/managed"));
    // While an object is being deleted, the garbage collector is removing what it owns.
    managed.is_none_or(|it| it != "false") && metadata.deletion_timestamp.is_none()
}
