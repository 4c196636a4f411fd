//! The objects of one kind, and the changes to them.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use async_stream::stream;
use futures::{
    StreamExt,
    channel::mpsc::{self, UnboundedReceiver, UnboundedSender},
    stream::BoxStream,
};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, NotUsed, Object, ObjectMeta},
    runtime::{
        reflector::{ObjectRef, Store, store},
        watcher::Event,
    },
};
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::sync::{SetOnce, watch};

use crate::{Context, Key, Watch, WatchEvent, lock};

/// An object's metadata, and as its `spec` the whole object or the reason why it is malformed.
pub(crate) type Entry<T> = Object<Result<Arc<T>, String>, NotUsed>;

/// An object before and after it was created, changed or deleted.
pub(crate) struct Change<T> {
    pub(crate) old: Option<Arc<Entry<T>>>,
    pub(crate) new: Option<Arc<Entry<T>>>,
}

impl<T> Change<T> {
    pub(crate) fn sides(&self) -> impl Iterator<Item = &Entry<T>> {
        self.old.iter().chain(&self.new).map(Arc::as_ref)
    }

    pub(crate) fn key(&self) -> Key {
        Key::of(&self.sides().next().expect("a change has a side").metadata)
    }
}

/// The objects that a [`Watch`] has seen, without those that are malformed.
pub struct Cache<T: 'static>(pub(crate) Arc<Shared<T>>);

pub(crate) struct Shared<T: 'static> {
    pub(crate) context: Context,
    pub(crate) kind: ApiResource,
    pub(crate) store: Store<Entry<T>>,
    served: watch::Sender<Option<ApiResource>>,
    /// The store has such a signal, but of several tasks that wait for it, it wakes only the last.
    listed: SetOnce<()>,
    subscribers: Mutex<Vec<UnboundedSender<Change<T>>>>,
}

impl<T> Clone for Cache<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl Watch {
    /// Starts the watch, and caches each object as a `T`.
    pub fn cache<T: DeserializeOwned + Send + Sync>(self) -> Cache<T> {
        let (cache, events) = self.cache_and_events(|_| ());
        tokio::spawn(events.count());
        cache
    }

    /// One watch for two readers. The cache takes each event once the stream's reader asks for the
    /// next, so it is never ahead of that reader.
    pub fn cache_and_events<T: DeserializeOwned + Send + Sync, U: Send + 'static>(
        self,
        read: impl Fn(&DynamicObject) -> U + Clone + Send + 'static,
    ) -> (Cache<T>, BoxStream<'static, WatchEvent<U>>) {
        let mut writer = Writer::new(&self);
        let cache = writer.cache.clone();
        let mut pairs = self.events(move |object| Some((read(&object), entry(object))));
        let events = stream! {
            while let Some((event, entries)) = pairs.next().await.map(WatchEvent::unzip) {
                yield event;
                writer.apply(entries);
            }
        };
        (cache, events.boxed())
    }
}

impl<T> Cache<T> {
    /// Waits until the first list is complete, or the kind is known to be unavailable.
    pub async fn ready(&self) {
        self.0.listed.wait().await;
    }

    /// Whether the cluster serves the kind now.
    pub fn is_served(&self) -> bool {
        self.0.served.borrow().is_some()
    }

    /// Waits until the cluster serves the kind.
    pub async fn served(&self) {
        self.0.served.subscribe().wait_for(Option::is_some).await.ok();
    }

    /// One object.
    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<T>> {
        self.0.store.get(&self.locate(&Key::new(namespace, name)))?.spec.clone().ok()
    }

    /// The objects in a namespace, in no order.
    pub fn list(&self, namespace: &str) -> Vec<Arc<T>> {
        self.entries(namespace).iter().filter_map(|it| it.spec.clone().ok()).collect()
    }

    pub(crate) fn entries(&self, namespace: &str) -> Vec<Arc<Entry<T>>> {
        self.0.store.state_filter(|it| it.metadata.namespace.as_deref() == Some(namespace))
    }

