//! What others send to a client that it did not ask for just now: messages, invalidations, MONITOR's lines.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::Waker;

use bytes::Bytes;
use parking_lot::Mutex;
use tidewall_resp::Output;
use tidewall_store::{Budget, Charge, Purpose};

/// A client that falls this far behind is closed. Under a memory limit it is an eighth of that, if less.
const MOST_BYTES: std::ops::RangeInclusive<usize> = 4 << 20..=32 << 20;
const OVERHEAD: usize = 64;

pub(crate) struct Inbox {
    has_pushes: AtomicBool,
    held: Mutex<Held>,
    budget: Arc<Budget>,
}

struct Held {
    frames: Vec<Bytes>,
    charge: Charge,
    reader: Option<Waker>,
}

impl Inbox {
    pub(crate) fn new(budget: &Arc<Budget>) -> Self {
        let held = Held { frames: Vec::new(), charge: budget.charge(Purpose::Clients, 0), reader: None };
        Self { has_pushes: AtomicBool::new(false), held: Mutex::new(held), budget: Arc::clone(budget) }
    }

    /// Says whether there was room.
    pub(crate) fn push(&self, frame: Bytes) -> bool {
        let most = self.budget.limit().map_or(usize::MAX, |limit| limit / 8);
        let mut held = self.held.lock();
        if held.charge.bytes() > most.clamp(*MOST_BYTES.start(), *MOST_BYTES.end()) {
            return false;
        }
        let bytes = held.charge.bytes() + frame.len() + OVERHEAD;
        held.charge.set(bytes);
        held.frames.push(frame);
        if !self.has_pushes.swap(true, Release)
            && let Some(reader) = &held.reader
        {
            reader.wake_by_ref();
        }
        true
    }

    pub(crate) fn wake_reader(&self) {
        if let Some(reader) = &self.held.lock().reader {
            reader.wake_by_ref();
        }
    }

    pub(crate) fn set_reader(&self, reader: Waker) {
        self.held.lock().reader = Some(reader);
    }

    #[inline(always)]
    pub(crate) fn has_pushes(&self) -> bool {
        self.has_pushes.load(Acquire)
    }

    pub(crate) fn bytes(&self) -> usize {
        self.held.lock().charge.bytes()
    }

    /// Moves what has come to `out`, which must be between two replies.
    #[inline(always)]
    pub(crate) fn deliver(&self, out: &mut Output) {
        if self.has_pushes() {
            let mut held = self.held.lock();
            self.has_pushes.store(false, Release);
            held.charge.set(0);
            for frame in &std::mem::take(&mut held.frames) {
                out.raw(frame);
            }
        }
    }
}
