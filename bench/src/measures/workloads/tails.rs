//! The table of latencies, and their target.

use crate::contest::CACHES;
use crate::latency::{self, Latencies};
use crate::table;
use crate::verdict::Verdict;

/// A workload's latencies, for the [`CACHES`] and then for the server that echoes.
pub struct Tails {
    pub name: &'static str,
    pub rate: f64,
    pub sides: Vec<Latencies>,
}

impl Tails {
    pub fn verdict(&self) -> Verdict {
        let [ours, _, valkey, ..] = &self.sides[..] else { panic!("each cache has latencies") };
        let ratio = ours.in_median_round(0.999) / valkey.in_median_round(0.999);
        Verdict::at_most(1.0, ratio, format!("{}, p99.9 / Valkey's", self.name))
    }
}

pub fn print_tails(tails: &[Tails]) {
    let rounds = latency::ROUNDS;
    println!(
        "\nMicroseconds from when a pipeline was due to its last reply: p50 / p99.9 in the median of {rounds}"
    );
    println!("rounds, and then p99.9 over all rounds. The rate is in thousands of operations a second.\n");
    table::head("Workload", &[&["Rate"], CACHES.as_slice(), &["Echo"]].concat());
    for Tails { name, rate, sides } in tails {
        let cells = sides.iter().map(|side| {
            let [p50, p999] = [0.5, 0.999].map(|share| side.in_median_round(share));
            format!("{p50:.0} / {p999:.0} ({:.0})", side.over_all_rounds(0.999))
        });
        table::row(name, [table::thousands(*rate)].into_iter().chain(cells));
    }
}
