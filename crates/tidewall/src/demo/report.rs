//! All that the demo prints.

use std::io::{self, Write, stdout};
use std::net::SocketAddr;

use indicatif::HumanCount;

use super::flood::Flood;
use super::loader::ROUND_TRIP;
use super::shop::{self, PRODUCTS, Shop};
use super::traffic;
use super::trial::Outcome;
use crate::query_counter::QueryCounts;

pub(super) fn introduction(gate: QueryCounts) -> io::Result<()> {
    let products = count(PRODUCTS as usize);
    let gate_queries = gate.queries;
    writeln!(
        stdout(),
        "\
The database is an SQLite shop of {products} products. Every query is delayed by {ROUND_TRIP:?}, to stand for
a network. Its products are read over loopback in two ways:

  cache-aside  GET a plain key, as from Redis; on a miss, query the database and SET
  Tidewall     GET a source's key, and nothing more ({gate_queries} queries at the start built its Bloom gate)

Each way meets three floods:
"
    )
}

pub(super) fn flood(flood: &Flood) -> io::Result<()> {
    let Flood { name, subject, .. } = flood;
    let callers = count(flood.callers.len());
    let connections = count(flood.connections);
    let plural = if flood.connections == 1 { "" } else { "s" };
    writeln!(stdout(), "  {name:<12} {callers} callers on {connections} connection{plural} ask for {subject}")
}

pub(super) fn table(outcomes: &[Outcome]) -> io::Result<()> {
    let mut out = stdout().lock();
    writeln!(out, "\nWhat the database saw:\n")?;
    writeln!(out, "{:21}{:>26}{:>26}", "", "------- queries -------", "--- peak concurrency --")?;
    let mut row = |name: &str, [reads, aside, ours, aside_peak, our_peak]: [String; 5]| {
        writeln!(out, "  {name:<12}{reads:>7}{aside:>14}{ours:>12}{aside_peak:>14}{our_peak:>12}")
    };
    row("flood", ["reads", "cache-aside", "Tidewall", "cache-aside", "Tidewall"].map(String::from))?;
    for Outcome { flood, cache_aside, tidewall } in outcomes {
        let figures = [flood.reads(), cache_aside.queries, tidewall.queries, cache_aside.peak, tidewall.peak];
        row(flood.name, figures.map(count))?;
    }
    let replies = count(outcomes.iter().map(|outcome| 2 * outcome.flood.reads()).sum());
    writeln!(out, "\nConcurrency counts queries sent and not yet answered. All {replies} replies were right.")
}

pub(super) fn instructions(shop: &Shop, address: SocketAddr, dashboard: SocketAddr) -> io::Result<()> {
    let port = address.port();
    let database = shop.database();
    let absent = PRODUCTS + 1;
    let config: String = shop::config_text(&shop::serving_at(port, dashboard.port()))
        .lines()
        .map(|line| if line.is_empty() { "\n".into() } else { format!("  {line}\n") })
        .collect();
    let database = database.display();
    let minutes = traffic::DURATION.as_secs() / 60;
    writeln!(
        stdout(),
        "
Tidewall is serving the shop on {address}, with this configuration:

{config}
Read a row, see what became of it, and ask for one that does not exist:

  redis-cli -p {port} GET product:42
  redis-cli -p {port} TW.EXPLAIN product:42
  redis-cli -p {port} GET product:{absent}
  redis-cli -p {port} TW.SOURCES

After a write, an application deletes the key, and owes nothing more:

  sqlite3 -cmd '.timeout 1000' '{database}' 'UPDATE products SET cents = 99 WHERE id = 42'
  redis-cli -p {port} DEL product:42
  redis-cli -p {port} GET product:42

For your own database, put such a configuration in a file and run `tidewall serve FILE`.

Shoppers will browse for {minutes} minutes, with a small flood of each kind every minute. Watch them:

  http://{dashboard}/

Ctrl-C stops the server and removes the shop."
    )
}

fn count(number: usize) -> String {
    HumanCount(number as u64).to_string()
}
