//! Collections and a lock's script, beside Valkey.

use anyhow::Result;
use redis::{Cmd, cmd};

use super::Measure;
use crate::lab::Lab;
use crate::load::{READERS, Readers};
use crate::server::Server;
use crate::usage::{cpu_time, resident_bytes};
use crate::verdict::{Verdict, median};

pub const MEASURE: Measure = Measure {
    name: "types",
    about: "Server CPU time for collections and a lock's script, and memory for small hashes, beside Valkey",
    is_pinned: true,
    run,
};

const HASHES: usize = 100_000;
const FIELDS: usize = 10;
const DEPTH: usize = 16;
/// The commands of one round go to this many keys, so each connection has keys of its own.
pub(super) const KEYS: usize = READERS * DEPTH;
const ROUND: usize = 50 * KEYS;
const ROUNDS: usize = 11;
/// The centre of the places.
const LONGITUDE: f64 = 13.4;
const LATITUDE: f64 = 52.5;

/// A lock that one holder may take many times, as Redisson's is.
const ACQUIRE: &str = "
    if redis.call('exists', KEYS[1]) == 1 and redis.call('hexists', KEYS[1], ARGV[1]) == 0 then return 0 end
    redis.call('hincrby', KEYS[1], ARGV[1], 1)
    return redis.call('pexpire', KEYS[1], 30000)";
const RELEASE: &str = "
    if redis.call('hexists', KEYS[1], ARGV[1]) == 0 then return 0 end
    if redis.call('hincrby', KEYS[1], ARGV[1], -1) > 0 then return 2 end
    return redis.call('del', KEYS[1])";

/// From the number of a request, its command and its reply.
pub(super) type Workload<'a> = &'a dyn Fn(usize) -> (Cmd, String);

pub(super) struct Side {
    pub server: Server,
    pub readers: Readers,
}

fn run(lab: &Lab) -> Result<Vec<Verdict>> {
    let mut sides = start_sides(lab)?;
    let mut verdicts = vec![hash_memory(&mut sides)?];
    let mut scripts = Vec::<String>::new();
    for side in &sides {
        let load = |script| Ok(cmd("SCRIPT").arg("LOAD").arg(script).query(&mut side.server.connect()?)?);
        scripts = [ACQUIRE, RELEASE].into_iter().map(load).collect::<Result<_>>()?;
    }
    let scattered = |number: usize| number.wrapping_mul(2_654_435_761) % HASHES;
    let key = |kind: &str, number: usize| format!("{kind}:{}", number % KEYS);
    let with = |name: &str, args: &[String]| cmd(name).arg(args).clone();
    // The first ten members of each sorted set have the lowest scores, and so are what ZRANGE gives.
    let score = |number: usize| if number < 10 * KEYS { number / KEYS } else { 10 + scattered(number) };
    let workloads: [(&str, Workload); 10] = [
        ("HSET", &|n| {
            (with("HSET", &[hash(scattered(n)), field(n % FIELDS), value(n % FIELDS)]), integer(0))
        }),
        ("HGETALL", &|n| (with("HGETALL", &[hash(scattered(n))]), array(&pairs()))),
        ("HSETEX", &|n| {
            let request =
                format!("{} EX 3600 FIELDS 1 {} {}", hash(scattered(n)), field(n % FIELDS), value(0));
            (with_words("HSETEX", &request), integer(1))
        }),
        ("LPUSH", &|n| (with("LPUSH", &[key("list", n), value(n)]), integer(n / KEYS + 1))),
        ("SADD", &|n| (with("SADD", &[key("set", n), value(n / KEYS)]), integer(1))),
        ("ZADD", &|n| (with("ZADD", &[key("zset", n), score(n).to_string(), value(n / KEYS)]), integer(1))),
        ("ZRANGE", &|n| {
            (
                with("ZRANGE", &[key("zset", n), "0".into(), "9".into()]),
                array(&Vec::from_iter((0..10).map(value))),
            )
        }),
        ("GEOADD", &|n| {
            (
                with_words("GEOADD", &format!("{} {} {}", key("geo", n), place(n / KEYS), value(n / KEYS))),
                integer(1),
            )
        }),
        ("GEOSEARCH", &|n| {
            let request =
                format!("{} FROMLONLAT {LONGITUDE} {LATITUDE} BYRADIUS 2 km ASC COUNT 10", key("geo", n));
            (with_words("GEOSEARCH", &request), array(&Vec::from_iter((0..10).map(value))))
        }),
        ("lock script", &|n| {
            (
                with("EVALSHA", &[scripts[n / KEYS % 2].clone(), "1".into(), key("lock", n), value(0)]),
                integer(1),
            )
        }),
    ];
    verdicts.extend(compare_cpu(&mut sides, &workloads)?);
    Ok(verdicts)
}

