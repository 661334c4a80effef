//! A shared tier in memory, with a link for each node that can be made to fail.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use tidewall_shield::{Invalidation, Owner, Record, SharedTier, Slot, Subscription, TierError};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use crate::rig::ms;

#[derive(Clone, Default)]
pub struct Kept {
    records: HashMap<u64, (Bytes, Instant)>,
    lock: Option<(Owner, Instant)>,
    settles_at: Option<Instant>,
}

impl Kept {
    fn slot(&self, variant: u64) -> Slot {
        let left =
            |until: Instant| until.checked_duration_since(Instant::now()).filter(|left| !left.is_zero());
        let record = self.records.get(&variant);
        let record =
            record.and_then(|(bytes, until)| Some(Record { bytes: bytes.clone(), ttl: left(*until)? }));
        let locked_for = self.lock.and_then(|(_, until)| left(until));
        Slot::new(record, locked_for, self.settles_at.and_then(left).unwrap_or_default())
    }

    fn is_held_by(&self, owner: Owner) -> bool {
        self.lock.is_some_and(|(holder, until)| holder == owner && until > Instant::now())
    }

    pub fn put(&mut self, variant: u64, record: &Record) {
        assert!(record.ttl >= ms(1));
        self.records.insert(variant, (record.bytes.clone(), Instant::now() + record.ttl));
    }
}

struct Subscriber {
    faults: Arc<Mutex<Faults>>,
    inbox: mpsc::UnboundedSender<(Instant, Bytes)>,
}

#[derive(Default)]
pub struct Tier {
    pub kept: HashMap<Bytes, Kept>,
    /// Whether it refuses locks and records for sources' keys.
    pub is_full: bool,
    /// The calls about sources' keys, each with its number of keys.
    pub calls: Vec<(&'static str, usize)>,
    pub messages: Vec<Bytes>,
    /// It does not say when it has lost writes.
    pub hides_epoch: bool,
    failovers: u64,
    subscribers: Vec<Subscriber>,
}

impl Tier {
    pub fn locks(&self) -> usize {
        self.kept.values().filter(|kept| kept.slot(0).locked_for.is_some()).count()
    }

    /// The records of all variants.
    pub fn records(&self, key: &str) -> Vec<(u64, Record)> {
        let Some(kept) = self.kept.get(key.as_bytes()) else { return Vec::new() };
        kept.records.keys().filter_map(|&variant| Some((variant, kept.slot(variant).record?))).collect()
    }

    pub fn at(&mut self, key: impl Into<Bytes>) -> &mut Kept {
        self.kept.entry(key.into()).or_default()
    }

    /// Goes back to an earlier state, and ends every subscription.
    pub fn fail_over_to(&mut self, earlier: HashMap<Bytes, Kept>) {
        self.kept = earlier;
        self.failovers += 1;
        self.subscribers.clear();
    }

    pub fn publish(&mut self, message: Bytes) {
        self.subscribers.retain(|Subscriber { faults, inbox }| {
            let faults = faults.lock();
            faults.is_deaf
                || faults.state == State::Silent
                || inbox
                    .send((Instant::now() + faults.latency + faults.message_delay, message.clone()))
                    .is_ok()
        });
        self.messages.push(message);
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Up,
    /// Everything fails at once.
    Cut,
    /// Everything is dropped.
    Silent,
    /// Calls are held until the link is up again.
    Paused,
}

#[derive(Default)]
pub struct Faults {
    pub state: State,
    /// Each way.
    pub latency: Duration,
    /// Messages to this node are dropped.
    pub is_deaf: bool,
    pub message_delay: Duration,
    /// How much longer an invalidation takes to arrive.
    pub invalidation_delay: Duration,
    pub fails_to_extend: bool,
    /// Says which keys are on a shard that this node cannot reach.
    pub dead_shard: Option<fn(&[u8]) -> bool>,
}

#[derive(Clone)]
pub struct Link {
    pub tier: Arc<Mutex<Tier>>,
    pub faults: Arc<Mutex<Faults>>,
}

impl Link {
    async fn travel(&self) -> Result<(), TierError> {
        let latency = self.faults.lock().latency;
        if !latency.is_zero() {
            sleep(latency).await;
        }
        loop {
            let state = self.faults.lock().state;
            match state {
                State::Up => return Ok(()),
                State::Cut => return Err(TierError::new("connection refused")),
                State::Silent => std::future::pending().await,
                State::Paused => sleep(ms(5)).await,
            }
        }
    }

