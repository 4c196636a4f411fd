//! Blixt's debug client.
//!
//! ```text
//! arguments → connect (socket, exec or TLS) → a command's call to each agent → output
//! ```

#![forbid(unsafe_code)]

mod commands;
mod connect;
mod manifests;
mod output;

use std::process::ExitCode;

use clap::Parser;

use crate::output::{Format, OutputError};

/// Inspects and configures Blixt's agents.
///
/// In an agent's pod it asks that agent. Elsewhere it asks every agent of the cluster that the
/// kubeconfig names, and needs the right to exec into their pods.
#[derive(Debug, Parser)]
#[command(name = "blixtctl", version)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
    /// How results are printed.
    #[arg(short, long, global = true, value_name = "FORMAT", default_value = "table")]
    output: Format,
    #[command(flatten)]
    options: connect::Options,
}

fn main() -> ExitCode {
    let Cli { command, output, options } = Cli::parse();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        // Printing blocks the main thread, so a worker keeps connections alive behind a pager.
        .worker_threads(1)
        .enable_all()
        .build()
        .expect("the runtime starts");
    let outcome = runtime.block_on(command.run(&options, output));
    // Dropping the runtime would wait for a read of standard input that may never return.
    runtime.shutdown_background();

    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.downcast_ref().is_some_and(OutputError::is_closed) => ExitCode::SUCCESS,
        Err(error) => {
            output::note(format_args!("error: {}", output::causes(&error)));
            ExitCode::FAILURE
        }
    }
}
