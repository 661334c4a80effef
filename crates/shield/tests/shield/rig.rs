//! A shield with two sources on one scripted origin: `item:{id}`, which a test sets up, and `other:{id}`.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use tidewall_shield::internal::{Clock, Loads};
use tidewall_shield::{
    ChangeFeed, GateStatus, KeyState, Limits, OriginStatus, ReadError, SharedOptions, SharedTier, Shield,
    Source, SourceOptions,
};
use tidewall_store::{Purpose, Store, StoreOptions};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use crate::script::{Script, Scripted};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Value(Bytes),
    Absent,
    Down,
    Busy,
}

impl From<Result<Option<Bytes>, ReadError>> for Answer {
    fn from(read: Result<Option<Bytes>, ReadError>) -> Self {
        match read {
            Ok(value) => value.map_or(Self::Absent, Self::Value),
            Err(ReadError::Busy { .. }) => Self::Busy,
            Err(_) => Self::Down,
        }
    }
}

pub fn value(text: &'static str) -> Answer {
    Answer::Value(text.into())
}

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub async fn pass(millis: u64) {
    sleep(ms(millis)).await;
}

/// What `work` gave, and how much of the paused time it took.
pub async fn timed<T>(work: impl Future<Output = T>) -> (T, Duration) {
    let started = Instant::now();
    (work.await, started.elapsed())
}

pub async fn answers(callers: impl IntoIterator<Item = JoinHandle<Answer>>) -> Vec<Answer> {
    let mut answers = Vec::new();
    for caller in callers.into_iter().collect::<Vec<_>>() {
        answers.push(caller.await.unwrap());
    }
    answers
}

pub fn count(answers: &[Answer], wanted: &Answer) -> usize {
    answers.iter().filter(|answer| *answer == wanted).count()
}

pub fn store(memory: Option<usize>) -> Arc<Store> {
    let mut options = StoreOptions::default();
    options.threads = 1;
    options.seed = Some(1);
    options.tuning.limit = memory;
    Arc::new(Store::new(&options))
}

/// The defaults, but with no jitter and no refresh ahead.
pub struct Plan {
    pub pattern: &'static str,
    /// Without `other`, `item` may hold every permit.
    pub has_other_source: bool,
    pub limits: Limits,
    pub options: SourceOptions,
    pub memory: Option<usize>,
    pub script: Script,
    pub feed: Option<Arc<dyn ChangeFeed>>,
    pub clock: Clock,
    /// For a node of a fleet: the tier, and the origin that takes the place of `script`.
    pub fleet: Option<(Arc<dyn SharedTier>, Scripted)>,
}

#[derive(Clone)]
pub struct Rig {
    pub shield: Arc<Shield>,
    pub source: Arc<Source>,
    pub origin: Scripted,
    pending_when_idle: usize,
}

impl Rig {
    pub fn start(configure: impl FnOnce(&mut Plan)) -> Self {
        let mut options = SourceOptions::default();
        options.jitter = 0.0;
        options.refresh_ahead = false;
        let mut plan = Plan {
            pattern: "item:{id}",
            has_other_source: true,
            limits: Limits::default(),
            options,
            memory: None,
            script: Script::default(),
            feed: None,
            clock: Clock::following_tokio(),
            fleet: None,
        };
        configure(&mut plan);
        let (tier, origin) = plan.fleet.unzip();
        let origin = origin.unwrap_or_else(|| Scripted(Arc::new(Mutex::new(plan.script))));
        let loader = Arc::new(origin.clone());
        let mut shield = Shield::builder(store(plan.memory))
            .clock(plan.clock)
            .origin("shop", plan.limits)
            .source("item", plan.pattern.parse().unwrap(), "shop", loader.clone(), plan.options);
        if plan.has_other_source {
            shield = shield.source(
                "other",
                "other:{id}".parse().unwrap(),
                "shop",
                loader,
                SourceOptions::default(),
            );
        }
        let shield =
            tier.into_iter().fold(shield, |shield, tier| shield.shared(tier, SharedOptions::default()));
        let shield = plan.feed.into_iter().fold(shield, |shield, feed| shield.follow(feed)).start().unwrap();
        let pending_when_idle = shield.store().budget().held(Purpose::Pending);
        Self { source: shield.source("item").unwrap(), shield: Arc::new(shield), origin, pending_when_idle }
    }

    pub async fn ready(configure: impl FnOnce(&mut Plan)) -> Self {
        let rig = Self::start(configure);
        rig.until_ready().await;
        rig
    }

