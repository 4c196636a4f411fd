use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

use super::{
    record::{HOLD, SHORTEST_BACKOFF},
    *,
};
use crate::{
    Kind,
    engine::Announcer,
    fleet::GRACE,
    names::{
        CONTROLLER_NAME, DATAPLANE_FINALIZER, GATEWAY_EXISTS_FINALIZER, OWNED_BY_GATEWAY_LABEL,
    },
    object::{Body, Meta, Object},
    runtime::write::{Action, Outcome, Step},
};

/// An engine and a scribe around a map of documents, which stands for the API server.
struct Bench {
    documents: BTreeMap<Id, Value>,
    engine: Engine,
    scribe: Scribe,
    generation: u64,
    progress: Progress,
    now: Instant,
    /// The step that the API server refuses.
    refused: Option<Step>,
}

fn gateway() -> Id {
    Id::new(Kind::Gateway, "default", "a")
}

fn route() -> Id {
    Id::new(Kind::TcpRoute, "default", "a")
}

impl Bench {
    fn new() -> Self {
        let listeners = json!([{ "name": "a", "protocol": "TCP", "port": 1 }]);
        let specs = [
            (
                Id::global(Kind::AddressPool, "a"),
                json!({ "addresses": ["192.0.2.1"], "announce": false }),
            ),
            (Id::global(Kind::GatewayClass, "a"), json!({ "controllerName": CONTROLLER_NAME })),
            (gateway(), json!({ "gatewayClassName": "a", "listeners": listeners })),
            (route(), json!({ "parentRefs": [{ "name": "a" }], "rules": [] })),
        ];
        Self::leading(&specs.map(|(id, spec)| (id, json!({ "metadata": {}, "spec": spec }))).into())
    }

    fn leading(documents: &BTreeMap<Id, Value>) -> Self {
        let mut bench = Self {
            documents: documents.clone(),
            engine: Engine::default(),
            scribe: Scribe::default(),
            generation: 0,
            progress: Progress::default(),
            now: Instant::now(),
            refused: None,
        };
        for id in documents.keys() {
            bench.edit(id, |_| ());
        }
        bench
    }

    fn settled() -> Self {
        let mut bench = Self::new();
        bench.run();
        bench.acknowledge();
        bench
    }

    /// Changes a document, and delivers it as the watch would.
    fn edit(&mut self, id: &Id, change: impl FnOnce(&mut Value)) {
        let document = self.documents.get_mut(id).unwrap();
        change(document);
        let metadata: ObjectMeta = serde_json::from_value(document["metadata"].clone()).unwrap();
        let body = Body::parse(id, &metadata, document).unwrap();
        self.engine.set(id, Some(Object { meta: Meta::from(&metadata), body }));
        self.scribe.observe(
            id.clone(),
            Observed::new("v1", metadata, &document["status"]),
            self.now,
        );
    }

    /// Turns until there is nothing left to do, and returns the writes.
    fn run(&mut self) -> Vec<String> {
        let mut log = Vec::new();
        for _ in 0..10 {
            self.engine.settle();
            let changes = self.engine.take_changes();
            self.generation += u64::from(!changes.delta.is_empty());
            self.scribe.changed(changes.objects, self.generation, self.now);
            self.scribe.stirred(changes.moved, self.now);
            self.scribe.advance(self.progress.clone(), self.now);
            let (writes, _) = self.scribe.review(&self.engine, self.now);
            if writes.is_empty() {
                return log;
            }
            for Write { id, resource_version, action, .. } in writes {
                log.push(format!("{} {:?}", id.kind, action.step()));
                let (field, value) = match &action {
                    Action::Finalizers(names) => ("metadata", json!(names)),
                    Action::Status { status, .. } => ("status", status.clone()),
                    Action::Lend(_) => ("service", Value::Null),
                };
                let refused = self.refused == Some(action.step());
                let outcome = match field {
                    _ if refused => Err("refused".into()),
                    "service" => Ok(Outcome::Unchanged),
                    _ => Ok(Outcome::Changed),
                };
                self.scribe.written(
                    Receipt { id: id.clone(), resource_version, action, outcome },
                    self.now,
                );
                match field {
                    _ if refused => {}
                    "service" => {}
                    "status" => self.edit(&id, |it| it["status"] = value),
                    _ => self.edit(&id, |it| it["metadata"]["finalizers"] = value),
                }
            }
        }
        panic!("the writes do not end: {log:?}");
    }

    fn acknowledge(&mut self) -> Vec<String> {
        (self.progress.acknowledged, self.progress.released) = (self.generation, self.generation);
        self.run()
    }

    fn wait(&mut self, time: Duration) -> Vec<String> {
        self.now += time;
        self.run()
    }

    fn delete(&mut self, id: &Id) -> Vec<String> {
        self.edit(id, |it| it["metadata"]["deletionTimestamp"] = json!("2025-01-01T00:00:00Z"));
        self.run()
    }

    fn programmed(&self) -> &Value {
        &self.documents[&gateway()]["status"]["conditions"][1]["reason"]
    }

    fn routed(&self) -> bool {
        self.engine.config().listeners.values().any(|it| !it.origin.route.is_empty())
    }
}

#[test]
fn finalizers_come_before_publication_and_status_after_acknowledgement() {
    let mut bench = Bench::new();
    bench.engine.settle();
    assert!(bench.engine.config().listeners.is_empty());
    let writes = bench.run();
    assert!(
        writes.contains(&"Gateway Finalizers".into()) && !writes.contains(&"Gateway Status".into())
    );
    assert!(bench.routed());

    let mut writes = bench.acknowledge();
    writes.sort();
    assert_eq!(writes, ["Gateway Status", "TCPRoute Status"]);
    assert_eq!(bench.programmed(), "Programmed");
    let class = &bench.documents[&Id::global(Kind::GatewayClass, "a")];
    assert_eq!(class["metadata"]["finalizers"], json!([GATEWAY_EXISTS_FINALIZER]));
}

