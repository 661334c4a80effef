//! The parts of a database's URL. An error never quotes a value, which could be part of a password.

use std::str::FromStr;

use percent_encoding::percent_decode_str;

use crate::DefinitionError;
use crate::password::{escape_credentials, split_option};
use crate::scheme::{Scheme, Style};

const FORM: &str = "write SCHEME://USER@HOST:PORT/DATABASE?NAME=VALUE&NAME=VALUE";

pub(crate) struct DatabaseUrl {
    pub style: Style,
    /// The list of hosts and ports, still percent-encoded.
    pub servers: String,
    /// Without its first slash, still percent-encoded.
    pub path: String,
    /// The user and the password before the hosts come first, as `user` and `password`.
    pub options: UrlOptions,
}

/// Options that have not been taken yet. A name is asked for in lower case and without `-` or `_`, and matches
/// however it is spelled.
#[derive(Default)]
pub(crate) struct UrlOptions(Vec<UrlOption>);

struct UrlOption {
    spelling: String,
    name: String,
    value: String,
}

pub(crate) fn refuse(problem: impl ToString, remedy: impl ToString) -> DefinitionError {
    DefinitionError::new("url", problem, remedy)
}

impl DatabaseUrl {
    pub fn parse(url: &str) -> Result<Self, DefinitionError> {
        let url = escape_credentials(url);
        let Scheme { style, rest, .. } = Scheme::of(&url).ok_or_else(|| refuse("it has no scheme", FORM))?;
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = match place.strip_prefix("//") {
            Some(place) => split_authority(place),
            None if style == Style::Jdbc => ("", place.trim_start_matches('/')),
            None => return Err(refuse("it has no :// after the scheme", FORM)),
        };
        let (credentials, servers) = authority.split_once('@').unwrap_or(("", authority));
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));

        let mut options = UrlOptions::default();
        options.set_default("user", decode(user)?);
        options.set_default("password", decode(password)?);
        for option in query.split('&').filter(|option| !option.is_empty()) {
            let (spelling, value) = match split_option(option) {
                (spelling, Some(value)) => (decode(spelling)?, value),
                ("ssl", None) => ("ssl".into(), "true"),
                _ => return Err(refuse("an option has no `=`", "write `&` in a value as %26")),
            };
            if spelling.is_empty()
                || !spelling.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
            {
                return Err(refuse("an option's name is malformed", FORM));
            }
            let name = normalize(&spelling);
            // Java and Python write a space as `+`. In a password or an offset, people mean the sign.
            let has_form_encoding =
                style != Style::Plain && !name.ends_with("password") && !name.contains("zone");
            let value = if has_form_encoding { decode(&value.replace('+', " "))? } else { decode(value)? };
            options.0.push(UrlOption { spelling, name, value });
        }
        Ok(Self { style, servers: servers.into(), path: path.into(), options })
    }
}

impl UrlOptions {
    /// Gives the option a value unless it has one, even an empty one.
    pub fn set_default(&mut self, spelling: &str, value: String) {
        let name = normalize(spelling);
        if !value.is_empty() && !self.0.iter().any(|option| option.name == name) {
            self.0.insert(0, UrlOption { spelling: spelling.into(), name, value });
        }
    }

    /// Tells apart two programs' options whose names differ only in spelling.
    pub fn has_spelling(&self, spelling: &str) -> bool {
        self.0.iter().any(|option| option.spelling == spelling)
    }

    /// The last value under any of the names, unless it is empty.
    pub fn take(&mut self, names: &[&str]) -> Option<String> {
        self.take_last(names).map(|option| option.value)
    }

    pub fn take_all(&mut self, names: &[&str]) -> Vec<String> {
        let taken = self.0.extract_if(.., |option| names.contains(&&*option.name));
        taken.map(|option| option.value).filter(|value| !value.is_empty()).collect()
    }

