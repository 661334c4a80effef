use std::time::Duration;

use tidewall_connect::{Columns, Fetch, Format, Rule};
use tidewall_shield::{GateOptions, LeaseOptions, Limits, SourceOptions};

use super::*;

/// Four lines. Nothing is opened or connected to while a file is read.
const ORIGINS: &str = "[origins.db]\nurl = 'sqlite:shop.db'\n[origins.web]\nurl = 'http://127.0.0.1:1'\n";
const TABLE: &str = "origin = 'db'\ntable = 'users'\ncolumns = ['id', 'name']\n";
const QUERY: &str = "origin = 'db'\nquery = 'SELECT name FROM users WHERE id = {id}'\n";
const PATH: &str = "origin = 'web'\npath = '/users/{id}'\n";

/// A file whose source's settings start at line 7.
fn with_source(settings: &str) -> String {
    format!("{ORIGINS}[sources.user]\nkey = 'user:{{id}}'\n{settings}\n")
}

fn valid(text: &str) -> Config {
    parse(text, None, &[]).unwrap_or_else(|error| panic!("{error}"))
}

fn errors(text: &str) -> Vec<String> {
    let Err(error) = parse(text, None, &[]) else { panic!("this was accepted:\n{text}") };
    error.to_string().lines().map(String::from).collect()
}

#[track_caller]
fn assert_one_error(text: &str, start: &str, part: &str) {
    let errors = errors(text);
    assert!(
        matches!(&errors[..], [only] if only.starts_with(start) && only.contains(part)),
        "{text}\n{errors:#?}"
    );
}

#[test]
fn what_is_left_out_has_its_default() {
    let mut defaults = Settings::default();
    defaults.dir = std::env::current_dir().unwrap();
    assert_eq!(valid("").settings, defaults);
    let config = valid(&with_source(PATH));
    assert_eq!((config.sources[0].origin, &config.sources[0].options), (1, &SourceOptions::default()));
    assert_eq!((config.origins[1].name.as_str(), &config.origins[1].limits), ("web", &Limits::default()));
}

#[test]
fn every_setting_reaches_its_field() {
    let config = valid(
        r#"
        [server]
        bind = ["localhost", "::1"]
        port = 7_000
        maxmemory = "2mb"
        protected-mode = false

        [origins.db]
        url = "sqlite:shop.db"
        max-concurrency = 3
        max-rate = 50
        timeout = "1.5s"
        settle = "100ms"

        [sources.name]
        key = "name:{id:int}"
        db = 15
        origin = "db"
        table = "users"
        columns = ["name"]
        where = "note <> '$${x}'"
        format = "value"
        ttl = "1h30M"
        jitter = 0.25
        null-ttl = 0
        stale-while-revalidate = "2s"
        stale-if-error = "1d"
        refresh-ahead = false
        refresh-every = "10 minutes"
        bloom = { rebuild-every = "500ms", error-rate = 1e-3 }
        warm = "SELECT id FROM users LIMIT 9"
        "#,
    );
    let settings = &config.settings;
    assert_eq!((settings.bind.len(), settings.port, settings.maxmemory), (2, 7000, 2 << 20));
    assert!(!settings.protected_mode);

    let limits = &config.origins[0].limits;
    assert_eq!((limits.max_concurrency, limits.max_rate), (3, Some(50.0)));
    assert_eq!((limits.timeout.as_millis(), limits.settle.as_millis()), (1500, 100));

    let SourceConfig { definition, options, .. } = &config.sources[0];
    let columns = Columns::Named(vec!["name".into()]);
    let condition = Some("note <> '${x}'".into());
    assert_eq!(definition.fetch, Fetch::Table { table: "users".into(), columns, condition });
    assert_eq!(definition.format, Format::Value);
    assert_eq!(definition.warm_query.as_deref(), Some("SELECT id FROM users LIMIT 9"));
    assert_eq!((options.db, options.jitter, options.refresh_ahead, options.warm), (15, 0.25, false, true));
    assert_eq!([options.ttl, options.refresh_every], [5400, 600].map(|s| Some(Duration::from_secs(s))));
    let windows = [options.null_ttl, options.stale_while_revalidate, options.stale_if_error];
    assert_eq!(windows, [0, 2, 86_400].map(Duration::from_secs));
    let gate = options.gate.as_ref().unwrap();
    assert_eq!((gate.error_rate, gate.rebuild_every.as_millis()), (0.001, 500));
}

