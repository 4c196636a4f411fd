//! Printing: results on standard output, everything else on standard error.

mod list;
pub(crate) mod text;

use std::{
    fmt::Display,
    io::{self, Write},
};

use serde::Serialize;

pub(crate) use self::list::{List, Record};
use self::text::Rows;

/// How results are printed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    Table,
    Json,
    Yaml,
}

/// Standard output failed. Unlike a failing agent, this ends a command at once.
#[derive(Debug, thiserror::Error)]
#[error("cannot write the output")]
pub(crate) struct OutputError(#[from] io::Error);

impl OutputError {
    /// Whether the reader has had enough, as `head` does.
    pub(crate) fn is_closed(&self) -> bool {
        self.0.kind() == io::ErrorKind::BrokenPipe
    }
}

/// Prints a result that is one whole.
pub(crate) fn print(format: Format, record: &impl Record) -> Result<(), OutputError> {
    write(&match format {
        Format::Table => {
            let mut rows = Rows::default();
            record.write(&mut rows);
            rows.take_aligned()
        }
        Format::Json => text::json(serde_json::to_string_pretty(record)) + "\n",
        Format::Yaml => text::yaml(record),
    })
}

/// Prints one of an endless series of events: a line, or a YAML document.
pub(crate) fn print_event(
    format: Format,
    event: &(impl Display + Serialize),
) -> Result<(), OutputError> {
    write(&match format {
        Format::Table => format!("{}\n", text::inert(&event.to_string())),
        Format::Json => text::json(serde_json::to_string(event)) + "\n",
        Format::Yaml => format!("---\n{}", text::yaml(event)),
    })
}

/// Writes text that is already safe for a terminal.
pub(crate) fn write(text: &str) -> Result<(), OutputError> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes())?;
    Ok(stdout.flush()?)
}

/// Tells the user of progress or trouble, in one line.
pub(crate) fn note(message: impl Display) {
    // With standard error gone there is nobody left to tell, and the work should still finish.
    let _ = writeln!(io::stderr(), "{}", text::inert(&message.to_string()));
}

/// An error and its causes in one line, each said once.
pub(crate) fn causes(error: &anyhow::Error) -> String {
    let mut line = String::new();
    for cause in error.chain() {
        let (message, complete) = plainly(cause);
        if !line.contains(&message) {
            line.extend([if line.is_empty() { "" } else { ": " }, &message]);
        }
        if complete {
            break;
        }
    }
    line
}

/// An error's message, and whether that says it all. The libraries' own texts dump whole structs.
fn plainly(error: &(dyn std::error::Error + 'static)) -> (String, bool) {
    if let Some(kube::Error::Api(status)) = error.downcast_ref() {
        (status.message.clone(), true)
    } else if let Some(status) = error.downcast_ref::<tonic::Status>() {
        (format!("{} ({:?})", status.message(), status.code()), false)
    } else {
        (error.to_string(), false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn causes_are_said_once_and_plainly() {
        let error = anyhow::Error::new(tonic::Status::not_found("no such listener"));
        assert_eq!(causes(&error.context("node1")), "node1: no such listener (NotFound)");

        let error = anyhow::anyhow!("refused").context("connect: refused").context("node1");
        assert_eq!(causes(&error), "node1: connect: refused");
    }
}