pub(super) fn start_sides(lab: &Lab) -> Result<[Side; 2]> {
    let side = |server: Server| Readers::connect(&server).map(|readers| Side { server, readers });
    Ok([side(lab.tidewall("")?)?, side(lab.valkey()?)?])
}

pub(super) fn compare_cpu(sides: &mut [Side; 2], workloads: &[(&str, Workload)]) -> Result<Vec<Verdict>> {
    let mut verdicts = Vec::new();
    println!("\nServer CPU time for a command at pipeline {DEPTH}, as the median of {ROUNDS} rounds:");
    for &(name, workload) in workloads {
        let mut costs = Vec::new();
        for round in 0..ROUNDS {
            let batches = batches(round * ROUND..(round + 1) * ROUND, workload);
            let mut cost = [0.0; 2];
            for index in [round % 2, 1 - round % 2] {
                let before = cpu_time(sides[index].server.pid())?;
                sides[index].readers.exchange(&batches)?;
                cost[index] =
                    (cpu_time(sides[index].server.pid())? - before).as_nanos() as f64 / ROUND as f64;
            }
            costs.push(cost);
        }
        let [ours, theirs] = [0, 1].map(|index| median(costs.iter().map(|cost| cost[index])));
        println!("  {name:<12}  Tidewall {ours:>6.0} ns  Valkey {theirs:>6.0} ns");
        let ratio = median(costs.iter().map(|[ours, theirs]| ours / theirs));
        verdicts.push(Verdict::at_most(1.0, ratio, format!("{name}, Tidewall's time / Valkey's")));
    }
    Ok(verdicts)
}

fn hash_memory(sides: &mut [Side; 2]) -> Result<Verdict> {
    let fill =
        batches(0..HASHES, &|number| (cmd("HSET").arg(hash(number)).arg(pairs()).clone(), integer(FIELDS)));
    let mut bytes = [0.0; 2];
    for (side, bytes) in sides.iter_mut().zip(&mut bytes) {
        let before = resident_bytes(side.server.pid())?;
        side.readers.exchange(&fill)?;
        *bytes = (resident_bytes(side.server.pid())? - before) as f64 / HASHES as f64;
    }
    println!(
        "Resident bytes for a hash of {FIELDS} fields: Tidewall {:.0}, Valkey {:.0}",
        bytes[0], bytes[1]
    );
    Ok(Verdict::at_most(1.0, bytes[0] / bytes[1], "memory for small hashes, Tidewall / Valkey"))
}

pub(super) fn batches(numbers: std::ops::Range<usize>, workload: Workload) -> Vec<(Vec<u8>, Vec<u8>)> {
    let batch = |first: usize| {
        let (commands, replies): (Vec<_>, String) = (first..first + DEPTH).map(workload).unzip();
        (commands.iter().flat_map(Cmd::get_packed_command).collect(), replies.into_bytes())
    };
    numbers.step_by(DEPTH).map(batch).collect()
}

fn with_words(name: &str, words: &str) -> Cmd {
    cmd(name).arg(Vec::from_iter(words.split(' '))).clone()
}

/// Places lie evenly on a spiral, each farther out than the last. About 44 are within 2 km of its centre.
fn place(number: usize) -> String {
    const GOLDEN_ANGLE: f64 = 2.4;
    const METRES_PER_DEGREE: f64 = 111_226.0;
    let degrees = 300.0 * (1.0 + number as f64).sqrt() / METRES_PER_DEGREE;
    let (east, north) = (GOLDEN_ANGLE * number as f64).sin_cos();
    format!(
        "{:.6} {:.6}",
        LONGITUDE + degrees * east / LATITUDE.to_radians().cos(),
        LATITUDE + degrees * north
    )
}

fn hash(number: usize) -> String {
    format!("hash:{number:011}")
}

fn field(number: usize) -> String {
    format!("field{number}")
}

pub(super) fn value(number: usize) -> String {
    format!("value{number:07}")
}

fn pairs() -> Vec<String> {
    (0..FIELDS).flat_map(|number| [field(number), value(number)]).collect()
}

fn integer(number: usize) -> String {
    format!(":{number}\r\n")
}

pub(super) fn array(items: &[String]) -> String {
    items.iter().fold(format!("*{}\r\n", items.len()), |reply, item| {
        reply + &format!("${}\r\n{item}\r\n", item.len())
    })
}
