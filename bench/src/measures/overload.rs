//! Answers from an overloaded PostgreSQL: through Tidewall with its default limits, and under fixed limits.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::time::Duration;

use anyhow::{Result, ensure};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, cmd};
use tidewall_testkit::Postgres;
use tokio::runtime::Runtime;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, interval, sleep};
use tokio_postgres::NoTls;

use super::Measure;
use crate::lab::Lab;
use crate::server::Server;
use crate::table;
use crate::verdict::{Verdict, median};

pub const MEASURE: Measure = Measure {
    name: "overload",
    about: "Answers from PostgreSQL under overload, with the adaptive limit and with fixed ones",
    is_pinned: false,
    run,
};

const LEAST_SHARE: f64 = 0.85;
const FIXED_LIMITS: [usize; 6] = [1, 2, 3, 4, 8, 16];
const ROUNDS: usize = 3;
const FIXED_TURN: Duration = Duration::from_secs(2);
/// Several cycles of the limit's trials.
const ADAPTIVE_TURN: Duration = Duration::from_secs(12);
/// Reads arrive at this many times the best fixed limit's rate.
const OVERLOAD: f64 = 2.0;
/// Callers give up after Tidewall's default `timeout`, so that many seconds of them wait at once.
const SECONDS_OF_CALLERS: f64 = 2.5;
const MOST_CALLERS: usize = 900;
const ROWS_HASHED: i64 = 20_000;

/// Some tens of milliseconds of hashing. It gives the id back, so that answers can be checked.
fn query(id: &str) -> String {
    format!(
        "SELECT (sum(length(md5((n + {id}::bigint)::text))) / {ROWS_HASHED} - 32)::bigint + {id}::bigint AS id \
         FROM generate_series(1, {ROWS_HASHED}) AS n"
    )
}

fn run(lab: &Lab) -> Result<Vec<Verdict>> {
    let database = Postgres::start_with(&["pg_stat_statements.track=none"], None);
    let tidewall = lab.tidewall(&format!(
        "[origins.shop]\nurl = '{}'\n\
         [sources.item]\nkey = 'item:{{id:int}}'\norigin = 'shop'\nformat = 'value'\nquery = '{}'",
        database.url(),
        query("{id}")
    ))?;
    let runtime = Runtime::new()?;
    let ids = Arc::new(AtomicI64::new(0));
    println!("Answers a second.\n");
    let names = FIXED_LIMITS.map(|limit| format!("Fixed {limit}"));
    let columns: Vec<_> =
        names.iter().map(String::as_str).chain(["Tidewall", "Its mean limit", "Share"]).collect();
    table::head("Round", &columns);
    let mut shares = Vec::new();
    for round in 1..=ROUNDS {
        let mut rates = Vec::new();
        for limit in FIXED_LIMITS {
            rates.push(runtime.block_on(rate_under_fixed_limit(&database.url(), limit))?);
        }
        let best = rates.iter().copied().fold(0.0, f64::max);
        let Adaptive { rate, mean_limit } = runtime.block_on(overload(&tidewall, OVERLOAD * best, &ids))?;
        shares.push(rate / best);
        let cells = rates.iter().chain([&rate]).map(|rate| format!("{rate:.0}"));
        table::row(
            &round.to_string(),
            cells.chain([format!("{mean_limit:.1}"), table::percent(rate / best)]),
        );
    }
    Ok(vec![Verdict::at_least(LEAST_SHARE, median(shares), "Tidewall / the best fixed limit")])
}

/// Keeps that many connections busy, with nothing between them and the database.
async fn rate_under_fixed_limit(url: &str, limit: usize) -> Result<f64> {
    let mut connections = Vec::new();
    for _ in 0..limit {
        let (client, socket) = tokio_postgres::connect(url, NoTls).await?;
        tokio::spawn(socket);
        let statement = client.prepare(&query("$1")).await?;
        connections.push((client, statement));
    }
    let started = Instant::now();
    let mut workers = JoinSet::new();
    for (client, statement) in connections {
        workers.spawn(async move {
            let mut id = 0_i64;
            while started.elapsed() < FIXED_TURN {
                ensure!(client.query_one(&statement, &[&id]).await?.get::<_, i64>(0) == id, "a wrong answer");
                id += 1;
            }
            Ok(id)
        });
    }
    let answers: i64 = workers.join_all().await.into_iter().sum::<Result<_>>()?;
    Ok(answers as f64 / started.elapsed().as_secs_f64())
}

struct Adaptive {
    rate: f64,
    mean_limit: f64,
}

/// Reads of new keys arrive at a steady rate, whatever becomes of them. Each has a connection to itself, since
/// replies on one come in order.
async fn overload(tidewall: &Server, per_second: f64, ids: &Arc<AtomicI64>) -> Result<Adaptive> {
    let client = Client::open(format!("redis://{}", tidewall.address))?;
    let config = AsyncConnectionConfig::new().set_response_timeout(None);
    let (free, mut idle) = mpsc::unbounded_channel();
    for _ in 0..MOST_CALLERS.min((per_second * SECONDS_OF_CALLERS) as usize) {
        free.send(client.get_multiplexed_async_connection_with_config(&config).await?)?;
    }
    let mut watcher = client.get_multiplexed_async_connection_with_config(&config).await?;
    let answers = Arc::new(AtomicU64::new(0));
    let mut callers = JoinSet::new();
    let started = Instant::now();
    let arrive = async {
        let mut arrivals = interval(Duration::from_secs_f64(per_second.recip()));
        while started.elapsed() < ADAPTIVE_TURN
            && let Some(connection) = idle.recv().await
        {
            arrivals.tick().await;
            callers.spawn(read(connection, ids.fetch_add(1, Relaxed), Arc::clone(&answers), free.clone()));
        }
        answers.load(Relaxed) as f64 / started.elapsed().as_secs_f64()
    };
    let watch = async {
        let mut limits = Vec::new();
        while started.elapsed() < ADAPTIVE_TURN {
            limits.push(limit_of(&mut watcher).await?);
            sleep(Duration::from_millis(250)).await;
        }
        anyhow::Ok(limits.iter().sum::<f64>() / limits.len() as f64)
    };
    let (rate, mean_limit) = tokio::join!(arrive, watch);
    callers.join_all().await.into_iter().collect::<Result<()>>()?;
    Ok(Adaptive { rate, mean_limit: mean_limit? })
}

async fn read(
    mut connection: MultiplexedConnection,
    id: i64,
    answers: Arc<AtomicU64>,
    free: mpsc::UnboundedSender<MultiplexedConnection>,
) -> Result<()> {
    match cmd("GET").arg(format!("item:{id}")).query_async::<i64>(&mut connection).await {
        Ok(answer) => {
            ensure!(answer == id, "item:{id} gave {answer}");
            answers.fetch_add(1, Relaxed);
        }
        Err(error) if matches!(error.code(), Some("ORIGINBUSY" | "ORIGINDOWN")) => {}
        Err(error) => return Err(error.into()),
    }
    Ok(free.send(connection)?)
}

async fn limit_of(connection: &mut MultiplexedConnection) -> Result<f64> {
    let info: String = cmd("INFO").arg("shield").query_async(connection).await?;
    let limit = info.split([',', '\r']).find_map(|field| field.strip_prefix("limit="));
    Ok(limit.unwrap_or_default().parse()?)
}