#[test]
fn a_query_with_its_keys_can_be_gated_and_warmed() {
    let text = with_source(&format!(
        "{QUERY}keys-query = 'SELECT id FROM users'\nbloom = true\nwarm = 'true'\nttl = 'never'"
    ));
    let SourceConfig { definition, options, .. } = &valid(&text).sources[0];
    assert_eq!((&options.gate, options.warm, options.ttl), (&Some(GateOptions::default()), true, None));
    assert_eq!(definition.warm_query, None);
}

#[test]
fn a_wrong_setting_of_a_source_gets_its_line_and_a_remedy() {
    for (way, setting, remedy) in [
        (PATH, "nul-ttl = '5s'", "did you mean `null-ttl`?"),
        (PATH, "stale_if_error = '5s'", "did you mean `stale-if-error`?"),
        (PATH, "colour = 1", "this section takes key, db"),
        (PATH, "ttl = 300", "with its unit"),
        (PATH, "ttl = '0s'", "from 1ms to 10years, or \"never\""),
        (PATH, "stale-if-error = '900years'", "to 10years"),
        (PATH, "jitter = nan", "from 0 to 1"),
        (PATH, "db = 16", "from 0 to 15"),
        (PATH, "refresh-ahead = 2", "true or false"),
        (PATH, "bloom = true", "HTTP origin cannot give"),
        (PATH, "warm = true", "HTTP origin cannot give"),
        (PATH, "format = 'json-rows'", "HTTP"),
        (PATH, "columns = '*'", "goes with `table`"),
        (QUERY, "bloom = {}", "add a `keys-query`"),
        (QUERY, "warm = true", "add a `keys-query`"),
        (QUERY, "where = 'a'", "goes with `table`"),
        (QUERY, "path = '/a'", "cannot go with `query`"),
        (QUERY, "invalidated-by = [{ table = 'users' }]", "set follow-changes = true in [origins.db]"),
        (QUERY, "invalidated-by = 'users'", "must be a list such as"),
        (QUERY, "invalidated-by = [{ tabel = 'users' }]", "did you mean `table`?"),
        (QUERY, "invalidated-by = [{ key = 'user:{id}' }]", "has no `table`"),
        (TABLE, "ignore-changes = ['a']", "set follow-changes = true in [origins.db]"),
        (TABLE, "consistency = 'strict'", "set follow-changes = true in [origins.db]"),
        (TABLE, "consistency = 'strong'", "must be eventual or strict"),
        (TABLE, "ignore-changes = 'a'", "must be a list"),
        (PATH, "leas = '1s'", "did you mean `lease`?"),
        (TABLE, "keys-query = 'SELECT 1'", "goes with `query`"),
        (TABLE, "format = 'value'", "select one"),
        (TABLE, "format = 'xml'", "json, json-rows, value or hash"),
        (TABLE, "where = ' '", "is empty"),
        (TABLE, "bloom = 0.01", "error-rate"),
        (TABLE, "bloom.error-rate = 1", "to 0.5"),
        (TABLE, "bloom.error_rate = 0.1", "did you mean `error-rate`?"),
        (TABLE, "where = '${TIDEWALL_TEST_UNSET}'", "TIDEWALL_TEST_UNSET is not set"),
        (TABLE, "where = '${a b'", "`$${`"),
        ("origin = 'db'\n", "path = '/a/{id}'", "needs an HTTP origin"),
        ("origin = 'web'\n", "query = 'SELECT {id}'", "needs a database"),
        ("origin = 'db'\ntable = 't'\n", "columns = []", "must be a list"),
        ("origin = 'db'\ntable = 't'\n", "columns = ['*']", "without brackets"),
        ("origin = 'db'\ntable = 't'\n", "columns = ['a', 'a']", "twice"),
        ("path = '/a/{id}'\n", "origin = 'webb'", "did you mean `web`?"),
        ("", "lease = '0s'", "from 1ms to 1h"),
        ("lease = '1s'\n", "origin = 'db'", "cannot go with `lease`"),
        ("lease = '1s'\n", "ttl = '1m'", "needs an `origin`"),
    ] {
        let line = 7 + way.lines().count();
        let name = setting.split(' ').next().unwrap();
        assert_one_error(
            &with_source(&format!("{way}{setting}")),
            &format!("line {line}: sources.user.{name}: "),
            remedy,
        );
    }
}

