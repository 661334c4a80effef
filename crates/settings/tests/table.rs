use tidewall_settings::{Directive, Setting, Settings};

/// What CONFIG GET shows after CONFIG SET, or the reason for refusing.
fn after(name: &str, value: &str) -> Result<String, String> {
    let setting = Directive::find(name).unwrap();
    let mut settings = Settings::default();
    let outcome = setting.set(&mut settings, value);
    if outcome.is_err() {
        assert_eq!(settings, Settings::default(), "a refused {name} changed something");
    }
    outcome.map(|()| setting.get(&settings)).map_err(|reason| reason.to_string())
}

#[test]
fn every_default_is_taken_back_as_shown() {
    let mut settings = Settings::default();
    for directive in Directive::all() {
        let default = directive.get(&Settings::default());
        directive.set(&mut settings, &default).unwrap();
        assert_eq!(directive.get(&settings), default, "{}", directive.name());
    }
}

#[test]
fn no_name_is_given_twice() {
    let names: std::collections::HashSet<_> = Directive::all().map(Directive::name).collect();
    assert_eq!(names.len(), Directive::all().count());
}

#[test]
fn each_row_changes_only_its_own_value() {
    let candidates = [
        "7",
        "7mb",
        "yes",
        "no",
        "::1",
        "allkeys-lfu",
        "lazy",
        "debug",
        "9",
        "9s",
        "Kx",
        "9 9",
        "TLSv1.3",
        "allchannels",
        "auto",
        "json",
    ];
    let defaults = Settings::default();
    for setting in Setting::all() {
        let mut settings = defaults.clone();
        let changes = |value: &&str| {
            setting.set(&mut settings, value).is_ok() && setting.get(&settings) != setting.get(&defaults)
        };
        assert!(candidates.iter().any(changes), "{}", setting.name());
        let changed = Setting::all().iter().filter(|other| other.get(&settings) != other.get(&defaults));
        assert_eq!(changed.map(Setting::name).collect::<Vec<_>>(), [setting.name()]);
    }
}

#[test]
fn values_are_read_as_redis_spells_them() {
    for (name, value, shown) in [
        ("maxmemory", "1k", "1000"),
        ("maxmemory", "1KB", "1024"),
        ("maxmemory", "3m", "3000000"),
        ("maxmemory", "16mb", "16777216"),
        ("maxmemory", "2g", "2000000000"),
        ("MaxMemory", "1 GB", "1073741824"),
        ("maxmemory-policy", "AllKeys-LRU", "allkeys-lru"),
        ("protected-mode", "NO", "no"),
        ("bind", "* -::*", "0.0.0.0 -::"),
        ("bind", "localhost  127.0.0.1 ::1", "127.0.0.1 ::1"),
        ("save", "", ""),
        ("save", " 900 1  60 0", "900 1 60 0"),
        ("notify-keyspace-events", "EKxxg", "gxKE"),
        ("notify-keyspace-events", "KEg$lshzxetdn", "AnKE"),
        ("script-timeout", "1500ms", "1s 500ms"),
        ("http", "[::1]:9379", "[::1]:9379"),
        ("http", "9379", "127.0.0.1:9379"),
        ("http", "*:0", "0.0.0.0:0"),
        ("http", "http://LocalHost:9379/", "127.0.0.1:9379"),
        ("log-format", "JSON", "json"),
        ("log-format", "legacy", "text"),
        ("unixsocketperm", "0770", "770"),
        ("repl-backlog-size", "1kb", "1024"),
        ("commandlog-slow-execution-max-len", "7", "7"),
        ("slaveof", "NO ONE", ""),
        ("appendonly", "no", "no"),
    ] {
        assert_eq!(after(name, value).as_deref(), Ok(shown), "{name} {value}");
    }
}

#[test]
fn bad_values_are_refused_with_a_reason() {
    for (name, value, reason) in [
        ("port", "65536", "between 0 and 65535"),
        ("port", "-1", "between 0 and 65535"),
        ("port", "http", "integer"),
        ("threads", "0", "between 1 and"),
        ("databases", "1025", "between 1 and 1024"),
        ("maxmemory", "1.5gb", "memory value"),
        ("maxmemory", "-1", "memory value"),
        ("maxmemory", "", "memory value"),
        ("maxmemory", "99999999999999999999999999999999999gb", "between"),
        ("proto-max-bulk-len", "513mb", "536870912"),
        ("maxmemory-policy", "lru", "allkeys-lru"),
        ("protected-mode", "maybe", "'yes' or 'no'"),
        ("bind", "", "IP addresses"),
        ("bind", "127.0.0.1:6379", "IP addresses"),
        ("http", "127.0.0.1", "an IP address and a port"),
        ("http", ":9379", "0.0.0.0:9379"),
        ("http", "127.0.0.1:65536", "an IP address and a port"),
        ("log-format", "xml", "text, json"),
        ("save", "900", "Invalid save"),
        ("notify-keyspace-events", "KEq", "Invalid event class"),
        ("script-timeout", "5", "with its unit"),
        ("dbfilename", "../dump.rdb", "can't be a path"),
        ("unixsocketperm", "800", "octal"),
        ("tls-protocols", "TLSv1.1", "TLSv1.2, TLSv1.3"),
        ("client-output-buffer-limit", "normal 0 0", "Wrong number"),
        ("appendonly", "yes", "appendonly must be"),
    ] {
        let refusal = after(name, value).unwrap_err();
        assert!(refusal.contains(reason), "{name} {value}: {refusal}");
    }
}

#[test]
fn an_unknown_name_suggests_the_nearest() {
    let suggestion = |name: &str| Setting::find(name).unwrap_err().suggestion;
    assert_eq!(suggestion("max_memory"), Some("maxmemory"));
    assert_eq!(suggestion("maxmemory_policy"), Some("maxmemory-policy"));
    assert_eq!(suggestion("prot"), Some("port"));
    assert_eq!(suggestion("policy"), Some("maxmemory-policy"));
    assert_eq!(suggestion("colour"), None);
    assert_eq!(
        Setting::find("bnid").unwrap_err().to_string(),
        "unknown setting `bnid`; did you mean `bind`?"
    );
}

#[test]
fn a_client_can_change_no_listener_and_no_path() {
    let names =
        "bind port http threads databases dir dbfilename aclfile unixsocket tls-port tls-key-file logfile";
    assert!(names.split(' ').all(|name| Directive::find(name).unwrap().is_fixed()));
    assert!(!Directive::find("maxmemory").unwrap().is_fixed());
}

#[test]
fn debug_hides_the_password() {
    let mut settings = Settings::default();
    settings.requirepass = "hunter2".into();
    let shown = format!("{settings:?}");
    assert!(shown.contains("6379") && !shown.contains("hunter2"), "{shown}");
}
