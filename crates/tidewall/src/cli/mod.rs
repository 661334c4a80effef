//! The command line.

mod check;
mod doctor;
mod drill;
mod flags;
mod init;
mod keys;
mod risks;
mod snapshot;

use std::error::Error;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use crate::config::{self, Flag};
use crate::demo::AfterResults;
use flags::FlagHelp;

/// What `init` writes, and `drill` reads unless it is given another.
const DEFAULT_FILE: &str = "tidewall.toml";

type Fallible<T> = Result<T, Box<dyn Error>>;

#[derive(Parser)]
#[command(version, about, propagate_version = true, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write a tidewall.toml for some tables of a database
    Init(init::Arguments),
    /// Serve Redis clients
    Serve {
        /// A configuration file: TOML, or a redis.conf; `-` for standard input
        file: Option<PathBuf>,
        #[command(flatten)]
        flags: FlagHelp,
    },
    /// Validate a file, connect to its origins, prepare every query, read the snapshot and warn of risks
    Check {
        /// A configuration file: TOML, or a redis.conf
        file: PathBuf,
        #[command(flatten)]
        flags: FlagHelp,
    },
    /// Send three floods at a file's own sources, and find how many queries their origins take at once
    Drill(drill::Arguments),
    /// Ask a running server what is wrong
    Doctor(doctor::Arguments),
    /// Send three floods at an SQLite shop, with and without protection, and then serve it
    Demo {
        /// Stop after showing the results
        #[arg(long)]
        exit: bool,
    },
    /// Print the script that completes Tidewall's commands and flags in a shell
    Completions { shell: Shell },
}

/// Runs the command that the process was given. The status is 1 for an error and 2 for wrong usage.
pub fn run() -> ExitCode {
    let (flags, arguments) = flags::take_from(std::env::args_os().collect());
    let Err(error) = dispatch(Cli::parse_from(arguments).command, &flags) else {
        return ExitCode::SUCCESS;
    };
    for line in error.to_string().lines() {
        eprintln!("error: {line}");
    }
    ExitCode::FAILURE
}

fn dispatch(command: Command, flags: &[Flag]) -> Fallible<()> {
    match command {
        Command::Init(arguments) => init::run(arguments),
        Command::Serve { file, .. } => {
            let config = match file {
                Some(path) => config::load_with(&path, flags)?,
                None => config::parse("", None, flags)?,
            };
            for warning in &config.warnings {
                eprintln!("warning: {warning}");
            }
            crate::serve::run(config, flags)
        }
        Command::Check { file, .. } => check::run(&config::load_with(&file, flags)?),
        Command::Drill(arguments) => drill::run(arguments),
        Command::Doctor(arguments) => doctor::run(arguments),
        Command::Demo { exit } => {
            crate::demo::run(if exit { AfterResults::Exit } else { AfterResults::Serve })
        }
        Command::Completions { shell } => {
            // The generator panics if it cannot write.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "tidewall", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
    }
}
