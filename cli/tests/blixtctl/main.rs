//! The `blixtctl` binary, offline and against a real agent. The cluster's tests cover exec.

#![cfg(test)]

mod access;
mod explain;
mod grpcurl;
mod inspect;
mod manual;
mod offline;
mod rig;

use std::{
    io::{Seek, Write},
    process::Command,
};

use serde_json::Value;

/// `blixtctl` with these words as arguments.
fn blixtctl(words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_blixtctl"));
    command.args(words.split_whitespace());
    command
}

/// How a command ended.
#[derive(Debug)]
struct Ran {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

fn run(command: &mut Command, input: impl AsRef<[u8]>) -> Ran {
    let mut stdin = tempfile::tempfile().expect("a temporary file");
    stdin.write_all(input.as_ref()).and_then(|()| stdin.rewind()).expect("room for the input");
    let output = command.stdin(stdin).output().expect("the command starts");
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|it| String::from_utf8(it).expect("text"));
    Ran { code: output.status.code(), stdout, stderr }
}

impl Ran {
    /// The output of a command that must have succeeded.
    #[track_caller]
    fn text(self) -> String {
        assert_eq!(self.code, Some(0), "{self:?}");
        self.stdout
    }

    #[track_caller]
    fn json(self) -> Value {
        serde_json::from_str(&self.text()).expect("the output is JSON")
    }

    /// Checks that it failed, and that its complaint has each of `causes`.
    #[track_caller]
    fn fails_naming(&self, causes: &[&str]) {
        assert!(
            self.code.is_some_and(|code| code != 0) && !self.stderr.contains("panicked"),
            "{self:?}"
        );
        assert!(causes.iter().all(|cause| self.stderr.contains(cause)), "{causes:?}: {self:?}");
    }
}

/// Whether some line has exactly these cells at its start.
fn has_row(table: &str, cells: &str) -> bool {
    let cells: Vec<_> = cells.split(' ').collect();
    table.lines().any(|line| line.split_whitespace().collect::<Vec<_>>().starts_with(&cells))
}
