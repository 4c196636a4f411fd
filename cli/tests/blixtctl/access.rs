//! Reaching an agent, and failing to.

use std::fs;

use blixt_lab::net::{Family::V4, Pki};
use blixt_proto::{identity, model::Protocol::Tcp};
use nix::sys::signal::{Signal, kill};
use serde_json::{Value, json};

use crate::{
    has_row,
    inspect::Trace,
    rig::{Rig, word},
    run,
};

/// A listener's whole life, with every command that talks to an agent.
fn use_every_command(rig: &Rig) {
    let (vip, [backend, _], client) = (V4.vip(1, 80), rig.backends(V4), &rig.network.client);
    assert!(has_row(&rig.run(&format!("set tcp {vip} {backend} --announce")).text(), "node1 TCP"));
    let listener = json!({"protocol": "UDP", "frontend": vip, "backends": []});
    run(&mut rig.command("apply -f -"), listener.to_string()).text();
    assert_eq!(rig.frontends(""), [format!("TCP {vip}"), format!("UDP {vip}")]);
    assert!(has_row(&rig.run("status").text(), &format!("Announces: {} on eth0", vip.ip())));

    let trace = Trace::start(rig, "--count 1");
    let connection = client.connect(Tcp, vip).unwrap();
    let from = connection.address();
    assert!(trace.text().contains(&format!("node1 forwarded TCP {from} -> {vip} -> {backend}")));
    assert!(has_row(&rig.run("flows").text(), &format!("node1 TCP {from} {vip}")));
    assert!(has_row(
        &rig.run(&format!("explain tcp {from} {vip}")).text(),
        &format!("Backend: {backend}")
    ));
    assert!(has_row(&rig.run("doctor").text(), "ok attachments node1"));

    rig.run(&format!("delete udp {vip}")).text();
    assert_eq!(rig.frontends(""), [format!("TCP {vip}")]);
    rig.run("uninstall").fails_naming(&["--yes"]);
    connection.ask().unwrap();
    rig.run("uninstall --yes").text();
    assert_eq!(rig.records("status")[0]["attachments"], json!([]));
    assert!(!rig.agent.pins_from_outside().exists());
    assert!(has_row(&rig.run("doctor").stdout, "FAILED attachments node1"));
    rig.run(&format!("set tcp {vip} {backend}")).fails_naming(&["FailedPrecondition"]);
}

#[test]
fn every_command_works_over_the_socket() {
    use_every_command(&Rig::new());
}

#[test]
fn every_command_works_over_tls() {
    let mut rig = Rig::new();
    rig.over_tls = true;
    use_every_command(&rig);
}

#[test]
fn the_wrong_certificate_is_refused_with_the_cause() {
    let rig = Rig::new();
    let (ours, stranger) = (&rig.agent.pki, Pki::generate().unwrap());
    let (admin, foreign) = (ours.dir(identity::ADMIN), stranger.dir(identity::ADMIN));
    let agents = ours.dir(identity::DATAPLANE);
    for (ca, certificate, key, cause) in [
        (&admin, &agents, &agents, "PermissionDenied"),
        (&admin, &foreign, &foreign, "--cert"),
        (&foreign, &admin, &admin, "invalid peer certificate"),
        (&admin, &admin, &foreign, "cannot use --ca, --cert and --key"),
    ] {
        let mut command =
            rig.unaimed(&format!("set tcp {} --address {}", V4.vip(1, 80), rig.agent.address()));
        command.arg("--ca").arg(ca.join("ca.crt"));
        command
            .arg("--cert")
            .arg(certificate.join("tls.crt"))
            .arg("--key")
            .arg(key.join("tls.key"));
        run(&mut command, "").fails_naming(&[cause]);
    }
    assert_eq!(rig.frontends(""), [""; 0]);
}

#[test]
fn an_agent_that_hangs_or_dies_ends_the_command() {
    let mut rig = Rig::new();
    let trace = Trace::start(&rig, "--timeout 2s");
    kill(rig.agent.pid(), Signal::SIGSTOP).unwrap();
    let ran = rig.run("status --timeout 200ms -o json");
    ran.fails_naming(&["agent.sock: no answer in 200ms"]);
    assert_eq!(ran.stdout, "[]\n");
    trace.finish().fails_naming(&["agent.sock"]);

    rig.agent.stop(Signal::SIGKILL);
    rig.run("flows").fails_naming(&["agent.sock: cannot connect"]);
}

#[test]
fn doctor_gives_each_fault_of_an_agent_with_a_remedy() {
    let mut rig = Rig::new();
    let faults = |rig: &Rig| {
        let ran = rig.run("doctor -o json");
        let mut findings: Vec<Value> = serde_json::from_str(&ran.stdout).unwrap();
        findings.retain(|finding| finding["result"] == "failed");
        assert_eq!(ran.code, Some(i32::from(!findings.is_empty())));
        assert!(findings.iter().all(|finding| !word(&finding["remedy"]).is_empty()));
        findings.iter().map(|finding| word(&finding["check"]).to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(faults(&rig), [""; 0]);

    rig.network.nodes[0].sh("ip route add unreachable 10.245.0.0/16");
    rig.run(&format!("set tcp {} 10.245.0.1:80", V4.vip(1, 80))).text();
    assert_eq!(faults(&rig), ["backends"]);
    fs::write(rig.agent.pki.dir(identity::DATAPLANE).join("tls.key"), "").unwrap();
    assert_eq!(faults(&rig), ["certificates", "backends"]);
    fs::remove_dir_all(rig.agent.pins_from_outside().join("v2")).unwrap();
    assert_eq!(faults(&rig), ["bpffs", "certificates", "backends"]);
    rig.agent.stop(Signal::SIGTERM);
    assert_eq!(faults(&rig), ["agent"]);
}
