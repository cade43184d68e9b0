//! The `ballast` command.
//!
//! - `commands`: one module for each command, or family of commands.
//! - `hub`: the connections to the hub's API server and to the controller.
//! - [`files`] reads and writes YAML as kubectl does; `term` prints.
//! - `views`: how workloads and plans read, as pure functions.
//! - `ui`: the dashboard.
//! - `manual`: the tests that keep `docs/` true.
//! - [`sandbox`]: a whole fleet on loopback, for the demo, the tests and the benchmarks.

mod commands;
pub mod files;
mod hub;
#[cfg(test)]
mod manual;
pub mod sandbox;
mod selector;
mod term;
mod ui;
mod views;

use std::{io, process::ExitCode};

use clap::Parser;

use crate::term::{RED, Screen, plain, styled};

/// What a shell reports for a program that SIGPIPE ended.
const CLOSED_PIPE: u8 = 141;

/// Change StatefulSets across many Kubernetes clusters without taking them down.
#[derive(Parser)]
#[command(name = "ballast", version, max_term_width = 120)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
    #[command(flatten)]
    options: hub::Options,
}

pub fn main() -> ExitCode {
    match run(Cli::parse()) {
        Ok(code) => code,
        Err(error) if error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe) => {
            CLOSED_PIPE.into()
        }
        Err(error) => {
            Screen::of([styled(RED.bold(), "error: "), plain(explain(&error))]).eprint();
            ExitCode::FAILURE
        }
    }
}

fn run(cli: Cli) -> anyhow::Result<ExitCode> {
    // An error only says that a provider is installed already.
    #[allow(deprecated, reason = "kube is built on ring, which lacks only post-quantum key exchange")]
    rustls::crypto::ring::default_provider().install_default().ok();
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(cli.command.run(&cli.options))
}

/// An error and its causes in one line, without the structures that the libraries print around a server's message.
fn explain(error: &anyhow::Error) -> String {
    let mut parts: Vec<String> = Vec::new();
    for cause in error.chain() {
        let message = match (cause.downcast_ref(), cause.downcast_ref::<tonic::Status>()) {
            (Some(kube::Error::Api(status)), _) if status.code == 404 && status.message.contains("404 page") => {
                "the cluster lacks Ballast's kinds; is it the hub, and has `ballast crds` been applied?"
            }
            (Some(kube::Error::Api(status)), _) => &status.message,
            (_, Some(status)) => status.message(),
            _ => {
                let text = cause.to_string();
                if !parts.last().is_some_and(|outer| outer.contains(&text)) {
                    parts.push(text);
                }
                continue;
            }
        };
        parts.push(message.into());
        break;
    }
    parts.join(": ")
}
