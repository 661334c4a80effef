//! `tidewall drill`: a ramp of concurrency and the three floods, against a file's own sources.
//!
//! It uses the sources' loaders and a private shield, so it opens no port and leaves change logs, the shared tier
//! and snapshots alone. The ramp goes first because it is gentler: if a flood then brings the origin down, the
//! recommendation is already known.

mod flood;
mod loader;
mod plan;
mod ramp;
mod report;
mod target;

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use indicatif::ProgressBar;
use tidewall_server::tuning_of;
use tokio::signal::unix::{SignalKind, signal};

use self::flood::{Comparison, Flood, Floods};
use self::loader::StopSignal;
use self::plan::{Plan, PlannedOrigin};
use self::report::{OriginReport, Report, SourceReport};
use self::target::Target;
use super::{DEFAULT_FILE, Fallible};
use crate::config;

/// How long the cancels of abandoned queries get to reach their databases.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A configuration file
    #[arg(default_value = DEFAULT_FILE)]
    file: PathBuf,
    /// Send the load without asking
    #[arg(long, short)]
    yes: bool,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    /// Drill only this source; give it once for each
    #[arg(long = "source", value_name = "NAME")]
    sources: Vec<String>,
    /// A file of keys that exist, one a line, for sources that cannot list theirs
    #[arg(long, value_name = "FILE")]
    keys: Option<PathBuf>,
    /// The most queries to send to an origin at once
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = clap::value_parser!(u16).range(1..=1024))]
    up_to: u16,
}

pub(super) fn run(arguments: Arguments) -> Fallible<()> {
    let config = config::load(&arguments.file)?;
    let plan = Plan::new(&config, &arguments)?;
    eprintln!("{plan}");
    if !arguments.yes {
        confirm()?;
    }

    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let mut report = Report::default();
    let progress = ProgressBar::new_spinner();
    progress.enable_steady_tick(Duration::from_millis(100));
    let drill = Drill { plan: &plan, stop: StopSignal::default(), progress };
    report.stopped = runtime.block_on(drill.run(&mut report.origins)).err().map(|why| why.to_string());
    drill.progress.finish_and_clear();
    if report.stopped.is_some() {
        std::thread::sleep(CANCEL_TIMEOUT);
    }
    runtime.shutdown_timeout(CANCEL_TIMEOUT);

    if arguments.json { report.print_json() } else { report.print_tables() }?;
    report.stopped.map_or(Ok(()), |why| Err(format!("the drill stopped early: {why}").into()))
}

fn confirm() -> Fallible<()> {
    if !io::stdin().is_terminal() {
        return Err(
            "there is no terminal to ask at, so nothing was sent; give --yes to send this load".into()
        );
    }
    eprint!("Send this load? [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err("nothing was sent".into()),
    }
}

struct Drill<'a> {
    plan: &'a Plan<'a>,
    stop: StopSignal,
    progress: ProgressBar,
}

impl Drill<'_> {
    /// Adds each result as it comes, so that an early stop keeps what was measured.
    async fn run(&self, reports: &mut Vec<OriginReport>) -> Fallible<()> {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let work = async {
            for planned in &self.plan.origins {
                self.drill(planned, reports.push_mut(OriginReport::new(planned.origin))).await?;
            }
            Ok(())
        };
        tokio::select! {
            biased;
            why = self.stop.wait() => Err(why.into()),
            _ = interrupt.recv() => Err("it was interrupted".into()),
            _ = terminate.recv() => Err("it was terminated".into()),
            done = work => done,
        }
    }

    async fn drill(&self, planned: &PlannedOrigin<'_>, report: &mut OriginReport) -> Fallible<()> {
        let origin = planned.origin;
        let up_to = self.plan.up_to;
        let connector = origin.connector.apart(up_to)?;
        let mut targets = Vec::new();
        for source in &planned.sources {
            self.progress.set_message(format!("source {}: finding keys", source.config.name));
            targets.push(Target::new(source, origin, &connector, &self.stop).await?);
        }

        let targets: Arc<[Target]> = targets.into();
        while let Some(concurrency) = report.ramp.next_concurrency(up_to) {
            self.progress.set_message(format!("origin {}: {concurrency} at once", origin.name));
            report.ramp.steps.push(ramp::measure(&targets, concurrency).await?);
        }

        self.progress.set_message(format!("origin {}: opening {up_to} connections", origin.name));
        ramp::fill_pool(&targets, &report.ramp, up_to).await?;

        for (target, source) in targets.iter().zip(&planned.sources) {
            let name = &source.config.name;
            self.progress.set_message(format!("source {name}: preparing its protections"));
            let (floods, shield) =
                Floods::start(target, source.config, origin, up_to, tuning_of(self.plan.settings)).await?;
            let report = report.sources.push_mut(SourceReport::new(name, target, &floods));
            self.progress.set_message(format!("source {name}: floods with protection"));
            for (flood, protected) in Flood::ALL.into_iter().zip(floods.send_protected(shield).await) {
                self.progress.set_message(format!("source {name}: {} without protection", flood.name()));
                let unprotected = floods.send_unprotected(flood).await;
                self.stop.check()?;
                report.floods.push(Comparison { flood: flood.name(), unprotected, protected });
            }
        }
        Ok(())
    }
}
