//! The connection parameters that libpq would take from a URL and from the environment.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

use crate::password::escape_credentials;

/// What a URL leaves out comes from these variables.
const VARIABLES: [(&str, &str); 14] = [
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("options", "PGOPTIONS"),
    ("service", "PGSERVICE"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
];

pub(super) struct Parameters(BTreeMap<String, String>);

impl Parameters {
    /// An option replaces what the URL has before it. An error never quotes a value.
    pub fn read(url: &str, environment: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let url = escape_credentials(url);
        let rest = url.split_once("://").ok_or("it has no :// after the scheme")?.1;
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
        let (credentials, servers) = authority.split_once('@').unwrap_or(("", authority));
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let (hosts, ports): (Vec<_>, Vec<_>) = servers.split(',').map(split_port).unzip();
        let hosts = hosts.join(",");
        let ports = ports.join(",");

        let mut values = BTreeMap::new();
        let parts = [
            ("user", user),
            ("password", password),
            ("host", &hosts),
            ("port", &ports),
            ("dbname", database),
        ];
        for (name, value) in parts.into_iter().filter(|(_, value)| !value.is_empty()) {
            values.insert(name.to_owned(), decode(value)?);
        }
        for option in query.split('&').filter(|option| !option.is_empty()) {
            match option.split_once('=').ok_or("an option has no `=`")? {
                ("ssl", "true") => values.insert("sslmode".into(), "require".into()),
                (name, value) => values.insert(decode(name)?, decode(value)?),
            };
        }
        for (name, variable) in VARIABLES {
            // A service is not read. It only matters where the URL does not say where to go.
            let is_wanted = !values.contains_key(name) && (name != "service" || hosts.is_empty());
            if is_wanted && let Some(value) = environment(variable) {
                values.insert(name.into(), value);
            }
        }
        values.retain(|_, value| !value.is_empty());
        // libpq sends the zone beside the options, and the server applies it after them.
        if let Some(zone) =
            environment("PGTZ").filter(|zone| !matches!(&*zone.to_lowercase(), "" | "default"))
        {
            let zone = zone.replace('\\', r"\\").replace(' ', r"\ ");
            values.entry("options".into()).or_default().push_str(&format!(" -c TimeZone={zone}"));
        }
        Ok(Self(values))
    }

    pub fn take(&mut self, name: &str) -> Option<String> {
        self.0.remove(name)
    }

    /// The items of a parameter that has one for each server. An empty item stands for the default.
    pub fn take_list(&mut self, name: &str) -> Vec<String> {
        self.take(name).map_or_else(Vec::new, |list| list.split(',').map(str::to_owned).collect())
    }

    /// All that is left, as `name='value'` pairs.
    pub fn into_keywords(self) -> Result<String, String> {
        let mut keywords = String::new();
        for (name, value) in self.0 {
            if name.is_empty()
                || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
            {
                return Err("an option's name is malformed".into());
            }
            let value = value.replace('\\', r"\\").replace('\'', r"\'");
            keywords.push_str(&format!("{name}='{value}' "));
        }
        Ok(keywords)
    }
}

fn split_port(server: &str) -> (&str, &str) {
    match server.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((address, rest)) => (address, rest.strip_prefix(':').unwrap_or(rest)),
        None => server.split_once(':').unwrap_or((server, "")),
    }
}

fn decode(text: &str) -> Result<String, String> {
    match percent_decode_str(text).decode_utf8() {
        Ok(text) if !text.contains('\0') => Ok(text.into_owned()),
        _ => Err("a percent-encoded part is not text".into()),
    }
}
