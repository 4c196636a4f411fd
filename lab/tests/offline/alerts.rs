//! The dashboard's queries and the alerts, under promtool.

use std::{fs, process::Command};

use blixt_lab::cluster::{checkout, output};
use serde_json::json;

use crate::monitoring::{Query, alerts, queries, read};

#[test]
fn promtool_takes_every_query_and_each_alert_fires_on_its_fault_alone() {
    let promtool = |words: &[&str]| {
        let mut command = Command::new("promtool");
        output(command.args(words).current_dir(checkout("deploy/monitoring"))).unwrap()
    };
    promtool(&["test", "rules", "alerts.test.yaml"]);
    let cases = read("deploy/monitoring/alerts.test.yaml");
    for alert in alerts() {
        assert!(cases.contains(&alert["alert"].to_string()), "{} has no test", alert["alert"]);
    }

    let rule = |(n, query): (_, Query)| json!({"record": format!("query{n}"), "expr": query.expr});
    let rules: Vec<_> = queries().into_iter().enumerate().map(rule).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, json!({"groups": [{"name": "all", "rules": rules}]}).to_string()).unwrap();
    promtool(&["check", "rules", file.path().to_str().unwrap()]);
}
