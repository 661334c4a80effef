//! `mysql://` URLs, with the sockets and options of MySQL's own clients.

use std::time::Duration;

use mysql_async::{ClientIdentity, Opts, OptsBuilder, SslOpts};
use percent_encoding::percent_decode_str;

use crate::password::escape_credentials;
use crate::sql::MAX_ROW_LEN;
use crate::{DefinitionError, OriginOptions};

pub(super) struct Target {
    pub preferred: Opts,
    /// What to use if the server offers no TLS, where that is allowed.
    pub without_tls: Option<Opts>,
}

impl Target {
    pub fn parse(options: &OriginOptions) -> Result<Self, DefinitionError> {
        let refuse = |problem: &str, remedy: &str| DefinitionError::new("url", problem, remedy);
        let mut mode = None;
        let mut authority = None;
        let mut certificate = None;
        let mut key = None;
        let mut session = SessionOptions::default();
        let (url, mut socket) = take_socket(&escape_credentials(&options.url));
        let url = OriginOptions { url, ..options.clone() }.url_without(|name, value| {
            match name.replace(['-', '_'], "").to_ascii_lowercase().as_str() {
                "sslmode" => mode = Some(value.to_ascii_uppercase().replace('-', "_")),
                "sslca" => authority = Some(options.base_dir.join(value)),
                "sslcert" => certificate = Some(options.base_dir.join(value)),
                "sslkey" => key = Some(options.base_dir.join(value)),
                "charset" => return value.starts_with("utf8"),
                "socket" | "unixsocket" | "socketpath" => socket = Some(without_parentheses(&value).into()),
                "initcommand" => session.statements.push(value),
                "timezone" => session.zone = Some(value),
                "connectiontimezone" | "servertimezone" => session.jdbc_zone = Some(value),
                "forceconnectiontimezonetosession" => {
                    session.sets_jdbc_zone = value.eq_ignore_ascii_case("true")
                }
                _ => return false,
            }
            true
        });
        let parsed = Opts::from_url(&url).map_err(|error| {
            let remedy =
                "write mysql://USER:PASSWORD@HOST:PORT/DATABASE, with special characters percent-encoded";
            refuse(&error.to_string(), remedy)
        })?;

        let mut tls = parsed.ssl_opts().cloned().unwrap_or_else(SslOpts::default);
        let usual_mode = match (parsed.ssl_opts(), &authority) {
            (Some(tls), _) if tls.accept_invalid_certs() => "REQUIRED",
            (Some(tls), _) if !tls.skip_domain_validation() => "VERIFY_IDENTITY",
            (Some(_), _) | (_, Some(_)) => "VERIFY_CA",
            (None, None) if socket.is_some() => "DISABLED",
            (None, None) => "PREFERRED",
        };
        if let Some(authority) = authority {
            tls = tls.with_root_certs(vec![authority.into()]).with_disable_built_in_roots(true);
        }
        let tls = tls.with_client_identity(match (certificate, key) {
            (Some(certificate), Some(key)) => Some(ClientIdentity::new(certificate.into(), key.into())),
            (None, None) => None,
            _ => return Err(refuse("it has only one of ssl-cert and ssl-key", "give both")),
        });
        let mode = mode.as_deref().unwrap_or(usual_mode);
        let tls = match mode {
            "DISABLED" => None,
            "PREFERRED" | "REQUIRED" => Some(tls.with_danger_accept_invalid_certs(true)),
            "VERIFY_CA" => Some(tls.with_danger_skip_domain_validation(true)),
            "VERIFY_IDENTITY" => Some(tls),
            _ => {
                let remedy = "use DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY";
                return Err(refuse(&format!("`{mode}` is not an ssl-mode"), remedy));
            }
        };

        // Left unset, each of the first three costs every new connection a SELECT.
        let builder = OptsBuilder::from_opts(parsed)
            .socket(socket.map(|path| options.base_dir.join(path).display().to_string()))
            .init(session.into_statements()?)
            .prefer_socket(false)
            .max_allowed_packet(Some(MAX_ROW_LEN))
            .wait_timeout(Some(0))
            .tcp_keepalive(Some(Duration::from_secs(30)));
        Ok(Self {
            preferred: builder.clone().ssl_opts(tls).into(),
            without_tls: (mode == "PREFERRED").then(|| builder.ssl_opts(None).into()),
        })
    }
}

/// What the URL asks to be done on each new connection.
#[derive(Default)]
struct SessionOptions {
    statements: Vec<String>,
    zone: Option<String>,
    /// It only tells JDBC how to convert times, unless `sets_jdbc_zone`.
    jdbc_zone: Option<String>,
    sets_jdbc_zone: bool,
}

impl SessionOptions {
    fn into_statements(mut self) -> Result<Vec<String>, DefinitionError> {
        let Some(zone) = self.zone.or(self.jdbc_zone.filter(|_| self.sets_jdbc_zone)) else {
            return Ok(self.statements);
        };
        let zone = zone.trim_matches(['\'', '"']);
        if zone.is_empty()
            || !zone.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-:/_".contains(&byte))
        {
            let remedy = "write an offset such as %2B08:00, or a name such as Europe/Paris";
            return Err(DefinitionError::new("url", "its time zone is malformed", remedy));
        }
        // A server knows no zone by name until its tables of zones are loaded.
        let is_utc = ["utc", "gmt", "z"].iter().any(|name| zone.eq_ignore_ascii_case(name));
        self.statements.push(format!("SET time_zone = '{}'", if is_utc { "+00:00" } else { zone }));
        Ok(self.statements)
    }
}

/// A socket may stand in the host's place, in parentheses or with its slashes percent-encoded. Gives the URL with
/// `localhost` for that or for a missing host, and the socket.
fn take_socket(url: &str) -> (String, Option<String>) {
    let Some(rest) = url.strip_prefix("mysql://") else { return (url.into(), None) };
    let credentials = rest.find(['@', '/', '?']).filter(|&end| rest[end..].starts_with('@'));
    let (start, rest) = url.split_at(url.len() - rest.len() + credentials.map_or(0, |end| end + 1));
    let segment_end = |from: usize| rest[from..].find(['/', '?']).map_or(rest.len(), |end| from + end);
    let has_slash = |end: usize| rest[..end].to_ascii_lowercase().contains("%2f");
    let end = match rest.as_bytes() {
        [b'(', ..] => rest.find(')').map_or(0, |end| end + 1),
        [b'/', ..] if has_slash(segment_end(1)) => segment_end(1),
        [] | [b'/' | b'?' | b':', ..] => return (format!("{start}localhost{rest}"), None),
        _ if has_slash(segment_end(0)) => segment_end(0),
        _ => 0,
    };
    if end == 0 {
        return (url.into(), None);
    }
    let socket = percent_decode_str(without_parentheses(&rest[..end])).decode_utf8_lossy();
    (format!("{start}localhost{}", &rest[end..]), Some(socket.into_owned()))
}

fn without_parentheses(value: &str) -> &str {
    value.strip_prefix('(').and_then(|value| value.strip_suffix(')')).unwrap_or(value)
}
