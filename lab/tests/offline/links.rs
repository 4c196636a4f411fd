//! Links between the Markdown files.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use blixt_lab::cluster::checkout;

use crate::{files, monitoring::matches};

/// A page without its fenced code, where `#` starts no heading.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// The anchors that GitHub gives to the headings.
fn anchors(prose: &str) -> BTreeSet<String> {
    let mut anchors = BTreeSet::new();
    for [heading] in matches(r"(?m)^#+ (.*)$", prose) {
        let mut slug = heading.to_lowercase().replace(' ', "-");
        slug.retain(|it| it.is_alphanumeric() || "-_".contains(it));
        let numbered = (1..=anchors.len()).map(|number| format!("{slug}-{number}"));
        let free = [slug.clone()].into_iter().chain(numbered).find(|it| !anchors.contains(it));
        anchors.extend(free);
    }
    anchors
}

/// Each relative link of a page, as the file and the anchor that it names.
fn links(page: &Path) -> Vec<(PathBuf, String)> {
    let prose = prose(page);
    let targets = matches(r"\]\(([^):\s]+)\)", &prose);
    let resolve = |[target]: [&str; 1]| {
        let (path, anchor) = target.split_once('#').unwrap_or((target, ""));
        let file = if path.is_empty() { page.into() } else { page.with_file_name(path) };
        (file.canonicalize().unwrap_or(file), anchor.to_owned())
    };
    targets.into_iter().map(resolve).collect()
}

#[test]
fn every_relative_link_and_anchor_resolves() {
    let (mut checked, mut broken) = (0, Vec::new());
    for page in files(&checkout(""), "md") {
        for (file, anchor) in links(&page) {
            checked += 1;
            if !file.exists() || !(anchor.is_empty() || anchors(&prose(&file)).contains(&anchor)) {
                broken.push(format!("{}: {}#{anchor}", page.display(), file.display()));
            }
        }
    }
    assert!(checked > 0 && broken.is_empty(), "of {checked} links, these are broken: {broken:#?}");
}

#[test]
fn the_readme_lists_every_page() {
    let listed: BTreeSet<_> = links(&checkout("README.md")).into_iter().map(|it| it.0).collect();
    let mut pages = files(&checkout("docs").canonicalize().unwrap(), "md");
    pages.retain(|page| !listed.contains(page));
    assert!(pages.is_empty(), "{pages:#?}");
}

#[test]
fn anchors_drop_punctuation_and_number_repeats() {
    let found = anchors("# 5,000 `listeners`\ntext\n## Limits\n## Limits\n");
    assert!(found.iter().eq(["5000-listeners", "limits", "limits-1"]), "{found:?}");
}