#[test]
fn a_lease_takes_the_place_of_an_origin() {
    let config = valid(&with_source("lease = '2s'\ndb = 3\njitter = 0.5\nstale-while-revalidate = '1m'"));
    let mut options = LeaseOptions::new(Duration::from_secs(2));
    options.db = 3;
    options.jitter = 0.5;
    options.stale_while_revalidate = Duration::from_secs(60);
    assert_eq!((config.sources.len(), &config.lease_sources[0].options), (0, &options));
    let tied = with_source(PATH) + "[sources.page]\nkey = 'user:{name}'\nlease = '1s'";
    assert_one_error(&tied, "line 11: sources.page.key: ", "equally well");
}

#[test]
fn following_changes_brings_rules_and_needs_no_settle() {
    let rules = "invalidated-by = [{ table = 'users', key = 'user:{uid}' }, { table = 'plans' }]";
    let text = with_source(&format!("{QUERY}{rules}"));
    let config = valid(&text.replace("'sqlite:shop.db'", "'postgres://app@db/shop'\nfollow-changes = true"));
    assert_eq!(config.origins[0].limits.settle, Duration::ZERO);
    let expected = [Rule::new("users", "user:{uid}".parse().ok()), Rule::new("plans", None)];
    assert_eq!(config.sources[0].definition.invalidated_by, expected);
}

#[test]
fn a_rule_whose_key_could_never_match_is_refused() {
    for (key, problem) in [("users:{id}", "spells no key of `user:{id}`"), ("user:*", "no wildcard")] {
        let text = with_source(&format!("{QUERY}invalidated-by = [{{ table = 'a', key = '{key}' }}]"));
        let text = text.replace("'sqlite:shop.db'", "'postgres://app@db/shop'\nfollow-changes = true");
        assert_one_error(&text, "line 10: sources.user.invalidated-by: ", problem);
    }
}

#[test]
fn a_missing_setting_gets_the_line_of_its_section() {
    for (settings, name) in
        [("origin = 'db'\ntable = 't'", "columns"), ("origin = 'db'", "table"), ("path = '/{id}'", "origin")]
    {
        assert_one_error(&with_source(settings), &format!("line 5: sources.user.{name}: "), "is missing");
    }
    assert_one_error("\n[origins.db]", "line 2: origins.db.url: ", "is missing");
}

#[test]
fn a_wrong_section_or_server_setting_gets_its_line_and_a_remedy() {
    for (text, start, remedy) in [
        ("[source.user]", "line 1: source: ", "did you mean `sources`?"),
        ("port = 1", "line 1: port: ", "write [server] above it"),
        ("[[sources]]\nkey = 'a'", "line 1: sources: ", "[sources.NAME]"),
        ("[origins]\nurl = 'a'\ntimeout = '1s'", "line 2: origins.url: ", "[origins.NAME]"),
        ("[server]\nmax_memory = 1", "line 2: server.max_memory: ", "did you mean `maxmemory`?"),
        ("[server]\nport = 70000", "line 2: server.port: ", "65535"),
        ("[server]\nappendonly = true", "line 2: server.appendonly: ", "must be no"),
        ("[server]\nrequirepass = 0x10", "line 2: server.requirepass: ", "in quotes"),
        ("[server]\r\n\r\nmaxmemory = 1gb\r\n", "line 3: maxmemory: ", "name = \"text\""),
        ("[server]\nport\u{a0}= 1", "line 2: port: ", "non-breaking space"),
        ("[server]\nport = 1\nport = 2", "line 3: port: ", "once"),
        ("[origins.'a,b']\nurl = 'sqlite:a'", "line 1: origins.a,b: ", "letters, digits"),
        ("[origins.a]\nurl = 'sqlite:a'\nheaders.A = 'b'", "line 3: origins.a.headers: ", "only an HTTP"),
        ("[origins.a]\nurl = 'sqlite:a'\nmax-rate = 0", "line 3: origins.a.max-rate: ", "from 0.001"),
        (
            "[origins.a]\nurl = 'sqlite:a'\nfollow-changes = true",
            "line 3: origins.a.follow-changes",
            "only MySQL",
        ),
        (
            "[origins.a]\nurl = 'mysql://a/b'\nchanges-url = 'mysql://c/b'",
            "line 3: origins.a.changes-url",
            "set follow",
        ),
        (
            "[origins.a]\nurl = 'mysql://a/b'\nfollow-changes = true\nchanges-url = 'postgres://c/b'",
            "line 4: origins.a.changes-url",
            "start it with mysql://",
        ),
        (
            "[origins.a]\nurl = 'mysql://a/b'\nfollow-changes = true\npublication = 'p'",
            "line 4: origins.a.publication",
            "only PostgreSQL",
        ),
    ] {
        assert_one_error(text, start, remedy);
    }
}

