//! The password in a database's URL, which people paste in without escaping it.

use std::ops::Range;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// `%` stays, so that a password which is encoded already reads the same.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'%');

/// Where a MySQL or PostgreSQL URL has passwords: after the user's name, and in `password` options.
pub fn passwords_in(url: &str) -> Vec<Range<usize>> {
    let credentials = credentials(url).unwrap_or_default();
    let after_name =
        url[credentials.clone()].find(':').map(|index| credentials.start + index + 1..credentials.end);
    let mut found = Vec::from_iter(after_name);
    if let Some(mark) = url[credentials.end..].find('?') {
        let mut start = credentials.end + mark + 1;
        for option in url[start..].split('&') {
            let end = start + option.len();
            found.extend(option.strip_prefix("password=").map(|password| end - password.len()..end));
            start = end + 1;
        }
    }
    found.retain(|password| !password.is_empty());
    found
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
    let start = ["mysql://", "postgres://", "postgresql://"].iter().find(|&s| url.starts_with(s))?.len();
    let rest = &url[start..];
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
    use super::{escape_credentials, passwords_in};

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
    fn only_credentials_are_escaped() {
        assert_eq!(escape_credentials("mysql://a@b:c:@/%40@db/shop"), "mysql://a%40b:c%3A%40%2F%40@db/shop");
        for url in
            ["mysql://app:pw@db/a@b", "mysql://db:1/a@b", "postgres://db:1?user=a@b", "sqlite://a:b@c/d"]
        {
            assert_eq!(escape_credentials(url), url);
        }
    }
}
