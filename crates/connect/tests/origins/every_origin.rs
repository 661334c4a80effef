//! What every origin must do, whatever is behind it. A new kind of origin joins this suite.

use std::any::Any;
use std::time::Instant;

use tidewall_connect::{Connector, Definition, Format, OriginOptions};
use tidewall_shield::Loaded;
use tidewall_testkit::{HttpOrigin, Response, free_port};

use crate::rig::*;

suite!(mysql: MySql, postgres: Postgres, pgbouncer: Pooled, sqlite: Sqlite, http: Http => [
    found_empty_and_absent_are_three_answers,
    no_key_text_is_an_origin_failure,
    a_value_above_the_limit_fails_its_key_alone,
    a_slow_load_times_out_and_frees_its_connection,
    an_origin_that_is_down_is_an_error_without_the_password,
]);

/// An origin in which `k:1` is `one`, `k:2` is empty, `k:3` is too large, `k:4` just fits and `k:9` is slow.
struct Fixture {
    url: String,
    definition: Definition,
    _origin: Box<dyn Any>,
}

impl Fixture {
    fn new(kind: Kind, large: usize) -> Self {
        if kind == Kind::Http {
            let origin = HttpOrigin::start(move |request| match request.path.as_str() {
                "/1" => Response::ok("one"),
                "/2" => Response::ok(""),
                "/3" => Response::ok("0".repeat(large * 2)),
                "/4" => Response::ok("0".repeat(large)),
                "/9" => Response::ok("late").after(PATIENCE * 20),
                _ => Response::status(404),
            });
            return Self {
                url: origin.url(),
                definition: path("k:{id}", "/{id}"),
                _origin: Box::new(origin),
            };
        }
        let db = Db::shared(kind);
        let zeros = |len: usize| {
            let repeat = format!("repeat('0', {len})");
            db.dialect(repeat.clone(), repeat, format!("hex(zeroblob({len} / 2))"))
        };
        let rows = format!(
            "(1, 'one', 0), (2, '', 0), (3, {}, 0), (4, {}, 0), (9, 'late', 600)",
            zeros(large * 2),
            zeros(large)
        );
        let name = db.table(
            &format!("id INT PRIMARY KEY, v {}, pause INT", db.dialect("LONGTEXT", "TEXT", "TEXT")),
            &rows,
        );
        Self {
            url: db.url(),
            definition: column("k:{id}", &name, "v").only(&db.stall("pause")),
            _origin: Box::new(db),
        }
    }

    fn source(&self) -> Source {
        Source::on(&connector(&self.url, 1), self.definition.clone())
    }
}

fn found_empty_and_absent_are_three_answers(kind: Kind) {
    let fixture = Fixture::new(kind, 2);
    let answers = fixture.source().load(&["k:2", "k:1", "k:7", "k:1"]);
    assert_eq!(answers, [found(""), found("one"), Loaded::Absent, found("one")]);
    assert_eq!(check(&fixture.url, fixture.definition.clone()), Ok(Vec::new()));
}

fn no_key_text_is_an_origin_failure(kind: Kind) {
    let fixture = Fixture::new(kind, 2);
    let source = fixture.source();
    let pieces: [&[u8]; 14] =
        [b"1", b"0", b"-", b"+", b".", b" ", b"'", b"\\", b"\0", b"\xff", b"e0", b"/", b"%", "é".as_bytes()];
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..20 {
        let mut text =
            || (0..random.usize(2..5)).flat_map(|_| random.choice(pieces).unwrap()).copied().collect();
        let mut keys: Vec<Vec<u8>> = (0..20).map(|_| [b"k:".to_vec(), text()].concat()).collect();
        keys.push("k:1".into());
        let mut answers = source.load(&keys);
        assert_eq!(answers.pop(), Some(found("one")));
        assert_eq!(answers, vec![Loaded::Absent; 20], "{keys:?}");
    }
    assert!(!matches!(source.get(format!("k:{}", "1".repeat(20 << 20))), Loaded::Found(_)));
}

fn a_value_above_the_limit_fails_its_key_alone(kind: Kind) {
    let fixture = Fixture::new(kind, MAX_VALUE_LEN);
    let source = fixture.source();
    let answers = source.load(&["k:1", "k:3", "k:4", "k:7"]);
    assert_eq!([&answers[0], &answers[3]], [&found("one"), &Loaded::Absent]);
    assert_failed(&answers[1], "16 MiB");
    assert!(matches!(&answers[2], Loaded::Found(value) if value.len() == MAX_VALUE_LEN));
    assert_failed(&source.get("k:3"), "16 MiB");
    if kind != Kind::Http {
        let hashes = Source::new(&fixture.url, fixture.definition.clone().format(Format::Hash));
        assert_failed(&hashes.get("k:3"), "16 MiB");
    }
    assert_eq!(source.get("k:1"), found("one"));
}

fn a_slow_load_times_out_and_frees_its_connection(kind: Kind) {
    let fixture = Fixture::new(kind, 2);
    let source = fixture.source();
    assert_eq!(source.get("k:1"), found("one"));
    let start = Instant::now();
    source.try_get("k:9", SHORT).unwrap_err();
    assert!((SHORT..PATIENCE).contains(&start.elapsed()), "{:?}", start.elapsed());
    assert_eq!(source.try_get("k:1", PATIENCE), Ok(found("one")));
}

fn an_origin_that_is_down_is_an_error_without_the_password(kind: Kind) {
    let place = format!("app:hunter2@127.0.0.1:{}/shop", free_port());
    let (url, definition) = match kind {
        Kind::MySql => (format!("mysql://{place}"), table("k:{id}", "t")),
        Kind::Postgres => (format!("postgres://{place}"), table("k:{id}", "t")),
        Kind::Pooled => (format!("postgresql://{place}?password=hunter2"), table("k:{id}", "t")),
        Kind::Sqlite => ("sqlite:no/such/file.db".into(), table("k:{id}", "t")),
        Kind::Http => (format!("http://{place}?key=hunter2"), path("k:{id}", "/{id}")),
    };
    let options = OriginOptions::new(&url);
    let connector = Connector::new(options.clone()).unwrap();
    let load_error = Source::on(&connector, definition.clone()).try_get("k:1", PATIENCE).unwrap_err();
    let check_error = check(&url, definition).unwrap_err();
    assert_eq!(check_error.setting, "url");
    let shown = format!("{options:?} {connector} {connector:?} {load_error} {check_error}");
    assert!(shown.contains("cannot connect") && !shown.contains("hunter2"), "{shown}");
}