#[test]
fn a_late_acknowledgement_shows_as_pending() {
    let mut bench = Bench::new();
    bench.run();
    bench.wait(HOLD);
    assert_eq!(bench.programmed(), "Pending");
    assert_eq!(bench.acknowledge(), ["Gateway Status"]);
    assert_eq!(bench.programmed(), "Programmed");
}

#[test]
fn programmed_waits_for_an_announcer_and_rides_out_a_handover() {
    let mut bench = Bench::new();
    bench.edit(&Id::global(Kind::AddressPool, "a"), |it| it["spec"]["announce"] = json!(true));
    bench.run();
    bench.acknowledge();
    bench.wait(HOLD);
    assert_eq!(bench.programmed(), "Pending");

    let ip = [192, 0, 2, 1].into();
    let mut announce = |announcer| {
        let left = bench.engine.set_announcer(ip, announcer);
        bench.run();
        assert_eq!(bench.programmed(), "Programmed");
        left
    };
    assert_eq!(announce(Announcer::Node("a".into())), None);
    assert_eq!(announce(Announcer::Awaited), None);
    assert_eq!(announce(Announcer::Node("a".into())), None);
    assert_eq!(announce(Announcer::Awaited), None);
    assert_eq!(announce(Announcer::Node("b".into())).as_deref(), Some("a"));
    assert_eq!(announce(Announcer::Nobody).as_deref(), Some("b"));
}

#[test]
fn a_new_leader_writes_nothing_while_its_agents_answer_or_after() {
    let mut bench = Bench::leading(&Bench::settled().documents);
    (bench.progress.starting, bench.progress.deserted) = (true, true);
    let mut writes = [bench.run(), bench.wait(GRACE / 2)].concat();
    (bench.progress.starting, bench.progress.deserted) = (false, false);
    writes.extend([bench.run(), bench.acknowledge(), bench.wait(GRACE)].concat());
    assert_eq!(writes, [""; 0]);
}

#[test]
fn a_finalizer_comes_off_on_acknowledgement_or_after_the_grace() {
    for silent in [false, true] {
        let mut bench = Bench::settled();
        assert!(!bench.delete(&route()).contains(&"TCPRoute Finalizers".into()));
        assert!(!bench.routed());
        let writes = if silent { bench.wait(GRACE) } else { bench.acknowledge() };
        assert!(writes.contains(&"TCPRoute Finalizers".into()));
    }
}

#[test]
fn a_route_is_released_with_its_gateway() {
    let mut bench = Bench::settled();
    bench.delete(&gateway());
    bench.acknowledge();
    for id in [gateway(), route()] {
        assert_eq!(bench.documents[&id]["metadata"]["finalizers"], json!([]));
    }
    assert_eq!(bench.documents[&route()]["status"], json!({ "parents": [] }));
}

#[test]
fn a_dropped_finalizer_is_put_back_without_stopping_traffic() {
    let mut bench = Bench::settled();
    let generation = bench.generation;
    bench.edit(&route(), |it| it["metadata"]["finalizers"] = json!(["example.com/other"]));
    assert_eq!(bench.run(), ["TCPRoute Finalizers"]);
    assert_eq!(bench.generation, generation);
    assert_eq!(
        bench.documents[&route()]["metadata"]["finalizers"],
        json!(["example.com/other", DATAPLANE_FINALIZER])
    );
}

#[test]
fn a_failing_step_backs_off_and_holds_up_no_other() {
    let mut bench = Bench::new();
    bench.refused = Some(Step::Finalizers);
    bench.run();
    assert!(!bench.acknowledge().contains(&"Gateway Finalizers".into()));
    assert_eq!(bench.programmed(), "Pending");

    bench.refused = None;
    bench.wait(SHORTEST_BACKOFF);
    bench.acknowledge();
    assert_eq!(bench.programmed(), "Programmed");
}

#[test]
fn a_service_that_is_edited_over_and_over_is_put_back_ever_more_slowly() {
    let service = Id::new(Kind::Service, "default", "a-a");
    let metadata = json!({
        "labels": { OWNED_BY_GATEWAY_LABEL: "a" },
        "ownerReferences": [{ "apiVersion": "v1", "kind": "Gateway", "name": "a", "uid": "" }],
    });
    let mut documents = Bench::new().documents;
    documents.retain(|id, _| id.kind != Kind::AddressPool);
    documents.insert(service.clone(), json!({ "metadata": metadata, "spec": {} }));
    let mut bench = Bench::leading(&documents);
    let lends = |writes: Vec<String>| writes.iter().filter(|it| *it == "Gateway Lend").count();
    assert_eq!(lends(bench.run()), 1);

    let mut version = 0;
    let mut meddle = |bench: &mut Bench| {
        version += 1;
        bench.edit(&service, |it| it["metadata"]["resourceVersion"] = json!(version.to_string()));
        lends(bench.run())
    };
    assert_eq!(meddle(&mut bench), 1);
    for pauses in [1, 2, 4] {
        assert_eq!(meddle(&mut bench), 0);
        assert_eq!(lends(bench.wait(SHORTEST_BACKOFF * (pauses - 1))), 0);
        assert_eq!(lends(bench.wait(SHORTEST_BACKOFF)), 1);
    }

    // A change of the Gateway does not wait.
    bench.edit(&gateway(), |it| it["spec"]["listeners"][0]["port"] = json!(2));
    assert_eq!(lends(bench.run()), 1);
}
