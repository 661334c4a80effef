//! Reads of a strict source, against prepared queries straight to the database.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use mysql_async::prelude::Queryable;
use tidewall_testkit::{Database, Engine, Node};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;
use tokio_postgres::NoTls;

use super::Measure;
use crate::lab::Lab;
use crate::table::{self, ratio, thousands};
use crate::verdict::{Verdict, median};

pub const MEASURE: Measure = Measure {
    name: "strict",
    about: "Reads of a strict source against prepared queries, and the statements that they cost",
    is_pinned: false,
    run,
};

const MIN_RATIO: f64 = 5.0;
const MAX_STATEMENTS_PER_READ: f64 = 0.01;
const CALLERS: u64 = 64;
const PIPELINE: u64 = 16;
const ROWS: i64 = 10_000;
const ROUNDS: usize = 3;
const LENGTH: Duration = Duration::from_secs(3);
/// Each caller goes round this many pipelines, which are made beforehand.
const PIPELINES: usize = 64;

/// Each counts its reads until the time is up.
type Callers = JoinSet<Result<u64>>;

/// Reads a second, except for the last.
struct Round {
    prepared: f64,
    strict: f64,
    eventual: f64,
    statements_per_read: f64,
}

fn run(lab: &Lab) -> Result<Vec<Verdict>> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let mut verdicts = Vec::new();
    let columns = ["Prepared, k/s", "Strict, k/s", "Eventual, k/s", "Strict / prepared", "Statements / read"];
    table::head("Database", &columns);
    for (engine, name) in lab.engines() {
        let rounds = measure(lab, &runtime, engine)?;
        let middle = |figure: fn(&Round) -> f64| median(rounds.iter().map(figure));
        let rates =
            [middle(|round| round.prepared), middle(|round| round.strict), middle(|round| round.eventual)];
        let gain = middle(|round| round.strict / round.prepared);
        let statements = middle(|round| round.statements_per_read);
        table::row(name, rates.map(thousands).into_iter().chain([ratio(gain), format!("{statements:.4}")]));
        verdicts.extend([
            Verdict::at_least(MIN_RATIO, gain, format!("{name}, strict reads for each prepared query")),
            Verdict::at_most(
                MAX_STATEMENTS_PER_READ,
                statements,
                format!("{name}, statements for each read"),
            ),
        ]);
    }
    Ok(verdicts)
}

fn value(id: i64) -> String {
    format!("{id:v>100}")
}

fn measure(lab: &Lab, runtime: &Runtime, engine: Engine) -> Result<Vec<Round>> {
    let database = engine.start_with_change_log();
    let rows = Vec::from_iter((0..ROWS).map(|id| format!("({id}, '{}')", value(id))));
    database.sql("CREATE TABLE items (id BIGINT PRIMARY KEY, value VARCHAR(100) NOT NULL)");
    database.sql(&format!("INSERT INTO items VALUES {}", rows.join(", ")));
    let mut config = format!("[origins.shop]\nurl = '{}'\nfollow-changes = true\n", database.url());
    for consistency in ["strict", "eventual"] {
        config += &format!(
            "[sources.{consistency}]\nkey = '{consistency}:{{id:int}}'\norigin = 'shop'\ntable = 'items'\n\
             columns = ['value']\nformat = 'value'\nttl = '1h'\nwarm = true\nconsistency = '{consistency}'\n"
        );
    }
    let node = Node::builder(lab.tidewall_path()?).config(config).start();
    let mut random = fastrand::Rng::with_seed(lab.seed);
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let prepared = runtime.block_on(query(engine, &database.url(), &mut random))?;
        let eventual = runtime.block_on(read(node.port(), "eventual", &mut random))?;
        let before = statements(&database);
        let strict = runtime.block_on(read(node.port(), "strict", &mut random))?;
        let rate = |reads| reads as f64 / LENGTH.as_secs_f64();
        rounds.push(Round {
            prepared: rate(prepared),
            strict: rate(strict),
            eventual: rate(eventual),
            statements_per_read: (statements(&database) - before) as f64 / strict as f64,
        });
    }
    Ok(rounds)
}

