//! grpcurl drives both services, by reflection.

use std::{
    fmt::Display,
    net::{Ipv4Addr, SocketAddr},
    path::Path,
    process::Command,
};

use blixt_lab::net::{Family::V4, Pki};
use blixt_proto::{
    HEALTH_PORT, identity,
    model::Protocol::{Tcp, Udp},
};
use serde_json::{Value, json};

use crate::{Outcome, fixture::Fixture, run};

/// grpcurl, with the certificate in a folder, if any.
fn grpcurl(fixture: &Fixture, certificate: Option<&Path>) -> Command {
    let mut command = fixture.agent.beside("grpcurl");
    command.args(["-authority", identity::DATAPLANE, "-d", "@", "-cacert"]);
    command.arg(fixture.agent.pki.dir(identity::ADMIN).join("ca.crt"));
    if let Some(dir) = certificate {
        command.arg("-cert").arg(dir.join("tls.crt")).arg("-key").arg(dir.join("tls.key"));
    }
    command
}

fn call(fixture: &Fixture, method: &str, request: &Value) -> Outcome {
    let mut command = grpcurl(fixture, Some(&fixture.agent.pki.dir(identity::ADMIN)));
    run(command.args([&fixture.agent.address().to_string(), method]), request.to_string())
}

fn number(address: SocketAddr) -> u32 {
    address.ip().to_string().parse::<Ipv4Addr>().expect("an IPv4 address").into()
}

fn vip(address: SocketAddr) -> Value {
    json!({"ip": number(address), "port": address.port()})
}

fn update(address: SocketAddr, targets: &[SocketAddr]) -> Value {
    let target = |it: &SocketAddr| json!({"daddr": number(*it), "dport": it.port(), "ifindex": 0});
    json!({"vip": vip(address), "targets": targets.iter().map(target).collect::<Value>()})
}

fn frontend(address: impl Display) -> Value {
    json!({"protocol": "PROTOCOL_TCP", "address": address.to_string()})
}

fn manual(address: impl Display, endpoints: &[String]) -> Value {
    let endpoints: Value = endpoints.iter().map(|address| json!({"address": address})).collect();
    let groups = [json!({"name": "web", "weight": 1, "endpoints": endpoints})];
    json!({"listener": {"frontend": frontend(address), "groups": groups}, "announce": true})
}

#[test]
fn the_debug_service_sets_explains_and_deletes() {
    let fixture = Fixture::new();
    let services = call(&fixture, "list", &json!({})).text();
    for service in ["blixt.v1.Debug", "backends.backends", "grpc.health.v1.Health"] {
        assert!(services.lines().any(|line| line == service), "{services}");
    }
    assert_eq!(
        call(&fixture, "grpc.health.v1.Health/Check", &json!({})).json()["status"],
        "SERVING"
    );
    assert_eq!(call(&fixture, "blixt.v1.Debug/GetStatus", &json!({})).json()["node"], "node1");

    let (address, [backend, _]) = (V4.vip(1, 80), fixture.backends(V4));
    let listeners = json!({"listeners": [manual(address, &[backend.to_string()])]});
    call(&fixture, "blixt.v1.Debug/SetListeners", &listeners).text();
    let connection = fixture.network.client.connect(Tcp, address).unwrap();
    assert_eq!(connection.ask().unwrap().name, fixture.pods[0].name);
    assert_eq!(
        call(&fixture, "blixt.v1.Debug/ListListeners", &json!({"port": 80})).json()["manual"],
        true
    );
    let flow = json!({"frontend": frontend(address), "client": connection.address()});
    let explanation = call(&fixture, "blixt.v1.Debug/Explain", &flow).json();
    assert_eq!(explanation["backend"]["endpoint"]["address"], backend.to_string());
    assert!(
        call(&fixture, "blixt.v1.Debug/ListFlows", &json!({}))
            .text()
            .contains(&connection.address().to_string())
    );
    call(&fixture, "blixt.v1.Debug/DeleteListeners", &json!({"frontends": [frontend(address)]}))
        .text();
    assert_eq!(fixture.frontends(""), [""; 0]);
}

#[test]
fn the_originals_service_forwards_both_protocols() {
    let fixture = Fixture::new();
    let (address, backends, node) =
        (V4.vip(1, 80), fixture.backends(V4), &fixture.network.nodes[0]);
    // This API announces nothing, so the network must bring the packets.
    fixture.network.client.sh(&format!("ip route add {} via {}", address.ip(), node.ip(V4)));
    let confirmation = |method, request| {
        call(&fixture, &format!("backends.backends/{method}"), &request).json()["confirmation"]
            .take()
    };

    for (backend, pod) in backends.iter().zip(&fixture.pods) {
        let updated = format!("success, vip {address} was updated with 1 backends");
        assert_eq!(confirmation("Update", update(address, &[*backend])), updated);
        for protocol in [Tcp, Udp] {
            assert_eq!(fixture.network.client.ask(protocol, address).unwrap().name, pod.name);
        }
    }
    assert!(fixture.records("listeners").iter().all(|listener| listener["manual"] == true));

    let found =
        call(&fixture, "backends.backends/GetInterfaceIndex", &json!({"ip": number(backends[0])}))
            .json();
    let link: Value =
        serde_json::from_str(&node.sh(&format!("ip -json link show {}", fixture.pods[0].name)))
            .unwrap();
    assert_eq!(found["ifindex"], link[0]["ifindex"]);

    assert_eq!(confirmation("Delete", vip(address)), format!("success, vip {address} was deleted"));
    assert_eq!(
        confirmation("Delete", vip(address)),
        format!("success, vip {address} did not exist")
    );
    assert_eq!(fixture.frontends(""), [""; 0]);
}

