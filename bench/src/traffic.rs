//! One kind of request to one server, as fast as it answers or at a fixed rate. Every reply is checked.

use std::collections::VecDeque;
use std::thread::yield_now;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::connection::RawConnection;
use crate::keys::Numbers;
use crate::load::{READERS, VALUE};
use crate::server::{Server, TIMEOUT};
use crate::template::{Operation, PipelineTemplate};

const FILL_DEPTH: usize = 50;

#[derive(Clone, Copy)]
pub struct TrafficSpec {
    pub operation: Operation,
    pub depth: usize,
    pub value_len: usize,
    pub connections: usize,
}

pub struct Traffic<'a> {
    pub server: &'a Server,
    depth: usize,
    connections: Vec<RawConnection>,
    template: PipelineTemplate,
    numbers: Numbers,
}

impl TrafficSpec {
    pub const fn new(operation: Operation, depth: usize) -> Self {
        Self { operation, depth, value_len: VALUE.len(), connections: READERS }
    }
}

/// Does the operation once on each of the first keys.
pub fn run_once_per_key(server: &Server, operation: Operation, value_len: usize, keys: u64) -> Result<()> {
    let spec = TrafficSpec { value_len, ..TrafficSpec::new(operation, FILL_DEPTH) };
    let done = Traffic::new(server, spec, Box::new(0..keys))?.saturate(Duration::MAX)?;
    ensure!(done == keys, "{keys} keys do not make whole pipelines");
    Ok(())
}

impl<'a> Traffic<'a> {
    pub fn new(server: &'a Server, spec: TrafficSpec, numbers: Numbers) -> Result<Self> {
        let connections =
            (0..spec.connections).map(|_| RawConnection::connect(server)).collect::<Result<_>>()?;
        let template = PipelineTemplate::new(server.protocol, spec.operation, spec.value_len, spec.depth);
        Ok(Self { server, depth: spec.depth, connections, template, numbers })
    }

    /// Keeps a pipeline under way on each connection until time or keys run out. Gives the operations done.
    pub fn saturate(&mut self, length: Duration) -> Result<u64> {
        let started = Instant::now();
        let keys = self.template.keys();
        let mut asked = vec![Vec::with_capacity(keys); self.connections.len()];
        let mut sent = 0;
        let mut answered = 0;
        loop {
            let is_in_time = started.elapsed() < length;
            for (connection, asked) in self.connections.iter_mut().zip(&mut asked) {
                if asked.len() == keys {
                    connection.expect(self.template.replies(asked))?;
                    answered += 1;
                }
                asked.clear();
                asked.extend(self.numbers.by_ref().take(if is_in_time { keys } else { 0 }));
                if asked.len() == keys {
                    connection.send(self.template.requests(asked))?;
                    sent += 1;
                }
            }
            if answered == sent {
                return Ok(answered * self.depth as u64);
            }
        }
    }

    /// Sends `rate` operations a second in evenly spaced pipelines, whether or not earlier ones have been
    /// answered. Gives the time from when each pipeline was due to be sent to its last reply.
    pub fn send_at_rate(&mut self, rate: f64, length: Duration) -> Result<Vec<Duration>> {
        let gap = Duration::from_secs_f64(self.depth as f64 / rate);
        let connection_count = self.connections.len();
        let count = length.div_duration_f64(gap) as usize;
        let keys = self.template.keys();
        let numbers = Vec::from_iter(self.numbers.by_ref().take(count * keys));
        let asked = Vec::from_iter(numbers.chunks(keys));
        // Pipelines go round-robin, so the next one on the same connection is `connection_count` later.
        let mut oldest_of_each = VecDeque::new();
        let mut under_way = vec![0_usize; connection_count];
        let mut latencies = Vec::with_capacity(count);
        let mut next = 0;
        let started = Instant::now();
        while latencies.len() < count {
            let now = started.elapsed();
            ensure!(now < length + TIMEOUT, "the server fell {TIMEOUT:?} behind");
            if next < count && now >= gap * next as u32 {
                self.connections[next % connection_count].send(self.template.requests(asked[next]))?;
                under_way[next % connection_count] += 1;
                if under_way[next % connection_count] == 1 {
                    oldest_of_each.push_back(next);
                }
                next += 1;
            }
            let Some(oldest) = oldest_of_each.pop_front() else { continue };
            if self.connections[oldest % connection_count].try_expect(self.template.replies(asked[oldest]))? {
                latencies.push(started.elapsed() - gap * oldest as u32);
                under_way[oldest % connection_count] -= 1;
                if under_way[oldest % connection_count] > 0 {
                    oldest_of_each.push_back(oldest + connection_count);
                }
            } else {
                oldest_of_each.push_back(oldest);
                yield_now();
            }
        }
        Ok(latencies)
    }
}
