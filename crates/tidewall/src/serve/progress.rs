//! Showing how far gates and warm-ups have come: as bars on a terminal, and as lines in any other log.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tidewall_server::Server;
use tidewall_shield::{GateState, Source};

use super::logging::BARS;

const POLL_INTERVAL: Duration = Duration::from_millis(200);
const LOG_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Work {
    Gate,
    WarmUp,
}

/// In keys.
#[derive(Clone, Copy, Default, PartialEq)]
struct Progress {
    done: u64,
    known: u64,
}

/// Dropping it clears its bar.
struct ProgressDisplay {
    bar: ProgressBar,
    logged_at: Instant,
    logged: Option<Progress>,
}

pub(super) async fn show(server: Arc<Server>) {
    let mut shown = BTreeMap::new();
    let mut has_been_ready = false;
    loop {
        // A reload can change the sources, so each poll starts from the present ones.
        let mut earlier = std::mem::take(&mut shown);
        for source in server.shield.sources() {
            for (work, progress) in work_of(&source) {
                let name = source.name();
                let task = (source.name().to_owned(), work);
                let mut display = earlier.remove(&task).unwrap_or_else(|| ProgressDisplay::new(name, work));
                display.advance(name, work, progress);
                shown.insert(task, display);
            }
        }
        drop(earlier);
        if !has_been_ready && server.shield.is_ready() {
            has_been_ready = true;
            tracing::info!("ready");
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

fn work_of(source: &Source) -> impl Iterator<Item = (Work, Progress)> + use<> {
    let warm = source.warm_status();
    let is_building = source.gate_status().is_some_and(|gate| gate.state == GateState::Building);
    let gate = is_building.then_some((Work::Gate, Progress::default()));
    gate.into_iter()
        .chain(warm.running.then_some((Work::WarmUp, Progress { done: warm.loaded, known: warm.listed })))
}

impl ProgressDisplay {
    fn new(source: &str, work: Work) -> Self {
        let template = match work {
            Work::Gate => "{spinner} building the gate of {prefix}, {elapsed}",
            Work::WarmUp => "warming {prefix} {wide_bar} {human_pos}/{human_len} keys",
        };
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        let bar = BARS.add(ProgressBar::new(0)).with_style(style).with_prefix(source.to_owned());
        Self { bar: bar.with_finish(ProgressFinish::AndClear), logged_at: Instant::now(), logged: None }
    }

    fn advance(&mut self, source: &str, work: Work, progress: Progress) {
        let Progress { done, known } = progress;
        self.bar.set_length(known);
        self.bar.set_position(done);
        self.bar.tick();
        if BARS.is_hidden() && self.logged_at.elapsed() >= LOG_INTERVAL && self.logged != Some(progress) {
            self.logged_at = Instant::now();
            self.logged = Some(progress);
            match work {
                Work::Gate => tracing::info!("source '{source}': the gate is open until it is built"),
                Work::WarmUp => tracing::info!("source '{source}': warming, {done} of {known} keys"),
            }
        }
    }
}
