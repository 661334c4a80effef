//! One kind of request to one server, as fast as it answers or at a fixed rate. Every reply is checked.

use std::collections::VecDeque;
use std::thread::yield_now;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::keys::Numbers;
use crate::load::{READERS, VALUE};
use crate::server::{PATIENCE, Server};
use crate::stencil::{Operation, Stencil};
use crate::wire::Wire;

const FILL_DEPTH: usize = 50;

#[derive(Clone, Copy)]
pub struct Shape {
    pub operation: Operation,
    pub depth: usize,
    pub value_len: usize,
    pub connections: usize,
}

pub struct Traffic<'a> {
    pub server: &'a Server,
    depth: usize,
    wires: Vec<Wire>,
    stencil: Stencil,
    numbers: Numbers,
}

impl Shape {
    pub const fn new(operation: Operation, depth: usize) -> Self {
        Self { operation, depth, value_len: VALUE.len(), connections: READERS }
    }
}

/// Does the operation once on each of the first keys.
pub fn visit(server: &Server, operation: Operation, value_len: usize, keys: u64) -> Result<()> {
    let shape = Shape { value_len, ..Shape::new(operation, FILL_DEPTH) };
    let done = Traffic::new(server, shape, Box::new(0..keys))?.saturate(Duration::MAX)?;
    ensure!(done == keys, "{keys} keys do not make whole pipelines");
    Ok(())
}

impl<'a> Traffic<'a> {
    pub fn new(server: &'a Server, shape: Shape, numbers: Numbers) -> Result<Self> {
        let wires = (0..shape.connections).map(|_| Wire::connect(server)).collect::<Result<_>>()?;
        let stencil = Stencil::new(server.protocol, shape.operation, shape.value_len, shape.depth);
        Ok(Self { server, depth: shape.depth, wires, stencil, numbers })
    }

    /// Keeps a pipeline under way on each connection until time or keys run out. Gives the operations done.
    pub fn saturate(&mut self, length: Duration) -> Result<u64> {
        let started = Instant::now();
        let keys = self.stencil.keys();
        let mut asked = vec![Vec::with_capacity(keys); self.wires.len()];
        let mut sent = 0;
        let mut answered = 0;
        loop {
            let is_in_time = started.elapsed() < length;
            for (wire, asked) in self.wires.iter_mut().zip(&mut asked) {
                if asked.len() == keys {
                    wire.expect(self.stencil.replies(asked))?;
                    answered += 1;
                }
                asked.clear();
                asked.extend(self.numbers.by_ref().take(if is_in_time { keys } else { 0 }));
                if asked.len() == keys {
                    wire.send(self.stencil.requests(asked))?;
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
    pub fn pace(&mut self, rate: f64, length: Duration) -> Result<Vec<Duration>> {
        let gap = Duration::from_secs_f64(self.depth as f64 / rate);
        let connections = self.wires.len();
        let count = length.div_duration_f64(gap) as usize;
        let keys = self.stencil.keys();
        let numbers = Vec::from_iter(self.numbers.by_ref().take(count * keys));
        let asked = Vec::from_iter(numbers.chunks(keys));
        // Connections take turns, so the pipeline behind one on its connection is `connections` later.
        let mut oldest_of_each = VecDeque::new();
        let mut under_way = vec![0_usize; connections];
        let mut latencies = Vec::with_capacity(count);
        let mut next = 0;
        let started = Instant::now();
        while latencies.len() < count {
            let now = started.elapsed();
            ensure!(now < length + PATIENCE, "the server fell {PATIENCE:?} behind");
            if next < count && now >= gap * next as u32 {
                self.wires[next % connections].send(self.stencil.requests(asked[next]))?;
                under_way[next % connections] += 1;
                oldest_of_each.extend((under_way[next % connections] == 1).then_some(next));
                next += 1;
            }
            let Some(oldest) = oldest_of_each.pop_front() else { continue };
            if self.wires[oldest % connections].try_expect(self.stencil.replies(asked[oldest]))? {
                latencies.push(started.elapsed() - gap * oldest as u32);
                under_way[oldest % connections] -= 1;
                oldest_of_each.extend((under_way[oldest % connections] > 0).then_some(oldest + connections));
            } else {
                oldest_of_each.push_back(oldest);
                yield_now();
            }
        }
        Ok(latencies)
    }
}
