//! Users' text, through the kubelet's expansion and a real `sh`, to programs that print it.

use std::{env, path::Path, process::Command};

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed, TestRunner},
};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{function, render};
use crate::render::Part;

const GO_PROGRAM: &str = "-it's a `go` $program";
const BROKER: &str = "pulsar://a b;'c':6650";
/// A value that is safe in JSON, and one that is not. The kubelet inserts both as they are.
const PLAIN: &str = "it's `id` $HOME $(id) ${x} é";
const RAW: &str = "'\"; exit 1\n\n\t \\n\\\nEOF\n";
const VARIABLES: [(&str, &str); 5] = [
    ("POD_NAME", "a-function-7"),
    ("brokerServiceURL", BROKER),
    ("webServiceURL", "http://a"),
    ("PLAIN", PLAIN),
    ("raw.text", RAW),
];

/// What the kubelet does to a command.
fn expand(mut command: &str) -> String {
    let mut expanded = String::new();
    while let Some((before, after)) = command.split_once('$') {
        expanded.push_str(before);
        if let Some((name, rest)) = after.strip_prefix('(').and_then(|it| it.split_once(')')) {
            let value = VARIABLES.iter().find(|(known, _)| *known == name);
            expanded += &value.map_or_else(|| format!("$({name})"), |(_, it)| (*it).to_owned());
            command = rest;
        } else {
            expanded.push('$');
            command = after.strip_prefix('$').unwrap_or(after);
        }
    }
    expanded + command
}

/// Text as it is written in a spec, and as it should arrive.
fn text(is_in_json: bool) -> impl Strategy<Value = (String, String)> {
    let same = |text: &str| (text.to_owned(), text.to_owned());
    let hazards = [
        "'",
        "\"",
        "`",
        "\\",
        " ",
        "\n",
        "\t",
        "\r",
        "$",
        "$$",
        "$(",
        " )",
        "${HOME}",
        "$HOME",
        "*",
        "~",
        "#",
        ";",
        "&&",
        "|",
        "<",
        "`exit 1`",
        " $(whoami)",
        "$(exit 1)",
        "\nBLIXT_END_OF_TEXT\n",
        "é",
        "\u{81}",
        "\u{1}",
        "a",
    ];
    let mut references = vec![
        (" $(PLAIN)".to_owned(), format!(" {PLAIN}")),
        (" $$(PLAIN)".into(), " $(PLAIN)".into()),
    ];
    references.extend((!is_in_json).then(|| (" $(raw.text)".into(), format!(" {RAW}"))));
    let piece = prop_oneof![
        12 => prop::sample::select(hazards.map(same).to_vec()),
        // A closing parenthesis might end a reference by chance.
        3 => "[^\0)]".prop_map(move |it| same(&it)),
        1 => prop::sample::select(references),
    ];
    prop::collection::vec(piece, 1..16).prop_map(|pieces| pieces.into_iter().unzip())
}

/// A directory of programs that print their arguments.
fn programs() -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    // Another process writes them, since a file that any of our threads holds open cannot be run.
    let install = r#"for it; do printf '#!/bin/sh\nprintf "\\0%%s" "$@" ""\n' >"./$it"; chmod +x "./$it"; done"#;
    let names = ["java", "python", "pulsar-admin", GO_PROGRAM];
    let installed =
        Command::new("sh").args(["-c", install, "sh"]).args(names).current_dir(&directory).status();
    assert!(installed.unwrap().success());
    directory
}

/// Runs a Function's command in `directory`, and returns the arguments of each program in it.
fn run(directory: &Path, patch: &Value, more: &[(&str, &str)]) -> Vec<String> {
    let spec = render(&function(patch), Part::StatefulSet);
    let command: Vec<String> = super::parse(&spec["template"]["spec"]["containers"][0]["command"]);
    let script = expand(&command[2]).replacen("/pulsar/bin/pulsar-admin", "pulsar-admin", 1);
    let output = Command::new(&command[0])
        .args([&command[1], &script])
        .current_dir(directory)
        .envs(VARIABLES.iter().chain(more).copied())
        .env("PATH", format!("{}:{}", directory.display(), env::var("PATH").unwrap()))
        .output()
        .unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{script}\n{output:?}");
    String::from_utf8(output.stdout).unwrap().split('\0').map(String::from).collect()
}

fn after<'a>(arguments: &'a [String], option: &str) -> &'a str {
    &arguments[arguments.iter().position(|it| it == option).unwrap() + 1]
}

fn json_in(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[test]
fn text_arrives_unchanged_and_variables_are_expanded() {
    let directory = programs();
    let directory = directory.path();
    let config = Config {
        cases: 100,
        rng_seed: RngSeed::Fixed(9),
        failure_persistence: None,
        ..Config::default()
    };
    let texts = (text(true), text(false), text(false));
    let outcome = TestRunner::new(config).run(&texts, |(setting, file, cluster)| {
        let [written, config] = [setting.0, setting.1].map(|it| json!({&it: [it]}));
        let location = format!("http://{}", cluster.0);
        let runtimes = [
            ("--jar", json!({"java": {"jar": file.0, "jarLocation": location}})),
            ("--py", json!({"java": null, "python": {"py": file.0, "pyLocation": location}})),
        ];
        for (option, mut patch) in runtimes {
            (patch["funcConfig"], patch["clusterName"]) = (written.clone(), json!(cluster.0));
            let arguments = run(directory, &patch, &[]);
            prop_assert_eq!(after(&arguments, "--path"), format!("http://{}", cluster.1));
            prop_assert_eq!(after(&arguments, "--destination-file"), &file.1);
            prop_assert_eq!(after(&arguments, option), &file.1);
            prop_assert_eq!(after(&arguments, "--cluster_name"), &cluster.1);
            prop_assert_eq!(after(&arguments, "--pulsar_serviceurl"), BROKER);
            prop_assert_eq!(after(&arguments, "--function_id"), "7-UID");
            let details = json_in(after(&arguments, "--function_details"));
            prop_assert_eq!(&json_in(details["userConfig"].as_str().unwrap()), &config);
        }

        let patch = json!({"java": null, "golang": {"go": GO_PROGRAM}, "funcConfig": written});
        let go = json_in(after(&run(directory, &patch, &[]), "-instance-conf"));
        prop_assert_eq!(json_in(go["userConfig"].as_str().unwrap()), config);
        let own = json!([go["pulsarServiceURL"], go["instanceID"], go["funcID"]]);
        prop_assert_eq!(own, json!([BROKER, 7, "7-UID"]));
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn a_tls_secret_gives_switches_to_the_download_and_values_to_the_runner() {
    let directory = programs();
    let patch = json!({"java": {"jarLocation": "a/b/c"}, "pulsar": {"tlsSecret": "tls"}});
    let lax = [("tlsAllowInsecureConnection", "true"), ("tlsHostnameVerificationEnable", "false")];
    let cases = [
        (&[][..], "--tls-enable-hostname-verification", ["false", "true"]),
        (&lax, "--tls-allow-insecure", ["true", "false"]),
    ];
    for (secret, switch, values) in cases {
        let arguments = run(directory.path(), &patch, secret);
        assert_eq!(after(&arguments, "http://a"), switch);
        assert_eq!(after(&arguments, switch), "--tls-trust-cert-path");
        let options = ["--tls_allow_insecure", "--hostname_verification_enabled"];
        assert_eq!(options.map(|option| after(&arguments, option)), values);
    }
}
