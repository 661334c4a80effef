//! Counts for each command and each kind of error.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use parking_lot::Mutex;

use crate::commands::report::{Figure, Figures, figures};
use crate::commands::table;
use crate::exec::command::Command;

/// Threads count apart, so that a popular command's counter is no point of contention.
const STRIPES: usize = 64;
/// Several times the number of commands.
const SLOTS: usize = 1024;
/// Scripts can make up error codes without end.
const MOST_CODES: usize = 128;

pub(crate) struct Tally {
    stripes: [OnceLock<Box<[Slot; SLOTS]>>; STRIPES],
    errors: Mutex<(BTreeMap<String, u64>, u64)>,
}

#[derive(Default)]
struct Slot {
    /// The address of the command's row, or 0.
    command: AtomicUsize,
    /// Calls, nanoseconds, refusals and failures.
    counts: [AtomicU64; 4],
}

impl Default for Tally {
    fn default() -> Self {
        Self { stripes: [const { OnceLock::new() }; STRIPES], errors: Mutex::default() }
    }
}

#[inline(always)]
fn address(command: &Command) -> usize {
    std::ptr::from_ref(command).addr()
}

impl Tally {
    #[inline(always)]
    pub(crate) fn count_calls(&self, command: &Command, calls: u64) {
        self.slot(command).counts[0].fetch_add(calls, Relaxed);
    }

    pub(super) fn count_time(&self, command: &Command, took: Duration) {
        self.slot(command).counts[1].fetch_add(took.as_nanos() as u64, Relaxed);
    }

    #[cold]
    pub(crate) fn count_error(&self, command: Option<&Command>, was_refused: bool, error: &str) {
        command.inspect(|command| {
            _ = self.slot(command).counts[if was_refused { 2 } else { 3 }].fetch_add(1, Relaxed)
        });
        let (codes, total) = &mut *self.errors.lock();
        *total += 1;
        let code = error
            .split(' ')
            .next()
            .filter(|code| code.len() <= 32 && code.bytes().all(|byte| byte.is_ascii_alphanumeric()));
        let code = code.unwrap_or("ERR");
        if codes.len() < MOST_CODES || codes.contains_key(code) {
            *codes.entry(code.into()).or_default() += 1;
        }
    }

    /// The name and figures of each command that has been used.
    pub(crate) fn commands(&self) -> Vec<(&'static str, Figures)> {
        let mut sums = BTreeMap::<usize, [u64; 4]>::new();
        for slot in self.slots() {
            let sum = sums.entry(slot.command.load(Relaxed)).or_default();
            sum.iter_mut().zip(&slot.counts).for_each(|(sum, count)| *sum += count.load(Relaxed));
        }
        let rows = table::with_subcommands();
        let used =
            rows.filter_map(|row| Some((row.name, *sums.get(&address(row)).filter(|sum| **sum != [0; 4])?)));
        let figures = |[calls, nanos, refused, failed]: [u64; 4]| {
            figures! {
                "calls" => calls,
                "usec" => nanos / 1000,
                "usec_per_call" => Figure::Ratio(nanos as f64 / 1000.0 / calls.max(1) as f64),
                "rejected_calls" => refused,
                "failed_calls" => failed,
            }
        };
        used.map(|(name, sum)| (name, figures(sum))).collect()
    }

    /// Errors by their code, and in all.
    pub(crate) fn errors(&self) -> (BTreeMap<String, u64>, u64) {
        self.errors.lock().clone()
    }

    pub(crate) fn reset(&self) {
        self.slots().flat_map(|slot| &slot.counts).for_each(|count| count.store(0, Relaxed));
        *self.errors.lock() = Default::default();
    }

    fn slots(&self) -> impl Iterator<Item = &Slot> {
        self.stripes.iter().filter_map(OnceLock::get).flat_map(|slots| slots.iter())
    }

    #[inline(always)]
    fn slot(&self, command: &Command) -> &Slot {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static STRIPE: usize = THREADS.fetch_add(1, Relaxed) % STRIPES);
        let slots = self.stripes[STRIPE.with(|stripe| *stripe)]
            .get_or_init(|| Box::new(std::array::from_fn(|_| Slot::default())));
        let (address, mut at) = (address(command), address(command) / size_of::<Command>());
        loop {
            let slot = &slots[at % SLOTS];
            let claim =
                || slot.command.compare_exchange(0, address, Relaxed, Relaxed).unwrap_or_else(|owner| owner);
            if slot.command.load(Relaxed) == address || [0, address].contains(&claim()) {
                return slot;
            }
            at += 1;
        }
    }
}
