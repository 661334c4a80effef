//! Keys, columns and names.

use crate::rig::{Folder, Plain, assert_says};

#[test]
fn each_kind_of_table_is_served_or_refused_on_each_database() {
    for db in Plain::each() {
        keys_come_from_primary_and_unique_keys(&db);
        placeholders_are_as_narrow_as_their_columns_allow(&db);
        secrets_are_left_out(&db);
        odd_names_are_served(&db);
        tables_without_a_fit_key_are_refused(&db);
    }
}

fn keys_come_from_primary_and_unique_keys(db: &Plain) {
    db.sql(
        "CREATE TABLE users (email VARCHAR(40) NOT NULL UNIQUE, id INTEGER PRIMARY KEY);
         CREATE TABLE seats (seat INTEGER, hall INTEGER, PRIMARY KEY (hall, seat));
         CREATE TABLE codes (token VARCHAR(9) UNIQUE, a INTEGER, b INTEGER, code VARCHAR(9) UNIQUE, UNIQUE (a, b));
         CREATE TABLE links (uri VARCHAR(40), n INTEGER, PRIMARY KEY (uri, n));
         INSERT INTO users VALUES ('a@b', 1); INSERT INTO seats VALUES (7, 2);
         INSERT INTO codes VALUES ('t', 1, 2, 'x'); INSERT INTO links VALUES ('urn:a:b', 3);",
    );
    let folder = Folder::new();
    let printed = folder.init(&db.url(), &["users", "seats", "codes", "links", "USERS"]);
    assert_says(&printed, &["redis-cli GET users:1"]);
    assert_says(&folder.file(), &["\"users:{id:int}\"", "maxmemory = ", "stale-if-error = ", "http = "]);
    let node = folder.serve();
    for (key, row) in [
        ("users:1", r#"{"email":"a@b","id":1}"#),
        ("seats:2:7", r#"{"seat":7,"hall":2}"#),
        ("codes:x", r#"{"a":1,"b":2,"code":"x"}"#),
        ("links:3:urn:a:b", r#"{"uri":"urn:a:b","n":3}"#),
    ] {
        assert_eq!(node.client().call(["GET", key]).text(), row, "{}", folder.file());
    }
}

fn placeholders_are_as_narrow_as_their_columns_allow(db: &Plain) {
    let uuid = "123e4567-e89b-12d3-a456-426614174000";
    let (uuid_type, literal) = match db.url().split(':').next() {
        Some("postgres") => ("UUID", format!("'{uuid}'")),
        _ => ("BINARY(16)", format!("x'{}'", uuid.replace('-', ""))),
    };
    let many: String = (0..3000).map(|number| format!("('a{number}'), ")).collect();
    db.sql(&format!(
        "CREATE TABLE counts (id BIGINT PRIMARY KEY); INSERT INTO counts VALUES (1);
         CREATE TABLE guests (id {uuid_type} PRIMARY KEY); INSERT INTO guests VALUES ({literal});
         CREATE TABLE tags (id VARCHAR(9) PRIMARY KEY); INSERT INTO tags VALUES ('7');
         CREATE TABLE paths (id VARCHAR(9) PRIMARY KEY); INSERT INTO paths VALUES {many} ('z:z');"
    ));
    let folder = Folder::new();
    folder.init(&db.url(), &["counts", "guests", "tags", "paths"]);
    assert_says(&folder.file(), &["counts:{id:int}", "guests:{id:uuid}", "tags:{id}", "paths:{id:rest}"]);
    let node = folder.serve();
    for key in ["counts:1", &format!("guests:{uuid}"), "tags:7", "paths:z:z"] {
        assert!(node.client().call(["GET", key]).text().contains("id"), "{key}");
    }
    for key in ["counts:total", "guests:total"] {
        node.client().call(["INCR", key]);
        assert_eq!(node.client().call(["GET", key]).text(), "1");
    }
}

#[test]
fn an_integer_column_of_sqlite_that_holds_text_takes_text() {
    let db = Plain::sqlite();
    db.sql("CREATE TABLE mixed (id INT PRIMARY KEY); INSERT INTO mixed VALUES (1), ('abc');");
    let folder = Folder::new();
    folder.init(&db.url(), &["mixed"]);
    assert_eq!(folder.serve().client().call(["GET", "mixed:abc"]).text(), r#"{"id":"abc"}"#);
}

fn secrets_are_left_out(db: &Plain) {
    let secrets = [
        "password_hash",
        "apiKey",
        "ACCESS_TOKEN",
        "clientsecret",
        "salt",
        "pwd",
        "ssn",
        "密码",
        "reset_code",
        "user_activation_key",
        "VerificationCode",
        "2fa_code",
        "recovery_codes",
        "security_answer",
        "magic_link",
        "access_key",
        "sessionKey",
        "backup_code",
        "nonce",
    ];
    let columns: String = secrets.iter().map(|name| format!(", \"{name}\" TEXT")).collect();
    db.sql(&format!(
        "CREATE TABLE staff (id INTEGER PRIMARY KEY, secretary TEXT, shipping TEXT{columns});
         CREATE TABLE logins (token VARCHAR(20) PRIMARY KEY, who INTEGER);
         CREATE TABLE api_keys (id INTEGER PRIMARY KEY, \"key\" TEXT, zip_code TEXT, author_key TEXT);
         INSERT INTO api_keys (id) VALUES (1);
         INSERT INTO staff (id) VALUES (1); INSERT INTO logins VALUES ('hunter2', 1);"
    ));
    let folder = Folder::new();
    assert!(!folder.init(&db.url(), &["logins", "staff", "api_keys"]).contains("hunter2"));
    assert_says(&folder.file(), &secrets);
    let node = folder.serve();
    assert_eq!(node.client().call(["GET", "staff:1"]).text(), r#"{"id":1,"secretary":null,"shipping":null}"#);
    assert_eq!(node.client().call(["GET", "logins:hunter2"]).text(), r#"{"who":1}"#);
    assert_eq!(
        node.client().call(["GET", "api_keys:1"]).text(),
        r#"{"id":1,"zip_code":null,"author_key":null}"#
    );
}

fn odd_names_are_served(db: &Plain) {
    let tables = ["Order Items", "Order:Items", "it's \"x\"", "${HOME}", "a{b}", "用户", "two\nlines", "a`b"];
    let column = "a \"b\"\n${c}";
    let quoted = |name: &str| format!("\"{}\"", name.replace('"', "\"\""));
    for table in tables.map(quoted) {
        let column = quoted(column);
        db.sql(&format!(
            "CREATE TABLE {table} (\"Número\" INTEGER PRIMARY KEY, {column} INTEGER, \"my\npassword\" TEXT);
             INSERT INTO {table} VALUES (1, 2, 'x');"
        ));
    }
    let folder = Folder::new();
    folder.init(&db.url(), &tables);
    let node = folder.serve();
    for table in tables {
        let row = node.client().call(["GET", &format!("{table}:1")]);
        let row: serde_json::Value = serde_json::from_str(row.text()).unwrap();
        assert_eq!(row, serde_json::json!({ "Número": 1, column: 2 }), "{table}");
    }
}

fn tables_without_a_fit_key_are_refused(db: &Plain) {
    db.sql(
        "CREATE TABLE journal (line TEXT); CREATE VIEW people AS SELECT id FROM users;
         CREATE TABLE spaced (\"the id\" INTEGER PRIMARY KEY); CREATE TABLE vault (secret INTEGER PRIMARY KEY);",
    );
    let error = Folder::new().refusal(&db.url(), &["users", "journal", "people", "spaced", "vault", "usres"]);
    assert_says(
        &error,
        &[
            "\"journal\": it has no primary or unique key",
            "\"people\": it has no primary or unique key",
            "\"the id\" cannot name a placeholder",
            "\"vault\": each column looks like a secret",
            "did you mean \"users\"?",
        ],
    );
    assert_says(&Folder::new().refusal(&db.url(), &[]), &["--table", "journal", "seats", "用户"]);
}

#[test]
fn other_schemas_and_unfit_types_are_handled() {
    for (db, shape) in [(Plain::mariadb(), "GEOMETRY"), (Plain::postgres(), "POLYGON")] {
        db.sql(&format!(
            "CREATE SCHEMA maps; CREATE TABLE maps.zones (id INTEGER PRIMARY KEY, outline {shape});
             CREATE TABLE \"v1.0\" (id INTEGER PRIMARY KEY);
             CREATE TABLE weights (grams FLOAT PRIMARY KEY, id INTEGER UNIQUE);
             CREATE TABLE readings (taken TIMESTAMP, sensor INTEGER, PRIMARY KEY (taken, sensor));
             INSERT INTO maps.zones (id) VALUES (1);"
        ));
        let folder = Folder::new();
        folder.init(&db.url(), &["maps.zones", "v1.0", "weights", "readings"]);
        let keys = [".v1.0:{id:int}", "weights:{grams}", "readings:{sensor:int}:{taken:rest}"];
        assert_says(&folder.file(), &keys);
        assert_says(&folder.file(), &["# Left out since JSON has no form for them: \"outline\""]);
        assert_eq!(folder.serve().client().call(["GET", "maps.zones:1"]).text(), r#"{"id":1}"#);
    }
}
