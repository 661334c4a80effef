//! The password in a database's URL, which people paste in without escaping it.

use std::ops::Range;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::scheme::Scheme;

/// `%` stays, so that a password which is encoded already reads the same.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'%');

/// Where a MySQL or PostgreSQL URL has passwords: after the user's name, and in `password` options.
pub fn passwords_in(url: &str) -> Vec<Range<usize>> {
    let credentials = credentials(url).unwrap_or_default();
    let after_name =
        url[credentials.clone()].find(':').map(|index| credentials.start + index + 1..credentials.end);
    let in_options =
        options_in(url).into_iter().filter(|(name, _)| is_password(name)).map(|(_, value)| value);
    after_name.into_iter().chain(in_options).filter(|password| !password.is_empty()).collect()
}

/// The names of the options that hold the password of a key or a key store, and where their values are.
pub fn key_passwords_in(url: &str) -> Vec<(&str, Range<usize>)> {
    let mut options = options_in(url);
    options.retain(|(name, value)| {
        name.to_ascii_lowercase().ends_with("password") && !is_password(name) && !value.is_empty()
    });
    options
}

/// A database's URL as it would be written beside a `password` setting. Any other URL stays as it is.
pub fn without_password(url: &str) -> String {
    if !Scheme::of(url).is_some_and(|scheme| scheme.kind.has_login()) {
        return url.into();
    }
    let credentials = credentials(url).unwrap_or_default();
    let name_end =
        url[credentials.clone()].find(':').map_or(credentials.end, |index| credentials.start + index);
    let rest = &url[credentials.end..];
    let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
    let is_kept = |option: &&str| !option.is_empty() && !is_password(split_option(option).0);
    let kept: Vec<_> = query.split('&').filter(is_kept).collect();
    let mark = if kept.is_empty() { "" } else { "?" };
    [&url[..name_end], place, mark, &kept.join("&")].concat()
}

/// An option's name, and its value if it has one. A URL that is copied from XML has `&amp;` between its options.
pub(crate) fn split_option(option: &str) -> (&str, Option<&str>) {
    let option = option.strip_prefix("amp;").unwrap_or(option);
    option.split_once('=').map_or((option, None), |(name, value)| (name, Some(value)))
}

fn is_password(name: &str) -> bool {
    name.eq_ignore_ascii_case("password")
}

/// Each option's name, and where its value is.
fn options_in(url: &str) -> Vec<(&str, Range<usize>)> {
    let after_credentials = credentials(url).unwrap_or_default().end;
    let Some(mark) = url[after_credentials..].find('?') else { return Vec::new() };
    let mut start = after_credentials + mark + 1;
    let mut options = Vec::new();
    for option in url[start..].split('&') {
        let end = start + option.len();
        let (name, value) = split_option(option);
        options.push((name, end - value.map_or(0, str::len)..end));
        start = end + 1;
    }
    options
}

/// The URL with its user's name and password percent-encoded.
pub(crate) fn escape_credentials(url: &str) -> String {
    let Some(credentials) = credentials(url) else { return url.into() };
    let parts = url[credentials.clone()].splitn(2, ':');
    let parts: Vec<_> = parts.map(|part| utf8_percent_encode(part, ESCAPED).to_string()).collect();
    [&url[..credentials.start], &parts.join(":"), &url[credentials.end..]].concat()
}

/// The range of `user:password`. It ends at the last `@` that belongs neither to the database's name nor to an
/// option.
fn credentials(url: &str) -> Option<Range<usize>> {
    let rest = Scheme::of(url).filter(|scheme| scheme.kind.has_login())?.rest.strip_prefix("//")?;
    let start = url.len() - rest.len();
    let first_delimiter = rest.find(['/', '@'])?;
    let options = rest
        .match_indices('?')
        .find(|&(index, _)| index > first_delimiter && starts_option(&rest[index + 1..]));
    let rest = &rest[..options.map_or(rest.len(), |(index, _)| index)];
    let ends_credentials =
        |&index: &usize| !rest[..index].contains(['/', '?']) || rest[index..].contains(['/', ':']);
    let end = rest.rmatch_indices('@').map(|(index, _)| index).find(ends_credentials)?;
    Some(start..start + end)
}

fn starts_option(text: &str) -> bool {
    let is_name = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphabetic() || b"_-".contains(&byte));
    text.split_once('=').is_some_and(|(name, _)| !name.is_empty() && is_name(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_found_whether_or_not_it_is_escaped() {
        for password in ["plain", "p%40ss", "p@ss/w:o#r?d", "a?b=c", "12/3", "密 码", "@"] {
            for url in
                ["mysql://app:PW@db/shop", "mysql://app:PW@db:1", "postgres://app:PW@db:1/c@d?sslcert=/e@f/g"]
            {
                let url = url.replace("PW", password);
                let found: Vec<_> = passwords_in(&url).into_iter().map(|range| &url[range]).collect();
                assert_eq!(found, [password], "{url}");
            }
        }
        let url = "postgres://db:1/shop?user=a@b&password=c@d/e&sslmode=require";
        assert_eq!(passwords_in(url).into_iter().map(|range| &url[range]).collect::<Vec<_>>(), ["c@d/e"]);
    }

    #[test]
    fn a_password_leaves_no_trace_when_it_is_taken_out() {
        for (url, rest) in [
            ("mysql://app:p@s/s?@db/shop?ssl-mode=REQUIRED", "mysql://app@db/shop?ssl-mode=REQUIRED"),
            ("postgresql+psycopg://app:@db/shop", "postgresql+psycopg://app@db/shop"),
            ("jdbc:mysql://db/shop?user=app&amp;Password=p@ss", "jdbc:mysql://db/shop?user=app"),
            ("jdbc:postgresql:shop?password=secret", "jdbc:postgresql:shop"),
            ("https://app:secret@api?password=secret", "https://app:secret@api?password=secret"),
        ] {
            assert_eq!(without_password(url), rest);
        }
    }

    #[test]
    fn only_credentials_are_escaped() {
        assert_eq!(escape_credentials("mysql://a@b:c:@/%40@db/shop"), "mysql://a%40b:c%3A%40%2F%40@db/shop");
        for url in
            ["mysql://app:pw@db/a@b", "mysql://db:1/a@b", "postgres://db:1?user=a@b", "sqlite://a:b@c/d"]
        {
            assert_eq!(escape_credentials(url), url);
        }
    }
}
