//! An origin in memory that does as its script says, and records what it was asked.

use std::collections::{BTreeMap, BTreeSet};
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use tidewall_shield::{KeySink, Listing, LoadError, Loaded, Loader, SourceKey};
use tokio::time::{Instant, sleep};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Error,
    IncompleteListing,
    Hang,
    Panic,
}

#[derive(Clone, Debug)]
pub struct Query {
    pub at: Instant,
    pub keys: Vec<String>,
}

type Refusal = Box<dyn Fn(&[String]) -> Option<LoadError> + Send>;
type DelayOfKey = Box<dyn FnMut(&str) -> Duration + Send>;

/// A query reads its rows when it begins and answers after its delay, so its answer can be out of date.
#[derive(Default)]
pub struct Script {
    /// By the text of the key's first placeholder.
    pub rows: BTreeMap<String, Bytes>,
    pub batch: usize,
    pub delay: Duration,
    pub delay_for_each_key: Duration,
    /// A further delay for each key, by its whole name.
    pub delay_of_key: Option<DelayOfKey>,
    pub fault: Option<Fault>,
    /// A query hangs if its first key starts with this.
    pub hanging_prefix: Option<&'static str>,
    /// With this many running, a further query is refused.
    pub connections: Option<usize>,
    refusal: Option<Refusal>,
    /// Rows that fail alone.
    pub unreadable: BTreeSet<String>,
    pub omits_an_answer: bool,
    pub scan_delay: Duration,
    pub scan_fault: Option<Fault>,
    pub count_fault: Option<Fault>,
    pub claimed_count: Option<u64>,

    pub queries: Vec<Query>,
    pub refused_connections: usize,
    pub scans: usize,
    /// When each query, scan and count began.
    pub starts: Vec<Instant>,
    pub running: usize,
    pub most_running: usize,
}

impl Script {
    pub fn put(&mut self, id: impl ToString, value: impl Into<Bytes>) {
        self.rows.insert(id.to_string(), value.into());
    }

    /// Rows from 0 up, each holding `v`.
    pub fn fill(&mut self, rows: usize) {
        for id in 0..rows {
            self.put(id, "v");
        }
    }

    /// A query ends, after its delay, with the error that `refusal` gives for its keys.
    pub fn refuse(&mut self, refusal: impl Fn(&[String]) -> Option<LoadError> + Send + 'static) {
        self.refusal = Some(Box::new(refusal));
    }

    pub fn loads_of(&self, key: &str) -> usize {
        self.queries.iter().flat_map(|query| &query.keys).filter(|asked| *asked == key).count()
    }

    /// The most queries that began within any `span`, both ends included.
    pub fn most_starts_within(&self, span: Duration) -> usize {
        let within = |(index, &first): (usize, &Instant)| {
            self.starts[index..].iter().take_while(|&&start| start <= first + span).count()
        };
        self.starts.iter().enumerate().map(within).max().unwrap_or(0)
    }

    fn answer(&self, key: &SourceKey) -> Loaded {
        let id = String::from_utf8_lossy(key.parts().next().unwrap_or_default());
        if self.unreadable.contains(&*id) {
            return Loaded::Failed("the row is too large".into());
        }
        self.rows.get(&*id).cloned().map_or(Loaded::Absent, Loaded::Found)
    }
}

#[derive(Clone, Default)]
pub struct Scripted(pub Arc<Mutex<Script>>);

impl Scripted {
    async fn run(&self, delay: Duration, fault: Option<Fault>) -> Result<(), LoadError> {
        let _running = Running::begin(self);
        if !delay.is_zero() {
            sleep(delay).await;
        }
        match fault {
            None => Ok(()),
            Some(Fault::Error) => Err(LoadError::unreachable("connection refused")),
            Some(Fault::IncompleteListing) => Err(LoadError::incomplete_listing("rows come with time")),
            Some(Fault::Hang) => pending().await,
            Some(Fault::Panic) => panic!("the script calls for a panic"),
        }
    }
}

#[async_trait]
impl Loader for Scripted {
    fn batch_limit(&self) -> usize {
        self.0.lock().batch
    }

    async fn load(&self, keys: &[SourceKey], _timeout: Duration) -> Result<Vec<Loaded>, LoadError> {
        let (outcome, delay, fault) = {
            let mut script = self.0.lock();
            if script.connections.is_some_and(|most| script.running >= most) {
                script.refused_connections += 1;
                return Err(LoadError::too_many_connections("too many connections"));
            }
            let names: Vec<_> =
                keys.iter().map(|key| String::from_utf8_lossy(key.as_bytes()).into_owned()).collect();
            let hangs = script.hanging_prefix.is_some_and(|prefix| names[0].starts_with(prefix));
            let error = script.refusal.as_ref().and_then(|refusal| refusal(&names));
            let of_keys =
                script.delay_of_key.as_mut().map(|delay| names.iter().map(|name| delay(name)).sum());
            script.queries.push(Query { at: Instant::now(), keys: names });
            let answered = keys.iter().skip(usize::from(script.omits_an_answer));
            let outcome = error.map_or_else(|| Ok(answered.map(|key| script.answer(key)).collect()), Err);
            let delay =
                script.delay + script.delay_for_each_key * keys.len() as u32 + of_keys.unwrap_or_default();
            (outcome, delay, if hangs { Some(Fault::Hang) } else { script.fault })
        };
        self.run(delay, fault).await.and(outcome)
    }

    fn lists(&self, _listing: Listing) -> bool {
        true
    }

    async fn list(&self, _listing: Listing, sink: KeySink<'_>) -> Result<(), LoadError> {
        let (ids, delay, fault) = {
            let mut script = self.0.lock();
            script.scans += 1;
            (script.rows.keys().cloned().collect::<Vec<_>>(), script.scan_delay, script.scan_fault)
        };
        self.run(delay, fault).await?;
        // A pattern with pages gets the first.
        let _ = ids.iter().try_for_each(|id| sink(&[id.as_bytes(), b"1"]));
        Ok(())
    }

    async fn count(&self) -> Result<Option<u64>, LoadError> {
        let fault = self.0.lock().count_fault;
        self.run(Duration::ZERO, fault).await?;
        let script = self.0.lock();
        Ok(script.claimed_count.or(Some(script.rows.len() as u64)))
    }
}

/// Counts as running until the loader returns or is dropped.
struct Running<'a>(&'a Scripted);

impl<'a> Running<'a> {
    fn begin(origin: &'a Scripted) -> Self {
        let mut script = origin.0.lock();
        script.starts.push(Instant::now());
        script.running += 1;
        script.most_running = script.most_running.max(script.running);
        Self(origin)
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.0.lock().running -= 1;
    }
}