    async fn call<K, T>(
        &self,
        name: &'static str,
        keys: &[K],
        key_of: fn(&K) -> &Bytes,
        work: impl Fn(&mut Kept, &K) -> T,
    ) -> Result<Vec<T>, TierError> {
        self.travel().await?;
        if let Some(cause) = self.outage().filter(|_| !keys.iter().all(|key| self.can_reach(key_of(key)))) {
            return Err(cause);
        }
        let answers = {
            let mut tier = self.tier.lock();
            if key_of(&keys[0]).starts_with(b"v") {
                tier.calls.push((name, keys.len()));
                if tier.is_full && matches!(name, "lock" | "release") {
                    return Err(TierError::new("out of memory"));
                }
            }
            keys.iter().map(|key| work(tier.at(key_of(key).clone()), key)).collect()
        };
        self.travel().await.map(|()| answers)
    }
}

#[async_trait]
impl SharedTier for Link {
    async fn fetch(&self, keys: &[Bytes], variant: u64) -> Result<Vec<Slot>, TierError> {
        self.call("fetch", keys, |key| key, |kept, _| kept.slot(variant)).await
    }

    async fn lock(
        &self,
        keys: &[Bytes],
        variant: u64,
        owner: Owner,
        ttl: Duration,
    ) -> Result<Vec<Slot>, TierError> {
        let lock = |kept: &mut Kept, _: &Bytes| {
            let slot = kept.slot(variant);
            if slot.locked_for.is_none() {
                kept.lock = Some((owner, Instant::now() + ttl));
            }
            slot
        };
        self.call("lock", keys, |key| key, lock).await
    }

    async fn extend(&self, keys: &[Bytes], owner: Owner, ttl: Duration) -> Result<Vec<bool>, TierError> {
        if self.faults.lock().fails_to_extend {
            return Err(TierError::new("try again"));
        }
        let extend = |kept: &mut Kept, _: &Bytes| {
            kept.is_held_by(owner) && kept.lock.replace((owner, Instant::now() + ttl)).is_some()
        };
        self.call("extend", keys, |key| key, extend).await
    }

    async fn release(
        &self,
        keys: &[(Bytes, Option<Record>)],
        variant: u64,
        owner: Owner,
    ) -> Result<Vec<bool>, TierError> {
        let release = |kept: &mut Kept, (_, record): &(Bytes, Option<Record>)| {
            let is_held = kept.is_held_by(owner);
            if is_held {
                kept.lock = None;
                if let Some(record) = record {
                    kept.put(variant, record);
                }
            }
            is_held
        };
        self.call("release", keys, |(key, _)| key, release).await
    }

    async fn invalidate(&self, keys: &[Invalidation]) -> Result<(), TierError> {
        let delay = self.faults.lock().invalidation_delay;
        if !delay.is_zero() {
            sleep(delay).await;
        }
        let invalidate = |kept: &mut Kept, change: &Invalidation| {
            *kept = Kept {
                settles_at: kept.settles_at.max(Some(Instant::now() + change.settle)),
                ..Kept::default()
            };
            if let Some((variant, record)) = &change.replacement {
                kept.put(*variant, record);
            }
        };
        self.call("invalidate", keys, |change| &change.key, invalidate).await.map(drop)
    }

    async fn publish(&self, message: Bytes) -> Result<(), TierError> {
        self.travel().await?;
        self.tier.lock().publish(message);
        self.travel().await
    }

    async fn subscribe(&self) -> Result<Box<dyn Subscription>, TierError> {
        self.travel().await?;
        let (inbox, messages) = mpsc::unbounded_channel();
        let mut tier = self.tier.lock();
        tier.subscribers.push(Subscriber { faults: Arc::clone(&self.faults), inbox });
        Ok(Box::new(Messages { messages, epoch: (!tier.hides_epoch).then_some(tier.failovers) }))
    }

    fn outage(&self) -> Option<TierError> {
        self.faults.lock().dead_shard.map(|_| TierError::new("a shard is down"))
    }

    fn can_reach(&self, key: &[u8]) -> bool {
        self.faults.lock().dead_shard.is_none_or(|is_on_it| !is_on_it(key))
    }
}

struct Messages {
    messages: mpsc::UnboundedReceiver<(Instant, Bytes)>,
    epoch: Option<u64>,
}

#[async_trait]
impl Subscription for Messages {
    async fn next(&mut self) -> Result<Bytes, TierError> {
        let (due, message) =
            self.messages.recv().await.ok_or_else(|| TierError::new("the connection was closed"))?;
        if due > Instant::now() {
            sleep_until(due).await;
        }
        Ok(message)
    }

    fn epoch(&self) -> Option<u64> {
        self.epoch
    }
}
