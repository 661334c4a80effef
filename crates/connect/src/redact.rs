//! Shows a URL without its secrets.

/// Drops the password and the query, where passwords and API keys also live.
///
/// It works on the text because a URL that does not parse is shown in errors too. The last `@`
/// ends the credentials, since a password is often pasted in without escaping.
pub(crate) fn redact(url: &str) -> String {
    let (scheme, rest) = url.split_at(url.find("://").map_or(0, |index| index + 3));
    let until = |text: &str, ends: &[char]| text[..text.find(ends).unwrap_or(text.len())].to_owned();
    match rest.rsplit_once('@') {
        Some((credentials, _)) if credentials.contains(['?', '#']) => format!("{scheme}..."),
        Some((credentials, host_and_path)) if !url.starts_with("sqlite:") => {
            format!("{scheme}{}@{}", until(credentials, &[':']), until(host_and_path, &['?', '#']))
        }
        _ => format!("{scheme}{}", until(rest, &['?', '#'])),
    }
}

#[cfg(test)]
mod tests {
    use super::redact;

    #[test]
    fn secrets_are_dropped_wherever_they_are() {
        for (url, shown) in [
            ("mysql://app:secret@db:3306/shop", "mysql://app@db:3306/shop"),
            ("mysql://app:se@cr/et@db/shop", "mysql://app@db/shop"),
            ("mysql://app:se#cret@db/shop", "mysql://..."),
            ("postgres://db/shop?password=secret", "postgres://db/shop"),
            ("postgres://db/shop?password=se@cret", "postgres://..."),
            ("app:secret@db/shop", "app@db/shop"),
            ("https://api.test/v1?key=secret", "https://api.test/v1"),
            ("sqlite:data/a@b.db", "sqlite:data/a@b.db"),
        ] {
            assert_eq!(redact(url), shown);
        }
    }
}
