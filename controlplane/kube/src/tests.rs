//! The loop, with watches that the tests feed and an API server that only listens.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    io,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use blixt_api::{Event, Reason};
use futures::future;
use hyper::{Request, Response};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Client,
    api::{DynamicObject, ObjectMeta},
    client::Body,
};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, json};
use tokio::{
    sync::mpsc::{self, UnboundedReceiver, UnboundedSender},
    task::{JoinHandle, yield_now},
    time::{Instant, timeout},
};

use crate::{
    Action, Cache, Cleanup, Context, Controller, Handle, Key, Reconciler, Reference, References,
    Watch, WatchEvent,
    cache::{Entry, Writer, entry},
    lock,
};

const TIMEOUT: Duration = Duration::from_secs(30);

/// Tells the reconciler how to behave.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Widget {
    metadata: ObjectMeta,
    secrets: Vec<String>,
    fails: bool,
    lingers: bool,
    warning: Option<String>,
    /// How many times it writes its status in one reconcile.
    writes: u32,
}

fn secrets(widget: &Widget) -> BTreeSet<Reference> {
    widget.secrets.iter().cloned().map(Reference::Secret).collect()
}

/// Reports each call that it gets.
struct Recording<const FINALIZES: bool>(UnboundedSender<String>);

impl<const FINALIZES: bool> Reconciler for Recording<FINALIZES> {
    type Object = Widget;
    type Error = io::Error;
    const FINALIZER: Option<&'static str> = if FINALIZES { Some("test/ours") } else { None };

    async fn reconcile(&self, widget: &Handle<Widget>) -> io::Result<Action> {
        self.0.send(format!("reconcile {}", Key::of(&widget.metadata))).ok();
        if let Some(warning) = &widget.warning {
            widget.raise(Event::warning(Reason::Invalid, warning));
        }
        for count in 0..widget.writes {
            widget.set_status(&count).await.map_err(io::Error::other)?;
        }
        if widget.fails { Err(io::Error::other("it broke")) } else { Ok(Action::await_change()) }
    }

    async fn finalize(&self, widget: &Handle<Widget>) -> io::Result<Cleanup> {
        self.0.send(format!("finalize {}", Key::of(&widget.metadata))).ok();
        Ok(if widget.lingers { Cleanup::Pending(Action::await_change()) } else { Cleanup::Done })
    }

    fn deleted(&self, key: &Key) {
        self.0.send(format!("deleted {key}")).ok();
    }
}

/// The object `namespace/name` at a new version, with `fields` at its top or under `metadata`.
fn object(key: &str, mut fields: Value) -> DynamicObject {
    static VERSION: AtomicU64 = AtomicU64::new(1);
    let (namespace, name) = key.split_once('/').unwrap();
    let version = VERSION.fetch_add(1, Ordering::Relaxed).to_string();
    let identity = [("namespace", namespace), ("name", name), ("uid", key)];
    for (field, value) in identity.into_iter().chain([("resourceVersion", &*version)]) {
        fields["metadata"][field] = value.into();
    }
    serde_json::from_value(fields).unwrap()
}

#[derive(Clone)]
struct FakeWatch(Arc<dyn Fn(WatchEvent<DynamicObject>) + Send + Sync>);

impl FakeWatch {
    fn start<T: DeserializeOwned + Send + Sync>(context: &Context) -> (Self, Cache<T>) {
        let writer = Writer::new(&Watch::of::<Pod>(context));
        let (cache, writer) = (writer.cache.clone(), Mutex::new(writer));
        let deliver = move |event| {
            lock(&writer).apply(match event {
                WatchEvent::Listed(all) => {
                    WatchEvent::Listed(Vec::<DynamicObject>::into_iter(all).map(entry).collect())
                }
                WatchEvent::Applied(object) => WatchEvent::Applied(entry(object)),
                WatchEvent::Deleted(object) => WatchEvent::Deleted(entry(object)),
                WatchEvent::Unavailable { .. } => unreachable!(),
            });
        };
        (Self(Arc::new(deliver)), cache)
    }

    fn list<const N: usize>(&self, objects: [DynamicObject; N]) {
        self.0(WatchEvent::Listed(objects.into()));
    }

    fn apply(&self, key: &str, fields: Value) {
        self.0(WatchEvent::Applied(object(key, fields)));
    }

    fn delete(&self, key: &str) {
        self.0(WatchEvent::Deleted(object(key, json!({}))));
    }
}

