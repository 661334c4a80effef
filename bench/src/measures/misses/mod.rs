//! The misses of allkeys-adaptive in a running server, against those of exact LRU.

mod replay;
pub(super) mod traces;

use std::collections::HashSet;
use std::num::NonZeroUsize;

use anyhow::{Context, Result};
use lru::LruCache;

pub(super) use self::replay::Replay;
use super::Measure;
use crate::lab::Lab;
use crate::table;
use crate::verdict::Verdict;

pub const MEASURE: Measure = Measure {
    name: "misses",
    about: "Misses of allkeys-adaptive against exact LRU, on given or synthetic traces",
    is_pinned: true,
    run,
};

const MAX_MEAN_RATIO: f64 = 0.86;
const MAX_RATIO: f64 = 1.02;

fn run(lab: &Lab) -> Result<Vec<Verdict>> {
    let traces = traces::given_or_synthetic(lab)?;
    println!("The share of reads that miss, with room for about a tenth of the keys.\n");
    table::head("Trace", &["Reads", "Keys", "Keys held", "allkeys-adaptive", "Exact LRU", "Ratio"]);
    let mut verdicts = Vec::new();
    let mut sum = 0.0;
    for trace in &traces {
        let reads = trace.reads();
        let keys = HashSet::<_>::from_iter(&reads).len();
        let replay = Replay::of(&reads, keys);
        let (ours, held) = replay
            .send(&replay.server(lab, 1.0)?)
            .with_context(|| format!("cannot replay {}", trace.name))?;
        let exact = lru_misses(&reads, held);
        let ratio = ours as f64 / exact as f64;
        let counts = [reads.len(), keys, held.get()].map(|count| count.to_string());
        let shares =
            [ours, exact].map(|misses| format!("{:.1}%", 100.0 * misses as f64 / reads.len() as f64));
        table::row(&trace.name, counts.into_iter().chain(shares).chain([table::ratio(ratio)]));
        verdicts.push(Verdict::at_most(MAX_RATIO, ratio, format!("{}, misses / exact LRU's", trace.name)));
        sum += ratio;
    }
    // The mean of synthetic traces says only which ones were chosen.
    if !lab.options.traces.is_empty() {
        verdicts.push(Verdict::at_most(
            MAX_MEAN_RATIO,
            sum / traces.len() as f64,
            "the mean of those ratios",
        ));
    }
    Ok(verdicts)
}

fn lru_misses(reads: &[&[u8]], capacity: NonZeroUsize) -> usize {
    let mut cache = LruCache::new(capacity);
    reads.iter().filter(|&key| cache.put(key, ()).is_none()).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lru_keeps_what_was_read_last() {
        // `c` takes the place of `b`, because `a` has been read since.
        let reads = Vec::from_iter(b"abacab".chunks(1));
        assert_eq!(lru_misses(&reads, NonZeroUsize::new(2).unwrap()), 4);
    }
}
