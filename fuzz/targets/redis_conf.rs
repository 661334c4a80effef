//! redis.conf, with every setting's parser and ACL rules. What a file sets can be set again from CONFIG GET's text,
//! and CONFIG REWRITE can put it into the file as it stands after a zero byte.

#![no_main]

use std::path::Path;
use std::sync::LazyLock;

use tidewall_server::Server;
use tidewall_settings::{Directive, Settings};

use self::config::rewrite::{Wanted, rewritten};

/// These belong to the server's binary, so they are compiled here among the few names that they use.
#[allow(dead_code)]
#[path = "../../crates/tidewall/src/config"]
mod config {
    mod directives;
    mod problem;
    mod redis_conf;
    pub mod rewrite;

    use std::path::{Path, PathBuf};

    use tidewall_settings::Settings;

    use self::directives::{Directives, Flag};
    use self::problem::{ConfigError, Place, Problem};

    struct Config {
        settings: Settings,
        path: Option<PathBuf>,
        origins: Vec<()>,
        sources: Vec<()>,
        lease_sources: Vec<()>,
        shared: Option<()>,
        server_place: Place,
        warnings: Vec<Problem>,
    }

    mod section {
        pub fn is_plain_name(name: &str) -> bool {
            (1..=64).contains(&name.len()) && name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c))
        }
    }

    /// Reads no certificate.
    mod tls {
        pub fn of(_: &super::Settings) -> Result<(), (&'static str, String)> {
            Ok(())
        }
    }

    pub fn read(path: &Path, text: &str) -> Result<Settings, String> {
        let _either = redis_conf::is_redis_conf(path, text);
        redis_conf::read(path, text, &[]).map(|config| config.settings).map_err(|error| error.to_string())
    }
}

static NAMES: LazyLock<Vec<&str>> = LazyLock::new(|| Directive::all().map(Directive::name).collect());

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let text = expand(data);
    // They would read whatever file the fuzzer names.
    if ["include", "aclfile"].iter().any(|name| text.to_ascii_lowercase().contains(name)) {
        return;
    }
    let (text, old_file) = text.split_once('\0').unwrap_or((&text, ""));
    match config::read(Path::new("redis.conf"), text) {
        Ok(settings) => {
            check_round_trip(&settings);
            check_rewrite(settings, old_file);
        }
        Err(problems) => assert!(problems.lines().all(|line| line.starts_with("redis.conf:")), "{problems}"),
    }
});

/// A line that starts with two bytes past ASCII names a directive by its number.
fn expand(data: &[u8]) -> String {
    let line = |line: &[u8]| match line {
        [high @ 0x80..=0xbf, low @ 0x80..=0xff, rest @ ..] => {
            let nth = (usize::from(*high) << 7 | usize::from(low & 0x7f)) % NAMES.len();
            format!("{} {}\n", NAMES[nth], String::from_utf8_lossy(rest))
        }
        _ => format!("{}\n", String::from_utf8_lossy(line)),
    };
    data.split(|&byte| byte == b'\n').map(line).collect()
}

fn check_round_trip(settings: &Settings) {
    let defaults = Settings::default();
    let mut again = Settings::default();
    for directive in Directive::all() {
        let value = directive.get(settings);
        if value != directive.get(&defaults) {
            assert_eq!(directive.set(&mut again, &value), Ok(()), "{} {value}", directive.name());
            assert_eq!(directive.get(&again), value, "{}", directive.name());
        }
    }
}

fn check_rewrite(settings: Settings, old_file: &str) {
    let path = Path::new("redis.conf");
    let wanted = Wanted { users: Server::user_directives_under(&settings), settings };
    let Ok(new_file) = rewritten(path, old_file.as_bytes(), &wanted) else { return };
    assert_eq!(rewritten(path, &new_file, &wanted).as_ref(), Ok(&new_file));
    let new_text = String::from_utf8_lossy(&new_file);
    for comment in old_file.lines().filter(|line| line.starts_with('#')) {
        assert!(new_text.contains(comment.trim_end()), "{comment} is lost");
    }
}
