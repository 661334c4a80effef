//! A file in Redis's own syntax: a directive on each line, with its words.

use std::path::Path;

use tidewall_resp::{Limits, Parsed};

use super::section::is_plain_name;
use super::{Config, ConfigError, Directives, Flag, Place, Problem};

/// Whether the file is a redis.conf: its name does not end in `.toml`, and its first line, if any, is neither a
/// section nor an assignment.
pub(super) fn is_redis_conf(path: &Path, text: &str) -> bool {
    let starts_as_toml = |line: &str| {
        line.starts_with('[') || line.split_once('=').is_some_and(|(name, _)| is_plain_name(name.trim()))
    };
    path.extension().is_none_or(|extension| !extension.eq_ignore_ascii_case("toml"))
        && lines(text).next().is_none_or(|(_, line)| !starts_as_toml(line))
}

pub(super) fn read(path: &Path, text: &str, flags: &[Flag]) -> Result<Config, ConfigError> {
    let mut directives = Directives::default();
    directives.include_stack.extend(path.canonicalize());
    directives.read(path, text);
    let lines = lines(text).filter_map(|(number, line)| {
        Some((line.split_ascii_whitespace().next()?.to_ascii_lowercase(), number))
    });
    // The last of several counts.
    let setting_lines = lines.collect::<Vec<_>>().into_iter().rev().collect();
    let server_place = Place { file: Some(path.into()), title: String::new(), line: None, setting_lines };
    let (mut settings, problems, warnings) = directives.finish(flags, &server_place);
    ConfigError::unless_empty(problems)?;
    settings.save_by_default();

    Ok(Config {
        settings,
        path: Some(path.into()),
        origins: Vec::new(),
        sources: Vec::new(),
        lease_sources: Vec::new(),
        shared: None,
        server_place,
        warnings,
    })
}

/// The lines that are not blank or comments, with their numbers. A comment with a CR in it stays, to be refused:
/// where lines end with CR alone, it would swallow the whole file.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let is_comment = |line: &str| line.starts_with('#') && !line.contains('\r');
    (1..).zip(text.lines().map(str::trim)).filter(move |(_, line)| !line.is_empty() && !is_comment(line))
}

/// A line is quoted and escaped as an inline request is.
pub fn words_of(line: &str) -> Result<Vec<String>, &'static str> {
    const NOT_TEXT: &str = "this is not UTF-8; save the file as UTF-8";
    if line.contains(char::REPLACEMENT_CHARACTER) {
        return Err(NOT_TEXT);
    }
    if line.contains('\r') {
        return Err("lines must end with LF or CRLF, not with CR alone; save the file again");
    }
    let limits = Limits { longest_bulk: 0, authenticated: true };
    let Ok(Parsed::Inline(_, words)) = tidewall_resp::parse(format!("{line}\n").as_bytes(), limits, |_| {})
    else {
        return Err("cannot be split into words; close each quote, and follow it with a space");
    };
    words.into_iter().map(|word| String::from_utf8(word).map_err(|_| NOT_TEXT)).collect()
}

impl Directives {
    pub(super) fn read(&mut self, path: &Path, text: &str) {
        for (number, line) in lines(text) {
            let name = line.split_ascii_whitespace().next().unwrap_or_default();
            let name = name.trim_matches(['"', '\'']).to_ascii_lowercase();
            // Anything else may be a password that was pasted in the wrong place.
            let place =
                Problem::new(Some(path), Some(number), if is_plain_name(&name) { &name } else { "" }, "");
            let outcome = match words_of(line).as_deref() {
                Err(fault) => Err(fault.to_string()),
                _ if line.starts_with('[') => {
                    Err("a redis.conf has no sections; write the whole file as TOML".into())
                }
                Ok([_, word, _, ..]) if word == "=" => Err("a redis.conf has no `=`; remove it".into()),
                Ok(words) => {
                    self.apply(&name, &words[1..], place.clone());
                    Ok(())
                }
            };
            if let Err(fault) = outcome {
                self.problems.push(place.with_message(fault));
            }
        }
    }

    /// As in Redis, a relative path starts from `dir` as it stands, and wildcards may match nothing.
    pub(super) fn include(&mut self, pattern: &str) -> Result<(), String> {
        let pattern = self.settings.dir.join(pattern);
        let paths = match pattern.to_str().filter(|pattern| pattern.contains(['*', '?', '['])) {
            None => vec![pattern],
            Some(pattern) => {
                let options =
                    glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
                let found = glob::glob_with(pattern.trim_start_matches("./"), options);
                let found = found.map_err(|error| format!("{}; correct the wildcards", error.msg))?;
                found.collect::<Result<_, _>>().map_err(|error| error.to_string())?
            }
        };
        for path in paths {
            let unreadable = |error| format!("{} cannot be read: {error}; correct the path", path.display());
            let bytes = std::fs::read(&path).map_err(unreadable)?;
            let real = path.canonicalize().map_err(unreadable)?;
            if self.include_stack.contains(&real) {
                return Err(format!("{} includes itself; remove this line", path.display()));
            }
            self.include_stack.push(real);
            self.read(&path, &encoding_rs::UTF_8.decode(&bytes).0);
            self.include_stack.pop();
        }
        Ok(())
    }
}