#[test]
fn a_bad_request_gets_a_precise_status_and_changes_nothing() {
    let fixture = Fixture::new();
    let (address, other, backends) = (V4.vip(1, 80), V4.vip(2, 80), fixture.backends(V4));
    call(&fixture, "backends.backends/Update", &update(address, &backends)).text();
    let before = fixture.records("listeners");

    let many = |count: u16| {
        (1..=count).map(|port| SocketAddr::new(backends[0].ip(), port)).collect::<Vec<_>>()
    };
    let texts = |count| many(count).iter().map(ToString::to_string).collect::<Vec<_>>();
    let set = |bad: Value| json!({"listeners": [manual(other, &[]), bad]});
    let (update_it, set_them) = ("backends.backends/Update", "blixt.v1.Debug/SetListeners");
    for (method, request, code, cause) in [
        (update_it, json!({}), "InvalidArgument", "no vip"),
        (
            update_it,
            json!({"vip": {"ip": number(address), "port": 65_616}}),
            "InvalidArgument",
            "65616",
        ),
        (
            update_it,
            json!({"vip": vip(address), "targets": [{"dport": 80}]}),
            "InvalidArgument",
            "0.0.0.0",
        ),
        (update_it, update(address, &many(129)), "ResourceExhausted", "limit is 128"),
        (set_them, set(json!({})), "InvalidArgument", "no listener"),
        (set_them, set(manual("web:80", &[])), "InvalidArgument", "web:80"),
        (set_them, set(manual(other, &[])), "InvalidArgument", "twice"),
        (set_them, set(manual(address, &texts(5001))), "ResourceExhausted", "limit is 5000"),
        (set_them, set(manual("x".repeat(5 << 20), &[])), "OutOfRange", "too large"),
        (
            "blixt.v1.Debug/DeleteListeners",
            json!({"frontends": [frontend(address), frontend(other)]}),
            "NotFound",
            ":80",
        ),
        ("blixt.v1.Debug/ListFlows", json!({"client": "anybody"}), "InvalidArgument", "anybody"),
        (
            "blixt.v1.Debug/Explain",
            json!({"frontend": frontend(address)}),
            "InvalidArgument",
            "client",
        ),
        ("blixt.v1.Debug/Trace", json!({"rate": 10_001}), "ResourceExhausted", "limit is 10000"),
    ] {
        call(&fixture, method, &request).fails_naming(&[&format!("Code: {code}"), cause]);
    }
    assert_eq!(fixture.records("listeners"), before);
}

#[test]
fn without_an_administrators_certificate_nothing_changes() {
    let fixture = Fixture::new();
    let (api, health) =
        (fixture.agent.address(), SocketAddr::new(fixture.agent.address().ip(), HEALTH_PORT));
    let plain = || {
        let mut command = fixture.agent.beside("grpcurl");
        command.args(["-plaintext", "-d", "@"]);
        command
    };
    // Given the schemas, grpcurl skips reflection, so the refusals are the services' own.
    let refusals = |client: &dyn Fn() -> Command, address: SocketAddr| {
        [
            ("backends/backends.proto", "backends.backends/Update", update(V4.vip(1, 80), &[])),
            ("blixt/v1/debug.proto", "blixt.v1.Debug/Uninstall", json!({})),
        ]
        .map(|(schema, method, request)| {
            let mut command = client();
            command.args(["-import-path", concat!(env!("CARGO_MANIFEST_DIR"), "/../proto")]);
            command.args(["-proto", schema, "-connect-timeout", "2", &address.to_string(), method]);
            run(&mut command, request.to_string())
        })
    };

    let agents = fixture.agent.pki.dir(identity::DATAPLANE);
    for outcome in refusals(&|| grpcurl(&fixture, Some(&agents)), api) {
        outcome.fails_naming(&["PermissionDenied", identity::ADMIN]);
    }
    let other_ca = Pki::generate().unwrap();
    for certificate in [None, Some(other_ca.dir(identity::ADMIN))] {
        for outcome in refusals(&|| grpcurl(&fixture, certificate.as_deref()), api) {
            outcome.fails_naming(&["Failed to dial"]);
        }
    }
    assert!(fixture.agent.log().contains("refused a connection"));
    for outcome in refusals(&plain, health) {
        outcome.fails_naming(&["Unimplemented"]);
    }
    assert_eq!(fixture.frontends(""), [""; 0]);
    assert!(!fixture.agent.status().attachments.is_empty());
}