/// A context, and the body of each request that it makes.
fn mock_api_server() -> (Context, UnboundedReceiver<Value>) {
    let (heard, requests) = mpsc::unbounded_channel();
    let server = tower::service_fn(move |request: Request<Body>| {
        let heard = heard.clone();
        async move {
            let body = request.into_body().collect_bytes().await.unwrap();
            heard.send(serde_json::from_slice(&body).unwrap()).ok();
            Ok::<_, Infallible>(Response::new(Body::from(br#"{"metadata":{}}"#.to_vec())))
        }
    });
    (
        Context::new(Client::new(server, "default"), "test", "test", crate::Metrics::default()),
        requests,
    )
}

struct Fixture {
    widgets: FakeWatch,
    secrets: FakeWatch,
    config_maps: FakeWatch,
    requests: UnboundedReceiver<Value>,
    calls: UnboundedReceiver<String>,
}

impl Fixture {
    fn start<R: Reconciler<Object = Widget>>(
        reconciler: impl FnOnce(UnboundedSender<String>) -> R,
    ) -> Self {
        let (context, requests) = mock_api_server();
        let (widgets, objects) = FakeWatch::start(&context);
        let (secrets, secret_names) = FakeWatch::start(&context);
        let (config_maps, config_map_names) = FakeWatch::start(&context);
        for stream in [&widgets, &secrets, &config_maps] {
            stream.list([]);
        }
        let references = References {
            client: context.client,
            config_maps: config_map_names,
            secrets: secret_names,
        };
        let (called, calls) = mpsc::unbounded_channel();
        let controller = Controller::new(reconciler(called), &objects);
        tokio::spawn(controller.refers(&references, self::secrets).run());
        Self { widgets, secrets, config_maps, requests, calls }
    }

    /// Returns once the controller has started, so that it sees what follows as changes.
    async fn started<const FINALIZES: bool>() -> Self {
        let mut fixture = Self::start(Recording::<FINALIZES>);
        fixture.expect([]).await;
        fixture
    }

    /// Checks that the reconciler gets these calls and no others. The runtime has one thread, so
    /// all that is due has been done by the time that a later object has been reconciled twice.
    async fn expect<const N: usize>(&mut self, expected: [&str; N]) {
        let mut calls = BTreeSet::new();
        for _ in 0..2 {
            self.widgets.apply("z/last", json!({"metadata": {"finalizers": ["test/ours"]}}));
            loop {
                match next(&mut self.calls).await {
                    call if call == "reconcile z/last" => break,
                    call => calls.extend((call != "deleted z/last").then_some(call)),
                }
            }
        }
        assert_eq!(calls, expected.map(String::from).into());
    }
}

async fn next<T>(receiver: &mut UnboundedReceiver<T>) -> T {
    timeout(TIMEOUT, receiver.recv()).await.unwrap().unwrap()
}

#[tokio::test]
async fn every_task_that_waits_for_the_first_list_is_woken() {
    let (stream, cache) = FakeWatch::start::<Widget>(&mock_api_server().0);
    let waiters = [cache.clone(), cache].map(|it| tokio::spawn(async move { it.ready().await }));
    yield_now().await;
    assert!(!waiters.iter().any(JoinHandle::is_finished));
    stream.list([]);
    timeout(TIMEOUT, future::try_join_all(waiters)).await.unwrap().unwrap();
}

#[tokio::test]
async fn creation_updates_and_deletion_are_all_reported() {
    let mut fixture = Fixture::started::<false>().await;
    for generation in 1..=2 {
        fixture.widgets.apply("n/a", json!({"metadata": {"generation": generation}}));
        fixture.expect(["reconcile n/a"]).await;
    }
    fixture.widgets.delete("n/a");
    fixture.expect(["deleted n/a"]).await;
}

#[tokio::test]
async fn a_new_list_reports_exactly_what_was_missed() {
    let mut fixture = Fixture::started::<false>().await;
    let same = object("n/same", json!({}));
    fixture.widgets.list([
        same.clone(),
        object("n/changed", json!({})),
        object("n/gone", json!({})),
    ]);
    fixture.expect(["reconcile n/same", "reconcile n/changed", "reconcile n/gone"]).await;
    fixture.widgets.list([same, object("n/changed", json!({})), object("n/new", json!({}))]);
    fixture.expect(["reconcile n/changed", "reconcile n/new", "deleted n/gone"]).await;
}

#[tokio::test]
async fn a_malformed_object_gets_an_event_and_holds_up_no_other() {
    let mut fixture = Fixture::started::<false>().await;
    fixture
        .widgets
        .list([object("n/bad", json!({"secrets": ["a", 1]})), object("n/good", json!({}))]);
    fixture.expect(["reconcile n/good"]).await;
    let event = next(&mut fixture.requests).await;
    assert_eq!(
        (&event["reason"], &event["regarding"]["name"]),
        (&"InvalidSpec".into(), &"bad".into())
    );
    assert!(event["note"].as_str().unwrap().starts_with("secrets[1]: invalid type"), "{event}");
}

#[tokio::test]
async fn a_failure_is_retried_ever_more_slowly_and_reported_once() {
    let mut fixture = Fixture::started::<false>().await;
    let start = Instant::now();
    fixture.widgets.apply("n/a", json!({"fails": true}));
    for at_least in [0, 200, 600] {
        assert_eq!(next(&mut fixture.calls).await, "reconcile n/a");
        assert!(start.elapsed() >= Duration::from_millis(at_least));
    }
    assert_eq!(next(&mut fixture.requests).await["note"], "it broke");
    assert!(fixture.requests.is_empty());
}

#[tokio::test]
async fn the_finalizer_goes_on_first_and_comes_off_last() {
    let mut fixture = Fixture::started::<true>().await;
    let deleting = |finalizers: &[&str], lingers: bool| {
        let metadata =
            json!({"finalizers": finalizers, "deletionTimestamp": "2026-01-01T00:00:00Z"});
        json!({"metadata": metadata, "lingers": lingers})
    };
    fixture.widgets.apply("n/a", json!({}));
    assert_eq!(next(&mut fixture.requests).await[1]["value"], json!(["test/ours"]));
    fixture.expect([]).await;
    fixture.widgets.apply("n/a", json!({"metadata": {"finalizers": ["test/ours"]}}));
    fixture.expect(["reconcile n/a"]).await;

    fixture.widgets.apply("n/a", deleting(&["other", "test/ours"], true));
    fixture.expect(["finalize n/a"]).await;
    assert!(fixture.requests.is_empty());
    fixture.widgets.apply("n/a", deleting(&["other", "test/ours"], false));
    fixture.expect(["finalize n/a"]).await;
    let removal = json!({"op": "add", "path": "/metadata/finalizers", "value": ["other"]});
    assert_eq!(next(&mut fixture.requests).await[1], removal);
    fixture.widgets.apply("n/a", deleting(&["other"], false));
    fixture.expect([]).await;

    let mut malformed = deleting(&["other", "test/ours"], true);
    malformed["secrets"] = 1.into();
    fixture.widgets.apply("n/b", malformed);
    assert_eq!(next(&mut fixture.requests).await[1], removal);
}

#[tokio::test]
async fn a_write_applies_to_one_version_which_is_not_reconciled_again() {
    let mut fixture = Fixture::started::<false>().await;
    let widget = object("n/a", json!({"writes": 2, "secrets": ["x"]}));
    let version = widget.metadata.resource_version.clone();
    fixture.widgets.list([widget]);
    let patch = next(&mut fixture.requests).await;
    assert_eq!((&patch[0]["value"], &patch[1]["value"]), (&json!(version), &json!(0)));
    fixture.expect(["reconcile n/a"]).await;

    fixture.secrets.apply("n/x", json!({}));
    fixture.expect([]).await;
    fixture.widgets.apply("n/a", json!({}));
    fixture.expect(["reconcile n/a"]).await;
    assert!(fixture.requests.is_empty());
}

#[tokio::test]
async fn a_write_is_repeated_if_no_next_version_comes() {
    let mut fixture = Fixture::started::<false>().await;
    fixture.widgets.apply("n/a", json!({"writes": 1}));
    assert_eq!(next(&mut fixture.requests).await, next(&mut fixture.requests).await);
}

#[tokio::test]
async fn a_warning_is_repeated_only_after_an_edit_or_once_it_had_ended() {
    let mut fixture = Fixture::started::<false>().await;
    let steps =
        [(1, Some("a")), (1, Some("a")), (2, Some("a")), (2, None), (2, Some("a")), (2, Some("b"))];
    for (generation, warning) in steps {
        fixture
            .widgets
            .apply("n/a", json!({"metadata": {"generation": generation}, "warning": warning}));
        fixture.expect(["reconcile n/a"]).await;
    }
    for note in ["a", "a", "a", "b"] {
        assert_eq!(next(&mut fixture.requests).await["note"], note);
    }
}

#[tokio::test]
async fn a_secret_wakes_exactly_the_objects_that_refer_to_it() {
    let mut fixture = Fixture::started::<false>().await;
    for (widget, secrets) in [("n/a", &["x", "y"][..]), ("n/b", &["y"]), ("m/a", &["x"])] {
        fixture.widgets.apply(widget, json!({"secrets": secrets}));
    }
    fixture.expect(["reconcile n/a", "reconcile n/b", "reconcile m/a"]).await;

    fixture.secrets.apply("n/x", json!({}));
    fixture.config_maps.apply("n/y", json!({}));
    fixture.secrets.apply("n/unused", json!({}));
    fixture.expect(["reconcile n/a"]).await;
    fixture.secrets.delete("n/x");
    fixture.expect(["reconcile n/a"]).await;
    fixture.secrets.apply("n/y", json!({}));
    fixture.expect(["reconcile n/a", "reconcile n/b"]).await;

    fixture.widgets.apply("n/a", json!({"secrets": ["x"]}));
    fixture.widgets.delete("n/b");
    fixture.expect(["reconcile n/a", "deleted n/b"]).await;
    fixture.secrets.apply("n/y", json!({}));
    fixture.expect([]).await;
}

#[test]
fn nothing_of_a_secret_is_kept_but_its_name() {
    let annotations = json!({"kubectl.kubernetes.io/last-applied-configuration": "hunter2"});
    let metadata = json!({"annotations": annotations, "labels": {"password": "hunter2"}});
    let kept: Entry<IgnoredAny> = entry(object("n/a", json!({"metadata": metadata})));
    let kept = json!(kept.metadata);
    let fields: Vec<_> = kept.as_object().unwrap().keys().collect();
    assert_eq!(fields, ["name", "namespace", "resourceVersion", "uid"]);
}

type Versions = BTreeMap<String, u64>;

/// Copies the versions of the Secrets that an object refers to, and is slow to finish.
struct Copier {
    secrets: Arc<Mutex<Versions>>,
    copies: Arc<Mutex<BTreeMap<String, Versions>>>,
    done: UnboundedSender<String>,
}

impl Reconciler for Copier {
    type Object = Widget;
    type Error = Infallible;

    async fn reconcile(&self, widget: &Handle<Widget>) -> Result<Action, Infallible> {
        let mut copy = lock(&self.secrets).clone();
        copy.retain(|name, _| widget.secrets.contains(name));
        yield_now().await;
        lock(&self.copies).insert(Key::of(&widget.metadata).to_string(), copy);
        self.done.send(String::new()).ok();
        Ok(Action::await_change())
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn no_change_is_lost_while_objects_and_secrets_churn_at_once() {
    const ROUNDS: u64 = 2000;
    const WIDGETS: u64 = 200;
    let (secrets, copies) = (Arc::<Mutex<Versions>>::default(), Arc::default());
    let reconciler =
        |done| Copier { secrets: Arc::clone(&secrets), copies: Arc::clone(&copies), done };
    let mut fixture = Fixture::start(reconciler);
    let refers = |round: u64| [round * 7 % 101, round * 13 % 103].map(|it| format!("s{it}"));

    let (stream, truth) = (fixture.secrets.clone(), Arc::clone(&secrets));
    let secret_churn = tokio::spawn(async move {
        for round in 0..ROUNDS {
            let name = format!("s{}", round * 31 % 103);
            let key = format!("n/{name}");
            if round % 5 == 0 && lock(&truth).remove(&name).is_some() {
                stream.delete(&key);
            } else {
                lock(&truth).insert(name, round);
                stream.apply(&key, json!({}));
            }
            yield_now().await;
        }
    });
    for round in 0..ROUNDS {
        let key = format!("n/w{}", round % WIDGETS);
        if round % 3 == 0 && round >= WIDGETS {
            fixture.widgets.delete(&key);
        }
        fixture.widgets.apply(&key, json!({"secrets": refers(round)}));
        yield_now().await;
    }
    secret_churn.await.unwrap();

    let last = (ROUNDS - WIDGETS..ROUNDS).map(|round| {
        let mut copy = lock(&secrets).clone();
        copy.retain(|name, _| refers(round).contains(name));
        (format!("n/w{}", round % WIDGETS), copy)
    });
    let expected: BTreeMap<_, _> = last.collect();
    while *lock(&copies) != expected {
        next(&mut fixture.calls).await;
    }
}
