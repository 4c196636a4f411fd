//! Imports point one way between the top-level modules of each crate. Cargo sees to the crates.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use blixt_lab::cluster::checkout;
use regex::Regex;

use crate::files;

type Graph = BTreeMap<String, BTreeSet<String>>;

#[test]
fn no_modules_import_each_other_in_a_circle() {
    let manifests =
        files(&checkout(""), "toml").into_iter().filter(|it| it.ends_with("Cargo.toml"));
    let sources = manifests.map(|it| it.with_file_name("src")).filter(|it| it.is_dir());
    let graphs: Vec<_> =
        sources.chain([checkout("ebpf/programs")]).map(|it| (graph(&it), it)).collect();
    assert!(
        graphs.iter().any(|(graph, _)| graph.get("sources").is_some_and(|it| it.contains("ir")))
    );

    let circles = graphs.into_iter().map(|(graph, source)| (source, circles(graph)));
    let circles: Vec<_> = circles.filter(|(_, left)| !left.is_empty()).collect();
    assert!(circles.is_empty(), "{circles:#?}");
}

#[test]
fn a_circle_is_found_through_nested_imports() {
    let import = |(module, text): (&str, &str)| (module.into(), first_names(text, "crate"));
    let modules =
        [("a", "use crate::{x::{Y, c}, b::B};"), ("b", "crate::a::f()"), ("c", "use crate::a;")];
    assert_eq!(circles(modules.map(import).into()).into_keys().collect::<String>(), "ab");
}

/// What each top-level module imports, outside tests and comments.
fn graph(source: &Path) -> Graph {
    let code = |file: &Path| {
        let text = fs::read_to_string(file).unwrap_or_default();
        let lines = text.split("#[cfg(test)]\nmod tests {").take(1).flat_map(str::lines);
        lines.filter(|line| !line.trim_start().starts_with("//")).collect::<String>()
    };
    let root = code(&source.join("lib.rs")) + &code(&source.join("main.rs"));
    let mut exporters = BTreeMap::new();
    for export in Regex::new(r"(\w+)::(\w+[,;}]|\{[^{}]*\})").unwrap().captures_iter(&root) {
        let names = export[2].split(|it: char| !it.is_alphanumeric() && it != '_');
        exporters.extend(names.map(|name| (name.to_owned(), export[1].to_owned())));
    }

    let mut graph = Graph::new();
    for file in files(source, "rs") {
        let path = file.strip_prefix(source).unwrap().with_extension("");
        let parts: Vec<_> =
            path.iter().map(|it| it.to_str().unwrap()).filter(|it| *it != "mod").collect();
        if parts.contains(&"tests") || ["lib", "main", "bin"].contains(&parts[0]) {
            continue;
        }
        let (code, top) = (code(&file), vec!["super"; parts.len()].join("::"));
        let names = first_names(&code, "crate").into_iter().chain(first_names(&code, &top));
        let is_module =
            |name: &str| source.join(name).is_dir() || source.join(format!("{name}.rs")).exists();
        let modules = names
            .filter_map(|it| if is_module(&it) { Some(it) } else { exporters.get(&it).cloned() });
        graph.entry(parts[0].into()).or_default().extend(modules.filter(|it| it != parts[0]));
    }
    graph
}

/// The first name of each path that starts with `prefix::`.
fn first_names(code: &str, prefix: &str) -> BTreeSet<String> {
    let tokens = Regex::new(r"\w+|\S").unwrap();
    let mut names = BTreeSet::new();
    for rest in code.split(&format!("{prefix}::")).skip(1) {
        let (mut depth, mut is_first) = (0, true);
        for token in tokens.find_iter(rest).map(|it| it.as_str()) {
            match token {
                "{" => depth += 1,
                "}" => depth -= 1,
                _ if is_first => _ = names.insert(token.to_owned()),
                _ => {}
            }
            is_first = depth == 1 && ["{", ","].contains(&token);
            if depth == 0 {
                break;
            }
        }
    }
    names
}

/// What is left once the modules that import nothing, or that nothing imports, are taken away.
fn circles(mut graph: Graph) -> Graph {
    loop {
        let before = graph.clone();
        graph.retain(|module, imports| {
            imports.retain(|it| before.contains_key(it));
            !imports.is_empty() && before.values().any(|it| it.contains(module))
        });
        if graph == before {
            return graph;
        }
    }
}
