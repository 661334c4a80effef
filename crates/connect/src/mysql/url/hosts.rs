//! The servers that a URL names.

use std::path::Path;

use crate::DefinitionError;
use crate::remote::{DatabaseUrl, Endpoint, Host, decode, refuse, split_port};

const DEFAULT_PORT: u16 = 3306;

/// Also gives the database that the path names, since a socket may take the path's first part.
pub(super) fn take(
    url: &mut DatabaseUrl,
    base_dir: &Path,
) -> Result<(Vec<Host>, Option<String>), DefinitionError> {
    let (first_part, after) = url.path.split_once('/').unwrap_or((&url.path, ""));
    let (servers, database) = if url.servers.is_empty() && has_encoded_slash(first_part) {
        (format!("%2F{first_part}"), after)
    } else {
        (url.servers.clone(), &*url.path)
    };
    let database = Some(decode(database.trim_end_matches('/'))?).filter(|name| !name.is_empty());

    let socket = |path: &str| Host::Fixed(Endpoint::Unix(base_dir.join(without_parentheses(path))));
    let name_option = url.options.take(&["host"]);
    let port_option = url.options.take(&["port"]);
    if let Some(path) = url.options.take(&["socket", "unixsocket", "socketpath", "localsocket"]) {
        return Ok((vec![socket(&path)], database));
    }
    let mut hosts = Vec::new();
    for server in split_list(&servers) {
        let (name, port) = match server {
            _ if server.to_ascii_lowercase().contains("host=") => split_keys(server)?,
            _ if server.starts_with('(') || has_encoded_slash(server) => {
                hosts.push(socket(&decode(server)?));
                continue;
            }
            _ => split_port(server),
        };
        let port = Host::parse_port(port_option.as_deref().unwrap_or(port), DEFAULT_PORT)?;
        hosts.push(match name_option.clone().map_or_else(|| decode(name), Ok)? {
            name if name.is_empty() => Host::Named { name: "localhost".into(), port },
            path if path.starts_with('/') => socket(&path),
            name => Host::Named { name, port },
        });
    }
    Ok((hosts, database))
}

/// Splits at the commas outside parentheses.
fn split_list(servers: &str) -> Vec<&str> {
    let mut is_inside = false;
    let is_separator = |character| {
        is_inside = character == '(' || (is_inside && character != ')');
        character == ',' && !is_inside
    };
    servers.split(is_separator).collect()
}

/// JDBC's `(host=db,port=1)` and `address=(host=db)(port=1)`.
fn split_keys(server: &str) -> Result<(&str, &str), DefinitionError> {
    let mut name = "";
    let mut port = "";
    for pair in server.trim_start_matches("address=").split(['(', ')', ',']).filter(|pair| !pair.is_empty()) {
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        match &*key.trim().to_ascii_lowercase() {
            "host" => name = value.trim().trim_matches(['[', ']']),
            "port" => port = value,
            "type" | "protocol" => {}
            _ => {
                return Err(refuse(
                    "a host has options of its own",
                    "write them after the `?`, for all hosts",
                ));
            }
        }
    }
    Ok((name, port))
}

fn has_encoded_slash(text: &str) -> bool {
    text.to_ascii_lowercase().contains("%2f")
}

fn without_parentheses(value: &str) -> &str {
    value.strip_prefix('(').and_then(|value| value.strip_suffix(')')).unwrap_or(value)
}
