//! Playing a schedule at its own pace.

use std::iter;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Error, Result, ensure};
use tidewall_testkit::{Client, Database, Node, Reply, Session};

use super::shop::{PROBED_PRODUCTS, READS_A_SECOND, Schedule, Shop, WRITES_A_SECOND};
use crate::server::TIMEOUT;
use crate::usage::family_cpu_time;

/// So many that waiting for a miss does not hold back the next read.
const READERS: usize = 16;
const PROBES_A_SECOND: usize = 40;
const MIN_POLL_PAUSE: Duration = Duration::from_micros(200);

#[derive(Clone, Copy)]
pub enum Cache<'a> {
    /// There are only writes.
    None,
    Following(&'a Node),
    /// The writer empties the source after each write.
    Flushed(&'a Node),
    /// The writer deletes exactly the pages that each write changed.
    Oracle(&'a Node),
}

pub struct Played {
    pub took: Duration,
    pub database_cpu: Duration,
}

pub struct Player<'a> {
    pub database: &'a Database,
    pub shop: &'a Shop,
    /// Makes each note new.
    pub notes: AtomicUsize,
}

pub fn key(page: usize) -> String {
    format!("page:{page}")
}

fn wait_for_turn(index: usize, per_second: usize, start: Instant) {
    let due = start + Duration::from_secs(index as u64) / per_second as u32;
    sleep(due.saturating_duration_since(Instant::now()));
}

impl Player<'_> {
    pub fn play(&self, schedule: &Schedule, cache: Cache) -> Result<Played> {
        let clients = match cache {
            Cache::None => Vec::new(),
            Cache::Following(node) | Cache::Flushed(node) | Cache::Oracle(node) => {
                Vec::from_iter((0..READERS).map(|_| node.client()))
            }
        };
        let session = self.connect()?;
        let next = &AtomicUsize::new(0);
        let cpu_before = family_cpu_time(self.database.pid())?;
        let start = Instant::now();
        thread::scope(|scope| {
            let spawn = |client| scope.spawn(move || read(client, &schedule.reads, next, start));
            let readers = Vec::from_iter(clients.into_iter().map(spawn));
            self.write(session, schedule, cache, start)?;
            readers.into_iter().try_for_each(|reader| reader.join().expect("the server answers every reader"))
        })?;
        Ok(Played { took: start.elapsed(), database_cpu: family_cpu_time(self.database.pid())? - cpu_before })
    }

    /// Renames products, and gives the time from each commit until a page that was cached shows the new name.
    pub fn probe(&self, node: &Node, seconds: usize) -> Result<Vec<Duration>> {
        let mut session = self.connect()?;
        let mut client = node.client();
        let mut times = Vec::new();
        let start = Instant::now();
        for index in 0..seconds * PROBES_A_SECOND {
            wait_for_turn(index, PROBES_A_SECOND, start);
            let product = index % PROBED_PRODUCTS;
            let key = key(self.shop.page_with(product));
            client.call(["GET", &key]);
            let note = self.new_note();
            session
                .try_sql(&format!("UPDATE products SET note = '{note}' WHERE id = {product}"))
                .map_err(Error::msg)?;
            let committed = Instant::now();
            while !client.call(["GET", &key]).text().contains(&note) {
                ensure!(committed.elapsed() < TIMEOUT, "{key} is still old after {TIMEOUT:?}");
                // Without backing off, polling would prolong the stall that it measures.
                sleep(MIN_POLL_PAUSE.max(committed.elapsed() / 10));
            }
            times.push(committed.elapsed());
        }
        Ok(times)
    }

    fn write(&self, mut session: Session, schedule: &Schedule, cache: Cache, start: Instant) -> Result<()> {
        let mut invalidator = match cache {
            Cache::Flushed(node) | Cache::Oracle(node) => Some(node.client()),
            Cache::None | Cache::Following(_) => None,
        };
        for (index, &write) in schedule.writes.iter().enumerate() {
            wait_for_turn(index, WRITES_A_SECOND, start);
            session.try_sql(&self.shop.statement(write, &self.new_note())).map_err(Error::msg)?;
            let Some(client) = &mut invalidator else { continue };
            let reply = if let Cache::Oracle(_) = cache {
                client.call(iter::once("DEL".into()).chain(self.shop.pages_changed_by(write).map(key)))
            } else {
                client.call(["TW.INVALIDATE", "page"])
            };
            ensure!(!matches!(reply, Reply::Error(_)), "an invalidation gave {reply:?}");
        }
        Ok(())
    }

    fn connect(&self) -> Result<Session> {
        Session::connect(&self.database.url()).map_err(Error::msg)
    }

    fn new_note(&self) -> String {
        format!("<{}>", self.notes.fetch_add(1, Relaxed))
    }
}

/// Takes the next read of the common schedule whenever it is free.
fn read(mut client: Client, pages: &[usize], next: &AtomicUsize, start: Instant) -> Result<()> {
    loop {
        let index = next.fetch_add(1, Relaxed);
        let Some(&page) = pages.get(index) else { return Ok(()) };
        wait_for_turn(index, READS_A_SECOND, start);
        let reply = client.call(["GET", &key(page)]);
        ensure!(matches!(reply, Reply::Bulk(_)), "page {page} gave {reply:?}");
    }
}
