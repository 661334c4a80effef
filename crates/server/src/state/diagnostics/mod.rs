//! What tools ask about the commands that have run.

mod histogram;
pub(crate) mod latency;
pub(crate) mod monitor;
mod rates;
pub(crate) mod slowlog;
mod tally;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tidewall_settings::Settings;
use tidewall_spec::Spec;

use self::latency::Latency;
use self::monitor::Monitors;
use self::rates::Rates;
use self::slowlog::SlowLog;
pub(crate) use self::tally::Tally;
use crate::state::clients::Client;

/// Below this threshold in microseconds, the slow log may want a short command.
const FINE_THRESHOLD: i64 = 1000;

#[derive(Default)]
pub(crate) struct Diagnostics {
    pub tally: Tally,
    pub slowlog: SlowLog,
    pub latency: Latency,
    pub monitors: Arc<Monitors>,
    pub rates: Mutex<Rates>,
    times_every_command: AtomicBool,
    keeps_histograms: AtomicBool,
}

/// A command as the slow log and MONITOR show it.
pub(crate) struct Invocation<'a> {
    pub spec: &'a Spec,
    pub args: &'a [&'a [u8]],
    pub client: &'a Client,
    pub db: usize,
    pub is_from_script: bool,
}

impl Diagnostics {
    pub(crate) fn configure(&self, settings: &Settings) {
        self.slowlog.configure(settings);
        self.latency.configure(settings);
        self.keeps_histograms.store(settings.latency_tracking, Relaxed);
        self.times_every_command
            .store((0..FINE_THRESHOLD).contains(&settings.slowlog_log_slower_than), Relaxed);
    }

    pub(crate) fn keeps_histograms(&self) -> bool {
        self.keeps_histograms.load(Relaxed)
    }

    #[inline(always)]
    pub(crate) fn times_every_command(&self) -> bool {
        self.times_every_command.load(Relaxed)
    }
}

impl Invocation<'_> {
    /// The arguments, without those that may be passwords.
    fn shown_arguments(&self) -> impl Iterator<Item = &[u8]> {
        self.args.iter().enumerate().map(|(position, &argument)| {
            if self.spec.is_secret(self.args, position) { b"(redacted)" } else { argument }
        })
    }
}
