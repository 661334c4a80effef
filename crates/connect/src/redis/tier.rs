//! The [`SharedTier`] that is kept in Redis.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::StreamExt;
use redis::Cmd;
use redis::aio::{PubSub, PubSubStream};
use tidewall_shield::{Invalidation, Owner, Record, SharedTier, Slot, Subscription, TierError};
use tokio::time::{Instant, timeout};

use super::Deployment;
use super::dial::{self, TIMEOUT};
use super::link::Link;
use super::pool::no_handshake;
use super::room::Admission;
use super::script::{Call, Names, Operation, Outcome};
use crate::DefinitionError;

/// Keys in one pipeline, so that a huge batch neither outlasts the wait for a reply nor holds up others.
const MAX_KEYS: usize = 1000;
const MAX_PREFIX_LEN: usize = 64;
/// No value's record is this short. Generations are, without which nothing can be shared.
const BOOKKEEPING_BYTES: usize = 32;
/// Takes the place of a record that has no room, and so removes the one before.
static NO_RECORD: Record = Record { bytes: Bytes::new(), ttl: Duration::ZERO };

/// A shared tier in Redis or Valkey: one server, a Sentinel group or a cluster.
///
/// It connects on first use, and again after a failure. Each wait for a server is limited to two seconds. A lost
/// connection or a failover ends its subscriptions, so that nodes distrust what they hold. The migration of a slot
/// does not, and nor does a cluster's shard that is down, unless it carries the messages. A server that is nearly full gets no new values, and still locks and invalidates.
///
/// ```
/// use tidewall_connect::redis::RedisTier;
///
/// let tier = RedisTier::new("redis+sentinel://10.0.0.5,10.0.0.6/main".parse()?).with_prefix("shop:")?;
/// assert_eq!(tier.prefix(), "shop:");
/// # Ok::<(), tidewall_connect::DefinitionError>(())
/// ```
pub struct RedisTier {
    pub(super) deployment: Deployment,
    prefix: String,
    pub(super) names: Names,
    link: parking_lot::Mutex<Option<Arc<Link>>>,
    /// Held while a link is opened. It keeps the last failure, for those who were waiting then.
    opening: tokio::sync::Mutex<Option<(Instant, String)>>,
}

impl RedisTier {
    /// Keeps its keys and its channel under the prefix `tw:`. It connects to nothing and needs no runtime.
    pub fn new(deployment: Deployment) -> Self {
        Self::with_checked_prefix("tw:", deployment)
    }

    /// Uses another prefix, to keep fleets apart in one deployment.
    pub fn with_prefix(self, prefix: &str) -> Result<Self, DefinitionError> {
        // Braces would choose a cluster slot, and glob characters would confuse ACL rules and SCAN.
        let is_plain = prefix.chars().all(|c| c.is_ascii_graphic() && !"{}*?[]\\".contains(c));
        if !is_plain || !(1..=MAX_PREFIX_LEN).contains(&prefix.len()) {
            let rule = format!(
                "must be 1 to {MAX_PREFIX_LEN} ASCII characters, with no space and none of {{}}*?[]\\"
            );
            return Err(DefinitionError::new("prefix", rule, "write one such as \"tw:\""));
        }
        Ok(Self::with_checked_prefix(prefix, self.deployment))
    }

    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    fn with_checked_prefix(prefix: &str, deployment: Deployment) -> Self {
        Self {
            deployment,
            prefix: prefix.into(),
            names: Names::new(prefix),
            link: Default::default(),
            opening: Default::default(),
        }
    }

    fn current_link(&self) -> Option<Arc<Link>> {
        self.link.lock().clone().filter(|link| !link.is_broken())
    }

    pub(super) async fn link(&self) -> io::Result<Arc<Link>> {
        if let Some(link) = self.current_link() {
            return Ok(link);
        }
        let asked_at = Instant::now();
        let mut failure = self.opening.lock().await;
        match (self.current_link(), &*failure) {
            (Some(link), _) => Ok(link),
            (None, Some((failed_at, cause))) if *failed_at > asked_at => Err(io::Error::other(cause.clone())),
            _ => {
                let opened = self.new_link().await;
                if let Err(cause) = &opened {
                    *failure = Some((Instant::now(), cause.to_string()));
                }
                opened
            }
        }
    }

