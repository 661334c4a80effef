//! `maxmemory` covers rows on their way in, from every kind of origin.

use std::sync::{Arc, LazyLock};

use tempfile::TempDir;
use tidewall_testkit::{Client, HttpOrigin, MariaDb, Node, Postgres, Reply, Response, eventually};

use crate::rig::{MB, Talk, builder, resident};

const LIMIT: usize = 64 * MB;
const LARGE: usize = 8_000_000;
/// The first ids of rows of each size. There are 24 large ones, and 2 that are too large for a value.
const SMALL_FROM: usize = 1000;
const LARGE_FROM: usize = 1;
const MEDIUM_FROM: usize = 100;
const HUGE_FROM: usize = 50;

fn len_of(id: usize) -> usize {
    match id {
        SMALL_FROM.. => 10,
        MEDIUM_FROM.. => 100_000 + id * 1000,
        HUGE_FROM.. => 30_000_000,
        _ => LARGE,
    }
}

fn large_ids() -> Vec<usize> {
    (LARGE_FROM..LARGE_FROM + 24).collect()
}

/// Statements that make the table. `repeat` gives an expression for text of the length `len`.
fn table(text_type: &str, repeat: &str) -> String {
    let ranges = [LARGE_FROM..25, HUGE_FROM..52, MEDIUM_FROM..400, SMALL_FROM..3000];
    let rows: Vec<_> = ranges.into_iter().flatten().map(|id| format!("({id}, {})", len_of(id))).collect();
    format!(
        "CREATE TABLE sizes (id INT, len INT); INSERT INTO sizes VALUES {};
         CREATE TABLE items (id INT PRIMARY KEY, body {text_type});
         INSERT INTO items SELECT id, {repeat} FROM sizes",
        rows.join(",")
    )
}

static MARIADB: LazyLock<Arc<MariaDb>> = LazyLock::new(|| {
    let server = MariaDb::start_with(&["--max-allowed-packet=64M"], None);
    server.sql(&table("LONGTEXT", "repeat('x', len)"));
    Arc::new(server)
});
static POSTGRES: LazyLock<Arc<Postgres>> = LazyLock::new(|| {
    let server = Postgres::start();
    server.sql(&table("TEXT", "repeat('x', len)"));
    Arc::new(server)
});
static WEB: LazyLock<HttpOrigin> = LazyLock::new(|| {
    HttpOrigin::start(|request| {
        let id: usize = request.path[1..].parse().unwrap();
        let body = vec![b'x'; len_of(id)];
        // Every other body does not announce its length.
        let unannounced = || Response::raw([b"HTTP/1.1 200 OK\r\n\r\n", &body[..]].concat());
        if id.is_multiple_of(2) { Response::ok(&body) } else { unannounced() }
    })
});

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    MariaDb,
    Postgres,
    Sqlite,
    Http,
}

struct Origin {
    kind: Kind,
    url: String,
    _folder: Option<TempDir>,
}

impl Origin {
    fn start(kind: Kind) -> Self {
        let folder = (kind == Kind::Sqlite).then(|| tempfile::tempdir().unwrap());
        let url = match (kind, &folder) {
            (_, Some(folder)) => {
                let file = folder.path().join("items.db");
                let sql = table("TEXT", "printf('%.*c', len, 'x')");
                rusqlite::Connection::open(&file).unwrap().execute_batch(&sql).unwrap();
                format!("sqlite://{}", file.display())
            }
            (Kind::MariaDb, _) => MARIADB.url(),
            (Kind::Postgres, _) => POSTGRES.url(),
            _ => WEB.url(),
        };
        Self { kind, url, _folder: folder }
    }

    /// Declares the origin `name`, with the sources `name:{id}`, `name-query:{id}` and `name-rows:{id}`.
    fn config(&self, name: &str, settings: &str) -> String {
        let source = |suffix: &str, fetch: &str| {
            format!(
                "[sources.{name}{suffix}]\nkey = '{name}{suffix}:{{id:int}}'\norigin = '{name}'\n{fetch}\n"
            )
        };
        let sources = if self.kind == Kind::Http {
            [source("", "path = '/{id}'"), source("-query", "path = '/{id}'")].concat()
        } else {
            [
                source("", &format!("table = 'items'\ncolumns = ['body']\nformat = 'value'\n{settings}")),
                source("-query", "query = 'SELECT body FROM items WHERE id = {id}'\nformat = 'value'"),
                source("-rows", "query = 'SELECT body FROM items WHERE id >= {id}'\nformat = 'json-rows'"),
            ]
            .concat()
        };
        format!("[origins.{name}]\nurl = '{}'\ntimeout = '25s'\n{sources}", self.url)
    }
}

