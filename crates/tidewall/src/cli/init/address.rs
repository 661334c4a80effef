//! The database's URL in two forms: to connect with, and for the file, where a variable replaces the password.

use std::env;

use tidewall_connect::passwords_in;

use super::file;

pub(super) struct Address {
    pub url: String,
    /// The value of `url` in the file, quoted.
    pub setting: String,
    /// A name for the origin.
    pub name: String,
    /// The variable that the user has yet to export.
    pub variable: Option<String>,
}

impl Address {
    /// A password given as `${NAME}` is read from that variable, and so stays out of the shell's history.
    pub fn parse(given: &str) -> Result<Self, String> {
        let given = given.trim();
        let (before, password, after) = match &passwords_in(given)[..] {
            [] => (given, "", ""),
            [range] => (&given[..range.start], &given[range.clone()], &given[range.end..]),
            _ => return Err("the URL has more than one password; keep one".into()),
        };
        let name = database_name(&[before, after].concat());
        let (secret, reference, variable) = match variable_in(password) {
            _ if password.is_empty() => (String::new(), String::new(), None),
            Some(variable) => {
                let unset = |_| format!("the environment variable {variable} is not set; export it");
                (env::var(variable).map_err(unset)?, password.to_owned(), None)
            }
            None => {
                let variable = format!("{}_PASSWORD", name.to_ascii_uppercase().replace('-', "_"));
                (password.to_owned(), format!("${{{variable}}}"), Some(variable))
            }
        };
        let setting = file::quoted(&[file::literal(before), reference, file::literal(after)].concat());
        Ok(Self { url: [before, &secret, after].concat(), setting, name, variable })
    }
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
