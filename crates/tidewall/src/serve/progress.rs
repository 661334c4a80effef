//! Showing how far gates and warm-ups have come: as bars on a terminal, and as lines in any other log.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tidewall_server::Server;
use tidewall_shield::{GateState, Source};

use super::logging::BARS;

const LOOK_EVERY: Duration = Duration::from_millis(200);
const LOG_EVERY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Work {
    Gate,
    WarmUp,
}

/// Keys done, and keys known of.
type Progress = (u64, u64);

/// Dropping it clears its bar.
struct Shown {
    bar: ProgressBar,
    logged_at: Instant,
    logged: Option<Progress>,
}

pub(super) async fn show(server: Arc<Server>) {
    let (mut shown, mut has_been_ready) = (BTreeMap::new(), false);
    loop {
        // A reload can change the sources, so each look starts from the present ones.
        let mut earlier = std::mem::take(&mut shown);
        for source in server.shield.sources() {
            for (work, progress) in work_of(&source) {
                let (name, task) = (source.name(), (source.name().to_owned(), work));
                let mut one = earlier.remove(&task).unwrap_or_else(|| Shown::new(name, work));
                one.advance(name, work, progress);
                shown.insert(task, one);
            }
        }
        drop(earlier);
        if !has_been_ready && server.shield.is_ready() {
            has_been_ready = true;
            tracing::info!("ready");
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
}

fn work_of(source: &Source) -> impl Iterator<Item = (Work, Progress)> + use<> {
    let warm = source.warm_status();
    let is_building = source.gate_status().is_some_and(|gate| gate.state == GateState::Building);
    let gate = is_building.then_some((Work::Gate, (0, 0)));
    gate.into_iter().chain(warm.running.then_some((Work::WarmUp, (warm.loaded, warm.listed))))
}

impl Shown {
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
        let (done, known) = progress;
        self.bar.set_length(known);
        self.bar.set_position(done);
        self.bar.tick();
        if BARS.is_hidden() && self.logged_at.elapsed() >= LOG_EVERY && self.logged != Some(progress) {
            (self.logged_at, self.logged) = (Instant::now(), Some(progress));
            match work {
                Work::Gate => tracing::info!("source '{source}': the gate is open until it is built"),
                Work::WarmUp => tracing::info!("source '{source}': warming, {done} of {known} keys"),
            }
        }
    }
}