struct Rig {
    node: Node,
    idle: usize,
    limit: usize,
}

impl Rig {
    fn start(config: String, limit: usize) -> Self {
        let node = builder().config(config).flags(["--maxmemory", &limit.to_string()]).start();
        Self { idle: resident(&node, "VmRSS"), node, limit }
    }

    /// Asks for each key's length on a connection of its own, all at once.
    fn crowd(&self, keys: &[String]) -> Vec<Reply> {
        let mut clients: Vec<Client> = keys.iter().map(|_| self.node.client()).collect();
        clients.iter_mut().zip(keys).for_each(|(client, key)| client.send(["STRLEN", key]));
        clients.iter_mut().map(Client::read).collect()
    }

    fn pipeline(&self, keys: &[String]) -> Vec<Reply> {
        self.node.client().pipeline(keys.iter().map(|key| ["STRLEN", key]))
    }

    #[track_caller]
    fn assert_within_limit(&self) {
        let peak = resident(&self.node, "VmHWM") - self.idle;
        assert!(peak <= self.limit * 115 / 100 + 16 * MB, "{} MB", peak / MB);
    }

    /// What stays is mostly the pages of a debug build's code.
    #[track_caller]
    fn assert_memory_returns(&self) {
        let mut client = self.node.client();
        client.check("FLUSHALL => +OK");
        eventually("nothing is counted", || client.figure("mem_pending") < 64 << 10);
        eventually("memory is back", || resident(&self.node, "RssAnon") < 20 * MB);
    }
}

fn keys(prefix: &str, ids: &[usize]) -> Vec<String> {
    ids.iter().map(|id| format!("{prefix}:{id}")).collect()
}

fn lengths(ids: &[usize]) -> Vec<Reply> {
    ids.iter().map(|&id| Reply::Int(len_of(id) as i64)).collect()
}

fn rows_of_every_size_are_answered_within_the_limit(kind: Kind) {
    let origin = Origin::start(kind);
    let rig = Rig::start(origin.config("a", ""), LIMIT);
    let large = large_ids();
    assert_eq!(rig.crowd(&keys("a-query", &large)), lengths(&large), "from a cold start");
    let small = Vec::from_iter(SMALL_FROM..SMALL_FROM + 100);
    assert_eq!(rig.pipeline(&keys("a", &small)), lengths(&small));
    assert_eq!(rig.pipeline(&keys("a", &large)), lengths(&large), "after small rows, with memory full");
    let mut mixed = Vec::from_iter((MEDIUM_FROM..400).chain(2000..2200).chain([1, 2]));
    fastrand::Rng::with_seed(1).shuffle(&mut mixed);
    assert_eq!(rig.pipeline(&keys("a", &mixed)), lengths(&mixed));
    rig.assert_within_limit();
    rig.assert_memory_returns();
}

fn what_cannot_be_a_value_fails_alone_and_within_the_limit(kind: Kind) {
    let origin = Origin::start(kind);
    let rig = Rig::start(origin.config("a", ""), LIMIT);
    let replies = rig.pipeline(&keys("a", &[SMALL_FROM, HUGE_FROM, 1, HUGE_FROM + 1, SMALL_FROM + 1]));
    assert_eq!([&replies[0], &replies[2], &replies[4]].map(Reply::int), [10, LARGE as i64, 10]);
    let mut refused = vec![replies[1].clone(), replies[3].clone()];
    if kind != Kind::Http {
        refused.extend(rig.crowd(&keys("a-rows", &[1, 2, 3, 4])));
    }
    for reply in refused {
        assert!(
            matches!(&reply, Reply::Error(text) if text.contains("16 MiB") || text.contains("maxmemory")),
            "{reply:?}"
        );
    }
    let mget = rig.node.client().call([vec!["MGET".to_owned()], keys("a", &large_ids())].concat());
    assert_eq!(mget.error_code(), Some("OOM"));
    rig.assert_within_limit();
    rig.assert_memory_returns();
}

