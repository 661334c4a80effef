//! The database's URL in two forms: to connect with, and for the file, where variables replace its passwords.

use std::env;

use tidewall_connect::{OriginOptions, Password, key_passwords_in, passwords_in, without_password};

use super::file;

pub(super) struct Address {
    pub options: OriginOptions,
    /// The lines of the file that give `url` and `password`.
    pub settings: String,
    /// A name for the origin.
    pub name: String,
    /// The variables that the user has yet to export, each with what it must hold.
    pub exports: Vec<(String, String)>,
    /// Whether the password was typed with a `%`, which a URL may read as an escape.
    pub has_percent_sign: bool,
}

impl Address {
    /// A password given as `${NAME}` is read from that variable, and so stays out of the shell's history.
    pub fn parse(given: &str) -> Result<Self, String> {
        let given = given.trim();
        let password = match &passwords_in(given)[..] {
            [] => None,
            [range] => Some(&given[range.clone()]),
            _ => return Err("the URL has more than one password; keep one".into()),
        };
        let url = without_password(given);
        let name = database_name(&url);
        let prefix = name.to_ascii_uppercase().replace('-', "_");
        let mut exports = Vec::new();
        let mut settings = format!("url = {}\n", url_setting(&url, &prefix, &mut exports));
        let mut options = OriginOptions::new(with_key_passwords(given)?);
        if let Some(password) = password {
            let usual = format!("{prefix}_PASSWORD");
            settings += &format!("password = \"${{{}}}\"\n", variable_in(password).unwrap_or(&usual));
            match variable_in(password) {
                Some(variable) => options.password = Some(Password::Text(read(variable)?)),
                None => exports.push((usual, "the password itself, not percent-encoded".into())),
            }
        }
        let has_percent_sign = password.is_some_and(|password| password.contains('%'));
        Ok(Self { options, settings, name, exports, has_percent_sign })
    }
}

/// The value of `url` in the file, where each key's password is a variable.
fn url_setting(url: &str, prefix: &str, exports: &mut Vec<(String, String)>) -> String {
    let mut setting = String::new();
    let mut copied = 0;
    for (option, value) in key_passwords_in(url) {
        setting += &file::literal(&url[copied..value.start]);
        copied = value.end;
        let variable = variable_in(&url[value]).map(String::from).unwrap_or_else(|| {
            let name = option.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            exports.push((format!("{prefix}_{name}"), format!("{option}, just as it is in the URL")));
            format!("{prefix}_{name}")
        });
        setting += &format!("${{{variable}}}");
    }
    file::quoted(&(setting + &file::literal(&url[copied..])))
}

/// Fills in those that are given as variables.
fn with_key_passwords(given: &str) -> Result<String, String> {
    let mut url = given.to_owned();
    for (_, value) in key_passwords_in(given).into_iter().rev() {
        if let Some(variable) = variable_in(&given[value.clone()]) {
            url.replace_range(value, &read(variable)?);
        }
    }
    Ok(url)
}

fn read(variable: &str) -> Result<String, String> {
    env::var(variable).map_err(|_| format!("the environment variable {variable} is not set; export it"))
}

fn variable_in(password: &str) -> Option<&str> {
    let name = password.strip_prefix("${")?.strip_suffix('}')?;
    (!name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')).then_some(name)
}

/// The database's or the file's own name, if it can also begin a variable's.
fn database_name(url: &str) -> String {
    let last = url.split('?').next().and_then(|path| path.rsplit(['/', ':']).next()).unwrap_or_default();
    let name = last.split('.').next().unwrap_or_default();
    let is_usable = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.len() <= file::MAX_NAME_LEN
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    if is_usable { name.into() } else { "db".into() }
}
