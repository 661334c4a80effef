//! What a group adds to the cost of a hit.

use anyhow::{Result, ensure};
use tidewall_testkit::{Client, Database, Engine, eventually};

use super::Measure;
use super::source_hit::{Side, compare};
use crate::lab::Lab;
use crate::load::{FIRST_ID, Gets, KEY_PREFIX, VALUE};
use crate::server::Server;
use crate::verdict::Verdict;

pub const MEASURE: Measure = Measure {
    name: "group-hit",
    about: "Server CPU time for a hit on a grouped key and on a plain source's key",
    is_pinned: true,
    run,
};

const KEYS: u64 = 200_000;

fn run(lab: &Lab) -> Result<Vec<Verdict>> {
    let database = Engine::MariaDb.start_with_change_log();
    database.sql(&format!(
        "CREATE TABLE items (id VARCHAR(20) COLLATE utf8mb4_general_ci PRIMARY KEY, value TEXT);
         INSERT INTO items SELECT {FIRST_ID} + seq, '{}' FROM seq_0_to_{}",
        str::from_utf8(VALUE)?,
        KEYS - 1,
    ));
    let grouped =
        loaded(lab, &database, "follow-changes = true", "query = 'SELECT value FROM items WHERE id = {id}'")?;
    let plain = loaded(lab, &database, "", "table = 'items'\ncolumns = ['value']")?;
    let mut client = Client::connect(grouped.address.port());
    let mut sides = [Side::new("grouped", grouped)?, Side::new("plain source", plain)?];
    let verdicts = compare(&mut sides, KEYS)?;

    ensure!(client.source_field("item", "loaded").int() == KEYS as i64, "some measured reads were not hits");
    database.sql(&format!("UPDATE items SET value = 'new' WHERE id = '{FIRST_ID}'"));
    eventually("a change comes as a group", || {
        client.source_field("item", "stream_groups_changed").int() > 0
    });
    Ok(verdicts)
}

/// A server whose keys were all read through.
fn loaded(lab: &Lab, database: &Database, origin_settings: &str, fetch: &str) -> Result<Server> {
    let server = lab.tidewall(&format!(
        "[origins.items]\nurl = '{}'\ntimeout = '20s'\n{origin_settings}\n\
         [sources.item]\nkey = '{KEY_PREFIX}{{id}}'\norigin = 'items'\nformat = 'value'\nttl = '1h'\n{fetch}",
        database.url()
    ))?;
    server.wait_until_ready()?;
    Gets::of(0..KEYS).send_all(&server, 10)?;
    Ok(server)
}
