//! Sending a trace through a server, which stores each key that misses.

use std::num::NonZeroUsize;

use anyhow::{Context, Result};
use redis::{cmd, pipe};

use crate::lab::Lab;
use crate::server::Server;
use crate::verdict::median;

/// What the server holds besides values.
const OVERHEAD: usize = 2 << 20;
const KEYS_A_CALL: usize = 8;
const KEYS_A_PIPELINE: usize = 1024;
/// Stores each miss before the next read, which pipelined commands cannot. Gives the hits.
const READ_OR_STORE: &str = "
    local hits, filler = 0, ('v'):rep(ARGV[1])
    for at = 1, #KEYS do
        if redis.call('get', KEYS[at]) then hits = hits + 1 else redis.call('set', KEYS[at], filler) end
    end
    return hits";

pub struct Replay<'a> {
    reads: &'a [&'a [u8]],
    value_len: usize,
    /// It has room for about a tenth of the keys.
    limit: usize,
}

impl<'a> Replay<'a> {
    pub fn of(reads: &'a [&'a [u8]], keys: usize) -> Self {
        // Values are large enough for them, and not the overhead, to decide how many keys fit.
        let value_len = if keys > 150_000 { 1000 } else { 8000 };
        Self { reads, value_len, limit: keys / 10 * value_len + OVERHEAD }
    }

    /// A server with `scale` times the usual limit.
    pub fn server(&self, lab: &Lab, scale: f64) -> Result<Server> {
        let limit = (self.limit as f64 * scale) as usize;
        lab.tidewall(&format!("[server]\nmaxmemory = '{limit}'\nmaxmemory-policy = 'allkeys-adaptive'"))
    }

    /// Gives the misses, and how many keys the server typically held in the second half.
    pub fn send(&self, server: &Server) -> Result<(usize, NonZeroUsize)> {
        let connection = &mut server.connect()?;
        let script: String = cmd("SCRIPT").arg("LOAD").arg(READ_OR_STORE).query(connection)?;
        let mut hits = 0;
        let mut sizes = Vec::new();
        for reads in self.reads.chunks(KEYS_A_PIPELINE) {
            let mut calls = pipe();
            for reads in reads.chunks(KEYS_A_CALL) {
                calls.cmd("EVALSHA").arg(&script).arg(reads.len()).arg(reads).arg(self.value_len);
            }
            hits += calls.query::<Vec<usize>>(connection)?.iter().sum::<usize>();
            sizes.push(cmd("DBSIZE").query::<f64>(connection)?);
        }
        let held = median(sizes.split_off(sizes.len() / 2)) as usize;
        Ok((self.reads.len() - hits, NonZeroUsize::new(held).context("the server held no keys")?))
    }
}
