//! Mistakes in a definition: those found at once, and those that take the database.

use tidewall_connect::{Connector, Format, OriginOptions};

use crate::rig::*;

suite!(mysql: MySql, postgres: Postgres, pgbouncer: Pooled, sqlite: Sqlite => [
    an_error_names_its_setting_and_cause,
    key_columns_should_be_unique_and_indexed,
    a_query_is_warned_of_other_spellings,
]);

#[test]
fn a_bad_url_is_refused_without_its_password() {
    for (url, problem) in [
        ("oracle://app:hunter2@db/shop", "no kind of origin"),
        ("app:hunter2@db", "no kind of origin"),
        ("mysql://app:hunter2@db:port/shop", "port"),
        ("mysql://app:hunter2@db/shop?ssl-mode=maybe", "ssl-mode"),
        ("mysql://app:hunter2@db/shop?ssl-cert=a.pem", "ssl-key"),
        ("mysql://app:hunter2@db/shop?colour=red", "colour"),
        ("jdbc:mysql://db/shop?password=hunter2&colour=red&useUnicode=true&size=9", "`colour`, `size`"),
        ("mysql://app:hunter2@db/shop?ssl-mode=VERIFY_IDENTITY&ssl-crl=a.pem", "ssl-crl"),
        ("jdbc:mysql://db/shop?sslMode=VERIFY_CA&trustCertificateKeyStoreUrl=file:a.jks", "KeyStoreUrl"),
        ("mysql://app:hunter2@db/shop?ssl-mode=VERIFY_IDENTITY&socket=/a", "socket"),
        ("mysql://app:hunter2%ff@db/shop", "percent-encoded"),
        ("postgres://app:hunter2@db/shop?require_auth=scram-sha-256", "require_auth"),
        ("postgres://app:hunter2@db/shop?gssencmode=require", "gssencmode"),
        ("postgres://app:hunter2@db/shop?sslmode=maybe", "sslmode"),
        ("postgres://app:hunter2@db/shop?sslmode=verify-ca", "name is checked"),
        ("postgres://app:hunter2@db/shop?colour=red", "colour"),
        ("postgres://app:hunter2@a,b,c/shop?port=1,2", "one for each"),
        ("postgres://app:hunter2@/shop?service=main", "service"),
        ("mysql://app:hunter2@db/shop?timezone=a';b", "time zone"),
        ("http://app:hunter2@", "host"),
        ("sqlite:", "no file"),
        ("sqlite::memory:", "empty"),
        ("sqlite:a.db?mode=rw", "read-only"),
    ] {
        let error = Connector::new(OriginOptions::new(url)).unwrap_err();
        assert!(error.setting == "url" && error.problem.contains(problem), "{url}: {error}");
        assert!(!error.to_string().contains("hunter2"), "{error}");
    }
}

#[test]
fn a_bad_definition_is_refused_without_connecting() {
    for (url, definition, setting) in [
        ("sqlite:none.db", path("k:{id}", "/{id}"), "path"),
        ("sqlite:none.db", table("k", "t"), "key"),
        ("sqlite:none.db", table("k:{id}", "schema."), "table"),
        ("sqlite:none.db", table("k:{id}", "t").only("a = {id}"), "where"),
        ("sqlite:none.db", query("k:{id}", "SELECT '{id}'"), "query"),
        ("sqlite:none.db", query("k:{id}", "SELECT {id}").listed_by("DROP TABLE t"), "keys-query"),
        ("http://localhost", table("k:{id}", "t"), "table"),
        ("http://localhost", path("k:{id}", "{id}"), "path"),
        ("http://localhost", path("k:{id}", "/{name}"), "path"),
        ("http://localhost", path("k:{id}", "/{id"), "path"),
        ("http://localhost", path("k:{id}", "/{id}").format(Format::JsonRows), "format"),
        ("http://localhost", path("k:{id}", "/{id}").format(Format::Hash), "format"),
    ] {
        let error = connector(url, 1).loader(definition.clone()).err();
        assert_eq!(error.map(|error| error.setting), Some(setting), "{definition:?}");
    }
}

fn an_error_names_its_setting_and_cause(kind: Kind) {
    let db = Db::shared(kind);
    let name = db.items(1);
    let good_query = query("k:{id}", &format!("SELECT name FROM {name} WHERE id = {{id}}"));
    let mut bad_warm = table("k:{id}", &name);
    bad_warm.warm_query = Some("SELECT id FROM nonesuch".into());
    for (definition, setting, cause) in [
        (table("k:{id}", "nonesuch"), "table", "nonesuch"),
        (table("k:{nonesuch}", &name), "key", "nonesuch"),
        (column("k:{id}", &name, "nonesuch"), "columns", "nonesuch"),
        (table("k:{id}", &name).only("nonesuch = 1"), "where", "nonesuch"),
        (table("k:{id}", &name).format(Format::Value), "format", "one column"),
        (query("k:{id}", &format!("SELECT nonesuch FROM {name} WHERE id = {{id}}")), "query", "nonesuch"),
        (query("k", &format!("SELECT id, name AS id FROM {name}")), "query", "two columns"),
        (good_query.clone().listed_by("SELECT id FROM nonesuch"), "keys-query", "nonesuch"),
        (good_query.listed_by("SELECT 1 AS a, 2 AS b"), "keys-query", "{id}"),
        (bad_warm, "warm", "nonesuch"),
    ] {
        let error = db.check(definition).unwrap_err();
        assert!(error.setting == setting && error.problem.contains(cause), "{setting}: {error}");
    }
}

fn key_columns_should_be_unique_and_indexed(kind: Kind) {
    let db = Db::shared(kind);
    let name = db.table("id INTEGER PRIMARY KEY, a INT, b INT, UNIQUE (a, b)", "(1, 1, 1)");
    let warnings = |key, format| db.check(table(key, &name).format(format)).unwrap();
    for key in ["k:{id}", "k:{b}:{a}", "k:{id}:{b}"] {
        assert_eq!(warnings(key, Format::Json), [""; 0], "{key}");
    }
    assert_eq!(warnings("k:{a}", Format::JsonRows), [""; 0]);
    assert!(matches!(&warnings("k:{a}", Format::Json)[..], [only] if only.contains("(a) unique")));
    assert!(
        matches!(&warnings("k:{b}", Format::Json)[..], [_, second] if second.contains("no index on (b)"))
    );
}

fn a_query_is_warned_of_other_spellings(kind: Kind) {
    let db = Db::shared(kind);
    let loose_text = db.dialect("VARCHAR(9)", "CHAR(9)", "TEXT COLLATE NOCASE");
    let name = db.table(&format!("id INT, name {loose_text}"), "(1, 'a')");
    let warnings =
        |key, test| db.check(query(key, &format!("SELECT id FROM {name} WHERE {test}"))).unwrap().concat();
    assert_eq!(warnings("k:{x}", "id = {x}"), "");
    assert_eq!(warnings("k:{x:int}", "name = {x}"), "");
    assert!(warnings("k:{x}", "name = {x}").contains("another spelling of {x}"));
    assert!(warnings("k:{x}", "name = lower({x})").contains("another spelling of {x}"));
    assert!(warnings("k:{x}:{y}", "id = {x}").contains("{y} is never used"));
    let quoted = query("k:{x}", &format!("SELECT id FROM {name} WHERE id = {{x}} OR name = '{{x}}'"));
    assert!(db.check(quoted).unwrap_err().problem.contains("inside a string"));
}
