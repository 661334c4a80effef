//! The results, as tables or as JSON.

use std::io::{self, Write};
use std::time::Duration;

use indicatif::HumanCount;
use serde::Serialize;
use serde_json::json;

use super::flood::{Comparison, Floods, Gate, Outcome};
use super::ramp::{Ramp, Step};
use super::target::Target;
use crate::config::OriginConfig;

#[derive(Default)]
pub(super) struct Report {
    pub origins: Vec<OriginReport>,
    /// Why the drill ended early.
    pub stopped: Option<String>,
}

pub(super) struct OriginReport {
    name: String,
    max_concurrency: usize,
    pub ramp: Ramp,
    pub sources: Vec<SourceReport>,
}

#[derive(Serialize)]
pub(super) struct SourceReport {
    name: String,
    keys: usize,
    has_values: bool,
    gate: Gate,
    pub floods: Vec<Comparison>,
}

#[derive(Serialize)]
pub(super) struct Latency {
    median_ms: f64,
    p99_ms: f64,
}

impl Latency {
    pub fn of(mut times: Vec<Duration>) -> Self {
        times.sort_unstable();
        let percentile = |percent: usize| {
            times.get(times.len() * percent / 100).map_or(0.0, |t| t.as_micros() as f64 / 1e3)
        };
        Self { median_ms: percentile(50), p99_ms: percentile(99) }
    }
}

impl Report {
    pub fn print_json(&self) -> io::Result<()> {
        let origins = self.origins.iter().map(|OriginReport { name, max_concurrency, ramp, sources }| {
            json!({
                "name": name,
                "max_concurrency": max_concurrency,
                "recommended_max_concurrency": ramp.recommendation(),
                "levelled_off": ramp.has_levelled_off(),
                "ramp": ramp.steps,
                "sources": sources,
            })
        });
        writeln!(
            io::stdout(),
            "{:#}",
            json!({ "origins": origins.collect::<Vec<_>>(), "stopped": self.stopped })
        )
    }

    pub fn print_tables(&self) -> io::Result<()> {
        let out = &mut io::stdout().lock();
        for origin in &self.origins {
            for source in origin.sources.iter().filter(|source| !source.floods.is_empty()) {
                source.print(out)?;
            }
            origin.print_ramp(out)?;
        }
        Ok(())
    }
}

impl OriginReport {
    pub fn new(origin: &OriginConfig) -> Self {
        let name = origin.name.clone();
        let max_concurrency = origin.limits.max_concurrency;
        Self { name, max_concurrency, ramp: Ramp::default(), sources: Vec::new() }
    }

    fn print_ramp(&self, out: &mut impl Write) -> io::Result<()> {
        let Self { name, max_concurrency, ramp, .. } = self;
        let (Some(knee), Some(recommended)) = (ramp.knee(), ramp.recommendation()) else { return Ok(()) };
        writeln!(out, "Origin {name}\n\n  at once   queries/s   median ms      p99 ms")?;
        for Step { concurrency, queries_per_second, latency: Latency { median_ms, p99_ms } } in &ramp.steps {
            let rate = HumanCount(queries_per_second.round() as u64).to_string();
            writeln!(out, "  {concurrency:>7}{rate:>12}{median_ms:>12.2}{p99_ms:>12.2}")?;
        }
        if ramp.has_levelled_off() {
            writeln!(out, "\n  It stops scaling at {knee} at once; more queries only wait longer.")?;
        } else {
            writeln!(out, "\n  It was still scaling at {knee} at once, the last step that was measured.")?;
        }
        writeln!(
            out,
            "  Recommended: max-concurrency = {recommended} (now {max_concurrency}). Divide it among several nodes.\n"
        )
    }
}

impl SourceReport {
    pub fn new(name: &str, target: &Target, floods: &Floods) -> Self {
        let keys = target.present.len();
        let has_values = target.has_values;
        Self { name: name.into(), keys, has_values, gate: floods.gate, floods: Vec::new() }
    }

    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "Source {}\n", self.name)?;
        writeln!(out, "  flood        protection   reads  errors  queries  at once    limit     p99 ms")?;
        for Comparison { flood, unprotected, protected } in &self.floods {
            for (flood, way, outcome) in [(*flood, "without", unprotected), ("", "with", protected)] {
                let Outcome { reads, errors, queries, peak_concurrency: peak, limit, latency } = outcome;
                let limit = limit.map_or("-".into(), |limit| limit.to_string());
                let p99 = latency.p99_ms;
                writeln!(
                    out,
                    "  {flood:<13}{way:<10}{reads:>8}{errors:>8}{queries:>9}{peak:>9}{limit:>9}{p99:>11.2}"
                )?;
            }
        }
        let gate = match self.gate {
            Gate::Off => Some("It has no gate (`bloom`), so each new key without a row reaches the origin."),
            Gate::Unfinished => Some("Its gate took too long or too much memory, and was left out."),
            Gate::Built => None,
        };
        let values = "No key that was tried has a value, so these are the times of misses; see --keys.";
        for note in gate.into_iter().chain((!self.has_values).then_some(values)) {
            writeln!(out, "\n  {note}")?;
        }
        writeln!(out)
    }
}
