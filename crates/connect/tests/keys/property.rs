//! The property, for any database.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use tidewall_connect::{Columns, Connector, Definition, Fetch, FollowOptions, Format, OriginOptions, Rule};
use tidewall_shield::{GateOptions, GateState, Limits, Shield, SourceOptions};
use tidewall_store::{Store, StoreOptions};
use tidewall_testkit::eventually;
use tokio::runtime::Runtime;

const RANDOM_VALUES: usize = 40;

/// A key column's type, and SQL for some of its values.
pub struct Case {
    column_type: &'static str,
    values: Vec<String>,
    is_uuid: bool,
    is_equal_in_sql: bool,
}

impl Case {
    pub fn new(
        rng: &mut Rng,
        column_type: &'static str,
        edges: &[&str],
        random: impl Fn(&mut Rng) -> String,
    ) -> Self {
        let random = (0..RANDOM_VALUES).map(|_| random(rng));
        let values = edges.iter().map(ToString::to_string).chain(random).collect();
        Self { column_type, values, is_uuid: false, is_equal_in_sql: true }
    }

    /// Keyed by `{k:uuid}`.
    pub fn uuid(self) -> Self {
        Self { is_uuid: true, ..self }
    }

    /// A query's `=` does not find the value by its rendering, so only a table source is tried.
    pub fn for_tables_only(self) -> Self {
        Self { is_equal_in_sql: false, ..self }
    }

    /// The key's part for a column that was rendered so.
    fn part(&self, rendered: &[u8]) -> Vec<u8> {
        if self.is_uuid && rendered.len() == 16 {
            let mut hex: String = rendered.iter().map(|byte| format!("{byte:02x}")).collect();
            [20, 16, 12, 8].into_iter().for_each(|place| hex.insert(place, '-'));
            return hex.into_bytes();
        }
        let padding =
            rendered.iter().rev().take_while(|&&byte| byte == b' ' && self.column_type.starts_with("CHAR"));
        rendered[..rendered.len() - padding.count()].to_vec()
    }
}

pub struct Database<'a> {
    pub url: String,
    pub run: &'a dyn Fn(&str),
    /// Inserts `{rows}` into `{table}`, without those whose key is taken.
    pub insert: &'a str,
    pub is_followed: bool,
}

fn definition(key: &str, fetch: Fetch) -> Definition {
    let mut definition = Definition::new(key.parse().unwrap(), fetch);
    definition.format = Format::Value;
    definition
}

/// A source of the key column by row number, and then those that find rows by that column.
fn sources(number: usize, case: &Case) -> Vec<(String, Definition)> {
    let table = format!("t{number}");
    let column = |name: &str| Fetch::Table {
        table: table.clone(),
        columns: Columns::Named(vec![name.into()]),
        condition: None,
    };
    let placeholder = if case.is_uuid { "{k:uuid}" } else { "{k:rest}" };
    let query = Fetch::Query {
        query: format!("SELECT v FROM {table} WHERE k = {{k}}"),
        keys_query: Some(format!("SELECT k FROM {table}")),
    };
    let mut by_query = definition(&format!("query{number}:{placeholder}"), query);
    by_query.invalidated_by.push(Rule::new(&table, Some(by_query.key.clone())));
    let mut sources = vec![
        (format!("rendered{number}"), definition(&format!("rendered{number}:{{id:int}}"), column("k"))),
        (format!("table{number}"), definition(&format!("table{number}:{placeholder}"), column("v"))),
    ];
    sources.extend(case.is_equal_in_sql.then(|| (format!("query{number}"), by_query)));
    sources
}