#[test]
fn an_origins_error_is_not_repeated_for_its_sources() {
    assert_one_error(&with_source(PATH).replace("http:", "gopher:"), "line 4: origins.web.url: ", "http://");
}

#[test]
fn all_errors_come_at_once_in_the_files_order() {
    let text = with_source(&format!("{QUERY}bloom = true\nttl = 'soon'\n[server]\nprot = 1"));
    let places: Vec<_> =
        errors(&text).iter().map(|error| error.split(':').next().unwrap().to_owned()).collect();
    assert_eq!(places, ["line 9", "line 10", "line 12"]);
}

#[test]
fn patterns_may_not_tie_within_a_database() {
    let second =
        |key: &str, db: u8| with_source(&format!("{PATH}[sources.other]\nkey = '{key}'\ndb = {db}\n{PATH}"));
    assert_one_error(
        &second("user:{id:int}", 0),
        "line 10: sources.other.key: ",
        "`user:{id}` of sources.user",
    );
    assert_eq!(valid(&second("user:{id:int}", 1)).sources.len(), 2);
    assert_eq!(valid(&second("user:{id}:name", 0)).sources.len(), 2);
}

#[test]
fn flags_win_before_the_file_is_judged() {
    let text = with_source(&format!("{PATH}db = 20\n[server]\nport = 1\ndatabases = 4"));
    let flags = [
        Flag { name: "port", words: vec!["2".into()] },
        Flag { name: "databases", words: vec!["32".into()] },
    ];
    let config = parse(&text, None, &flags).unwrap();
    assert_eq!((config.settings.port, config.sources[0].options.db), (2, 20));
}

#[test]
fn the_server_section_takes_users_and_the_directives_of_redis() {
    let config = valid("[server]\nhz = 20\nsave = [60, 1]\nuser = ['a on >pw', 'b off']");
    assert_eq!((config.settings.users.len(), config.settings.save), (2, vec![(60, 1)]));
    assert_one_error("[server]\nappendonly = true", "line 2: server.appendonly: ", "not offered");
}

#[test]
fn the_manual_has_every_server_setting() {
    let manual = include_str!("../../../../docs/configuration.md");
    for setting in tidewall_settings::Setting::all() {
        assert!(
            manual.contains(&format!("| `{}` |", setting.name())),
            "{} is not in the manual",
            setting.name()
        );
    }
}

#[test]
fn every_example_in_the_manual_loads() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let files = |pattern| glob::glob(root.join(pattern).to_str().unwrap()).unwrap().map(Result::unwrap);
    let mut examples = Vec::new();
    for path in ["*.md", "docs/*.md", "examples/*.toml"].into_iter().flat_map(files) {
        let text = std::fs::read_to_string(&path).unwrap();
        let blocks = text.split("```toml").skip(1).map(|rest| rest.split("```").next().unwrap());
        // The library's page shows a Cargo manifest.
        let blocks = blocks.filter(|block| !block.trim_start().starts_with("[dependencies]"));
        let whole = (path.extension().unwrap() == "toml").then_some(&*text);
        examples.extend(blocks.chain(whole).map(|example| (path.clone(), example.to_owned())));
    }
    assert!(examples.len() > 6);
    for (path, example) in examples {
        // The variables are not set here, so their names stand in for their values.
        let mut pieces = example.split("${");
        let start = pieces.next().unwrap().to_owned();
        let text = pieces.fold(start, |text, piece| text + &piece.replacen('}', "", 1));
        if let Err(error) = parse(&text, Some(&path), &[]) {
            panic!("{error}\nin this example:\n{example}");
        }
    }
}
