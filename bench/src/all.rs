//! Every measure in turn.

use std::env;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::Result;

use crate::NOT_MEASURED;
use crate::measures::MEASURES;
use crate::options::Options;
use crate::verdict::Verdict;

/// Gives the worst exit status. Each measure has a process of its own, since pinning cannot be taken back
/// from threads that have started, and one measure's memory should not be the next one's.
pub fn run(options: &Options) -> Result<u8> {
    let mut summary = String::new();
    let mut worst = 0;
    for measure in MEASURES {
        println!("## {}\n", measure.name);
        summary += &format!("\n{}\n", measure.name);
        let started = Instant::now();
        let mut command = Command::new(env::current_exe()?);
        let mut child = command.arg(measure.name).args(options.flags()).stdout(Stdio::piped()).spawn()?;
        for line in BufReader::new(child.stdout.take().expect("it is piped")).lines() {
            let line = line?;
            println!("{line}");
            if Verdict::is_shown_by(&line) {
                summary += &format!("  {line}\n");
            }
        }
        let status = child.wait()?;
        worst = worst.max(match status.code() {
            Some(code @ (0 | 1)) => code as u8,
            _ => {
                summary += &format!("  FAILED  it could not measure ({status})\n");
                NOT_MEASURED
            }
        });
        println!("\nThat took {} s.\n", started.elapsed().as_secs());
    }
    print!("## Verdicts\n{summary}");
    Ok(worst)
}
