//! Telling apart the definitions of a source, for nodes that share its entries.

use std::num::NonZeroU32;

use ring::pbkdf2;
use xxhash_rust::xxh3::xxh3_64;

use crate::password::{escape_credentials, without_password};
use crate::redact::redact;
use crate::scheme::{Kind, Scheme};
use crate::{Columns, Connector, Definition, Fetch, Format, OriginOptions};

/// URL options that only decide whether a connection is made, in lower case and without `-` or `_`.
const NEUTRAL_OPTIONS: &[&str] = &[
    "channelbinding",
    "connecttimeout",
    "keepalives",
    "keepalivescount",
    "keepalivesidle",
    "keepalivesinterval",
    "passfile",
    "sslca",
    "sslmode",
    "sslrootcert",
    "tcpusertimeout",
];
/// What a PostgreSQL URL leaves unsaid comes from these.
const POSTGRES_VARIABLES: &[&str] =
    &["PGDATABASE", "PGHOST", "PGHOSTADDR", "PGOPTIONS", "PGPORT", "PGSERVICE", "PGTZ", "PGUSER"];
/// Whoever can read Redis sees fingerprints, so each guess at a weak secret must be dear.
const ROUNDS: NonZeroU32 = NonZeroU32::new(20_000).unwrap();

pub(crate) type Settings = Vec<(&'static str, String)>;

/// Stands for every setting that can change a source's answers, and reveals no secret. A database's password is not in it.
///
/// It must stay the same from release to release, or an upgrade
/// would load everything again; so a new setting adds to it only where it is used.
pub fn fingerprint(origin: &Connector, definition: &Definition) -> u64 {
    let Definition { key, fetch, format, render, warm_query: _, invalidated_by: _, ignore_changes: _ } =
        definition;
    let key = key.to_string();
    let format = match format {
        Format::Json => "json",
        Format::JsonRows => "json-rows",
        Format::Value => "value",
        Format::Hash => "hash",
    };
    let mut settings: Vec<_> = origin.settings().iter().map(|(name, value)| (*name, &**value)).collect();
    settings.extend([("key", &*key), ("format", format)]);
    match fetch {
        Fetch::Table { table, columns, condition } => {
            settings.push(("table", table));
            if let Columns::Named(names) = columns {
                settings.extend(names.iter().map(|name| ("column", &**name)));
            }
            settings.extend(condition.as_deref().map(|condition| ("where", condition)));
        }
        Fetch::Query { query, keys_query: _ } => settings.push(("query", query)),
        Fetch::Path(path) => settings.push(("path", path)),
    }
    settings.extend(render.iter().flat_map(|(column, form)| [("render", &**column), ("as", form.name())]));
    let lines: Vec<_> =
        settings.iter().map(|(name, value)| format!("{name} {} {value}\n", value.len())).collect();
    xxh3_64(lines.concat().as_bytes())
}

/// Where an origin is reached, and as whom.
pub(crate) fn settings_of(options: &OriginOptions) -> Settings {
    let mut settings = match Kind::of(&options.url) {
        Some(Kind::Http) => of_service(options),
        Some(Kind::Sqlite) => of_file(options),
        _ => of_database(options, |name| std::env::var(name).ok()),
    };
    settings.extend(options.identity.clone().map(|identity| ("identity", identity)));
    settings
}

/// A service tells tenants apart by its keys and tokens, so those count.
fn of_service(options: &OriginOptions) -> Settings {
    let shown = redact(&options.url);
    let is_plain = shown == options.url && options.headers.is_empty();
    let mut settings = vec![("url", shown)];
    if !is_plain {
        let mut headers: Vec<_> =
            options.headers.iter().map(|(name, value)| (name.to_ascii_lowercase(), value)).collect();
        headers.sort_by(|(first, _), (second, _)| first.cmp(second));
        let mut secret = options.url.clone();
        secret.extend(headers.iter().map(|(name, value)| format!("\n{name}: {value}")));
        let mut digest = [0; 16];
        pbkdf2::derive(
            pbkdf2::PBKDF2_HMAC_SHA256,
            ROUNDS,
            settings[0].1.as_bytes(),
            secret.as_bytes(),
            &mut digest,
        );
        settings.push(("request", u128::from_le_bytes(digest).to_string()));
    }
    settings
}

fn of_file(options: &OriginOptions) -> Settings {
    let url = options.url.split('?').next().unwrap_or_default();
    let rest = Scheme::of(url).map_or(url, |scheme| scheme.rest);
    let mut settings = vec![("url", url.into())];
    if !rest.strip_prefix("//").unwrap_or(rest).starts_with('/') {
        let folder = std::path::absolute(options.base_dir.join(".")).unwrap_or_default();
        settings.push(("folder", folder.display().to_string()));
    }
    settings
}

fn of_database(options: &OriginOptions, variable: impl Fn(&str) -> Option<String>) -> Settings {
    let url = without_password(&escape_credentials(&options.url));
    let (place, query) = url.split_once('?').unwrap_or((&url, ""));
    let name_of = |option: &&str| {
        option.split('=').next().unwrap_or_default().replace(['-', '_'], "").to_ascii_lowercase()
    };
    let mut chosen: Vec<_> = query.split('&').filter(|option| !option.is_empty()).collect();
    let is_neutral = |name: &str| NEUTRAL_OPTIONS.contains(&name) || name.ends_with("password");
    chosen.retain(|option| !is_neutral(&name_of(option)));
    // The sort is stable, since of two options with one name the last wins.
    chosen.sort_by_key(name_of);

    let mut settings = vec![("url", place.into())];
    settings.extend(chosen.iter().map(|&option| ("option", option.into())));
    if Kind::of(&url) == Some(Kind::Postgres) {
        let names_user = place.contains('@') || chosen.iter().any(|option| name_of(option) == "user");
        let login = (!names_user).then_some(&"USER");
        let names = POSTGRES_VARIABLES.iter().chain(login);
        settings.extend(names.filter_map(|&name| Some((name, variable(name)?))));
    }
    settings
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(url: &str) -> Settings {
        settings_of(&OriginOptions::new(url))
    }

    #[test]
    fn urls_agree_only_if_they_give_the_same_answers() {
        for (first, second, is_same) in [
            ("postgres://app:old@db/shop", "postgres://app:n?w@db/shop", true),
            ("postgres://app@db/shop", "postgres://app@db/shop?password=p@ss&sslmode=require", true),
            ("postgres://app@db/shop?port=1&user=a", "postgres://app@db/shop?user=a&port=1", true),
            ("postgres://app@db/shop?port=1&port=2", "postgres://app@db/shop?port=2&port=1", false),
            ("postgres://app@db/shop", "postgres://app@db/shop?options=-csearch_path%3Dacme", false),
            ("postgres://app@db/shop", "postgres://other@db/shop", false),
            ("postgres://one/shop?user=a@b", "postgres://two/shop?user=a@b", false),
            ("mysql://app:pw@one/a@b", "mysql://app:pw@two/a@b", false),
            ("mysql://app@db/shop?socket=/one", "mysql://app@db/shop?socket=/two", false),
            ("https://api.test?tenant=acme", "https://api.test?tenant=globex", false),
            ("https://api:acme@api.test", "https://api:globex@api.test", false),
        ] {
            assert_eq!(of(first) == of(second), is_same, "{first} and {second}");
        }
    }

    #[cfg(feature = "sqlite")]
    #[test]
    fn render_counts_only_where_it_is_used() {
        let origin = Connector::new(OriginOptions::new("sqlite:///shop.db")).unwrap();
        let users = Fetch::Table { table: "users".into(), columns: Columns::All, condition: None };
        let mut definition = Definition::new("u:{id}".parse().unwrap(), users);
        let plain = "url 17 sqlite:///shop.db\nkey 6 u:{id}\nformat 4 json\ntable 5 users\n";
        assert_eq!(fingerprint(&origin, &definition), xxh3_64(plain.as_bytes()));
        definition.render.insert("id".into(), crate::Render::String);
        let rendered = format!("{plain}render 2 id\nas 6 string\n");
        assert_eq!(fingerprint(&origin, &definition), xxh3_64(rendered.as_bytes()));
    }

    #[test]
    fn headers_count_and_do_not_show() {
        let with = |name: &str, value: &str| {
            let mut options = OriginOptions::new("https://api.test");
            options.headers.push((name.into(), value.into()));
            settings_of(&options)
        };
        assert_eq!(with("X-Tenant", "acme"), with("x-tenant", "acme"));
        assert_ne!(with("X-Tenant", "acme"), with("X-Tenant", "globex"));
        assert!(!format!("{:?}", with("X-Tenant", "acme")).contains("acme"));
    }

    #[test]
    fn a_relative_file_counts_with_its_folder() {
        let within = |folder: &str, url| {
            settings_of(&OriginOptions { base_dir: folder.into(), ..OriginOptions::new(url) })
        };
        assert_ne!(within("/acme", "sqlite:shop.db"), within("/globex", "sqlite:shop.db"));
        assert_eq!(within("/acme", "sqlite:///shop.db"), within("/globex", "sqlite:///shop.db"));
    }

    #[test]
    fn the_environment_counts_where_it_fills_in_a_url() {
        let with = |url, name: &str| {
            of_database(&OriginOptions::new(url), |asked| (asked == name).then(|| "acme".into()))
        };
        assert_ne!(with("postgres://app@db", "PGOPTIONS"), with("postgres://app@db", ""));
        assert_ne!(with("postgres://db", "USER"), with("postgres://db", ""));
        assert_eq!(with("postgres://app@db", "USER"), with("postgres://app@db", ""));
        assert_eq!(with("mysql://app@db", "PGOPTIONS"), with("mysql://app@db", ""));
    }
}
