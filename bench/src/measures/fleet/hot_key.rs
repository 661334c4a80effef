//! How many queries it takes to renew a key that every node is being asked for.

use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tidewall_testkit::{Client, HttpOrigin, Reply, Response};

use super::Fleet;
use crate::load::VALUE;
use crate::verdict::Verdict;

const TTL: Duration = Duration::from_secs(1);
const QUERY_TIME: Duration = Duration::from_millis(50);
const READING: Duration = Duration::from_secs(6);
const READERS: usize = 60;
/// Each source's name, and whether it refreshes ahead.
const SOURCES: [(&str, bool); 2] = [("expiry", false), ("refresh", true)];

/// An origin that notes when each query came.
pub struct HotOrigin {
    http: HttpOrigin,
    queries: Receiver<Instant>,
}

impl HotOrigin {
    pub fn start() -> Self {
        let (note, queries) = mpsc::channel();
        let http = HttpOrigin::start(move |_| {
            // Nobody listens once the measure is over.
            let _ = note.send(Instant::now());
            Response::ok(VALUE).after(QUERY_TIME)
        });
        Self { http, queries }
    }

    pub fn config(&self) -> String {
        let source = |(name, refreshes)| {
            format!(
                "[sources.{name}]\nkey = '{name}:{{id}}'\norigin = 'hot'\npath = '/{{id}}'\n\
                 ttl = '{TTL:?}'\nrefresh-ahead = {refreshes}\n"
            )
        };
        format!("\n[origins.hot]\nurl = '{}'\n{}", self.http.url(), SOURCES.map(source).concat())
    }
}

pub(super) fn measure(fleet: &Fleet, origin: &HotOrigin) -> Result<Vec<Verdict>> {
    let nodes = fleet.nodes.iter().cycle().take(READERS);
    let mut readers = Vec::from_iter(nodes.map(|node| Client::connect(node.address.port())));
    let mut verdicts = Vec::new();
    for (name, _) in SOURCES {
        let key = format!("{name}:1");
        let started = Instant::now();
        let mut reads = 0;
        origin.queries.try_iter().for_each(drop);
        while started.elapsed() < READING {
            for reader in &mut readers {
                reader.send(["GET", &key]);
            }
            for reply in readers.iter_mut().map(Client::read) {
                ensure!(reply == Reply::bulk(VALUE), "a wrong reply: {reply:?}");
            }
            reads += READERS;
        }
        // With the default jitter, one renewal is at least two thirds of the TTL after another.
        let queries = Vec::from_iter(origin.queries.try_iter());
        let renewals = Vec::from_iter(queries.chunk_by(|a, b| *b - *a < TTL / 2).map(<[_]>::len));
        ensure!(renewals.len() >= 4, "the hot key was loaded only {} times", renewals.len());
        println!(
            "  hot key, by {name:<7}  {reads} reads, {} renewals, {} queries",
            renewals.len(),
            queries.len()
        );
        let max = renewals.into_iter().max().unwrap_or_default();
        let what = format!("a fleet of {}, queries for one {name}", fleet.nodes.len());
        verdicts.push(Verdict::at_most(1.0, max as f64, what));
    }
    Ok(verdicts)
}
