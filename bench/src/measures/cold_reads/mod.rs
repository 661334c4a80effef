//! Rows a second from a cold cache: through Tidewall, and by an application's own loop over Redis.
//!
//! 64 callers each ask for 16 random keys at a time by MGET, and check every value. The sides take turns, each round
//! from an empty cache. A key is a table's row, or a user's three orders from a join of three tables. The loop runs a
//! prepared query for each key; for the table, another runs one with IN for all 16. Last, a new server is sent 2,000
//! GETs of the join in one pipeline, and the database counts its SELECTs, those that set up connections included.

mod database;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, cmd, pipe};
use tidewall_testkit::{Database, Engine};
use tokio::runtime::Runtime;
use tokio::task::JoinSet;
use tokio::time::timeout;

use self::database::{JOIN, Pool, Queries, ROWS, USERS, is_item, is_purchases};
use super::Measure;
use crate::lab::Lab;
use crate::load::{FIRST_ID, KEY_PREFIX};
use crate::server::{Server, TIMEOUT, info};
use crate::table;
use crate::verdict::{Verdict, median};

pub const MEASURE: Measure = Measure {
    name: "cold-reads",
    about: "Rows a second from MariaDB and PostgreSQL, through Tidewall and by cache-aside over Redis",
    is_pinned: false,
    run,
};

const MIN_LEAD: f64 = 5.0;
const MIN_LEAD_OVER_IN: f64 = 1.3;
const MIN_LEAD_OF_JOIN: f64 = 2.0;
const COUNTED_KEYS: u64 = 2000;
const MAX_STATEMENTS: f64 = 100.0;
const CALLERS: usize = 64;
const KEYS_AT_A_TIME: usize = 16;
/// To the database, for each side.
const CONNECTIONS: usize = 16;
const ROUNDS: usize = 9;
const TTL_SECONDS: u64 = 300;

/// How the application loads what the cache does not have, if it must.
type Loading = Option<(Arc<Pool>, Queries)>;

struct Workload {
    keys: u64,
    /// A round ends sooner if it has read every key.
    round: Duration,
    is_right: fn(i64, &str) -> bool,
}

const TABLE: Workload = Workload { keys: ROWS, round: Duration::from_secs(1), is_right: is_item };
const PURCHASES: Workload =
    Workload { keys: USERS, round: Duration::from_millis(400), is_right: is_purchases };

/// The ids of a round, which callers take in turn.
struct Work {
    workload: &'static Workload,
    ids: Vec<i64>,
    taken: AtomicUsize,
    started: Instant,
}

fn run(lab: &Lab) -> Result<Vec<Verdict>> {
    lab.print_peers();
    println!(
        "Thousands of keys a second, as the median of {ROUNDS} rounds, and Tidewall's lead over each loop.\n"
    );
    table::head("Database", &["Tidewall", "Cache-aside", "Lead", "Cache-aside with IN", "Lead"]);
    let mut verdicts = Vec::new();
    for (engine, name) in lab.engines() {
        let database = database::start(engine);
        let items = start_tidewall(lab, &database, "table = 'items'\ncolumns = ['value']\nformat = 'value'")?;
        let loops = [Queries::OneForEachMiss, Queries::OneForAllMisses];
        let leads =
            print_row(&format!("{name}, table"), &measure(lab, engine, &database, &items, &TABLE, &loops)?);
        verdicts.push(Verdict::at_least(MIN_LEAD, leads[0], format!("{name}, Tidewall / cache-aside")));
        verdicts.push(Verdict::at_least(
            MIN_LEAD_OVER_IN,
            leads[1],
            format!("{name}, Tidewall / cache-aside with IN"),
        ));
        drop(items);

        let join = format!("query = '{JOIN}'\nformat = 'json-rows'");
        let purchases = start_tidewall(lab, &database, &join)?;
        let rounds = measure(lab, engine, &database, &purchases, &PURCHASES, &[Queries::JoinForEachMiss])?;
        let leads = print_row(&format!("{name}, join"), &rounds);
        verdicts.push(Verdict::at_least(
            MIN_LEAD_OF_JOIN,
            leads[0],
            format!("{name}, a join, Tidewall / cache-aside"),
        ));
        drop(purchases);

        database::count_statements(&database);
        let statements = count_statements(&start_tidewall(lab, &database, &join)?, &database)?;
        let title = format!("{name}, statements for {COUNTED_KEYS} cold keys of a join");
        verdicts.push(Verdict::at_most(MAX_STATEMENTS, statements as f64, title));
    }
    Ok(verdicts)
}

fn start_tidewall(lab: &Lab, database: &Database, fetch: &str) -> Result<Server> {
    let tidewall = lab.tidewall(&format!(
        "[origins.shop]\nurl = '{}'\nmax-concurrency = {CONNECTIONS}\n\
         [sources.item]\nkey = '{KEY_PREFIX}{{id}}'\norigin = 'shop'\nttl = '{TTL_SECONDS}s'\n{fetch}",
        database.url()
    ))?;
    tidewall.wait_until_ready()?;
    Ok(tidewall)
}

