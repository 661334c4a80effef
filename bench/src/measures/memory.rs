//! Resident bytes a key, beside Redis and Valkey.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::Measure;
use crate::contest::CACHES;
use crate::lab::Lab;
use crate::load::MILLION;
use crate::server::Server;
use crate::table;
use crate::template::Operation;
use crate::traffic::run_once_per_key;
use crate::usage::resident_bytes;
use crate::verdict::Verdict;

pub const MEASURE: Measure = Measure {
    name: "memory",
    about: "Resident bytes a key, with and without a TTL, beside Redis and Valkey",
    is_pinned: true,
    run,
};

const KEYS: u64 = MILLION;
const MAX_SHARE: f64 = 0.88;
/// Each value's length, with the target when keys have a TTL. At 256 bytes most of an entry is its value.
const LENGTHS: [(usize, f64); 3] = [(16, 0.75), (64, 0.75), (256, MAX_SHARE)];
/// For the writers' buffers to be freed.
const SETTLING: Duration = Duration::from_millis(500);

fn run(lab: &Lab) -> Result<Vec<Verdict>> {
    lab.print_peers();
    println!("Resident bytes a key. The share is Tidewall's of the leaner of Redis and Valkey.\n");
    table::head("Value", &[&CACHES[..3], &["Share"]].concat());
    let mut verdicts = Vec::new();
    for (len, most_with_ttl) in LENGTHS {
        for (write, suffix, max) in
            [(Operation::Set, "", MAX_SHARE), (Operation::SetWithTtl, ", TTL", most_with_ttl)]
        {
            let cost = |server| bytes_a_key(&server, write, len);
            let costs @ [ours, redis, valkey] =
                [cost(lab.tidewall("")?)?, cost(lab.redis()?)?, cost(lab.valkey()?)?];
            let name = format!("{len} bytes{suffix}");
            let share = ours / redis.min(valkey);
            table::row(&name, costs.iter().map(|bytes| format!("{bytes:.0}")).chain([table::ratio(share)]));
            verdicts.push(Verdict::at_most(max, share, format!("{name}, Tidewall / the leaner peer")));
        }
    }
    Ok(verdicts)
}

fn bytes_a_key(server: &Server, write: Operation, value_len: usize) -> Result<f64> {
    let idle = resident_bytes(server.pid())?;
    run_once_per_key(server, write, value_len, KEYS)?;
    sleep(SETTLING);
    ensure!(redis::cmd("DBSIZE").query::<u64>(&mut server.connect()?)? == KEYS, "the server lost keys");
    Ok(resident_bytes(server.pid())?.saturating_sub(idle) as f64 / KEYS as f64)
}
