//! The three floods at one source, each sent with a shield and then without.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;
use tidewall_shield::{Consistency, GateState, Loaded, Shield, SourceKey};
use tidewall_store::{Store, StoreOptions, Tuning};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::loader::CountingLoader;
use super::report::Latency;
use super::target::Target;
use crate::cli::Fallible;
use crate::config::{OriginConfig, SourceConfig};

pub(super) const CALLERS: usize = 200;
pub(super) const MAX_FLOOD_TIME: Duration = Duration::from_secs(5);
pub(super) const MAX_SCAN_TIME: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub(super) enum Flood {
    Penetration,
    Breakdown,
    Avalanche,
}

impl Flood {
    /// Penetration is last, since the gate goes on checking keys that it rejected.
    pub const ALL: [Self; 3] = [Self::Breakdown, Self::Avalanche, Self::Penetration];

    pub fn name(self) -> &'static str {
        match self {
            Self::Penetration => "penetration",
            Self::Breakdown => "breakdown",
            Self::Avalanche => "avalanche",
        }
    }

    fn reads(self, target: &Target) -> Vec<SourceKey> {
        match self {
            Self::Penetration => target.absent.clone(),
            Self::Breakdown => vec![target.present[0].clone(); CALLERS],
            Self::Avalanche => target.present.clone(),
        }
    }
}

#[derive(Serialize)]
pub(super) struct Comparison {
    pub flood: &'static str,
    pub unprotected: Outcome,
    pub protected: Outcome,
}

#[derive(Serialize)]
pub(super) struct Outcome {
    pub reads: usize,
    /// Reads that were shed, or whose key alone failed.
    pub errors: usize,
    pub queries: usize,
    pub peak_concurrency: usize,
    /// Where the adaptive limit stood at the end, if there was one.
    pub limit: Option<usize>,
    #[serde(flatten)]
    pub latency: Latency,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Gate {
    Off,
    Built,
    /// It took too long or too much memory, and the floods were sent without it.
    Unfinished,
}

pub(super) struct Floods<'a> {
    target: &'a Target,
    pool_size: usize,
    pub gate: Gate,
}

impl<'a> Floods<'a> {
    /// Starts a cold shield with the source's own protections, and waits for its gate.
    pub async fn start(
        target: &'a Target,
        source: &SourceConfig,
        origin: &OriginConfig,
        up_to: usize,
        tuning: Tuning,
    ) -> Fallible<(Self, Shield)> {
        let mut store = StoreOptions::default();
        store.tuning = tuning;
        let mut limits = origin.limits.clone();
        let mut options = source.options.clone();
        limits.max_concurrency = limits.max_concurrency.min(up_to);
        limits.settle = Duration::ZERO;
        options.db = 0;
        options.warm = false;
        options.consistency = Consistency::Eventual;
        options.audit = None;
        options.refresh_every = None;
        let start = |options| {
            let pattern = source.definition.key.clone();
            let loader = target.loader.clone();
            let shield = Shield::builder(Arc::new(Store::new(&store))).origin(&origin.name, limits.clone());
            shield.source(&source.name, pattern, &origin.name, loader, options).start()
        };

        let mut shield = start(options.clone())?;
        let gate = wait_for_gate(&shield).await;
        if gate == Gate::Unfinished {
            options.gate = None;
            shield = start(options)?;
        }
        Ok((Self { target, pool_size: up_to, gate }, shield))
    }

    /// Returns an outcome for each of [`Flood::ALL`]. It drops the shield, so that no later query comes from it.
    pub async fn send_protected(&self, shield: Shield) -> Vec<Outcome> {
        let shield = Arc::new(shield);
        let mut outcomes = Vec::new();
        for flood in Flood::ALL {
            // The hot key of one flood is a cold key of the next.
            shield.invalidate(0, self.target.present[0].as_bytes());
            outcomes
                .push(self.measure(&flood.reads(self.target), Cache::Shielded(Arc::clone(&shield))).await);
        }
        outcomes
    }

    pub async fn send_unprotected(&self, flood: Flood) -> Outcome {
        let loader = Arc::clone(&self.target.loader);
        let pool = Semaphore::new(self.pool_size);
        self.measure(&flood.reads(self.target), Cache::Aside { loader, pool }).await
    }

    async fn measure(&self, reads: &[SourceKey], cache: Cache) -> Outcome {
        self.target.loader.take().await;
        let cache = Arc::new(cache);
        let end = Instant::now() + MAX_FLOOD_TIME;
        let share = |caller| reads.iter().skip(caller).step_by(CALLERS).cloned().collect();
        let callers: JoinSet<_> =
            (0..CALLERS).map(|caller| call(Arc::clone(&cache), share(caller), end)).collect();
        let reads = callers.join_all().await.concat();
        let counts = self.target.loader.take().await;
        Outcome {
            reads: reads.len(),
            errors: reads.iter().filter(|read| !read.is_answered).count(),
            queries: counts.queries,
            peak_concurrency: counts.peak,
            limit: cache.limit(),
            latency: Latency::of(reads.into_iter().map(|read| read.time).collect()),
        }
    }
}

async fn wait_for_gate(shield: &Shield) -> Gate {
    let end = Instant::now() + MAX_SCAN_TIME;
    loop {
        match shield.sources()[0].status().gate.map(|gate| gate.state) {
            None => return Gate::Off,
            Some(GateState::Built) => return Gate::Built,
            Some(GateState::Building) if Instant::now() < end => sleep(Duration::from_millis(10)).await,
            Some(_) => return Gate::Unfinished,
        }
    }
}

#[derive(Clone, Copy)]
struct TimedRead {
    is_answered: bool,
    time: Duration,
}

/// One caller, which reads its keys one after another.
async fn call(cache: Arc<Cache>, keys: Vec<SourceKey>, end: Instant) -> Vec<TimedRead> {
    let mut reads = Vec::new();
    for key in keys.iter().take_while(|_| Instant::now() < end) {
        let start = Instant::now();
        if let Some(is_answered) = cache.read(key, end).await {
            reads.push(TimedRead { is_answered, time: start.elapsed() });
        }
    }
    reads
}

enum Cache {
    Shielded(Arc<Shield>),
    /// An application with a plain Redis. Every read of a flood misses, even of the hot key, because all callers
    /// ask at once. Each miss is a query through the application's pool.
    Aside {
        loader: Arc<CountingLoader>,
        pool: Semaphore,
    },
}

impl Cache {
    fn limit(&self) -> Option<usize> {
        let Self::Shielded(shield) = self else { return None };
        Some(shield.sources()[0].origin().status().limit)
    }

    /// Whether the read was answered, or `None` if the flood ended while it waited for a connection.
    async fn read(&self, key: &SourceKey, end: Instant) -> Option<bool> {
        match self {
            Self::Shielded(shield) => Some(shield.get(0, key.as_bytes()).await.is_ok()),
            Self::Aside { loader, pool } => {
                let _connection = pool.acquire().await.ok().filter(|_| Instant::now() < end)?;
                Some(matches!(loader.load_one(key).await, Ok(Loaded::Found(_) | Loaded::Absent)))
            }
        }
    }
}