fn statements(database: &Database) -> u64 {
    match database {
        Database::MariaDb(server) => server.status("Questions"),
        Database::Postgres(server) => {
            server.sql("SELECT sum(calls) FROM pg_stat_statements")[0][0].parse().expect("a number")
        }
    }
}

async fn total(callers: Callers) -> Result<u64> {
    callers.join_all().await.into_iter().sum()
}

async fn read(port: u16, source: &str, random: &mut fastrand::Rng) -> Result<u64> {
    let mut prepared = Vec::new();
    for _ in 0..CALLERS {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
        stream.set_nodelay(true)?;
        prepared.push((stream, Vec::from_iter((0..PIPELINES).map(|_| pipeline(source, random)))));
    }
    let end = Instant::now() + LENGTH;
    let mut callers = Callers::new();
    for (mut stream, pipelines) in prepared {
        callers.spawn(async move {
            let mut received = vec![0; pipelines[0].1.len()];
            let mut reads = 0;
            for (requests, replies) in pipelines.iter().cycle().take_while(|_| Instant::now() < end) {
                stream.write_all(requests.as_bytes()).await?;
                tokio::time::timeout(LENGTH, stream.read_exact(&mut received)).await??;
                ensure!(received == replies.as_bytes(), "a wrong reply: {}", received.escape_ascii());
                reads += PIPELINE;
            }
            Ok(reads)
        });
    }
    total(callers).await
}

/// Its requests, and the replies that they must get.
fn pipeline(source: &str, random: &mut fastrand::Rng) -> (String, String) {
    let mut requests = String::new();
    let mut replies = String::new();
    for _ in 0..PIPELINE {
        let id = random.i64(0..ROWS);
        let key = format!("{source}:{id}");
        requests += &format!("*2\r\n$3\r\nGET\r\n${}\r\n{key}\r\n", key.len());
        replies += &format!("$100\r\n{}\r\n", value(id));
    }
    (requests, replies)
}

async fn query(engine: Engine, url: &str, random: &mut fastrand::Rng) -> Result<u64> {
    if engine == Engine::MariaDb { query_mysql(url, random).await } else { query_postgres(url, random).await }
}

/// Its driver has no pipelining, so each caller has one query under way.
async fn query_mysql(url: &str, random: &mut fastrand::Rng) -> Result<u64> {
    let mut prepared = Vec::new();
    for _ in 0..CALLERS {
        let options = mysql_async::OptsBuilder::from_opts(mysql_async::Opts::from_url(url)?);
        let mut connection = mysql_async::Conn::new(options.prefer_socket(false)).await?;
        let statement = connection.prep("SELECT value FROM items WHERE id = ?").await?;
        prepared.push((connection, statement, random.fork()));
    }
    let end = Instant::now() + LENGTH;
    let mut callers = Callers::new();
    for (mut connection, statement, mut random) in prepared {
        callers.spawn(async move {
            let mut reads = 0;
            while Instant::now() < end {
                let row: Option<String> = connection.exec_first(&statement, (random.i64(0..ROWS),)).await?;
                ensure!(row.is_some(), "a row is missing");
                reads += 1;
            }
            connection.disconnect().await?;
            Ok(reads)
        });
    }
    total(callers).await
}

/// Each caller keeps a pipeline's worth of queries under way on its connection.
async fn query_postgres(url: &str, random: &mut fastrand::Rng) -> Result<u64> {
    let mut prepared = Vec::new();
    for _ in 0..CALLERS {
        let (client, socket) = tokio_postgres::connect(url, NoTls).await?;
        tokio::spawn(socket);
        // Counting statements would tax the side that sends more of them.
        client.batch_execute("SET pg_stat_statements.track = none").await?;
        let statement = client.prepare("SELECT value FROM items WHERE id = $1").await?;
        let client = Arc::new(client);
        prepared.extend((0..PIPELINE).map(|_| (Arc::clone(&client), statement.clone(), random.fork())));
    }
    let end = Instant::now() + LENGTH;
    let mut callers = Callers::new();
    for (client, statement, mut random) in prepared {
        callers.spawn(async move {
            let mut reads = 0;
            while Instant::now() < end {
                client.query_one(&statement, &[&random.i64(0..ROWS)]).await?;
                reads += 1;
            }
            Ok(reads)
        });
    }
    total(callers).await
}
