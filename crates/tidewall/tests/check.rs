//! The command line, as a user meets it before a server runs.

use std::net::TcpListener;
use std::process::Command;

use tempfile::TempDir;
use tidewall_settings::Setting;
use tidewall_testkit::Certificates;

const SHOP: &str = r#"[server]
maxmemory = "64mb"

[origins.shop]
url = "sqlite:shop.db"

[sources.user]
key = "user:{id}"
origin = "shop"
table = "users"
columns = ["id", "name"]

[sources.name]
key = "name:{id:int}"
origin = "shop"
query = """
SELECT name
FROM users WHERE id = {id}"""
format = "value"
"#;
const FILE: &str = "etc/tidewall.toml";
const SECRET: &str = "hunter2";

#[derive(Debug, PartialEq)]
struct Outcome {
    status: i32,
    stdout: String,
    stderr: String,
}

impl Outcome {
    #[track_caller]
    fn assert(&self, status: i32, in_stderr: &[&str]) {
        assert!(
            self.status == status && in_stderr.iter().all(|part| self.stderr.contains(part)),
            "{self:#?}"
        );
        assert!(!self.stdout.contains(SECRET) && !self.stderr.contains(SECRET), "{self:#?}");
    }
}

/// Runs Tidewall one folder above the file and its database.
fn run(file: impl AsRef<[u8]>, arguments: &[&str]) -> Outcome {
    let folder = TempDir::new().unwrap();
    std::fs::create_dir(folder.path().join("etc")).unwrap();
    std::fs::write(folder.path().join(FILE), file).unwrap();
    let shop = rusqlite::Connection::open(folder.path().join("etc/shop.db")).unwrap();
    shop.execute_batch("CREATE TABLE users (id INTEGER PRIMARY KEY, name TEXT)").unwrap();

    let output = Command::new(env!("CARGO_BIN_EXE_tidewall"))
        .args(arguments)
        .current_dir(&folder)
        .envs([("SECRET", SECRET), ("TABLE", "users"), ("EMPTY", "")])
        .output()
        .unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Outcome { status: output.status.code().unwrap(), stdout, stderr }
}

fn check(file: impl AsRef<[u8]>) -> Outcome {
    run(file, &["check", FILE])
}

#[test]
fn a_good_file_gets_a_line_for_each_source() {
    let outcome = check(SHOP.replace("\"users\"", "\"${TABLE}\""));
    assert_eq!((outcome.status, outcome.stderr.as_str()), (0, ""));
    let lines: Vec<_> = outcome.stdout.lines().collect();
    assert!(lines[0].starts_with("source user: ok: user:{id} from table users at shop"), "{lines:#?}");
    assert!(lines[1].starts_with("source name: ok: "), "{lines:#?}");
    assert_eq!(lines[2], "  not batched, because only MySQL's and PostgreSQL's queries are batched");
    assert_eq!(lines[3..], ["etc/tidewall.toml is ready to serve"]);
}

#[test]
fn files_saved_on_windows_read_the_same() {
    for text in [SHOP.to_owned(), SHOP.replace("format", "fromat")] {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let expected = check(&text);
        assert_eq!((&check(windows), &check(utf16)), (&expected, &expected));
    }
    check(b"[server]\n# caf\xe9\n").assert(1, &["tidewall.toml:2: ", "save the file as UTF-8"]);
}

#[test]
fn what_the_origin_refuses_gets_its_line() {
    let outcome = check(SHOP.replace("SELECT name", "SELECT nmae"));
    outcome.assert(1, &["error: etc/tidewall.toml:16: sources.name.query: ", "nmae"]);
    assert!(outcome.stdout.contains("source user: ok") && outcome.stdout.contains("source name: failed"));
}

#[test]
fn an_unreachable_origin_is_reported_once_at_its_url() {
    let outcome = check(SHOP.replace("shop.db", "missing.db"));
    outcome.assert(1, &["tidewall.toml:5: origins.shop.url: "]);
    assert_eq!(outcome.stderr.lines().count(), 1);
    assert!(outcome.stdout.contains("source name: not checked"));
}

#[test]
fn risks_are_warned_of_without_failing() {
    let risky = SHOP
        .replace("maxmemory = \"64mb\"", "bind = \"*\"")
        .replace("table = ", "bloom = true\nttl = \"never\"\ntable = ");
    let warnings =
        [":1: server.maxmemory: ", ":2: server.bind: ", ":10: sources.user.bloom: ", "`refresh-every`"];
    check(&risky).assert(0, &warnings);
    assert!(!check(risky.replace("bind", "requirepass = \"a\"\nbind")).stderr.contains("server.bind"));
}

#[test]
fn no_message_shows_a_password() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("mysql://app:{SECRET}@{}/shop", silent.local_addr().unwrap());
    for file in [
        SHOP.replace("sqlite:shop.db\"", &format!("{url}\"\ntimeout = \"20ms\"")),
        SHOP.replace("sqlite:shop.db\"", &url),
        SHOP.replace("\"sqlite:shop.db\"", &url),
        SHOP.replace("sqlite:shop.db", &url.replace("mysql", "mysq")),
        SHOP.replace("sqlite:shop.db", "postgres://app:${SECRET}@[/shop"),
        SHOP.replace("origin = \"shop\"", &format!("origin = \"{url}\"")),
        format!("[origins.'{url}']"),
        format!("[server]\nrequirepass = {SECRET}"),
        format!("[server]\nrequirepas = '{SECRET}'"),
        format!("requirepass {SECRET}"),
    ] {
        check(file).assert(1, &["error: etc/tidewall.toml:"]);
    }
    run("", &["check", &url]).assert(1, &["TOML file"]);
    run("", &["serve", &format!("--requirepas={SECRET}")]).assert(2, &["--requirepass"]);
}

