//! Generates the command reference from the binaries' `--help`.

use std::{env, fmt::Write, process::Command};

use blixt_lab::cluster::output;
use regex::Regex;

use crate::{assert_generated, row, table};

const INTRODUCTION: &str = "\
# Commands and options

This page lists every command and option of Blixt's three programs. Global options are listed only under
their program, and its subcommands take them too. For examples, see
[Inspect a cluster with blixtctl](../guides/blixtctl.md).
";

/// clap indents an entry by less than this, and a description below it by this much.
const DESCRIPTION_INDENT: &str = "          ";

/// The name of a command, an argument or an option, and its description.
type Entry = (String, String);

#[derive(Default)]
struct Help {
    about: String,
    usage: String,
    commands: Vec<Entry>,
    options: Vec<Entry>,
}

impl Help {
    fn of(words: &[&str]) -> Self {
        // Tests are in `deps`, below the binaries, which `make check` builds first.
        let binary = env::current_exe().unwrap().parent().unwrap().with_file_name(words[0]);
        let text = output(Command::new(binary).args(&words[1..]).arg("--help").env_clear());
        let text = text.expect("the binaries are built");
        let (about, rest) = text.split_once("Usage: ").unwrap();
        let (usage, sections) = rest.split_once('\n').unwrap();
        let mut help = Self { about: sentence(about), usage: usage.into(), ..Self::default() };
        let mut entries = &mut help.options;
        for line in sections.lines().filter(|line| !line.trim().is_empty()) {
            if line == "Commands:" {
                entries = &mut help.commands;
            } else if !line.starts_with(' ') {
                entries = &mut help.options;
            } else if let Some(more) = line.strip_prefix(DESCRIPTION_INDENT) {
                let (_, description) = entries.last_mut().unwrap();
                writeln!(description, "{more}").unwrap();
            } else {
                let (name, description) = line.trim().split_once("  ").unwrap_or((line.trim(), ""));
                entries.push((name.into(), description.into()));
            }
        }
        help.commands.retain(|(name, _)| name != "help");
        help.options.retain(|(name, _)| !name.ends_with("--help") && !name.ends_with("--version"));
        help
    }
}

/// clap drops the full stop of a short description.
fn sentence(text: &str) -> String {
    let text = text.trim();
    if text.ends_with(['.', ':']) { text.into() } else { format!("{text}.") }
}

fn option_row((name, description): &Entry) -> String {
    let notes = Regex::new(r"\[(env|default|possible values): (.*?)=?\](?:\s|$)").unwrap();
    let note = |label: &str| {
        let found = notes.captures_iter(description).find(|it| it[1] == *label);
        found.map(|it| it[2].to_owned())
    };
    let code = |text: String| if text.contains(' ') { text } else { format!("`{text}`") };
    let text = notes.replace_all(description, "");
    let lines = text.lines().filter(|line| !line.trim().is_empty());
    let mut meaning: Vec<_> = lines.map(|line| sentence(line.trim_start_matches("- "))).collect();
    meaning.extend(note("possible values").map(|values| format!("Possible values: {values}.")));
    meaning.extend(note("env").map(|variable| format!("Variable: `{variable}`.")));
    row(&[&format!("`{name}`"), &note("default").map(code).unwrap_or_default(), &meaning.join(" ")])
}

/// Adds a command and its subcommands, without the options in `inherited`.
fn describe(page: &mut String, words: &[&str], inherited: &[String]) {
    let Help { about, usage, commands, options } = Help::of(words);
    let level = "#".repeat(words.len() + 1);
    write!(page, "\n{level} {}\n\n{about}\n\n```text\n{usage}\n```\n", words.join(" ")).unwrap();
    let mut own = options.clone();
    own.retain(|(name, _)| !inherited.contains(name));
    if !own.is_empty() {
        *page += &table(&["Argument or option", "Default", "Meaning"]);
        page.extend(own.iter().map(option_row));
    }
    let names = options.into_iter().map(|(name, _)| name);
    let inherited: Vec<_> = names.chain(inherited.iter().cloned()).collect();
    for (command, _) in &commands {
        describe(page, &[words, &[command.as_str()]].concat(), &inherited);
    }
}

#[test]
fn the_page_is_what_the_binaries_print() {
    let mut page = INTRODUCTION.to_owned();
    for binary in ["blixtctl", "blixt-controlplane", "blixt-dataplane"] {
        describe(&mut page, &[binary], &[]);
    }
    assert_generated("docs/reference/cli.md", "each program's --help", &page);
}
