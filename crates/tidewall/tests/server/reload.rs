//! TW.RELOAD and SIGHUP.

use tidewall_testkit::{HttpOrigin, Node, Response, eventually};

use crate::rig::{Site, Talk, builder, show, start};

fn file(node: &Node) -> String {
    std::fs::read_to_string(node.folder().join("tidewall.toml")).unwrap()
}

fn rewrite(node: &Node, text: &str) {
    std::fs::write(node.folder().join("tidewall.toml"), text).unwrap();
}

fn reload(node: &Node, text: &str) {
    rewrite(node, text);
    node.client().check("TW.RELOAD => +OK");
}

fn queries(node: &Node) -> String {
    let origin = node.client().info("shield", "origin_site").unwrap();
    origin.split(',').find_map(|pair| pair.strip_prefix("queries=")).unwrap().into()
}

const MORE: &str = "\n[sources.more]\nkey = 'more:{id}'\norigin = 'site'\npath = '/more/{id}'\n";

#[test]
fn sources_come_and_go_while_the_rest_keep_their_entries() {
    let Site { node, origin: _origin, .. } = Site::start("", "");
    let mut client = node.client();
    let before = file(&node);
    client.check("GET page:1 => '/1'\nSET more:1 by-hand => +OK\nSET other 1 => +OK");
    rewrite(&node, &(before.clone() + MORE + "take-over = true"));
    node.hang_up();
    eventually("the new source answers", || show(&client.ask("GET more:1")) == "'/more/1'");
    eventually("the plain key is gone", || client.ask("DBSIZE").int() == 3);
    client.check("GET page:1 => '/1'\nGET other => '1'");
    assert_eq!(queries(&node), "2");

    reload(&node, &before);
    client.check(
        "GET more:1 => nil\nDBSIZE => 2\nGET page:1 => '/1'\nTW.INVALIDATE more => -ERR no source ...",
    );
    assert_eq!(queries(&node), "2");
}

#[test]
fn a_changed_source_starts_empty_and_a_load_under_way_still_answers() {
    let site = Site::start("", "");
    let mut client = site.node.client();
    let mut early = site.node.client();
    let held = site.hold.write();
    client.check("GET page:1 => '/1'");
    early.send(["GET", "page:held"]);
    eventually("the load begins", || site.origin.running() == 1);
    reload(&site.node, &file(&site.node).replace("'/{id}'", "'/new/{id}'"));
    drop(held);
    assert!(["'/held'", "'/new/held'"].contains(&&*show(&early.read())));
    client.check("GET page:1 => '/new/1'\nGET page:held => '/new/held'\nDBSIZE => 2");
}

#[test]
fn new_limits_apply_and_keep_the_entries() {
    let site = Site::start("max-concurrency = 1", "");
    let mut client = site.node.client();
    let held = site.hold.write();
    client.check("GET page:1 => '/1'");
    reload(&site.node, &file(&site.node).replace("max-concurrency = 1", "max-concurrency = 3"));
    client.check("EXISTS page:1 => 1");
    client.send(["MGET", "page:held1", "page:held2", "page:held3", "page:held4"]);
    eventually("three loads run", || site.origin.running() == 3);
    drop(held);
    assert_eq!(client.read().items().len(), 4);
}

#[test]
fn settings_that_change_no_value_keep_the_entries() {
    let site = Site::start("", "ttl = 'never'\n");
    let mut client = site.node.client();
    client.check("GET page:1 => '/1'");
    let mut text = file(&site.node);
    for (old, new) in [
        ("ttl = 'never'", "ttl = '1h'\nstale-if-error = '1h'\nstale-while-revalidate = '1m'"),
        ("ttl = '1h'", "ttl = '10m'\njitter = 0.5\nnull-ttl = '1s'\nrefresh-ahead = false"),
        ("jitter", "audit = 0.001\ntake-over = true\njitter"),
        ("timeout", "settle = '1s'\nmax-rate = 100\ntimeout"),
    ] {
        text = text.replace(old, new);
        reload(&site.node, &text);
        client.check("EXISTS page:1 => 1");
    }
    assert!((1..=600).contains(&client.ask("TTL page:1").int()));
    assert_eq!(queries(&site.node), "1");
}

#[test]
fn another_address_for_the_origin_drops_the_entries() {
    let site = Site::start("", "");
    let other = HttpOrigin::start(|_| Response::ok("other"));
    site.node.client().check("GET page:1 => '/1'");
    reload(&site.node, &file(&site.node).replace(&site.origin.url(), &other.url()));
    site.node.client().check("GET page:1 => 'other'");
}

#[test]
fn the_values_of_clients_move_into_and_out_of_a_lease_source() {
    let node = builder().config("").start();
    let mut client = node.client();
    assert_eq!(client.fill("view", 3000, 10, "EX 1000"), 3000);
    client.check("RPUSH view:list a b => 2");
    for text in [
        "[sources.view]\nkey = 'view:{id}'\nlease = '1s'",
        "[sources.view]\nkey = 'view:{id}'\nlease = '2s'",
        "",
    ] {
        reload(&node, text);
        client.check("DBSIZE => 3001\nGET view:2999 => 'vvvvvvvvvv'\nLRANGE view:list 0 -1 => ['a', 'b']");
        assert!(client.ask("TTL view:7").int() > 800);
        assert_eq!(client.ask("TW.SOURCES").items().len(), usize::from(!text.is_empty()));
    }
}

