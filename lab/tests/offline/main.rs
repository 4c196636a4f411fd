//! Checks of the documentation and the manifests, which need no root and no cluster.

#![cfg(test)]

mod alerts;
mod cli_reference;
mod crd_reference;
mod imports;
mod links;
#[expect(dead_code, reason = "only the end-to-end tests read a query's template")]
#[path = "../support/monitoring.rs"]
mod monitoring;

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use blixt_lab::cluster::checkout;

const UPDATE: &str = "INSTA_UPDATE=always make check";

/// Checks that a page is what `source` gives, or rewrites it as the golden files are rewritten.
#[track_caller]
fn assert_generated(page: &str, source: &str, text: &str) {
    let generated = format!("<!-- Generated from {source} by `{UPDATE}`. -->\n\n{text}");
    if env::var("INSTA_UPDATE").is_ok_and(|mode| mode == "always") {
        fs::write(checkout(page), &generated).unwrap();
    }
    let found = fs::read_to_string(checkout(page)).unwrap_or_default();
    assert!(found == generated, "{page} is stale: run {UPDATE}");
}

/// A row of a Markdown table.
fn row(cells: &[&str]) -> String {
    let one_line = |cell: &&str| cell.split_whitespace().collect::<Vec<_>>().join(" ");
    let cells: Vec<_> = cells.iter().map(|cell| one_line(cell).replace('|', r"\|")).collect();
    format!("| {} |\n", cells.join(" | "))
}

/// The head of a Markdown table, after a blank line.
fn table(titles: &[&str]) -> String {
    format!("\n{}|{}\n", row(titles), "---|".repeat(titles.len()))
}

/// The files below a folder that have an extension, sorted, without hidden and built ones.
fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let (path, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
        if name.starts_with('.') || ["target", "dist"].contains(&&*name) {
            continue;
        }
        if entry.file_type().unwrap().is_dir() {
            found.extend(files(&path, extension));
        } else if path.extension().is_some_and(|it| it == extension) {
            found.push(path);
        }
    }
    found.sort();
    found
}
