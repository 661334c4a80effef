//! A table of names that a test can change, break and ask for its queries.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tidewall_shield::internal::Clock;
use tidewall_shield::{Cache, CacheBuilder, CacheBuilders, CacheGroup, Served};
use tokio::time::sleep;

pub const QUERY_MS: u64 = 10;

pub type Names = Cache<u64, String>;

#[derive(Clone, Default)]
pub struct Table(Arc<Mutex<State>>);

#[derive(Default)]
pub struct State {
    pub rows: BTreeMap<u64, String>,
    pub queries: Vec<Vec<u64>>,
    pub is_down: bool,
    running: usize,
    pub peak: usize,
}

impl Table {
    /// Row 0 is `n0`, and so on.
    pub fn of(rows: u64) -> Self {
        let table = Self::default();
        table.state().rows = (0..rows).map(|id| (id, format!("n{id}"))).collect();
        table
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    pub fn set(&self, id: u64, name: &str) {
        self.state().rows.insert(id, name.into());
    }

    /// It reads the rows at its start, as a database does.
    pub async fn select(self, ids: Vec<u64>) -> Result<Vec<(u64, String)>, std::io::Error> {
        let rows = {
            let mut state = self.state();
            state.queries.push(ids.clone());
            state.running += 1;
            state.peak = state.peak.max(state.running);
            ids.iter().rev().filter_map(|id| Some((*id, state.rows.get(id)?.clone()))).collect()
        };
        pass(QUERY_MS).await;
        let mut state = self.state();
        state.running -= 1;
        if state.is_down { Err(std::io::Error::other("the table is on fire")) } else { Ok(rows) }
    }

    pub fn single(&self, name: &str) -> CacheBuilder<u64, String> {
        let table = self.clone();
        Cache::builder(name, &format!("{name}:{{id}}")).jitter(0.0).load(move |id| {
            let rows = table.clone().select(vec![id]);
            async { rows.await.map(|mut rows| rows.pop().map(|(_, name)| name)) }
        })
    }

    pub fn batched(&self, most_keys: usize) -> CacheBuilder<u64, String> {
        let table = self.clone();
        Cache::builder("name", "name:{id}").load_batch(most_keys, move |ids| table.clone().select(ids))
    }
}

/// A group whose deadlines follow the paused time.
pub fn group() -> CacheGroup {
    CacheGroup::new().clock(Clock::following_tokio())
}

pub fn start<B: CacheBuilders>(builders: B) -> B::Caches {
    group().start(builders).unwrap()
}

/// The name, or `-` for none, and how it was served.
pub async fn look(names: &Names, id: u64) -> (String, Served) {
    let answer = names.lookup(&id).await.unwrap();
    (answer.value.unwrap_or("-".into()), answer.served)
}

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub async fn pass(millis: u64) {
    sleep(ms(millis)).await;
}
