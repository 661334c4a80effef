//! The configuration file, read and validated without touching an origin.
//!
//! Reading goes on past an error, so that one run reports them all. No message quotes a line of the file or
//! a value that could be a password.

pub mod bind;
mod directives;
mod environment;
mod fetch;
mod lease;
mod origin;
mod problem;
mod redis_conf;
pub mod rewrite;
mod rules;
mod section;
mod server;
mod shared;
mod source;
#[cfg(test)]
mod tests;
pub mod tls;
mod value;

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use tidewall_settings::Settings;

use directives::Directives;
pub use directives::Flag;
pub use lease::LeaseConfig;
pub use origin::OriginConfig;
pub use problem::{ConfigError, Place, Problem};
pub use redis_conf::words_of;
use section::{Document, Section};
pub use shared::SharedConfig;
pub use source::SourceConfig;

pub struct Config {
    pub settings: Settings,
    pub path: Option<PathBuf>,
    pub origins: Vec<OriginConfig>,
    /// In the file's order.
    pub sources: Vec<SourceConfig>,
    pub lease_sources: Vec<LeaseConfig>,
    pub shared: Option<SharedConfig>,
    pub server_place: Place,
    /// Where the server will not do what Redis would with the same directives.
    pub warnings: Vec<Problem>,
}

pub fn load(path: &Path) -> Result<Config, ConfigError> {
    load_with(path, &[])
}

/// Reads TOML or a redis.conf, with flags that win over its server settings. The path `-` is standard input.
pub fn load_with(path: &Path, flags: &[Flag]) -> Result<Config, ConfigError> {
    let unreadable = |error: io::Error| {
        let message = format!("cannot be read: {error}; give the path of a TOML file or a redis.conf");
        Problem::new(Some(path), None, "", message)
    };
    if path == Path::new("-") {
        let mut bytes = Vec::new();
        io::stdin().read_to_end(&mut bytes).map_err(unreadable)?;
        return Ok(Config { path: None, ..decode(&bytes, path, flags)? });
    }
    let mut config = decode(&std::fs::read(path).map_err(unreadable)?, path, flags)?;
    config.settings.config_file = Some(std::path::absolute(path).map_err(unreadable)?);
    Ok(config)
}

fn decode(bytes: &[u8], path: &Path, flags: &[Flag]) -> Result<Config, ConfigError> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    if redis_conf::is_redis_conf(path, &text) {
        return redis_conf::read(path, &text, flags);
    }
    if malformed {
        let line =
            text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER)).map(|index| index + 1);
        return Err(Problem::new(Some(path), line, "", "this is not UTF-8; save the file as UTF-8").into());
    }
    parse(&text, Some(path), flags)
}

/// Reads a file's text. Messages name `path`, and relative paths start from its folder.
pub fn parse(text: &str, path: Option<&Path>, flags: &[Flag]) -> Result<Config, ConfigError> {
    let document = Document::new(text, path);
    let table = document.parse()?;
    let mut root = Section::root(&document, &table);

    let (mut settings, server_place, warnings) = server::read(root.section("server"), flags);
    let base_dir = path.and_then(Path::parent).unwrap_or(Path::new(""));
    let origins: Vec<_> =
        root.named_sections("origins").into_iter().map(|section| origin::read(section, base_dir)).collect();
    let (sources, lease_sources) =
        source::read_all(root.named_sections("sources"), &origins, settings.databases);
    let shared = shared::read(&mut root);
    if shared.is_some() && !settings.renames.is_empty() {
        let message = "cannot go with [shared], whose Redis knows commands by their own names; deny the command \
                       with a `user` rule, such as -flushall";
        root.report(Problem::new(None, None, "--rename-command", message));
    }
    root.finish();

    // With no problem every origin is present, so the sources' indices hold.
    document.finish()?;
    let origins: Vec<_> = origins.into_iter().filter_map(|origin| origin.config).collect();
    for (index, origin) in origins.iter().enumerate() {
        let sources = sources.iter().filter(|source| source.origin == index);
        settings.origin_descriptors += origin.descriptors(sources);
    }
    Ok(Config {
        settings,
        path: path.map(Path::to_owned),
        origins,
        sources,
        lease_sources,
        shared,
        server_place,
        warnings,
    })
}