    /// The link that it replaces lasts as long as its subscriptions, and goes on watching for them.
    async fn new_link(&self) -> io::Result<Arc<Link>> {
        let earlier = self.link.lock().clone();
        let link = Link::open(&self.deployment, &self.names, earlier.as_deref()).await?;
        *self.link.lock() = Some(Arc::clone(&link));
        Ok(link)
    }

    async fn listen(&self) -> io::Result<Messages> {
        let link = self.new_link().await?;
        let home = &link.home;
        let stream = self.deployment.open(&link.home).await?;
        let subscribing = async {
            let mut connection = PubSub::new(&no_handshake(), stream).await?;
            connection.subscribe(self.names.of("messages")).await?;
            redis::RedisResult::Ok(connection.into_on_message())
        };
        let stream = timeout(TIMEOUT, subscribing).await.map_err(|_| dial::timed_out(home))?;
        Ok(Messages { stream: stream.map_err(|error| home.error(error))?, link })
    }

    async fn run<T>(
        &self,
        operation: Operation,
        calls: &[Call<'_>],
        read: fn(Outcome) -> T,
    ) -> Result<Vec<T>, TierError> {
        let link = self.link().await.map_err(TierError::new)?;
        let mut results = Vec::with_capacity(calls.len());
        for calls in calls.chunks(MAX_KEYS) {
            let mut calls = calls.to_vec();
            let _admissions = self.fit_to_room(&link, &mut calls).await.map_err(TierError::new)?;
            let outcomes = self.run_on(&link, operation, &calls).await.map_err(TierError::new)?;
            results.extend(outcomes.into_iter().map(read));
        }
        Ok(results)
    }

    /// Takes out the records that their servers have no room for.
    async fn fit_to_room(&self, link: &Link, calls: &mut [Call<'_>]) -> io::Result<Vec<Admission>> {
        let mut by_primary = BTreeMap::<_, Vec<_>>::new();
        for call in calls.iter_mut().filter(|call| call.record_len() > BOOKKEEPING_BYTES) {
            by_primary.entry(link.owner_of(call.slot(&self.names))?).or_default().push(call);
        }
        let mut admissions = Vec::new();
        for (primary, calls) in by_primary {
            let lengths: Vec<_> = calls.iter().map(|call| call.key.len() + call.record_len()).collect();
            let admission = link.admit(&primary, &lengths).await;
            for (call, _) in calls.into_iter().zip(&admission.fits).filter(|(_, fits)| !**fits) {
                call.record = Some(&NO_RECORD);
            }
            admissions.push(admission);
        }
        Ok(admissions)
    }

    async fn run_on(
        &self,
        link: &Link,
        operation: Operation,
        calls: &[Call<'_>],
    ) -> io::Result<Vec<Outcome>> {
        let mut outcomes: Vec<_> = calls.iter().map(|_| Outcome::default()).collect();
        let commands: Vec<_> =
            calls.iter().map(|call| call.command(&self.names, operation, operation.part())).collect();
        let mut divided = Vec::new();
        for (index, reply) in link.run(&commands).await?.into_iter().enumerate() {
            match reply {
                Some(reply) => outcomes[index].add(operation.part(), reply)?,
                None => divided.push(index),
            }
        }
        if divided.is_empty() {
            return Ok(outcomes);
        }
        for (step, part) in operation.steps() {
            let commands: Vec<_> =
                divided.iter().map(|&index| calls[index].command(&self.names, step, part)).collect();
            for (&index, reply) in divided.iter().zip(link.run(&commands).await?) {
                outcomes[index]
                    .add(part, reply.ok_or_else(|| io::Error::other("a key's slot is moving"))?)?;
            }
            divided.retain(|&index| step != Operation::Verify || outcomes[index].was_held());
        }
        Ok(outcomes)
    }
}

#[async_trait]
impl SharedTier for RedisTier {
    async fn fetch(&self, keys: &[Bytes], variant: u64) -> Result<Vec<Slot>, TierError> {
        let call = Call { variant, ..Call::default() };
        self.run(Operation::Fetch, &call_per_key(keys, call), Outcome::into_slot).await
    }

    async fn fetch_up_to(
        &self,
        keys: &[Bytes],
        variant: u64,
        longest: usize,
    ) -> Result<Vec<Slot>, TierError> {
        let call = Call { variant, longest: Some(longest), ..Call::default() };
        self.run(Operation::Fetch, &call_per_key(keys, call), Outcome::into_slot).await
    }

    async fn lock(
        &self,
        keys: &[Bytes],
        variant: u64,
        owner: Owner,
        ttl: Duration,
    ) -> Result<Vec<Slot>, TierError> {
        let call = Call { variant, owner: Some(owner), span: ttl, ..Call::default() };
        self.run(Operation::Lock, &call_per_key(keys, call), Outcome::into_slot).await
    }

    async fn extend(&self, keys: &[Bytes], owner: Owner, ttl: Duration) -> Result<Vec<bool>, TierError> {
        let call = Call { owner: Some(owner), span: ttl, ..Call::default() };
        self.run(Operation::Extend, &call_per_key(keys, call), |outcome| outcome.was_held()).await
    }

    async fn release(
        &self,
        keys: &[(Bytes, Option<Record>)],
        variant: u64,
        owner: Owner,
    ) -> Result<Vec<bool>, TierError> {
        let call = Call { variant, owner: Some(owner), ..Call::default() };
        let calls: Vec<_> =
            keys.iter().map(|(key, record)| Call { key, record: record.as_ref(), ..call }).collect();
        self.run(Operation::Release, &calls, |outcome| outcome.was_held()).await
    }

    async fn invalidate(&self, keys: &[Invalidation]) -> Result<(), TierError> {
        let mut calls = Vec::with_capacity(keys.len());
        for Invalidation { key, settle, replacement, .. } in keys {
            let (variant, record) = replacement.as_ref().map(|(variant, record)| (*variant, record)).unzip();
            calls.push(Call { key, variant: variant.unwrap_or(0), span: *settle, record, ..Call::default() });
        }
        self.run(Operation::Invalidate, &calls, drop).await.map(drop)
    }

    async fn publish(&self, message: Bytes) -> Result<(), TierError> {
        let link = self.link().await.map_err(TierError::new)?;
        let command = Cmd::publish(self.names.of("messages"), &message[..]);
        link.ask(&link.home, command).await.map(drop).map_err(TierError::new)
    }

    async fn subscribe(&self) -> Result<Box<dyn Subscription>, TierError> {
        Ok(Box::new(self.listen().await.map_err(TierError::new)?))
    }

    fn outage(&self) -> Option<TierError> {
        self.current_link()?.outage().map(TierError::new)
    }

    fn can_reach(&self, key: &[u8]) -> bool {
        let slot = || Call { key, ..Call::default() }.slot(&self.names);
        self.current_link().is_none_or(|link| link.can_reach(slot))
    }
}

fn call_per_key<'a>(keys: &'a [Bytes], call: Call<'a>) -> Vec<Call<'a>> {
    keys.iter().map(|key| Call { key, ..call }).collect()
}

impl fmt::Debug for RedisTier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { deployment, prefix, .. } = self;
        f.debug_struct("RedisTier")
            .field("deployment", deployment)
            .field("prefix", prefix)
            .finish_non_exhaustive()
    }
}

struct Messages {
    link: Arc<Link>,
    stream: PubSubStream,
}

#[async_trait]
impl Subscription for Messages {
    async fn next(&mut self) -> Result<Bytes, TierError> {
        let cause = tokio::select! {
            biased;
            cause = self.link.broken() => cause,
            message = self.stream.next() => match message {
                Some(message) => return Ok(Bytes::copy_from_slice(message.get_payload_bytes())),
                None => self.link.fail(self.link.home.error("the connection was closed")),
            },
        };
        Err(TierError::new(cause))
    }

    fn epoch(&self) -> Option<u64> {
        self.link.epoch()
    }
}
