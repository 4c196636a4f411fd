//! Runs a command and checks its output, for both test targets.

use std::{
    io::{Seek, Write},
    process::Command,
};

use serde_json::Value;

/// How a command ended.
#[derive(Debug)]
pub(crate) struct Outcome {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

pub(crate) fn run(command: &mut Command, input: impl AsRef<[u8]>) -> Outcome {
    let mut stdin = tempfile::tempfile().expect("a temporary file");
    stdin.write_all(input.as_ref()).and_then(|()| stdin.rewind()).expect("room for the input");
    let output = command.stdin(stdin).output().expect("the command starts");
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|it| String::from_utf8(it).expect("text"));
    Outcome { code: output.status.code(), stdout, stderr }
}

impl Outcome {
    /// The output of a command that must have succeeded.
    #[track_caller]
    pub(crate) fn text(self) -> String {
        assert_eq!(self.code, Some(0), "{self:?}");
        self.stdout
    }

    #[track_caller]
    pub(crate) fn json(self) -> Value {
        serde_json::from_str(&self.text()).expect("the output is JSON")
    }

    /// Checks that it failed, and that its complaint has each of `causes`.
    #[track_caller]
    pub(crate) fn fails_naming(&self, causes: &[&str]) {
        assert!(
            self.code.is_some_and(|code| code != 0) && !self.stderr.contains("panicked"),
            "{self:?}"
        );
        assert!(causes.iter().all(|cause| self.stderr.contains(cause)), "{causes:?}: {self:?}");
    }
}

/// Whether some line has exactly these cells at its start.
pub(crate) fn has_row(table: &str, cells: &str) -> bool {
    let cells: Vec<_> = cells.split(' ').collect();
    table.lines().any(|line| line.split_whitespace().collect::<Vec<_>>().starts_with(&cells))
}
