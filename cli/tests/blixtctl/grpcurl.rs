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

use crate::{Ran, rig::Rig, run};

/// grpcurl, with the certificate in a folder, if any.
fn grpcurl(rig: &Rig, certificate: Option<&Path>) -> Command {
    let mut command = rig.agent.beside("grpcurl");
    command.args(["-authority", identity::DATAPLANE, "-d", "@", "-cacert"]);
    command.arg(rig.agent.pki.dir(identity::ADMIN).join("ca.crt"));
    if let Some(dir) = certificate {
        command.arg("-cert").arg(dir.join("tls.crt")).arg("-key").arg(dir.join("tls.key"));
    }
    command
}

fn call(rig: &Rig, method: &str, request: &Value) -> Ran {
    let mut command = grpcurl(rig, Some(&rig.agent.pki.dir(identity::ADMIN)));
    run(command.args([&rig.agent.address().to_string(), method]), request.to_string())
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
    let rig = Rig::new();
    let services = call(&rig, "list", &json!({})).text();
    for service in ["blixt.v1.Debug", "backends.backends", "grpc.health.v1.Health"] {
        assert!(services.lines().any(|line| line == service), "{services}");
    }
    assert_eq!(call(&rig, "grpc.health.v1.Health/Check", &json!({})).json()["status"], "SERVING");
    assert_eq!(call(&rig, "blixt.v1.Debug/GetStatus", &json!({})).json()["node"], "node1");

    let (address, [backend, _]) = (V4.vip(1, 80), rig.backends(V4));
    let listeners = json!({"listeners": [manual(address, &[backend.to_string()])]});
    call(&rig, "blixt.v1.Debug/SetListeners", &listeners).text();
    let connection = rig.network.client.connect(Tcp, address).unwrap();
    assert_eq!(connection.ask().unwrap().name, rig.pods[0].name);
    assert_eq!(
        call(&rig, "blixt.v1.Debug/ListListeners", &json!({"port": 80})).json()["manual"],
        true
    );
    let flow = json!({"frontend": frontend(address), "client": connection.address()});
    let explanation = call(&rig, "blixt.v1.Debug/Explain", &flow).json();
    assert_eq!(explanation["backend"]["endpoint"]["address"], backend.to_string());
    assert!(
        call(&rig, "blixt.v1.Debug/ListFlows", &json!({}))
            .text()
            .contains(&connection.address().to_string())
    );
    call(&rig, "blixt.v1.Debug/DeleteListeners", &json!({"frontends": [frontend(address)]})).text();
    assert_eq!(rig.frontends(""), [""; 0]);
}

#[test]
fn the_originals_service_forwards_both_protocols() {
    let rig = Rig::new();
    let (address, backends, node) = (V4.vip(1, 80), rig.backends(V4), &rig.network.nodes[0]);
    // This API announces nothing, so the network must bring the packets.
    rig.network.client.sh(&format!("ip route add {} via {}", address.ip(), node.ip(V4)));
    let confirmation = |method, request| {
        call(&rig, &format!("backends.backends/{method}"), &request).json()["confirmation"].take()
    };

    for (backend, pod) in backends.iter().zip(&rig.pods) {
        let updated = format!("success, vip {address} was updated with 1 backends");
        assert_eq!(confirmation("Update", update(address, &[*backend])), updated);
        for protocol in [Tcp, Udp] {
            assert_eq!(rig.network.client.ask(protocol, address).unwrap().name, pod.name);
        }
    }
    assert!(rig.records("listeners").iter().all(|listener| listener["manual"] == true));

    let found =
        call(&rig, "backends.backends/GetInterfaceIndex", &json!({"ip": number(backends[0])}))
            .json();
    let link: Value =
        serde_json::from_str(&node.sh(&format!("ip -json link show {}", rig.pods[0].name)))
            .unwrap();
    assert_eq!(found["ifindex"], link[0]["ifindex"]);

    assert_eq!(confirmation("Delete", vip(address)), format!("success, vip {address} was deleted"));
    assert_eq!(
        confirmation("Delete", vip(address)),
        format!("success, vip {address} did not exist")
    );
    assert_eq!(rig.frontends(""), [""; 0]);
}

#[test]
fn a_bad_request_gets_a_precise_status_and_changes_nothing() {
    let rig = Rig::new();
    let (address, other, backends) = (V4.vip(1, 80), V4.vip(2, 80), rig.backends(V4));
    call(&rig, "backends.backends/Update", &update(address, &backends)).text();
    let before = rig.records("listeners");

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
        call(&rig, method, &request).fails_naming(&[&format!("Code: {code}"), cause]);
    }
    assert_eq!(rig.records("listeners"), before);
}

#[test]
fn without_an_administrators_certificate_nothing_changes() {
    let rig = Rig::new();
    let (api, health) =
        (rig.agent.address(), SocketAddr::new(rig.agent.address().ip(), HEALTH_PORT));
    let plain = || {
        let mut command = rig.agent.beside("grpcurl");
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

    let agents = rig.agent.pki.dir(identity::DATAPLANE);
    for ran in refusals(&|| grpcurl(&rig, Some(&agents)), api) {
        ran.fails_naming(&["PermissionDenied", identity::ADMIN]);
    }
    let stranger = Pki::generate().unwrap();
    for certificate in [None, Some(stranger.dir(identity::ADMIN))] {
        for ran in refusals(&|| grpcurl(&rig, certificate.as_deref()), api) {
            ran.fails_naming(&["Failed to dial"]);
        }
    }
    assert!(rig.agent.log().contains("refused a connection"));
    for ran in refusals(&plain, health) {
        ran.fails_naming(&["Unimplemented"]);
    }
    assert_eq!(rig.frontends(""), [""; 0]);
    assert!(!rig.agent.status().attachments.is_empty());
}
