//! Tidewall's benchmarks. docs/benchmarks.md gives the method of each.

mod all;
mod connection;
mod contest;
mod echo;
mod keys;
mod lab;
mod latency;
mod load;
mod measures;
mod options;
mod server;
mod table;
mod template;
mod traffic;
mod usage;
mod verdict;
mod writers;

use std::panic::catch_unwind;
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use clap::Parser;
use clap::builder::{PossibleValue, PossibleValuesParser};

use crate::lab::Lab;
use crate::measures::{MEASURES, Measure};
use crate::options::Options;
use crate::verdict::Verdict;

const NOT_MEASURED: u8 = 2;

/// Runs a measure on loopback. The status is 1 if a target is missed, and 2 if it could not measure.
#[derive(Parser)]
struct Cli {
    #[arg(value_parser = measure_names())]
    measure: String,
    #[command(flatten)]
    options: Options,
}

fn measure_names() -> PossibleValuesParser {
    let all = PossibleValue::new("all").help("Every measure in turn, and then all of their verdicts");
    let echo = PossibleValue::new(echo::ARGUMENT).hide(true);
    PossibleValuesParser::new(
        MEASURES.iter().map(|known| PossibleValue::new(known.name).help(known.about)).chain([all, echo]),
    )
}

/// Gives the exit status.
fn run(measure: &Measure, options: Options) -> Result<u8> {
    let mut lab = Lab::new(options)?;
    if measure.is_pinned {
        lab.pin();
    }
    // The test kit reports its failures by panicking.
    let verdicts = catch_unwind(|| (measure.run)(&lab))
        .unwrap_or_else(|_| Err(anyhow!("the measure stopped, as told above")))?;
    println!();
    for verdict in &verdicts {
        println!("{verdict}");
    }
    Ok(u8::from(!verdicts.iter().all(Verdict::is_met)))
}

fn main() -> ExitCode {
    let Cli { measure, options } = Cli::parse();
    let status = match MEASURES.iter().find(|known| known.name == measure) {
        Some(measure) => run(measure, options),
        None if measure == echo::ARGUMENT => echo::serve(),
        None => all::run(&options),
    };
    ExitCode::from(status.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        NOT_MEASURED
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_hands_every_option_on() {
        let line =
            "bench all --tidewall t --valkey v --redis r --memcached m --only o --trace a --trace b --seed 7";
        let options = Cli::parse_from(line.split(' ')).options;
        let handed_on = Cli::parse_from(["bench".into(), "speed".into()].into_iter().chain(options.flags()));
        assert_eq!(handed_on.options, options);
    }
}