    /// One of `choices`, which are spelled as names are asked for.
    pub fn take_choice<T: Copy>(
        &mut self,
        names: &[&str],
        choices: &[(&str, T)],
        remedy: &str,
    ) -> Result<Option<T>, DefinitionError> {
        let Some(option) = self.take_last(names) else { return Ok(None) };
        let value = normalize(&option.value);
        match choices.iter().find(|(choice, _)| *choice == value) {
            Some(&(_, chosen)) => Ok(Some(chosen)),
            None => Err(refuse(format!("`{}` has a value that is not supported", option.spelling), remedy)),
        }
    }

    pub fn take_bool(&mut self, names: &[&str]) -> Result<Option<bool>, DefinitionError> {
        let yes = ["true", "1", "yes", "on"].map(|word| (word, true));
        let no = ["false", "0", "no", "off"].map(|word| (word, false));
        self.take_choice(names, &[yes, no].concat(), "use true or false")
    }

    /// Zero stands for the default.
    pub fn take_number(&mut self, names: &[&str]) -> Result<Option<u32>, DefinitionError> {
        let Some(option) = self.take_last(names) else { return Ok(None) };
        match u32::from_str(option.value.trim()) {
            Ok(number) => Ok(Some(number).filter(|&number| number != 0)),
            Err(_) => Err(refuse(format!("`{}` is not a whole number", option.spelling), "write one")),
        }
    }

    /// Refuses an option that asks for a check which is not made, since ignoring it would be unsafe.
    pub fn forbid(&mut self, names: &[&str], remedy: &str) -> Result<(), DefinitionError> {
        let Some(option) = self.take_last(names) else { return Ok(()) };
        Err(refuse(format!("`{}` asks for a check that Tidewall cannot make", option.spelling), remedy))
    }

    /// Refuses all that are left, but for those in `ignored`: names with white space between them.
    pub fn finish(self, ignored: &str) -> Result<(), DefinitionError> {
        let ignored: Vec<_> = ignored.split_whitespace().map(normalize).collect();
        let unknown = self.0.iter().filter(|option| !ignored.contains(&option.name));
        let unknown: Vec<_> = unknown.map(|option| format!("`{}`", option.spelling)).collect();
        match &unknown[..] {
            [] => Ok(()),
            [one] => Err(refuse(format!("the option {one} is unknown"), "correct its name, or remove it")),
            several => Err(refuse(
                format!("the options {} are unknown", several.join(", ")),
                "correct their names, or remove them",
            )),
        }
    }

    fn take_last(&mut self, names: &[&str]) -> Option<UrlOption> {
        let taken: Vec<_> = self.0.extract_if(.., |option| names.contains(&&*option.name)).collect();
        taken.into_iter().next_back().filter(|option| !option.value.is_empty())
    }
}

fn normalize(name: &str) -> String {
    name.replace(['-', '_'], "").to_ascii_lowercase()
}

/// Splits at the first slash outside parentheses, in which MySQL takes the path of a socket.
fn split_authority(place: &str) -> (&str, &str) {
    let mut is_inside = false;
    let ends_authority = |character| {
        is_inside = character == '(' || (is_inside && character != ')');
        character == '/' && !is_inside
    };
    place.split_once(ends_authority).unwrap_or((place, ""))
}

/// The host, without the brackets of an IPv6 address, and the port. Either may be empty.
pub(crate) fn split_port(server: &str) -> (&str, &str) {
    match server.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((address, rest)) => (address, rest.strip_prefix(':').unwrap_or(rest)),
        None => server.split_once(':').unwrap_or((server, "")),
    }
}

pub(crate) fn decode(text: &str) -> Result<String, DefinitionError> {
    match percent_decode_str(text).decode_utf8() {
        Ok(text) if !text.contains('\0') => Ok(text.into_owned()),
        _ => Err(refuse(
            "a percent-encoded part is not text",
            "write `%` as %25, or give the password in `password`, which takes it literally",
        )),
    }
}