#[test]
fn only_the_server_settings_that_changed_in_the_file_are_taken() {
    let node =
        builder().config("[server]\nmaxclients = 50\ntimeout = 70").flags(["--slowlog-max-len", "9"]).start();
    let mut client = node.client();
    client.check("CONFIG SET timeout 80 => +OK");
    reload(&node, "[server]\nmaxclients = 60\ntimeout = 70\nslowlog-max-len = 5\ndatabases = 4");
    client.check(
        "CONFIG GET maxclients => ['maxclients', '60']
        CONFIG GET timeout => ['timeout', '80']
        CONFIG GET slowlog-max-len => ['slowlog-max-len', '9']
        CONFIG GET databases => ['databases', '16']",
    );
    assert!(node.stderr().contains("'databases' has changed in the file, and takes effect after a restart"));
}

#[test]
fn a_bad_file_changes_nothing_and_says_why() {
    let Site { node, origin: _origin, .. } = Site::start("", "");
    let mut client = node.client();
    let before = file(&node);
    client.check("GET page:1 => '/1'");
    rewrite(&node, &format!("[server]\nmaxclients = 7\n{before}{MORE}tll = '1m'"));
    client.check("TW.RELOAD => -ERR nothing was changed: ...did you mean `ttl`?");
    // The file is sound, but the running server has no such database.
    rewrite(&node, &format!("[server]\nmaxclients = 7\ndatabases = 20\n{before}{MORE}db = 19"));
    client.check("TW.RELOAD => -ERR nothing was changed: source 'more' is in a database ...");
    client.check("GET more:1 => nil\nEXISTS page:1 => 1\nCONFIG GET maxclients => ['maxclients', '10000']");
    start("").client().check("TW.RELOAD => -ERR nothing was changed: the server was started without a file");
}

#[test]
fn a_source_that_would_hide_clients_keys_is_refused_unless_it_takes_over() {
    let Site { node, origin: _origin, .. } = Site::start("", "");
    let mut client = node.client();
    let before = file(&node);
    client.check("SADD more:online a => 1\nSET more:1 mine => +OK\nSET other 1 => +OK\nSAVE => +OK");
    let saved = std::fs::read(node.folder().join("dump.rdb")).unwrap();
    let leased = format!("{before}\n[sources.more]\nkey = 'more:{{id}}'\nlease = '1s'");
    for text in [&before, &leased] {
        reload(&node, text);
        rewrite(&node, &format!("[server]\ntimeout = 7\n{before}{MORE}"));
        let refusal = show(&client.ask("TW.RELOAD"));
        for part in ["source 'more'", "2 keys", "'more:online'", "'more:1'", "take-over"] {
            assert!(refusal.contains(part), "{refusal}");
        }
        client.check("GET more:1 => 'mine'\nDBSIZE => 3\nCONFIG GET timeout => ['timeout', '0']");
    }

    reload(&node, &format!("{before}{MORE}take-over = true"));
    client.check("DBSIZE => 1\nGET more:1 => '/more/1'\nSAVE => +OK\nSAVE => +OK");
    assert!(node.stderr().contains("dropped 2 keys"));
    assert_eq!(std::fs::read(node.folder().join("dump.rdb.kept-1")).unwrap(), saved);
    assert!(!node.folder().join("dump.rdb.kept-2").exists());
}

#[test]
fn keys_that_a_departing_lease_or_a_new_database_would_expose_to_an_origin_are_counted() {
    let Site { node, origin: _origin, .. } = Site::start("", "");
    let mut client = node.client();
    let before = file(&node);
    let leased = format!("{before}\n[sources.draft]\nkey = 'page:draft-{{id}}'\nlease = '1s'");
    reload(&node, &leased);
    client.check("SET page:draft-1 mine => +OK\nSELECT 3 => +OK\nRPUSH page:list a => 1");
    rewrite(&node, &before);
    client.check("TW.RELOAD => -ERR nothing was changed: source 'page' would hide 1 key ...");
    rewrite(&node, &leased.replace("origin = 'site'", "origin = 'site'\ndb = 3"));
    client.check(
        "TW.RELOAD => -ERR nothing was changed: source 'page' would hide 1 key ...
        MOVE page:list 0 => -ERR ...
        COPY page:list page:2 DB 0 => -ERR ...
        SWAPDB 0 3 => -ERR ...
        SWAPDB 3 4 => +OK
        SELECT 0 => +OK
        RENAME page:draft-1 page:1 => -ERR ...
        GET page:draft-1 => 'mine'",
    );
}

#[test]
fn a_full_store_loses_no_key_that_moves() {
    let node = builder().config("[server]\nmaxmemory = '8mb'").start();
    let mut client = node.client();
    let stored: usize = (1..=8).map(|size| client.fill(&format!("view:{size}"), 5000, size * 60, "")).sum();
    assert!((1000..40_000).contains(&stored));
    for source in ["[sources.view]\nkey = 'view:{size}:1{id}'\nlease = '1s'", ""] {
        reload(&node, &format!("[server]\nmaxmemory = '8mb'\n{source}"));
        assert_eq!(client.ask("DBSIZE").int() as usize, stored);
        client.check("EXISTS view:1:10 view:1:20 => 2\nCONFIG GET maxmemory => ['maxmemory', '8388608']");
    }
}

#[test]
fn another_option_in_the_url_drops_the_entries() {
    let origin = HttpOrigin::start(|_| Response::ok("page"));
    let text = format!("[origins.site]\nurl = '{}/?tenant=a'\ntimeout = '25s'\n{MORE}", origin.url());
    let node = builder().config(&text).start();
    node.client().check("GET more:1 => 'page'");
    reload(&node, &text.replace("tenant=a", "tenant=b"));
    node.client().check("EXISTS more:1 => 0");
}
