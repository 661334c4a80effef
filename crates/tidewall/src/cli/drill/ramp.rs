//! Raises the concurrency until the origin's throughput stops growing.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;
use tidewall_shield::LoadError;
use tokio::task::JoinSet;

use super::report::Latency;
use super::target::Target;

pub(super) const STEP: Duration = Duration::from_secs(1);
/// A step with this share of the best throughput is as good as the best.
const KNEE_THRESHOLD: f64 = 0.9;
/// The ramp goes on to this many times the knee, so that one slow step does not end it.
const PAST_THE_KNEE: usize = 3;
/// A key scan holds one permit, and callers need another meanwhile.
const MIN_RECOMMENDED: usize = 2;
const FILLING_ROUNDS: usize = 16;

#[derive(Default)]
pub(super) struct Ramp {
    pub steps: Vec<Step>,
}

#[derive(Serialize)]
pub(super) struct Step {
    pub concurrency: usize,
    pub queries_per_second: f64,
    #[serde(flatten)]
    pub latency: Latency,
}

/// 1, 2, 3, 4, 6, 8, 12 and so on, and at last `up_to`.
pub(super) fn concurrencies(up_to: usize) -> impl Iterator<Item = usize> {
    let rising = [1].into_iter().chain((0..).flat_map(|power| [2 << power, 3 << power]));
    rising.take_while(move |&concurrency| concurrency < up_to).chain([up_to])
}

impl Ramp {
    pub fn next_concurrency(&self, up_to: usize) -> Option<usize> {
        let is_far_past = self.knee().is_some_and(|knee| self.highest() >= knee.max(2) * PAST_THE_KNEE);
        concurrencies(up_to).nth(self.steps.len()).filter(|_| !is_far_past)
    }

    /// The fewest queries at once that get nearly the best throughput.
    pub fn knee(&self) -> Option<usize> {
        let best = self.steps.iter().map(|step| step.queries_per_second).fold(0.0, f64::max);
        self.steps
            .iter()
            .find(|step| step.queries_per_second >= KNEE_THRESHOLD * best)
            .map(|step| step.concurrency)
    }

    /// Whether some step went past the knee and gained little.
    pub fn has_levelled_off(&self) -> bool {
        self.knee().is_some_and(|knee| knee < self.highest())
    }

    pub fn recommendation(&self) -> Option<usize> {
        self.knee().map(|knee| knee.max(MIN_RECOMMENDED.min(self.highest())))
    }

    fn highest(&self) -> usize {
        self.steps.last().map_or(0, |step| step.concurrency)
    }
}

/// Opens the connections that the ramp did not need, a few at a time, so that floods find the pool open as a
/// running application's is. Logins are costly, and many at once can time out.
pub(super) async fn fill_pool(targets: &Arc<[Target]>, ramp: &Ramp, up_to: usize) -> Result<(), LoadError> {
    let mut open = ramp.highest();
    while open < up_to {
        open = up_to.min(open + up_to.div_ceil(FILLING_ROUNDS).max(2));
        connect(targets, open).await?;
    }
    Ok(())
}

/// Sends that many queries together, so that the pool has a connection for each.
async fn connect(targets: &Arc<[Target]>, connections: usize) -> Result<(), LoadError> {
    let query = |targets: Arc<[Target]>| async move {
        targets[0].loader.load_one(&targets[0].present[0]).await.map(drop)
    };
    let queries: JoinSet<_> = (0..connections).map(|_| query(Arc::clone(targets))).collect();
    queries.join_all().await.into_iter().collect()
}

/// Keeps `concurrency` queries running, each for one key, round-robin over the sources.
pub(super) async fn measure(targets: &Arc<[Target]>, concurrency: usize) -> Result<Step, LoadError> {
    connect(targets, concurrency).await?;
    let end = Instant::now() + STEP;
    let mut workers: JoinSet<_> =
        (0..concurrency).map(|first| query_until(end, Arc::clone(targets), first, concurrency)).collect();
    let mut queries_per_second = 0.0;
    let mut all = Vec::new();
    while let Some(ended) = workers.join_next().await {
        let times = ended.map_err(LoadError::new)??;
        queries_per_second += times.len() as f64 / times.iter().sum::<Duration>().as_secs_f64();
        all.extend(times);
    }
    Ok(Step {
        concurrency,
        queries_per_second: (queries_per_second * 10.0).round() / 10.0,
        latency: Latency::of(all),
    })
}

/// How long each query took. The first is left out: it may have met an empty queue.
async fn query_until(
    end: Instant,
    targets: Arc<[Target]>,
    first: usize,
    stride: usize,
) -> Result<Vec<Duration>, LoadError> {
    let mut times = Vec::new();
    while times.len() < 2 || Instant::now() < end {
        let sent = times.len();
        let start = Instant::now();
        let Target { loader, present, .. } = &targets[(first + sent) % targets.len()];
        loader.load_one(&present[(first + sent / targets.len() * stride) % present.len()]).await?;
        times.push(start.elapsed());
    }
    Ok(times.split_off(1))
}
