//! One look at a running server.

use std::time::Instant;

use super::expiries;
use super::history::{Held, Point, Present};
use super::hot_keys::Leaders;
use super::memory::Surveyor;
use super::sources::{Meters, rise};
use super::words;
use crate::state::server::Server;

/// While clients hold less, none of them is worth naming.
const LEAST_BUFFERS: u64 = 1 << 20;

/// What one look leaves for the next.
#[derive(Default)]
pub(super) struct Watch {
    looked: Option<Instant>,
    /// Commands, writes, hits, misses and evictions.
    counts: [u64; 5],
    surveyor: Surveyor,
    leaders: Leaders,
    meters: Meters,
}

impl Watch {
    pub fn look(&mut self, server: &Server) -> (Point, Present) {
        let store = server.shield.store();
        let now = server.shield.now();
        let seconds = self.looked.replace(Instant::now()).map_or(1.0, |last| last.elapsed().as_secs_f32());
        let totals = server.clients.totals();
        let stats = store.lock_all(now).stats();
        let counts = [totals.commands, totals.writes, stats.hits, stats.misses, stats.evicted];
        let before = std::mem::replace(&mut self.counts, counts);
        let [commands, writes, hits, misses, evictions] =
            std::array::from_fn(|at| rise(counts[at], before[at]));

        self.leaders.update(&server.doctor.sampler, seconds);
        let hot_keys = self.leaders.describe(store, now, &mut self.surveyor);
        let (shares, big_keys) = self.surveyor.look(store, now);
        let held = Held::of(store.budget());
        let (expiries, wave) = expiries::look(store, now);
        let wave = wave.map(Box::new);
        let mut point = Point {
            at: now,
            seconds,
            commands,
            writes,
            hits,
            misses,
            evictions,
            held,
            shares,
            wave,
            ..Point::default()
        };
        let sources = self.meters.read(&server.shield, &mut point);
        let greediest = if held.clients >= LEAST_BUFFERS { greediest(server) } else { None };
        (point, Present { sources, hot_keys, big_keys, expiries, greediest })
    }
}

/// In the words of CLIENT LIST.
fn greediest(server: &Server) -> Option<(String, u64)> {
    let client = server.clients.list().into_iter().max_by_key(|client| client.buffered())?;
    let name = words::key(client.profile.lock().name.as_bytes());
    let name = if name.is_empty() { name } else { format!(" name={name}") };
    Some((format!("id={} addr={}{name}", client.id, client.addresses.peer), client.buffered() as u64))
}
