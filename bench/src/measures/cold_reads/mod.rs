//! Rows a second from a cold cache: through Tidewall, and by an application's own loop over Redis.

mod database;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, cmd, pipe};
use tidewall_testkit::Engine;
use tokio::runtime::Runtime;
use tokio::task::JoinSet;
use tokio::time::timeout;

use self::database::{Pool, Queries, is_right};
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
const CALLERS: usize = 64;
const KEYS_AT_A_TIME: usize = 16;
/// To the database, for each side.
const CONNECTIONS: usize = 16;
const ROWS: u64 = 400_000;
const ROUNDS: usize = 9;
/// A round ends sooner if it has read every row.
const ROUND: Duration = Duration::from_secs(1);
const TTL_SECONDS: u64 = 300;

/// How the application loads what the cache does not have, if it must.
type Loading = Option<(Arc<Pool>, Queries)>;

/// The ids of a round, which callers take in turn.
struct Work {
    ids: Vec<i64>,
    taken: AtomicUsize,
    started: Instant,
}

fn run(lab: &Lab) -> Result<Vec<Verdict>> {
    lab.print_peers();
    println!(
        "Thousands of rows a second, as the median of {ROUNDS} rounds, and Tidewall's lead over each loop.\n"
    );
    table::head("Database", &["Tidewall", "Cache-aside", "Lead", "Cache-aside with IN", "Lead"]);
    let mut verdicts = Vec::new();
    for engine in Engine::ALL {
        let rounds = measure(lab, engine)?;
        let rate = |side: usize| table::thousands(median(rounds.map(|rates| rates[side])));
        let [plain, batched] = [1, 2].map(|side| median(rounds.map(|rates| rates[0] / rates[side])));
        table::row(
            &engine.to_string(),
            [rate(0), rate(1), table::ratio(plain), rate(2), table::ratio(batched)],
        );
        verdicts.push(Verdict::at_least(MIN_LEAD, plain, format!("{engine}, Tidewall / cache-aside")));
    }
    Ok(verdicts)
}

/// Gives, for each round, the rows a second of Tidewall, the plain loop and the loop with IN.
fn measure(lab: &Lab, engine: Engine) -> Result<[[f64; 3]; ROUNDS]> {
    let database = database::start(engine);
    let runtime = Runtime::new()?;
    let tidewall = lab.tidewall(&format!(
        "[origins.shop]\nurl = '{}'\nmax-concurrency = {CONNECTIONS}\n\
         [sources.item]\nkey = '{KEY_PREFIX}{{id}}'\norigin = 'shop'\ntable = 'items'\ncolumns = ['value']\n\
         format = 'value'\nttl = '{TTL_SECONDS}s'",
        database.url()
    ))?;
    tidewall.wait_until_ready()?;
    let redis = lab.redis()?;
    let pool = Arc::new(runtime.block_on(Pool::connect(engine, &database.url()))?);
    let aside = |queries| (&redis, Some((Arc::clone(&pool), queries)));
    let sides = [(&tidewall, None), aside(Queries::OneForEachMiss), aside(Queries::OneForAllMisses)];

    let mut ids = Vec::from_iter((FIRST_ID..FIRST_ID + ROWS).map(u64::cast_signed));
    let mut random = fastrand::Rng::with_seed(lab.seed);
    let mut rounds = [[0.0; 3]; ROUNDS];
    for (round, rates) in rounds.iter_mut().enumerate() {
        random.shuffle(&mut ids);
        for side in [round, round + 1, round + 2].map(|index| index % 3) {
            let (cache, loading) = &sides[side];
            let reading = async { timeout(TIMEOUT, read_cold(cache, loading, ids.clone())).await? };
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
async fn read_cold(cache: &Server, loading: &Loading, ids: Vec<i64>) -> Result<f64> {
    let client = Client::open(format!("redis://{}", cache.address))?;
    let config = AsyncConnectionConfig::new().set_response_timeout(None);
    let mut connections = Vec::new();
    for _ in 0..CALLERS {
        connections.push(client.get_multiplexed_async_connection_with_config(&config).await?);
    }
    let work = Arc::new(Work { ids, taken: AtomicUsize::new(0), started: Instant::now() });
    let callers = connections.into_iter().map(|cache| call(cache, loading.clone(), Arc::clone(&work)));
    let rows: usize = JoinSet::from_iter(callers).join_all().await.into_iter().sum::<Result<_>>()?;
    Ok(rows as f64 / work.started.elapsed().as_secs_f64())
}

/// One caller. Gives the rows that it read.
async fn call(mut cache: MultiplexedConnection, loading: Loading, work: Arc<Work>) -> Result<usize> {
    let key = |id: &i64| format!("{KEY_PREFIX}{id}");
    let mut rows = 0;
    while work.started.elapsed() < ROUND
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
            .filter(|(id, value)| value.as_ref().is_some_and(|value| is_right(**id, value)));
        ensure!(right.count() == ids.len(), "{ids:?} gave {values:?}");
        rows += ids.len();
    }
    Ok(rows)
}