    /// The API for the objects in a namespace, at the version that is watched.
    pub(crate) fn api(&self, namespace: &str) -> Api<DynamicObject> {
        self.0.context.api(&self.resource(), namespace)
    }

    pub(crate) fn resource(&self) -> ApiResource {
        self.0.served.borrow().as_ref().unwrap_or(&self.0.kind).clone()
    }

    pub(crate) fn locate(&self, key: &Key) -> ObjectRef<Entry<T>> {
        let mut reference = ObjectRef::new_with(&key.name, self.0.kind.clone());
        reference.namespace = Some(key.namespace.clone()).filter(|it| !it.is_empty());
        reference
    }

    /// Every change from now on, each sent once the cache shows it.
    pub(crate) fn changes(&self) -> UnboundedReceiver<Change<T>> {
        let (sender, receiver) = mpsc::unbounded();
        lock(&self.0.subscribers).push(sender);
        receiver
    }
}

pub(crate) fn entry<T: DeserializeOwned>(mut object: DynamicObject) -> Entry<T> {
    object.metadata.managed_fields = None;
    let parsed = serde_path_to_error::deserialize(json!(object)).map_err(|error| error.to_string());
    // The control loop needs neither, and `kubectl apply` copies a whole Secret into an annotation.
    let metadata = ObjectMeta { annotations: None, labels: None, ..object.metadata };
    Entry { types: None, metadata, spec: parsed.map(Arc::new), status: None }
}

/// The end of a cache that its watch writes to.
pub(crate) struct Writer<T: 'static> {
    pub(crate) cache: Cache<T>,
    store: store::Writer<Entry<T>>,
}

impl<T> Writer<T> {
    pub(crate) fn new(watch: &Watch) -> Self {
        let store = store::Writer::new(watch.resource.clone());
        let shared = Shared {
            context: watch.context.clone(),
            kind: watch.resource.clone(),
            store: store.as_reader(),
            served: watch.served.clone(),
            listed: SetOnce::new(),
            subscribers: Mutex::default(),
        };
        Self { cache: Cache(Arc::new(shared)), store }
    }

    pub(crate) fn apply(&mut self, event: WatchEvent<Entry<T>>) {
        let (key, event) = match event {
            WatchEvent::Unavailable { .. } => return self.replace(Vec::new()),
            WatchEvent::Listed(entries) => return self.replace(entries),
            WatchEvent::Applied(entry) => (Key::of(&entry.metadata), Event::Apply(entry)),
            WatchEvent::Deleted(entry) => (Key::of(&entry.metadata), Event::Delete(entry)),
        };
        let (key, store) = (self.cache.locate(&key), &self.cache.0.store);
        let old = store.get(&key);
        self.store.apply_watcher_event(&event);
        self.notify(old.as_ref(), store.get(&key).as_ref());
    }

    /// What happened while the watch was broken shows only as a difference between lists.
    fn replace(&mut self, entries: Vec<Entry<T>>) {
        let Shared { store, listed, .. } = &*self.cache.0;
        let keyed = |entry: Arc<Entry<T>>| (Key::of(&entry.metadata), entry);
        let mut former: HashMap<_, _> = store.state().into_iter().map(keyed).collect();
        let entries = entries.into_iter().map(Event::InitApply);
        for event in [Event::Init].into_iter().chain(entries).chain([Event::InitDone]) {
            self.store.apply_watcher_event(&event);
        }
        for new in store.state() {
            let old = former.remove(&Key::of(&new.metadata));
            let version = &new.metadata.resource_version;
            if old.as_ref().is_none_or(|old| old.metadata.resource_version != *version) {
                self.notify(old.as_ref(), Some(&new));
            }
        }
        for old in former.values() {
            self.notify(Some(old), None);
        }
        listed.set(()).ok();
    }

    fn notify(&self, old: Option<&Arc<Entry<T>>>, new: Option<&Arc<Entry<T>>>) {
        let change = || Change { old: old.cloned(), new: new.cloned() };
        lock(&self.cache.0.subscribers).retain(|it| it.unbounded_send(change()).is_ok());
    }
}
