//! A password is neither written nor printed, however it is given.

use tidewall_testkit::{Database, MariaDb, Postgres};

use crate::rig::{Folder, assert_says};

const RAW: &str = "hunter2@a/b?c#d:${e} é%";
const ENCODED: &str = "hunter2%40a%2Fb%3Fc%23d%3A%24%7Be%7D%20%C3%A9%25";

fn with_a_reader(db: Database, create: &str) -> Database {
    db.sql("CREATE TABLE users (id INTEGER PRIMARY KEY); INSERT INTO users VALUES (1)");
    db.sql(create);
    db
}

#[track_caller]
fn assert_serves(mut folder: Folder, url: &str, variable: &str, password: &str) {
    let shown = folder.init(url, &["users"]) + &folder.file();
    assert!(!shown.contains("hunter2"), "{shown}");
    assert_says(&folder.file(), &[&format!("password = \"${{{variable}}}\"")]);
    assert_eq!(shown.contains(&format!("export {variable}=")), url.contains("hunter2"));
    folder.export(variable, password);
    assert_eq!(folder.serve().client().call(["GET", "users:1"]).text(), r#"{"id":1}"#);
}

fn assert_each_form_serves(url: impl Fn(&str) -> String, variable: &str) {
    for password in [RAW, ENCODED] {
        assert_serves(Folder::new(), &url(password), variable, RAW);
    }
    let mut folder = Folder::new();
    assert_says(&folder.refusal(&url("${MINE}"), &["users"]), &["MINE is not set"]);
    folder.export("MINE", RAW);
    assert_serves(folder, &url("${MINE}"), "MINE", RAW);

    let error = Folder::new().refusal(&url("hunter2@wrong/"), &["users"]);
    assert!(error.contains("reader") && !error.contains("hunter2"), "{error}");
}

#[test]
fn on_mariadb() {
    let create = format!(
        "CREATE USER reader@localhost IDENTIFIED BY '{RAW}'; GRANT SELECT ON users TO reader@localhost"
    );
    let db = with_a_reader(Database::MariaDb(MariaDb::start()), &create);
    assert_each_form_serves(
        |password| db.url().replace("root", &format!("reader:{password}")),
        "TEST_PASSWORD",
    );

    let like_an_escape = "hunter2%4f";
    db.sql(&format!("ALTER USER reader@localhost IDENTIFIED BY '{like_an_escape}'"));
    let url = |password: &str| db.url().replace("root", &format!("reader:{password}"));
    assert_says(&Folder::new().refusal(&url(like_an_escape), &["users"]), &["${NAME}"]);
    let mut folder = Folder::new();
    folder.export("MINE", like_an_escape);
    assert_serves(folder, &url("${MINE}"), "MINE", like_an_escape);
}

#[test]
fn on_postgres() {
    let create = format!("CREATE USER reader PASSWORD '{RAW}'; GRANT SELECT ON users TO reader");
    let db = with_a_reader(Database::Postgres(Postgres::start()), &create);
    let url = |password: &str| db.url().replace("app", &format!("reader:{password}"));
    assert_each_form_serves(url, "POSTGRES_PASSWORD");
    let as_option = format!("{}?password={ENCODED}&sslmode=disable", db.url().replace("app", "reader"));
    assert_serves(Folder::new(), &as_option, "POSTGRES_PASSWORD", RAW);

    let mut folder = Folder::new();
    folder.export("POSTGRES_SSLPASSWORD", "hunter2");
    let with_key =
        format!("jdbc:{}?sslpassword=hunter2&user=reader&password={ENCODED}", db.url().replace("app@", ""));
    assert_serves(folder, &with_key, "POSTGRES_PASSWORD", RAW);
}