fn start(database: &Database, cases: &[Case]) -> Shield {
    let mut options = OriginOptions::new(&database.url);
    options.timeout = Duration::from_secs(30);
    options.follow = database.is_followed.then(FollowOptions::default);
    let mut limits = Limits::default();
    limits.timeout = options.timeout;
    let connector = Connector::new(options).unwrap();
    let mut builder = Shield::builder(Arc::new(Store::new(&StoreOptions::default()))).origin("db", limits);
    let mut keyed = Vec::new();
    for (name, definition) in cases.iter().enumerate().flat_map(|(number, case)| sources(number, case)) {
        let is_keyed = !name.starts_with("rendered");
        let mut options = SourceOptions::default();
        options.ttl = None;
        options.gate = is_keyed.then(GateOptions::default);
        let loader = connector.loader(definition.clone()).unwrap();
        builder = builder.source(&name, definition.key.clone(), "db", loader, options);
        keyed.extend(is_keyed.then_some((name, definition)));
    }
    if let Some(feed) = connector.feed(keyed.iter().map(|(name, definition)| (name.as_str(), definition))) {
        builder = builder.follow(feed);
    }
    builder.start().unwrap()
}

pub fn assert_keys_round_trip(database: &Database, cases: &[Case]) {
    let mut script = String::new();
    for (number, case) in cases.iter().enumerate() {
        let rows: Vec<_> =
            case.values.iter().enumerate().map(|(id, value)| format!("({id}, {value}, {id})")).collect();
        let insert =
            database.insert.replace("{table}", &format!("t{number}")).replace("{rows}", &rows.join(", "));
        script += &format!(
            "CREATE TABLE t{number} (id INT, k {} NOT NULL PRIMARY KEY, v INT); {insert};\n",
            case.column_type
        );
    }
    (database.run)(&script);

    let runtime = Runtime::new().unwrap();
    let shield = runtime.block_on(async { start(database, cases) });
    eventually("the gates are built", || shield.is_ready());
    let get = |key: &[u8]| runtime.block_on(shield.get(0, key)).map_err(|error| error.to_string());

    let mut rows = Vec::new();
    for (number, case) in cases.iter().enumerate() {
        let before = rows.len();
        for id in 0..case.values.len() {
            let rendered = get(format!("rendered{number}:{id}").as_bytes());
            let rendered =
                rendered.unwrap_or_else(|error| panic!("{} {}: {error}", case.column_type, case.values[id]));
            // The row was left out as a duplicate, or no key can hold its empty text.
            let Some(part) = rendered.map(|rendered| case.part(&rendered)).filter(|part| !part.is_empty())
            else {
                continue;
            };
            for (name, _) in &sources(number, case)[1..] {
                assert_eq!(shield.source(name).unwrap().status().gate.unwrap().state, GateState::Built);
                rows.push((case.column_type, [name.as_bytes(), b":", &part].concat(), id));
            }
        }
        assert!(rows.len() >= before + 3, "too few rows of {}", case.column_type);
    }
    let wrong_keys = |added: usize| -> Vec<_> {
        let wrong = rows.iter().filter_map(|(column_type, key, id)| {
            let found = get(key);
            (found != Ok(Some((id + added).to_string().into())))
                .then(|| format!("{column_type} {}: {found:?}", key.escape_ascii()))
        });
        wrong.collect()
    };
    let wrong = wrong_keys(0);
    assert!(wrong.is_empty(), "not read back:\n{}", wrong.join("\n"));

    if database.is_followed {
        let streams = || shield.sources().into_iter().filter_map(|source| source.status().stream);
        let flushes = || streams().map(|stream| stream.flushes).sum::<u64>();
        let changes = || streams().map(|stream| stream.keys_changed).sum::<u64>();
        let flushes_before = flushes();
        let changes_before = changes();
        (database.run)(
            &(0..cases.len()).map(|number| format!("UPDATE t{number} SET v = v + 1000;")).collect::<String>(),
        );
        eventually("every row is reported", || {
            changes() >= changes_before + rows.len() as u64 || flushes() > flushes_before
        });
        assert_eq!(flushes(), flushes_before, "a change was not traced to its key");
        let mut reported = Vec::new();
        eventually("every key is invalidated", || {
            let wrong = wrong_keys(1000);
            if wrong != reported {
                println!("stale:\n{}", wrong.join("\n"));
            }
            reported = wrong;
            reported.is_empty()
        });
    }
}
