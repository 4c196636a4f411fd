//! The dashboard, the alerts and their page of the manual, held to the metrics really served.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    process::Command,
};

use anyhow::{Result, ensure};
use blixt_lab::{
    cluster::{Cluster, Kind, SYSTEM, checkout, output},
    eventually,
};
use regex::Regex;
use serde_json::{Value, json};

/// For each series name, the values of each of its labels.
type Served = BTreeMap<String, BTreeMap<String, BTreeSet<String>>>;

/// A query, and the text that is filled in from the labels of its result.
struct Query {
    expr: String,
    template: String,
}

fn read(path: &str) -> String {
    fs::read_to_string(checkout(path)).unwrap()
}

/// The groups of every match, apart from the whole.
fn matches<'a, const N: usize>(pattern: &str, text: &'a str) -> Vec<[&'a str; N]> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found.extract().1).collect()
}

fn queries() -> Vec<Query> {
    let items = |list: &Value| list.as_array().unwrap().clone();
    let query = |expr: &Value, template: &Value| Query {
        expr: expr.as_str().unwrap().replace("$__rate_interval", "5m"),
        template: template.to_string(),
    };
    let dashboard: Value = serde_json::from_str(&read("deploy/monitoring/dashboard.json")).unwrap();
    let targets =
        items(&dashboard["panels"]).into_iter().flat_map(|panel| items(&panel["targets"]));
    let mut queries: Vec<_> = targets.map(|it| query(&it["expr"], &it["legendFormat"])).collect();
    for [metric, label] in matches(r"label_values\((\w+), (\w+)\)", &dashboard.to_string()) {
        queries.push(Query {
            expr: format!("count by ({label}) ({metric})"),
            template: String::new(),
        });
    }
    let rules = alerts();
    queries.extend(rules.iter().map(|rule| query(&rule["expr"], &rule["annotations"])));
    queries
}

fn alerts() -> Vec<Value> {
    let file: Value = serde_yaml_ng::from_str(&read("deploy/monitoring/alerts.yaml")).unwrap();
    let groups = file["groups"].as_array().unwrap().iter();
    groups.flat_map(|group| group["rules"].as_array().unwrap().clone()).collect()
}

/// Scrapes the pods that `scrape.yaml` selects, and adds the labels that it would.
fn scrape(cluster: &Cluster) -> Result<Served> {
    let mut served = Served::new();
    let mut pods = Vec::new();
    for [selector] in matches(r#"label: "([^"]+)""#, &read("deploy/monitoring/scrape.yaml")) {
        pods.extend(cluster.list(Kind::POD, SYSTEM, selector)?);
    }
    for pod in pods {
        let text = format!("up 1\n{}", cluster.metrics(&pod)?);
        let component = pod.text("/metadata/labels/component");
        let job = format!("blixt-{component}");
        let mut added = vec![["job", &job], ["instance", pod.name()]];
        if component == "dataplane" {
            added.push(["node", pod.text("/spec/nodeName")]);
        }
        for [name, labels] in matches(r"(?m)^(up|blixt_\w+)(\{.*\}|) ", &text) {
            let own = matches(r#"(\w+)="([^"]*)""#, labels);
            assert!(
                own.iter().all(|[label, _]| added.iter().all(|it| it[0] != *label)),
                "{labels}"
            );
            let series = served.entry(name.into()).or_default();
            for [label, value] in own.iter().chain(&added) {
                series.entry((*label).into()).or_default().insert((*value).into());
            }
        }
    }
    Ok(served)
}

fn check(Query { expr, template }: &Query, served: &Served) -> Result<()> {
    let selectors = matches(r"\b(up|blixt_\w+)\b(\{[^}]*\}|)", expr);
    ensure!(!selectors.is_empty(), "{expr} names no metric");
    let mut labels = BTreeSet::new();
    for [name, selector] in selectors {
        let Some(series) = served.get(name) else { anyhow::bail!("{name} is not served") };
        labels.extend(series.keys().map(String::as_str));
        for [label, wanted] in matches(r#"(\w+)=~?"([^"]*)""#, selector) {
            let Some(values) = series.get(label) else { anyhow::bail!("{name} has no {label}") };
            for value in wanted.split('|').filter(|it| !it.is_empty() && !it.starts_with('$')) {
                ensure!(values.contains(value), "{name} has no {label}={value}, only {values:?}");
            }
        }
    }
    let groupings = matches(r"\b(?:by|on) \(([^)]*)\)", expr);
    let grouped = groupings.iter().flat_map(|[list]| list.split(", "));
    let shown = matches(r"\{\{ ?(?:\$labels\.)?(\w+)", template);
    for label in grouped.chain(shown.iter().map(|[label]| *label)) {
        ensure!(labels.contains(label), "{expr} has no label {label}");
    }
    Ok(())
}

#[test]
fn every_query_names_only_what_is_served_and_the_manual_lists_it_all() {
    let cluster = Cluster::shared();
    let tenant = cluster.tenant();
    tenant.serve("echo", 1);
    let queries = queries();
    let served = eventually("every query can be answered", || {
        let served = scrape(&cluster)?;
        queries.iter().try_for_each(|query| check(query, &served))?;
        Ok(served)
    });

    let manual = read("docs/guides/monitoring.md");
    let listed: BTreeMap<_, BTreeSet<_>> = matches(r"(?m)^\| `(blixt_\w+)` \|([^|]*)\|", &manual)
        .into_iter()
        .map(|[name, labels]| {
            (name, matches::<1>(r"`(\w+)`", labels).concat().into_iter().collect())
        })
        .collect();
    let mut real = BTreeMap::new();
    for (name, labels) in served.iter().filter(|(name, _)| *name != "up") {
        let family = ["_bucket", "_count", "_sum"].iter().find_map(|it| name.strip_suffix(it));
        let mut labels: BTreeSet<_> = labels.keys().map(String::as_str).collect();
        labels.retain(|label| !["job", "instance", "le"].contains(label));
        labels.retain(|label| *label != "node" || !name.starts_with("blixt_dataplane_"));
        real.insert(family.unwrap_or(name), labels);
    }
    assert_eq!(listed, real);
    for alert in alerts() {
        assert!(manual.contains(alert["alert"].as_str().unwrap()), "{}", alert["alert"]);
    }
}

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
