//! Generates the references of the custom resources from their CRDs.

use std::{fmt::Write, fs};

use blixt_lab::cluster::checkout;
use serde::Deserialize;
use serde_json::Value;

use crate::{assert_generated, files, row, table};

/// Each page's folder of CRDs, its path, its title, and the manifest that installs them.
const PAGES: [[&str; 4]; 3] = [
    ["deploy/crds", "docs/reference/crds.md", "Custom resources", "install.yaml"],
    [
        "deploy/traffic",
        "docs/optional/traffic-crds.md",
        "Custom resources for splits and canaries",
        "install-traffic.yaml",
    ],
    [
        "deploy/functions",
        "docs/optional/functions-crds.md",
        "Custom resources for Function Mesh",
        "install-functions.yaml",
    ],
];

/// The keywords of a schema that limit a value, and how each is worded.
const BOUNDS: [(&str, &str); 7] = [
    ("minimum", "Minimum"),
    ("maximum", "Maximum"),
    ("minItems", "Fewest items"),
    ("maxItems", "Most items"),
    ("maxLength", "Longest"),
    ("pattern", "Pattern"),
    ("default", "Default"),
];

fn crds(folder: &str) -> Vec<Value> {
    let mut found = Vec::new();
    for file in files(&checkout(folder), "yaml") {
        let text = fs::read_to_string(file).unwrap();
        let documents = serde_yaml_ng::Deserializer::from_str(&text);
        found.extend(documents.map(|document| Value::deserialize(document).unwrap()));
    }
    found.retain(|object| object["kind"] == "CustomResourceDefinition");
    found
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Kubernetes documents this type itself.
fn is_label_selector(schema: &Value) -> bool {
    let properties = schema["properties"].as_object();
    properties.is_some_and(|it| it.len() == 2 && it.contains_key("matchExpressions"))
}

fn type_name(schema: &Value) -> String {
    if let Some(values) = schema["enum"].as_array() {
        let values: Vec<_> = values.iter().filter_map(Value::as_str).collect();
        return format!("`{}`", values.join("`, `"));
    }
    match text(&schema["type"]) {
        "array" => format!("list of {}", type_name(&schema["items"])),
        "object" if is_label_selector(schema) => "label selector".into(),
        "object" if schema["additionalProperties"].is_object() => {
            format!("map of {}", type_name(&schema["additionalProperties"]))
        }
        "" if schema["x-kubernetes-int-or-string"] == true => "integer or string".into(),
        "" => "any".into(),
        name => name.into(),
    }
}

#[derive(Default)]
struct Page {
    text: String,
    /// The `properties` that have been listed, and where. An object with the same refers to those.
    listed: Vec<(Value, String)>,
}

impl Page {
    fn add_kind(&mut self, crd: &Value) {
        let (kind, group) = (text(&crd["spec"]["names"]["kind"]), text(&crd["spec"]["group"]));
        let versions = crd["spec"]["versions"].as_array().unwrap();
        let stored = versions.iter().find(|version| version["storage"] == true).unwrap();
        let schema = &stored["schema"]["openAPIV3Schema"];
        let names: Vec<_> = versions.iter().map(|version| text(&version["name"])).collect();
        write!(
            self.text,
            "\n## {kind}\n\n{}\n\nGroup: `{group}`. Versions: `{}`. Scope: {}.\n{}",
            text(&schema["description"]),
            names.join("`, `"),
            text(&crd["spec"]["scope"]),
            table(&["Field", "Type", "Meaning"]),
        )
        .unwrap();
        self.add_fields(kind, "", schema);
    }

    fn add_fields(&mut self, kind: &str, prefix: &str, object: &Value) {
        for (name, field) in object["properties"].as_object().into_iter().flatten() {
            let is_required =
                object["required"].as_array().is_some_and(|it| it.contains(&name.as_str().into()));
            let mut meaning = vec![text(&field["description"]).to_owned()];
            meaning.extend(is_required.then(|| "Required.".into()));
            for (keyword, label) in BOUNDS {
                let Some(value) = field.get(keyword) else { continue };
                let value = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                if !["", "[]", "{}"].contains(&&*value) {
                    meaning.push(format!("{label}: `{}`.", value.trim_end_matches(".0")));
                }
            }

            let (inner, suffix) = match (&field["items"], &field["additionalProperties"]) {
                (items @ Value::Object(_), _) => (items, "[]"),
                (_, values @ Value::Object(_)) => (values, ".*"),
                _ => (field, ""),
            };
            let path = format!("{prefix}{name}");
            let properties = inner.get("properties").filter(|_| !is_label_selector(inner));
            let earlier = self.listed.iter().find(|(listed, _)| Some(listed) == properties);
            meaning.extend(earlier.map(|(_, place)| format!("It has the fields of {place}.")));
            let unlisted = properties.filter(|_| earlier.is_none());
            self.text += &row(&[&format!("`{path}`"), &type_name(field), &meaning.join(" ")]);
            if let Some(properties) = unlisted {
                self.listed.push((properties.clone(), format!("{kind}'s `{path}{suffix}`")));
                self.add_fields(kind, &format!("{path}{suffix}."), inner);
            }
        }
    }
}

#[test]
fn the_pages_are_what_the_crds_say() {
    let mut described = 0;
    for [folder, path, title, manifest] in PAGES {
        let text = format!("# {title}\n\n`dist/{manifest}` installs these kinds.\n");
        let (mut page, mut crds) = (Page { text, ..Page::default() }, crds(folder));
        // A FunctionMesh embeds the other kinds, so it comes last and refers back to them.
        crds.sort_by_key(|crd| crd["spec"]["names"]["kind"] == "FunctionMesh");
        for crd in &crds {
            page.add_kind(crd);
        }
        described += crds.len();
        assert_generated(path, folder, &page.text);
    }
    assert_eq!(described, crds("deploy").len(), "each CRD is on a page");
}
