//! `status`, `listeners`, `flows` and `trace`.

use std::{
    collections::BTreeSet,
    io::{self, BufRead, BufReader, Read},
    net::UdpSocket,
    process::{Child, ChildStderr, Stdio},
};

use anyhow::ensure;
use blixt_lab::{
    eventually,
    net::{
        Family::{V4, V6},
        listener,
    },
};
use blixt_proto::model::Protocol::{Tcp, Udp};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::{Value, json};

use crate::{
    Outcome,
    fixture::{Fixture, word},
    has_row, run,
};

/// A running `blixtctl trace`.
pub(crate) struct Trace(Child, BufReader<ChildStderr>);

impl Trace {
    /// Returns once events are being collected.
    pub(crate) fn start(fixture: &Fixture, words: &str) -> Self {
        let mut command = fixture.command(&format!("trace --duration 1m {words}"));
        let mut child =
            command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().expect("it starts");
        let (mut stderr, mut line) =
            (BufReader::new(child.stderr.take().expect("piped")), String::new());
        stderr.read_line(&mut line).expect("a line");
        assert_eq!(line, "Tracing on node1.\n");
        Self(child, stderr)
    }

    pub(crate) fn finish(mut self) -> Outcome {
        let (output, mut stderr) = (self.0.wait_with_output().expect("it ends"), String::new());
        self.1.read_to_string(&mut stderr).expect("text");
        Outcome {
            code: output.status.code(),
            stdout: String::from_utf8(output.stdout).expect("text"),
            stderr,
        }
    }

    pub(crate) fn text(self) -> String {
        self.finish().text()
    }

    fn events(self) -> Vec<Value> {
        self.text().lines().map(|line| serde_json::from_str(line).expect("a JSON line")).collect()
    }
}

#[test]
fn status_has_the_generation_the_tables_and_the_addresses() {
    let fixture = Fixture::new();
    let vip = V4.vip(1, 80);
    fixture.agent.serve([listener(Tcp, vip, &fixture.backends(V4))]);
    let _connection = fixture.network.client.connect(Tcp, vip).unwrap();
    fixture.network.client.connect(Tcp, V4.vip(1, 81)).unwrap_err();

    let status = &fixture.records("status")[0];
    assert_eq!(
        [&status["node"], &status["generation"], &status["term"]],
        [&json!("node1"), &json!(1), &json!(1)]
    );
    assert_eq!(status["tables"][0], json!({"name": "flows", "used": 1, "capacity": 20000}));
    assert_eq!(status["drops"]["no_listener"], 1);
    let manual = include_str!("../../../docs/guides/troubleshooting.md");
    for reason in status["drops"].as_object().unwrap().keys() {
        assert!(manual.contains(&format!("\n| `{reason}` |")), "{reason} is not in the manual");
    }
    let address = json!({"ip": vip.ip(), "borrowed": false, "announce": true, "owner": "node1", "announcedOn": "eth0"});
    assert_eq!(status["addresses"], json!([address]));
    let attachments = status["attachments"].as_array().unwrap();
    assert!(
        attachments.iter().any(|it| it["device"] == "eth0" && it["role"] == "uplink"),
        "{status}"
    );
    // The stack carries a flow to a local pod.
    assert!(attachments.iter().all(|it| it["device"] != fixture.pods[0].name), "{status}");
}

