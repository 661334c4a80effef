//! Counts for each command and each kind of error.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use thread_local::ThreadLocal;
use tidewall_doctor::WATCHED_CODES;
use tidewall_spec::{Catalogue, MOST_COMMANDS, Spec};

use super::histogram::{Histogram, Recorded};

/// Scripts can make up error codes without end.
const MOST_CODES: usize = 128;
const LONGEST_TEXT: usize = 1024;

#[derive(Default)]
pub(crate) struct Tally {
    /// Threads count apart, so that a popular command's counter is no point of contention. A stripe is large and
    /// threads come and go, so a new thread takes over that of one which has ended.
    stripes: ThreadLocal<Box<Stripe>>,
    errors: Mutex<Errors>,
}

struct Stripe {
    counters: [Counters; MOST_COMMANDS],
    histograms: [OnceLock<Box<Recorded>>; MOST_COMMANDS],
}

#[derive(Default)]
struct Counters {
    calls: AtomicU64,
    nanos: AtomicU64,
    refusals: AtomicU64,
    failures: AtomicU64,
}

/// One command's counts, over all threads.
#[derive(Default, PartialEq, Eq)]
pub(crate) struct Counts {
    pub calls: u64,
    pub nanos: u64,
    /// Errors from before its handler.
    pub refusals: u64,
    pub failures: u64,
}

#[derive(Clone, Default)]
pub(crate) struct Errors {
    pub by_code: BTreeMap<String, u64>,
    /// The latest text of each code that the doctor watches. Others may quote a client's value.
    pub last_texts: BTreeMap<&'static str, String>,
    pub total: u64,
}

impl Stripe {
    #[cold]
    fn boxed() -> Box<Self> {
        let counters = std::array::from_fn(|_| Counters::default());
        Box::new(Self { counters, histograms: [const { OnceLock::new() }; MOST_COMMANDS] })
    }
}

impl Tally {
    #[inline(always)]
    pub(crate) fn count_calls(&self, spec: &Spec, calls: u64) {
        self.counters(spec).calls.fetch_add(calls, Relaxed);
    }

    pub(crate) fn count_time(&self, spec: &Spec, took: Duration) {
        self.counters(spec).nanos.fetch_add(took.as_nanos() as u64, Relaxed);
    }

    /// `took` is the time of one call, which stands for `calls` of them.
    pub(crate) fn add_to_histogram(&self, spec: &Spec, took: Duration, calls: u32) {
        self.stripe().histograms[spec.index].get_or_init(Box::default).add(took, calls);
    }

    /// Gives nothing for a command that has not been timed.
    pub(crate) fn histogram(&self, spec: &Spec) -> Option<Histogram> {
        let parts = self.stripes().filter_map(|stripe| stripe.histograms[spec.index].get());
        Some(Histogram::sum(parts.map(Box::as_ref))).filter(|histogram| histogram.calls() > 0)
    }

    /// For a command that was refused before its handler, or is unknown.
    #[cold]
    pub(crate) fn count_refusal(&self, spec: Option<&Spec>, error: &str) {
        if let Some(spec) = spec {
            self.counters(spec).refusals.fetch_add(1, Relaxed);
        }
        self.count_error(error);
    }

    #[cold]
    pub(crate) fn count_failure(&self, spec: Option<&Spec>, error: &str) {
        if let Some(spec) = spec {
            self.counters(spec).failures.fetch_add(1, Relaxed);
        }
        self.count_error(error);
    }

    /// For a script that ends with an error which has been counted already.
    #[cold]
    pub(crate) fn count_failed_call(&self, spec: &Spec) {
        self.counters(spec).failures.fetch_add(1, Relaxed);
    }

    fn count_error(&self, error: &str) {
        let is_code = |word: &&str| word.len() <= 32 && word.bytes().all(|byte| byte.is_ascii_alphanumeric());
        let code = error.split(' ').next().filter(is_code).unwrap_or("ERR");
        let mut errors = self.errors.lock();
        errors.total += 1;
        let watched = WATCHED_CODES.into_iter().find(|&watched| watched == code);
        if let Some(code) = watched {
            error[..error.floor_char_boundary(LONGEST_TEXT)]
                .clone_into(errors.last_texts.entry(code).or_default());
        }
        if watched.is_some() || errors.by_code.len() < MOST_CODES || errors.by_code.contains_key(code) {
            *errors.by_code.entry(code.into()).or_default() += 1;
        }
    }

    /// The name and counts of each command that has been used.
    pub(crate) fn commands(&self, catalogue: &Catalogue) -> Vec<(&'static str, Counts)> {
        let all = catalogue.with_learned().into_iter().map(|spec| (spec.name, self.counts(spec)));
        all.filter(|(_, counts)| *counts != Counts::default()).collect()
    }

    fn counts(&self, spec: &Spec) -> Counts {
        let mut counts = Counts::default();
        for stripe in self.stripes() {
            let counters = &stripe.counters[spec.index];
            counts.calls += counters.calls.load(Relaxed);
            counts.nanos += counters.nanos.load(Relaxed);
            counts.refusals += counters.refusals.load(Relaxed);
            counts.failures += counters.failures.load(Relaxed);
        }
        counts
    }

    pub(crate) fn errors(&self) -> Errors {
        self.errors.lock().clone()
    }

    pub(crate) fn reset(&self) {
        for counters in self.stripes().flat_map(|stripe| &stripe.counters) {
            for counter in [&counters.calls, &counters.nanos, &counters.refusals, &counters.failures] {
                counter.store(0, Relaxed);
            }
        }
        for recorded in self.stripes().flat_map(|stripe| &stripe.histograms).filter_map(OnceLock::get) {
            recorded.reset();
        }
        *self.errors.lock() = Errors::default();
    }

    fn stripes(&self) -> impl Iterator<Item = &Stripe> {
        self.stripes.iter().map(Box::as_ref)
    }

    #[inline(always)]
    fn counters(&self, spec: &Spec) -> &Counters {
        &self.stripe().counters[spec.index]
    }

    #[inline(always)]
    fn stripe(&self) -> &Stripe {
        self.stripes.get_or(Stripe::boxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_that_follow_each_other_share_a_stripe() {
        let tally = Tally::default();
        let count = || tally.stripe().counters[0].calls.fetch_add(1, Relaxed);
        for _ in 0..200 {
            std::thread::scope(|scope| scope.spawn(count).join().unwrap());
        }
        assert_eq!(tally.stripes().map(|stripe| stripe.counters[0].calls.load(Relaxed)).sum::<u64>(), 200);
        // Other tests' threads hold some of the numbers meanwhile.
        assert!(tally.stripes().count() < 32);
    }
}