fn a_row_that_memory_has_no_room_for_is_refused_by_name(kind: Kind) {
    let origin = Origin::start(kind);
    let rig = Rig::start(origin.config("a", ""), 4 * MB);
    let mut client = rig.node.client();
    assert!(client.fill("mine", 5000, 1000, "") < 5000);
    if kind != Kind::Http {
        client.check("STRLEN a:1 => -ORIGINDOWN ...maxmemory leaves");
    }
    client.check("STRLEN a:1000 => 10\nSTRLEN a:100 => 200000\nEXISTS mine:0 => 1");
    rig.assert_within_limit();
}

macro_rules! for_each_kind {
    ($($module:ident: $kind:ident),+) => {$(
        mod $module {
            #[test]
            fn rows_of_every_size_are_answered_within_the_limit() {
                super::rows_of_every_size_are_answered_within_the_limit(super::Kind::$kind);
            }

            #[test]
            fn what_cannot_be_a_value_fails_alone_and_within_the_limit() {
                super::what_cannot_be_a_value_fails_alone_and_within_the_limit(super::Kind::$kind);
            }

            #[test]
            fn a_row_that_memory_has_no_room_for_is_refused_by_name() {
                super::a_row_that_memory_has_no_room_for_is_refused_by_name(super::Kind::$kind);
            }
        }
    )+};
}

for_each_kind!(mariadb: MariaDb, postgres: Postgres, sqlite: Sqlite, http: Http);

#[test]
fn origins_share_one_limit() {
    let origins = [Kind::MariaDb, Kind::Postgres, Kind::Http].map(Origin::start);
    let names = ["a", "b", "c"];
    let rig =
        Rig::start(origins.iter().zip(names).map(|(origin, name)| origin.config(name, "")).collect(), LIMIT);
    let ids = &large_ids()[..8];
    let all: Vec<_> = names.iter().flat_map(|name| keys(&format!("{name}-query"), ids)).collect();
    assert_eq!(rig.crowd(&all), vec![Reply::Int(LARGE as i64); 24]);
    rig.assert_within_limit();
}

#[test]
fn warm_up_and_refresh_keep_to_the_limit() {
    let config = Origin::start(Kind::Postgres)
        .config("a", "where = 'id < 25 AND id = ceil(id)'\nwarm = true\nrefresh-every = '1s'");
    let mut rig = Rig::start(config, LIMIT);
    rig.idle = resident(&builder().start(), "VmRSS");
    let mut client = rig.node.client();
    assert!(client.ask("DBSIZE").int() > 0);
    let before = POSTGRES.selects("ceil(id)");
    eventually("the keys are refreshed", || POSTGRES.selects("ceil(id)") > before + 4);
    rig.assert_within_limit();
}

#[test]
fn small_rows_share_few_queries() {
    let rig = Rig::start(Origin::start(Kind::Postgres).config("a", "where = 'id = abs(id)'"), LIMIT);
    let ids = Vec::from_iter(SMALL_FROM..SMALL_FROM + 2000);
    rig.pipeline(&keys("a", &[5000]));
    let before = POSTGRES.selects("abs(id)");
    let values = rig.node.client().call([vec!["MGET".to_owned()], keys("a", &ids)].concat());
    assert_eq!(values.items(), vec![Reply::bulk("x".repeat(10)); 2000]);
    assert_eq!(POSTGRES.selects("abs(id)") - before, 4);
}

#[test]
fn values_that_slow_clients_have_not_read_are_counted() {
    let rig = Rig::start(Origin::start(Kind::Http).config("a", ""), LIMIT);
    let mut slow = rig.node.client();
    slow.send(["GET", "a:2"]);
    let mut client = rig.node.client();
    eventually("it is loaded", || client.ask("EXISTS a:2").int() == 1);
    eventually("its reply is counted", || client.figure("mem_clients_normal") >= LARGE);
    assert_eq!(slow.read(), Reply::bulk(vec![b'x'; LARGE]));
    eventually("it no longer is", || client.figure("mem_clients_normal") < MB);
}