/// This pins the field names, which scripts rely on.
#[test]
fn listeners_and_flows_have_names_and_counters() {
    let fixture = Fixture::new();
    let (vip, [_, backend]) = (V4.vip(1, 53), fixture.backends(V4));
    let mut served = listener(Udp, vip, &[backend]);
    let endpoint = &mut served.groups[0].endpoints[0];
    (endpoint.pod, endpoint.node) = ("dns-0".into(), "node2".into());
    fixture.agent.serve([served]);
    let connection = fixture.network.client.connect(Udp, vip).unwrap();
    let source = connection.ask().unwrap().peer;
    connection.echo(100).unwrap();
    // Each packet has 28 bytes of headers.
    let answer = format!("{} {source}\n", fixture.pods[1].name).len();
    let (sent, received) =
        (json!({"packets": 2, "bytes": 157}), json!({"packets": 2, "bytes": 156 + answer}));

    let listeners = eventually("the flow is counted", || {
        let listeners = fixture.records("listeners");
        ensure!(listeners[0]["flowsActive"] == 1, "{listeners:?}");
        Ok(listeners)
    });
    let expected = json!({
        "node": "node1", "protocol": "UDP", "frontend": vip, "manual": false,
        "gateway": "lab/gateway", "listener": "udp-53", "route": "lab/route",
        "forwarding": "Nat", "sessionAffinity": "None", "idleTimeoutSeconds": 60, "refusedShare": 0.0,
        "backends": [{
            "address": backend, "pod": "dns-0", "node": "node2", "draining": false,
            "group": "lab/service", "share": 1.0, "device": "eth0", "source": source.ip(),
        }],
        "flowsActive": 1, "flowsOpened": 1, "fromClients": sent, "fromBackends": received,
    });
    assert_eq!(listeners, std::slice::from_ref(&expected));
    assert_eq!(
        serde_yaml_ng::from_str::<Value>(&fixture.run("listeners -o yaml").text()).unwrap(),
        json!([expected])
    );
    let row = format!("node1 UDP {vip} lab/gateway udp-53 lab/route 1/1 0.0% 1 1 2/157B");
    assert!(has_row(&fixture.run("listeners").text(), &row));
    let row = format!("node1 UDP {vip} lab/service {backend} dns-0 node2 ready 100.0% eth0");
    assert!(has_row(&fixture.run("listeners --backends").text(), &row));

    let flows = fixture.records("flows");
    let expected = json!({
        "node": "node1", "client": connection.address(), "protocol": "UDP", "frontend": vip,
        "gateway": "lab/gateway", "listener": "udp-53", "route": "lab/route",
        "backend": {"address": backend, "pod": "dns-0", "node": "node2", "draining": false},
        "forwarding": "nat", "source": source, "state": "established", "idleSeconds": flows[0]["idleSeconds"].as_u64().unwrap(),
        "fromClient": sent, "fromBackend": received,
    });
    assert_eq!(flows, [expected]);
}

#[test]
fn each_filter_selects_listeners_and_flows() {
    let fixture = Fixture::new();
    let ([near, remote], [near6, _]) = (fixture.backends(V4), fixture.backends(V6));
    let (web, dns, six) = (V4.vip(1, 80), V4.vip(1, 53), V6.vip(2, 80));
    let mut served =
        [listener(Udp, dns, &[near]), listener(Tcp, web, &[remote]), listener(Tcp, six, &[near6])];
    served[2].origin.gateway = "lab/six".into();
    fixture.agent.serve(served);
    let (client, far) = (&fixture.network.client, &fixture.network.far);
    let open = [client.connect(Udp, dns), far.connect(Tcp, web), client.connect(Tcp, six)]
        .map(Result::unwrap);
    assert!(open.iter().all(|connection| connection.ask().is_ok()));

    let found = |words: &str| -> BTreeSet<_> {
        fixture.records(words).iter().map(|it| word(&it["frontend"]).parse().unwrap()).collect()
    };
    for (filter, expected) in [
        ("--protocol UDP".into(), vec![dns]),
        ("--port 80".into(), vec![web, six]),
        (format!("--frontend {}", web.ip()), vec![dns, web]),
        (format!("--frontend {six}"), vec![six]),
        ("--gateway lab/six".into(), vec![six]),
        (format!("--backend {}", remote.ip()), vec![web]),
        ("--protocol udp --port 80".into(), vec![]),
    ] {
        for command in ["listeners", "flows"] {
            assert_eq!(
                found(&format!("{command} {filter}")),
                expected.iter().copied().collect(),
                "{command} {filter}"
            );
        }
    }
    assert_eq!(found("flows --client 10.98.0.0/16"), [web].into());
    assert_eq!(found(&format!("flows --client {}", client.ip(V6))), [six].into());
}

