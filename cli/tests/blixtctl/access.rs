//! Reaching an agent, and failing to.

use std::fs;

use blixt_lab::net::{Family::V4, Pki};
use blixt_proto::{identity, model::Protocol::Tcp};
use nix::sys::signal::{Signal, kill};
use serde_json::{Value, json};

use crate::{
    fixture::{Fixture, word},
    has_row,
    inspect::Trace,
    run,
};

/// A listener's whole life, with every command that talks to an agent.
fn use_every_command(fixture: &Fixture) {
    let (vip, [backend, _], client) =
        (V4.vip(1, 80), fixture.backends(V4), &fixture.network.client);
    assert!(has_row(
        &fixture.run(&format!("set tcp {vip} {backend} --announce")).text(),
        "node1 TCP"
    ));
    let listener = json!({"protocol": "UDP", "frontend": vip, "backends": []});
    run(&mut fixture.command("apply -f -"), listener.to_string()).text();
    assert_eq!(fixture.frontends(""), [format!("TCP {vip}"), format!("UDP {vip}")]);
    assert!(has_row(&fixture.run("status").text(), &format!("Announces: {} on eth0", vip.ip())));

    let trace = Trace::start(fixture, "--count 1");
    let connection = client.connect(Tcp, vip).unwrap();
    let from = connection.address();
    assert!(trace.text().contains(&format!("node1 forwarded TCP {from} -> {vip} -> {backend}")));
    assert!(has_row(&fixture.run("flows").text(), &format!("node1 TCP {from} {vip}")));
    assert!(has_row(
        &fixture.run(&format!("explain tcp {from} {vip}")).text(),
        &format!("Backend: {backend}")
    ));
    assert!(has_row(&fixture.run("doctor").text(), "ok attachments node1"));

    fixture.run(&format!("delete udp {vip}")).text();
    assert_eq!(fixture.frontends(""), [format!("TCP {vip}")]);
    fixture.run("uninstall").fails_naming(&["--yes"]);
    connection.ask().unwrap();
    fixture.run("uninstall --yes").text();
    assert_eq!(fixture.records("status")[0]["attachments"], json!([]));
    assert!(!fixture.agent.pins_from_outside().exists());
    assert!(has_row(&fixture.run("doctor").stdout, "FAILED attachments node1"));
    fixture.run(&format!("set tcp {vip} {backend}")).fails_naming(&["FailedPrecondition"]);
}

#[test]
fn every_command_works_over_the_socket() {
    use_every_command(&Fixture::new());
}

#[test]
fn every_command_works_over_tls() {
    let mut fixture = Fixture::new();
    fixture.over_tls = true;
    use_every_command(&fixture);
}

#[test]
fn the_wrong_certificate_is_refused_with_the_cause() {
    let fixture = Fixture::new();
    let (ours, other_ca) = (&fixture.agent.pki, Pki::generate().unwrap());
    let (admin, foreign) = (ours.dir(identity::ADMIN), other_ca.dir(identity::ADMIN));
    let agents = ours.dir(identity::DATAPLANE);
    for (ca, certificate, key, cause) in [
        (&admin, &agents, &agents, "PermissionDenied"),
        (&admin, &foreign, &foreign, "--cert"),
        (&foreign, &admin, &admin, "invalid peer certificate"),
        (&admin, &admin, &foreign, "cannot use --ca, --cert and --key"),
    ] {
        let mut command = fixture.without_target(&format!(
            "set tcp {} --address {}",
            V4.vip(1, 80),
            fixture.agent.address()
        ));
        command.arg("--ca").arg(ca.join("ca.crt"));
        command
            .arg("--cert")
            .arg(certificate.join("tls.crt"))
            .arg("--key")
            .arg(key.join("tls.key"));
        run(&mut command, "").fails_naming(&[cause]);
    }
    assert_eq!(fixture.frontends(""), [""; 0]);
}

#[test]
fn an_agent_that_hangs_or_dies_ends_the_command() {
    let mut fixture = Fixture::new();
    let trace = Trace::start(&fixture, "--timeout 2s");
    kill(fixture.agent.pid(), Signal::SIGSTOP).unwrap();
    let outcome = fixture.run("status --timeout 200ms -o json");
    outcome.fails_naming(&["agent.sock: no answer in 200ms"]);
    assert_eq!(outcome.stdout, "[]\n");
    trace.finish().fails_naming(&["agent.sock"]);

    fixture.agent.stop(Signal::SIGKILL);
    fixture.run("flows").fails_naming(&["agent.sock: cannot connect"]);
}

#[test]
fn doctor_gives_each_fault_of_an_agent_with_a_remedy() {
    let mut fixture = Fixture::new();
    let faults = |fixture: &Fixture| {
        let outcome = fixture.run("doctor -o json");
        let mut findings: Vec<Value> = serde_json::from_str(&outcome.stdout).unwrap();
        findings.retain(|finding| finding["result"] == "failed");
        assert_eq!(outcome.code, Some(i32::from(!findings.is_empty())));
        assert!(findings.iter().all(|finding| !word(&finding["remedy"]).is_empty()));
        findings.iter().map(|finding| word(&finding["check"]).to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(faults(&fixture), [""; 0]);

    fixture.network.nodes[0].sh("ip route add unreachable 10.245.0.0/16");
    fixture.run(&format!("set tcp {} 10.245.0.1:80", V4.vip(1, 80))).text();
    assert_eq!(faults(&fixture), ["backends"]);
    fs::write(fixture.agent.pki.dir(identity::DATAPLANE).join("tls.key"), "").unwrap();
    assert_eq!(faults(&fixture), ["certificates", "backends"]);
    // The maps' folder is named after the version of their layout.
    let mut folders = fs::read_dir(fixture.agent.pins_from_outside()).unwrap().map(Result::unwrap);
    let maps = folders.find(|folder| folder.file_name().to_string_lossy().starts_with('v'));
    fs::remove_dir_all(maps.unwrap().path()).unwrap();
    assert_eq!(faults(&fixture), ["bpffs", "certificates", "backends"]);
    fixture.agent.stop(Signal::SIGTERM);
    assert_eq!(faults(&fixture), ["agent"]);
}
