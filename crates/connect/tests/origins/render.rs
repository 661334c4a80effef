//! The `render` setting, in every database.

use tidewall_connect::{Columns, Definition, Fetch, Format, Render};
use tidewall_shield::Loaded;

use crate::rig::*;

suite!(mysql: MySql, postgres: Postgres, sqlite: Sqlite => [
    columns_take_their_forms_in_objects_and_lists,
    text_that_is_not_json_fails_its_key_alone_in_every_format,
    an_unknown_column_is_refused,
]);

const BIG: &str = "9007199254740993";
const DETAILS: &str = r#"{"n": 123456789012345678901234567890, "é": [1e999]}"#;

fn rendered(mut definition: Definition, forms: &[(&str, Render)]) -> Definition {
    definition.render = forms.iter().map(|&(column, form)| (column.into(), form)).collect();
    definition
}

fn columns_take_their_forms_in_objects_and_lists(kind: Kind) {
    let db = Db::shared(kind);
    let rows = format!("({BIG}, -{BIG}, 1.5, '{DETAILS}', '[]'), (2, NULL, NULL, NULL, NULL)");
    let name = db.table("id BIGINT PRIMARY KEY, owner BIGINT, score REAL, details TEXT, plain TEXT", &rows);
    let forms = [
        ("ID", Render::String),
        ("owner", Render::String),
        ("score", Render::String),
        ("details", Render::Json),
    ];
    let full = format!(r#"{{"id":"{BIG}","owner":"-{BIG}","score":"1.5","details":{DETAILS},"plain":"[]"}}"#);
    let empty = r#"{"id":"2","owner":null,"score":null,"details":null,"plain":null}"#;
    let keys = [format!("k:{BIG}"), "k:2".into()];
    for definition in
        [table("k:{id}", &name), query("k:{id}", &format!("SELECT * FROM {name} WHERE id = {{id}}"))]
    {
        let definition = rendered(definition, &forms);
        assert_eq!(db.source(definition.clone()).load(&keys), [found(&full), found(empty)]);
        let lists = db.source(definition.format(Format::JsonRows)).load(&keys);
        assert_eq!(lists, [found(format!("[{full}]")), found(format!("[{empty}]"))]);
    }
}

fn text_that_is_not_json_fails_its_key_alone_in_every_format(kind: Kind) {
    let db = Db::shared(kind);
    let rows = r#"(1, '[1]'), (2, ''), (3, '{'), (4, '1,"admin":true'), (5, 'NaN'), (6, '[1] x')"#;
    let name = db.table("id INT PRIMARY KEY, details TEXT", rows);
    for (format, first) in [
        (Format::Json, found(r#"{"details":[1]}"#)),
        (Format::JsonRows, found(r#"[{"details":[1]}]"#)),
        (Format::Value, found("[1]")),
        (Format::Hash, Loaded::hash([("details", "[1]")])),
    ] {
        let definition = rendered(column("k:{id}", &name, "details"), &[("details", Render::Json)]);
        let loaded = db.source(definition.format(format)).load(&["k:1", "k:2", "k:3", "k:4", "k:5", "k:6"]);
        assert_eq!(loaded[0], first);
        for failed in &loaded[1..] {
            assert_failed(failed, "column `details`: its text is not JSON");
        }
    }
}

fn an_unknown_column_is_refused(kind: Kind) {
    let db = Db::shared(kind);
    let name = db.items(1);
    let unknown = [("nmae", Render::String)];
    for definition in
        [table("k:{id}", &name), query("k:{id}", &format!("SELECT * FROM {name} WHERE id = {{id}}"))]
    {
        let definition = rendered(definition, &unknown);
        let message = "render: the source serves no column `nmae`; name one of id, name";
        assert_eq!(db.check(definition.clone()).unwrap_err().to_string(), message);
        assert!(db.source(definition).try_get("k:1", PATIENCE).unwrap_err().to_string().contains(message));
    }
    let twice = rendered(table("k:{id}", &name), &[("id", Render::String), ("ID", Render::Json)]);
    assert!(db.check(twice).unwrap_err().problem.contains("named twice"));
}

#[test]
fn arrays_and_json_become_strings() {
    let db = Db::shared(Kind::Postgres);
    let row = format!("(1, '{{{{{BIG}}},{{NULL}}}}', '[{BIG}]', true, ARRAY['[1]'], '\\x5b325d')");
    let name = db.table("id INT, ids BIGINT[], doc JSONB, flag BOOLEAN, docs TEXT[], bytes BYTEA", &row);
    let strings = ["ids", "doc", "flag"].map(|column| (column, Render::String));
    let forms = [&strings[..], &[("docs", Render::Json), ("bytes", Render::Json)]].concat();
    let expected = format!(
        r#"{{"id":1,"ids":[["{BIG}"],[null]],"doc":"[{BIG}]","flag":"true","docs":[[1]],"bytes":[2]}}"#
    );
    assert_eq!(db.source(rendered(table("k:{id}", &name), &forms)).get("k:1"), found(expected));
}

#[test]
fn what_needs_no_origin_to_tell_is_refused_at_once() {
    let listed =
        Fetch::Table { table: "users".into(), columns: Columns::Named(vec!["name".into()]), condition: None };
    for (url, definition, problem) in [
        ("sqlite:missing.db", Definition::new("k:{id}".parse().unwrap(), listed), "serves no column `id`"),
        ("http://127.0.0.1", path("k:{id}", "/{id}"), "no columns"),
    ] {
        let error = connector(url, 1).loader(rendered(definition, &[("id", Render::String)])).err().unwrap();
        assert!(error.setting == "render" && error.problem.contains(problem), "{error}");
    }
}