/// Gives Tidewall's lead over each loop.
fn print_row(title: &str, rounds: &[Vec<f64>]) -> Vec<f64> {
    let rate = |side: usize| table::thousands(median(rounds.iter().map(|rates| rates[side])));
    let lead = |side: usize| median(rounds.iter().map(|rates| rates[0] / rates[side]));
    let loops = 1..rounds[0].len();
    let mut cells = vec![rate(0)];
    cells.extend(loops.clone().flat_map(|side| [rate(side), table::ratio(lead(side))]));
    cells.resize(5, String::new());
    table::row(title, cells);
    loops.map(lead).collect()
}

fn count_statements(tidewall: &Server, database: &Database) -> Result<u64> {
    let ids = (FIRST_ID..FIRST_ID + COUNTED_KEYS).map(u64::cast_signed);
    let mut gets = pipe();
    for id in ids.clone() {
        gets.get(format!("{KEY_PREFIX}{id}"));
    }
    let before = database.selects();
    let values: Vec<String> = gets.query(&mut tidewall.connect()?)?;
    ensure!(ids.zip(&values).all(|(id, value)| is_purchases(id, value)), "a value is wrong");
    Ok(database.selects() - before)
}

/// Gives, for each round, the keys a second of Tidewall and then of each loop.
fn measure(
    lab: &Lab,
    engine: Engine,
    database: &Database,
    tidewall: &Server,
    workload: &'static Workload,
    loops: &[Queries],
) -> Result<Vec<Vec<f64>>> {
    let runtime = Runtime::new()?;
    let redis = lab.redis()?;
    let pool = Arc::new(runtime.block_on(Pool::connect(engine, &database.url()))?);
    let mut sides = vec![(tidewall, None)];
    sides.extend(loops.iter().map(|&queries| (&redis, Some((Arc::clone(&pool), queries)))));

    let mut ids = Vec::from_iter((FIRST_ID..FIRST_ID + workload.keys).map(u64::cast_signed));
    let mut random = fastrand::Rng::with_seed(lab.seed);
    let mut rounds = vec![vec![0.0; sides.len()]; ROUNDS];
    for (round, rates) in rounds.iter_mut().enumerate() {
        random.shuffle(&mut ids);
        for side in (round..round + sides.len()).map(|index| index % sides.len()) {
            let (cache, loading) = &sides[side];
            let reading = async { timeout(TIMEOUT, read_cold(cache, loading, workload, ids.clone())).await? };
            rates[side] = runtime.block_on(reading).with_context(|| format!("cannot read from {engine}"))?;
            let connection = &mut cache.connect()?;
            ensure!(info(connection, "stats", "keyspace_hits")? == 0, "some keys were not cold");
            ensure!(cmd("DBSIZE").query::<u64>(connection)? > 0, "no row was cached");
            cmd("FLUSHALL").arg("SYNC").exec(connection)?;
        }
    }
    Ok(rounds)
}

/// Gives the rows a second.
async fn read_cold(
    cache: &Server,
    loading: &Loading,
    workload: &'static Workload,
    ids: Vec<i64>,
) -> Result<f64> {
    let client = Client::open(format!("redis://{}", cache.address))?;
    let config = AsyncConnectionConfig::new().set_response_timeout(None);
    let mut connections = Vec::new();
    for _ in 0..CALLERS {
        connections.push(client.get_multiplexed_async_connection_with_config(&config).await?);
    }
    let work = Arc::new(Work { workload, ids, taken: AtomicUsize::new(0), started: Instant::now() });
    let callers = connections.into_iter().map(|cache| call(cache, loading.clone(), Arc::clone(&work)));
    let rows: usize = JoinSet::from_iter(callers).join_all().await.into_iter().sum::<Result<_>>()?;
    Ok(rows as f64 / work.started.elapsed().as_secs_f64())
}

/// One caller. Gives the rows that it read.
async fn call(mut cache: MultiplexedConnection, loading: Loading, work: Arc<Work>) -> Result<usize> {
    let key = |id: &i64| format!("{KEY_PREFIX}{id}");
    let mut rows = 0;
    while work.started.elapsed() < work.workload.round
        && let Some(ids) = work.ids.chunks(KEYS_AT_A_TIME).nth(work.taken.fetch_add(1, Relaxed))
    {
        let keys = Vec::from_iter(ids.iter().map(key));
        let mut values: Vec<Option<String>> = cmd("MGET").arg(keys).query_async(&mut cache).await?;
        if let Some((pool, queries)) = &loading {
            ensure!(values.iter().all(Option::is_none), "some keys were not cold");
            let mut sets = pipe();
            for (id, value) in pool.select(ids, *queries).await? {
                sets.set_ex(key(&id), &value, TTL_SECONDS);
                values
                    [ids.iter().position(|&asked| asked == id).context("a row that was not asked for")?] =
                    Some(value);
            }
            sets.exec_async(&mut cache).await?;
        }
        let right = ids
            .iter()
            .zip(&values)
            .filter(|(id, value)| value.as_ref().is_some_and(|value| (work.workload.is_right)(**id, value)));
        ensure!(right.count() == ids.len(), "{ids:?} gave {values:?}");
        rows += ids.len();
    }
    Ok(rows)
}
