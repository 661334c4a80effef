//! The misses of allkeys-adaptive in a running server, against those of exact LRU.

mod traces;

use std::collections::HashSet;
use std::num::NonZeroUsize;

use anyhow::{Context, Result};
use lru::LruCache;
use redis::{cmd, pipe};

use self::traces::Trace;
use super::Measure;
use crate::lab::Lab;
use crate::table;
use crate::verdict::{Verdict, median};

pub const MEASURE: Measure = Measure {
    name: "misses",
    about: "Misses of allkeys-adaptive against exact LRU, on given or synthetic traces",
    is_pinned: true,
    run,
};

const MAX_MEAN_RATIO: f64 = 0.86;
const MAX_RATIO: f64 = 1.02;
/// What the server holds besides values.
const OVERHEAD: usize = 2 << 20;
const KEYS_A_CALL: usize = 8;
const KEYS_A_PIPELINE: usize = 1024;
/// Stores each miss before the next read, which pipelined commands cannot. Gives the hits.
const READ_OR_STORE: &str = "
    local hits, filler = 0, ('v'):rep(ARGV[1])
    for at = 1, #KEYS do
        if redis.call('get', KEYS[at]) then hits = hits + 1 else redis.call('set', KEYS[at], filler) end
    end
    return hits";

fn run(lab: &Lab) -> Result<Vec<Verdict>> {
    let files = &lab.options.traces;
    let traces = if files.is_empty() {
        traces::synthetic(lab.seed)
    } else {
        files.iter().map(|file| Trace::read(file)).collect::<Result<_>>()?
    };
    println!("The share of reads that miss, with room for about a tenth of the keys.\n");
    table::head("Trace", &["Reads", "Keys", "Keys held", "allkeys-adaptive", "Exact LRU", "Ratio"]);
    let mut verdicts = Vec::new();
    let mut sum = 0.0;
    for trace in &traces {
        let reads = trace.reads();
        let keys = HashSet::<_>::from_iter(&reads).len();
        let (ours, held) =
            replay(lab, &reads, keys).with_context(|| format!("cannot replay {}", trace.name))?;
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
    if !files.is_empty() {
        verdicts.push(Verdict::at_most(
            MAX_MEAN_RATIO,
            sum / traces.len() as f64,
            "the mean of those ratios",
        ));
    }
    Ok(verdicts)
}

/// Gives the misses, and how many keys the server typically held in the second half.
fn replay(lab: &Lab, reads: &[&[u8]], keys: usize) -> Result<(usize, NonZeroUsize)> {
    // Values are large enough for them, and not the overhead, to decide how many keys fit.
    let value_len = if keys > 150_000 { 1000 } else { 8000 };
    let limit = keys / 10 * value_len + OVERHEAD;
    let server =
        lab.tidewall(&format!("[server]\nmaxmemory = '{limit}'\nmaxmemory-policy = 'allkeys-adaptive'"))?;
    let connection = &mut server.connect()?;
    let script: String = cmd("SCRIPT").arg("LOAD").arg(READ_OR_STORE).query(connection)?;
    let mut hits = 0;
    let mut sizes = Vec::new();
    for reads in reads.chunks(KEYS_A_PIPELINE) {
        let mut calls = pipe();
        for reads in reads.chunks(KEYS_A_CALL) {
            calls.cmd("EVALSHA").arg(&script).arg(reads.len()).arg(reads).arg(value_len);
        }
        hits += calls.query::<Vec<usize>>(connection)?.iter().sum::<usize>();
        sizes.push(cmd("DBSIZE").query::<f64>(connection)?);
    }
    let held = median(sizes.split_off(sizes.len() / 2)) as usize;
    Ok((reads.len() - hits, NonZeroUsize::new(held).context("the server held no keys")?))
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