#[test]
fn an_empty_variable_does_not_turn_the_password_off() {
    check("[server]\nrequirepass = '${EMPTY}'").assert(1, &[":2: server.requirepass: ", "empty"]);
}

#[test]
fn bad_values_have_status_1_and_bad_usage_2() {
    run("", &["serve", "--port=70000", "--maxmemory", "-1"]).assert(1, &["--port: ", "--maxmemory: "]);
    run("[server]\nprot = 1", &["serve", FILE, "--port", "0"]).assert(1, &[":2: server.prot: ", "`port`"]);
    run("", &["check", "absent.toml"]).assert(1, &["absent.toml: cannot be read"]);
    run("", &["serve", "--max-memory", "1gb"]).assert(2, &["--maxmemory"]);
    run("", &["serve", "--port"]).assert(2, &["--port"]);
    run("", &["serve", "--timeout", "--threads", "0", FILE]).assert(2, &["--timeout needs a value"]);
    run("", &["check"]).assert(2, &["FILE"]);
}

fn check_redis_conf(text: impl AsRef<[u8]>) -> Outcome {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("redis.conf");
    std::fs::write(&file, text).unwrap();
    run("maxmemory 1gb\ninclude etc/tidewall.toml", &["check", file.to_str().unwrap()])
}

#[test]
fn a_redis_conf_is_checked_line_by_line() {
    for (line, message) in [
        ("appendonly yes", "appendonly: the append-only file is not offered"),
        ("slaveof 127.0.0.1 1", "slaveof: replication is not offered"),
        ("cluster-enabled yes", "cluster-enabled: cluster mode is not offered"),
        ("rename-command FLUSHAL \"\"", "rename-command: there is no such command"),
        ("rename-command FLUSHALL get", "rename-command: another command has the new name"),
        ("loadmodule /bloom/rejson.so", "loadmodule: modules cannot be loaded"),
        ("maxmemroy 1gb", "maxmemroy: unknown setting; did you mean `maxmemory`?"),
        ("maxmemory 1gb # plenty", "maxmemory: takes one value"),
        ("maxmemory = 1gb", "maxmemory: a redis.conf has no `=`"),
        ("save 900", "save: Invalid save parameters"),
        ("requirepass \"hunter2", "requirepass: cannot be split into words"),
        ("requirepass", "requirepass: takes one value"),
        ("user app on hunter2", "user: Error in rule 2: Syntax error"),
        ("user app +gte", "user: Error in applying operation '+gte'"),
        ("include absent.conf", "include: ./absent.conf cannot be read"),
        ("aclfile absent.acl", "aclfile: "),
        ("dir absent", "dir: No such file"),
    ] {
        check_redis_conf(format!("# Redis\nhz 10\n{line}\n"))
            .assert(1, &[&format!("redis.conf:3: {message}")]);
    }
    check_redis_conf("include etc/tidewall.toml")
        .assert(1, &["tidewall.toml:2: include: ", "includes itself"]);
    check_redis_conf("# Redis\rrequirepass hunter2\r").assert(1, &["redis.conf:1: ", "not with CR alone"]);
    let users = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&users, "# Users\ruser default off\r").unwrap();
    check_redis_conf(format!("aclfile {}", users.path().display())).assert(1, &[":1: ", "not with CR alone"]);
    check_redis_conf(format!("bind {}", "x".repeat(64))).assert(1, &[":1: bind: cannot find the host xxx"]);
    check_redis_conf("user a\nuser a").assert(1, &[":2: user: Duplicate user 'a'"]);
    check_redis_conf("user a\naclfile x").assert(1, &[":2: aclfile: cannot go with `user`"]);
    check_redis_conf("tls-port 1").assert(1, &["tls-cert-file: is missing"]);
    check_redis_conf("tls-port 1\ntls-cert-file etc/tidewall.toml")
        .assert(1, &[":2: ", "holds no certificate"]);
    let certificates = Certificates::generate();
    let other = certificates.authority();
    let key = certificates.client_key();
    check_redis_conf(format!(
        "tls-port 1\ntls-cert-file {}\ntls-key-file {}",
        other.display(),
        key.display()
    ))
    .assert(1, &[":3: tls-key-file: is not the key"]);
    check_redis_conf(b"# caf\xe9\nrequirepass caf\xe9").assert(1, &[":2: requirepass: this is not UTF-8"]);
}

#[test]
fn a_redis_conf_is_warned_of_what_will_differ() {
    let stock = "bind *\ndaemonize yes\nlogfile redis.log\nappendonly no";
    check_redis_conf(stock).assert(0, &[":1: bind: ", ":2: daemonize: ", ":3: logfile: "]);
    check_redis_conf("loadmodule redisbloom.so")
        .assert(0, &[":1: loadmodule: ", "TOPK and TDIGEST are not offered"]);
    let quiet = "bind *\nuser default off\nmaxmemory 1gb\nlogfile \"\"";
    assert_eq!(check_redis_conf(quiet).stderr, "");
}

#[test]
fn help_lists_every_setting_and_version_the_release() {
    let help = run("", &["serve", "--help"]).stdout;
    for setting in Setting::all() {
        assert!(help.contains(&format!("--{} ", setting.name())), "{help}");
    }
    assert_eq!(run("", &["--version"]).stdout, format!("tidewall {}\n", env!("CARGO_PKG_VERSION")));
}