#[test]
fn a_long_list_of_flows_is_whole_in_every_format() {
    const PORTS: std::ops::Range<u16> = 10_000..12_500;
    let fixture = Fixture::new();
    let (vip, client) = (V4.vip(1, 53), &fixture.network.client);
    let mut served = listener(Udp, vip, &fixture.backends(V4));
    served.policy.idle_timeout_seconds = Some(3600);
    fixture.agent.serve([served]);
    for port in PORTS {
        // The second question establishes the flow. Until then, it may make way for another.
        let connection = client.connect_from(port, Udp, vip).unwrap();
        assert_eq!(connection.ask().unwrap(), connection.ask().unwrap());
    }

    let expected: Vec<_> = PORTS.map(|port| client.at(V4, port).to_string()).collect();
    let yaml: Vec<Value> = serde_yaml_ng::from_str(&fixture.run("flows -o yaml").text()).unwrap();
    let (json, table) = (fixture.records("flows"), fixture.run("flows").text());
    for mut clients in [
        json.iter().map(|flow| word(&flow["client"])).collect::<Vec<_>>(),
        yaml.iter().map(|flow| word(&flow["client"])).collect(),
        table.lines().skip(1).map(|row| row.split_whitespace().nth(2).unwrap()).collect(),
    ] {
        clients.sort_unstable();
        assert_eq!(clients, expected);
    }

    let (_, closed) = io::pipe().unwrap();
    let outcome = run(fixture.command("flows").stdout(closed), "");
    assert_eq!((outcome.code, outcome.stderr.as_str()), (Some(0), ""));
}

#[test]
fn trace_shows_the_decisions_and_drops_that_match() {
    let fixture = Fixture::new();
    let (served, empty, client) = (V4.vip(1, 80), V4.vip(1, 81), &fixture.network.client);
    fixture.agent.serve([listener(Tcp, served, &fixture.backends(V4)), listener(Tcp, empty, &[])]);

    let trace = Trace::start(&fixture, &format!("-o json --count 2 --client {}", client.ip(V4)));
    fixture.run("trace --duration 1m").fails_naming(&["another trace"]);
    fixture.network.far.ask(Tcp, served).unwrap();
    let connection = client.connect(Tcp, served).unwrap();
    let backend = fixture.backend_named(&connection.ask().unwrap().name, V4);
    client.connect(Tcp, empty).unwrap_err();

    let events = trace.events();
    let expected = json!({
        "time": word(&events[0]["time"]), "node": "node1", "outcome": "forwarded", "skipped": 0,
        "client": connection.address(), "protocol": "TCP", "frontend": served,
        "gateway": "lab/gateway", "listener": "tcp-80", "route": "lab/route",
        "backend": {"address": backend, "draining": false},
    });
    assert_eq!(events[0], expected);
    assert_eq!(
        [&events[1]["outcome"], &events[1]["reason"], &events[1]["listener"]],
        ["refused", "no_backend", "tcp-81"]
    );

    let trace = Trace::start(&fixture, "");
    kill(Pid::from_raw(trace.0.id().cast_signed()), Signal::SIGINT).unwrap();
    assert_eq!(trace.text(), "");
    assert_eq!(fixture.run("trace --duration 100ms").text(), "");
}

#[test]
fn trace_keeps_to_its_rate_and_counts_the_rest() {
    let fixture = Fixture::new();
    let vip = V4.vip(1, 53);
    fixture.agent.serve([listener(Udp, vip, &[])]);
    let socket = fixture.network.client.run(|| UdpSocket::bind("0.0.0.0:0")).unwrap();
    let mut trace = Trace::start(&fixture, "-o json --rate 2 --count 3");
    eventually("three events have come", || {
        (0..50).try_for_each(|_| socket.send_to(b"?", vip).map(drop))?;
        ensure!(trace.0.try_wait()?.is_some());
        Ok(())
    });
    let events = trace.events();
    assert!(events.iter().all(|event| event["outcome"] == "dropped"), "{events:?}");
    assert!(events[2]["skipped"].as_u64().unwrap() > 0, "{events:?}");
}

#[test]
fn names_from_an_agent_cannot_steer_the_terminal() {
    let fixture = Fixture::new();
    let vip = V4.vip(1, 80);
    let mut served = listener(Tcp, vip, &fixture.backends(V4)[..1]);
    served.origin.gateway = "lab/\x1b]0;title\x07\u{9b}2J".into();
    fixture.agent.serve([served]);

    let trace = Trace::start(&fixture, "--count 1");
    let connection = fixture.network.client.connect(Tcp, vip).unwrap();
    let mut texts = vec![trace.text()];
    for command in ["listeners", "flows", &format!("explain tcp {} {vip}", connection.address())] {
        texts.extend(
            ["table", "json", "yaml"]
                .map(|format| fixture.run(&format!("{command} -o {format}")).text()),
        );
    }
    for text in texts {
        assert!(text.contains("title") && !text.contains(['\x1b', '\x07', '\u{9b}']), "{text:?}");
    }
}
