//! The rates that INFO calls instantaneous.

use std::time::Instant;

use crate::state::clients::Totals;

/// For each second between the last two samples.
#[derive(Clone, Copy, Default)]
pub(crate) struct Rates {
    pub commands: f64,
    pub bytes_in: f64,
    pub bytes_out: f64,
    last: Option<(Instant, Totals)>,
}

impl Rates {
    pub(crate) fn sample(&mut self, totals: Totals) {
        let Some((then, before)) = self.last.replace((Instant::now(), totals)) else { return };
        let rate =
            |count: u64, before: u64| count.saturating_sub(before) as f64 / then.elapsed().as_secs_f64();
        self.commands = rate(totals.commands, before.commands);
        self.bytes_in = rate(totals.bytes_in, before.bytes_in);
        self.bytes_out = rate(totals.bytes_out, before.bytes_out);
    }
}