    pub async fn until_ready(&self) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while !self.shield.is_ready() {
            assert!(Instant::now() < deadline, "never ready: {:?}", self.source.status());
            pass(10).await;
        }
    }

    pub fn script(&self) -> MutexGuard<'_, Script> {
        self.origin.0.lock()
    }

    pub fn queries(&self) -> usize {
        self.script().queries.len()
    }

    pub fn origin(&self) -> OriginStatus {
        self.source.origin().status()
    }

    pub fn gate(&self) -> GateStatus {
        self.source.status().gate.unwrap()
    }

    pub fn state(&self, id: impl Display) -> KeyState {
        self.source.explain(&item(id)).state
    }

    pub async fn get(&self, id: impl Display) -> Answer {
        self.shield.get(0, &item(id)).await.into()
    }

    /// A caller in a task of its own.
    pub fn ask(&self, id: impl Display) -> JoinHandle<Answer> {
        self.ask_for(item(id))
    }

    pub fn ask_for(&self, key: impl Into<Vec<u8>>) -> JoinHandle<Answer> {
        let shield = Arc::clone(&self.shield);
        let key = key.into();
        tokio::spawn(async move { shield.get(0, &key).await.into() })
    }

    /// Asks for the keys at once.
    pub async fn get_all(&self, ids: impl IntoIterator<Item: Display>) -> Vec<Answer> {
        answers(ids.into_iter().map(|id| self.ask(id))).await
    }

    /// Loads cold keys as one pipeline does.
    pub async fn get_together(&self, ids: impl IntoIterator<Item = usize>) -> Vec<Answer> {
        let mut loads = Loads::default();
        let mut answers = Vec::new();
        let begin = |id| {
            let name = item(id);
            loads.begin(&self.source, &self.shield.store().key(self.source.space(), &name)).unwrap()
        };
        let waiters: Vec<_> = ids.into_iter().map(begin).collect();
        drop(loads);
        for waiter in waiters {
            waiter.wait().await;
            answers.push(waiter.answer().into());
        }
        answers
    }

    /// Says whether the key had a fresh value.
    pub fn del(&self, id: impl Display) -> bool {
        self.shield.invalidate(0, &item(id))
    }

    /// All that an application owes: it writes the row and then deletes the key.
    pub fn write(&self, id: impl Display, value: impl Into<Bytes>) {
        self.script().put(&id, value);
        self.del(id);
    }

    /// As SET does.
    pub fn set(&self, id: impl Display, text: &str) {
        let name = item(id);
        let store = self.shield.store();
        let now = self.shield.now();
        let key = store.key(self.source.space(), &name);
        let mut locked = store.lock(&[key], now);
        self.source.announce(&mut locked, &key);
        locked.put(&key, text.as_bytes(), self.source.deadline(now)).unwrap();
    }

    /// As EXPIRE does.
    pub fn expire(&self, id: impl Display, millis: u64) {
        let name = item(id);
        let store = self.shield.store();
        let now = self.shield.now();
        let key = store.key(self.source.space(), &name);
        let mut locked = store.lock(&[key], now);
        self.source.announce_deadline(&mut locked, &key, Some(now + millis));
        locked.set_deadline(&key, Some(now + millis)).unwrap();
    }

    pub fn flush(&self) {
        let flushed = self.shield.flush(&mut self.shield.store().lock_all(self.shield.now()), 0);
        self.shield.free_in_background(flushed);
    }

    pub fn evicted(&self) -> u64 {
        self.shield.store().lock_all(self.shield.now()).stats().evicted
    }

    /// Waits for a moment without work, at which no ticket, queue place, permit or charge may be held.
    pub async fn assert_nothing_left(&self) {
        let left = || {
            let tickets: usize = self.shield.sources().iter().map(|source| source.status().loading).sum();
            let charged = self.shield.store().budget().held(Purpose::Pending) - self.pending_when_idle;
            [tickets, self.origin().queued, self.origin().running, charged]
        };
        for round in 0..3600 {
            if left() == [0; 4] {
                return;
            }
            // After a run of flushes, hot keys can wait for half a minute.
            pass(if round < 3000 { 7 } else { 70 }).await;
        }
        assert_eq!(left(), [0; 4], "tickets, queue places, permits and bytes");
    }
}

pub fn item(id: impl Display) -> Vec<u8> {
    format!("item:{id}").into_bytes()
}
