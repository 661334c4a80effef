//! Loads that keep a server busy from one core.
//!
//! A client library spends more on a reply than the server does. Here every reply is known beforehand, so
//! checking it is one comparison of bytes.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use redis::{Cmd, cmd};

use crate::connection::RawConnection;
use crate::server::Server;

pub const MILLION: u64 = 1_000_000;
pub const KEY_PREFIX: &str = "item:";
/// Every id has eleven digits, so every key has sixteen bytes.
pub const FIRST_ID: u64 = 10_000_000_000;
pub const VALUE: &[u8] = &[b'v'; 64];

/// Small enough that the PING behind a batch measures a stall, and not the batch.
const FILL_BATCH: usize = 100;
pub const READERS: usize = 50;

pub fn key(number: u64) -> String {
    format!("{KEY_PREFIX}{}", FIRST_ID + number)
}

/// Sets each key, with further options of SET. Gives the longest wait for the PING that ends each batch.
pub fn fill(server: &Server, numbers: Range<u64>, options: &[&str]) -> Result<Duration> {
    let mut connection = RawConnection::connect(server)?;
    let mut worst = Duration::ZERO;
    let mut set = Cmd::new();
    let mut batch = Vec::new();
    for first in numbers.clone().step_by(FILL_BATCH) {
        let count = FILL_BATCH.min((numbers.end - first) as usize);
        batch.clear();
        for number in (first..).take(count) {
            set.clear();
            set.arg("SET").arg(key(number)).arg(VALUE).arg(options).write_packed_command(&mut batch);
        }
        cmd("PING").write_packed_command(&mut batch);
        let replies = "+OK\r\n".repeat(count) + "+PONG\r\n";
        let sent = Instant::now();
        connection.send(&batch)?;
        connection.expect(replies.as_bytes())?;
        worst = worst.max(sent.elapsed());
    }
    Ok(worst)
}

/// GETs that are encoded before any clock starts. Each must find [`VALUE`].
pub struct Gets {
    requests: Vec<u8>,
    request_len: usize,
}

impl Gets {
    pub fn of(numbers: impl Iterator<Item = u64>) -> Self {
        let request = |number| cmd("GET").arg(key(number)).get_packed_command();
        Self { requests: numbers.flat_map(request).collect(), request_len: request(0).len() }
    }

    /// Sends them all once, keeping a pipeline of `depth` under way on each of many connections.
    pub fn send_all(&self, server: &Server, depth: usize) -> Result<()> {
        self.send(&mut Readers::connect(server)?, depth, 0..self.requests.len() / self.request_len)
    }

    /// Sends those at these places, whose number must be a multiple of `depth`.
    pub fn send(&self, readers: &mut Readers, depth: usize, indices: Range<usize>) -> Result<()> {
        assert!(indices.len().is_multiple_of(depth));
        let replies = [format!("${}\r\n", VALUE.len()).as_bytes(), VALUE, b"\r\n"].concat().repeat(depth);
        let requests = &self.requests[indices.start * self.request_len..indices.end * self.request_len];
        let batches: Vec<_> =
            requests.chunks(depth * self.request_len).map(|batch| (batch, &replies)).collect();
        readers.exchange(&batches)
    }
}

/// The connections that share a load.
pub struct Readers(Vec<RawConnection>);

impl Readers {
    pub fn connect(server: &Server) -> Result<Self> {
        (0..READERS).map(|_| RawConnection::connect(server)).collect::<Result<_>>().map(Self)
    }

    /// Sends each batch of requests on the next connection in turn, and checks its replies.
    pub fn exchange(&mut self, batches: &[(impl AsRef<[u8]>, impl AsRef<[u8]>)]) -> Result<()> {
        for index in 0..batches.len() + READERS {
            let connection = &mut self.0[index % READERS];
            if let Some((_, replies)) = index.checked_sub(READERS).map(|earlier| &batches[earlier]) {
                connection.expect(replies.as_ref())?;
            }
            if let Some((requests, _)) = batches.get(index) {
                connection.send(requests.as_ref())?;
            }
        }
        Ok(())
    }
}
