//! `tidewall doctor`: asking a running server what is wrong.

use std::error::Error;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{env, fs};

use redis::{
    Client, ClientTlsConfig, ConnectionAddr, IntoConnectionInfo, RedisConnectionInfo, RedisError,
    TlsCertificates,
};
use serde::Deserialize;

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The server's name or address
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// The port of its Redis clients
    #[arg(long, default_value_t = 6379)]
    port: u16,
    /// A Unix socket, in place of a host and a port
    #[arg(long, value_name = "PATH", conflicts_with_all = ["host", "port", "tls"])]
    socket: Option<PathBuf>,
    /// A user who may run TW.DOCTOR [default: $TIDEWALL_USER]
    #[arg(long)]
    user: Option<String>,
    /// Other users of this machine can see a flag [default: $TIDEWALL_PASSWORD, then $REDISCLI_AUTH]
    #[arg(long, allow_hyphen_values = true)]
    password: Option<String>,
    /// Connect with TLS
    #[arg(long)]
    tls: bool,
    /// The authority to trust, in place of the system's
    #[arg(long, value_name = "PEM", requires = "tls")]
    cacert: Option<PathBuf>,
    /// A client certificate
    #[arg(long, value_name = "PEM", requires_all = ["tls", "key"])]
    cert: Option<PathBuf>,
    /// The client certificate's key
    #[arg(long, value_name = "PEM", requires = "cert")]
    key: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Only the fields that are printed, so that a newer server's report can be read too.
#[derive(Deserialize)]
struct Report {
    now: u64,
    findings: Vec<Finding>,
}

#[derive(Deserialize)]
struct Finding {
    kind: String,
    message: String,
    cause: Option<String>,
    evidence: Vec<String>,
    remedy: String,
    config: Option<String>,
    active: bool,
    first_seen: u64,
    last_seen: u64,
}

pub(super) fn run(arguments: Arguments) -> Result<(), Box<dyn Error>> {
    let client = client(&arguments)?;
    let address = client.get_connection_info().addr().to_string();
    let json = fetch_report(&client)
        .map_err(|error| format!("cannot ask {address}: {}", printable(&explain(&error))))?;
    let report: Report = serde_json::from_str(&json)
        .map_err(|error| format!("{address} gave a report that cannot be read: {error}"))?;
    let text = if arguments.json { json + "\n" } else { describe(&report) };
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

fn client(arguments: &Arguments) -> Result<Client, Box<dyn Error>> {
    let host = arguments.host.trim_matches(['[', ']']).to_owned();
    let port = arguments.port;
    let address = match &arguments.socket {
        Some(path) => ConnectionAddr::Unix(path.clone()),
        None if arguments.tls => ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None },
        None => ConnectionAddr::Tcp(host, port),
    };
    let variable = |name: &str| env::var(name).ok().filter(|value| !value.is_empty());
    let user = arguments.user.clone().or_else(|| variable("TIDEWALL_USER"));
    let password =
        arguments.password.clone().or_else(|| variable("TIDEWALL_PASSWORD").or(variable("REDISCLI_AUTH")));
    let mut login = RedisConnectionInfo::default().set_skip_set_lib_name();
    if user.is_some() || password.is_some() {
        login = login
            .set_username(user.as_deref().unwrap_or("default"))
            .set_password(password.unwrap_or_default());
    }
    let info = address.into_connection_info()?.set_redis_settings(login);
    if !arguments.tls {
        return Ok(Client::open(info)?);
    }
    let read =
        |path: &Path| fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()));
    let client_tls = match (&arguments.cert, &arguments.key) {
        (Some(cert), Some(key)) => Some(ClientTlsConfig { client_cert: read(cert)?, client_key: read(key)? }),
        _ => None,
    };
    let root_cert = arguments.cacert.as_deref().map(read).transpose()?;
    Ok(Client::build_with_tls(info, TlsCertificates { client_tls, root_cert })?)
}

fn fetch_report(client: &Client) -> Result<String, RedisError> {
    let mut connection = client.get_connection_with_timeout(TIMEOUT)?;
    connection.set_read_timeout(Some(TIMEOUT))?;
    redis::cmd("TW.DOCTOR").query(&mut connection)
}

fn explain(error: &RedisError) -> String {
    let detail = error.detail().unwrap_or_default();
    match error.code() {
        Some("NOAUTH") => "it wants a password; set TIDEWALL_PASSWORD, or give --password".into(),
        Some("NOPERM") => {
            format!("{detail}; give --user an administrator's name, or allow this user +tw.doctor")
        }
        Some("ERR") if detail.starts_with("unknown command") => "it is not a Tidewall server".into(),
        _ if error.kind() == redis::ErrorKind::AuthenticationFailed => {
            "it refused the user or the password".into()
        }
        _ if error.is_timeout() => format!("it did not answer within {TIMEOUT:?}"),
        None => format!("{error}; check that the server is running, and --host, --port and --tls"),
        Some(_) => error.to_string(),
    }
}

fn describe(report: &Report) -> String {
    if report.findings.is_empty() {
        return "Nothing is wrong.\n".into();
    }
    let mut paragraphs: Vec<_> =
        report.findings.iter().map(|finding| paragraph(finding, report.now)).collect();
    if !report.findings.iter().any(|finding| finding.active) {
        paragraphs.insert(0, "Nothing is wrong now. Earlier:\n".into());
    }
    paragraphs.join("\n")
}

fn paragraph(finding: &Finding, now: u64) -> String {
    let since =
        |then: u64| humantime::format_duration(Duration::from_secs((now.saturating_sub(then) / 1000).max(1)));
    let began = SystemTime::UNIX_EPOCH + Duration::from_millis(finding.first_seen.min(now));
    let state = match finding.active {
        true => format!("going on for {}", since(finding.first_seen)),
        false => format!("ended {} ago", since(finding.last_seen)),
    };
    let mut lines = vec![
        format!("{}: {}", finding.kind, finding.message),
        format!("  First seen at {}; {state}.", humantime::format_rfc3339_seconds(began)),
    ];
    lines.extend(finding.cause.iter().map(|cause| format!("  Cause: {cause}")));
    lines.extend(finding.evidence.iter().map(|fact| format!("  - {fact}")));
    lines.push(format!("  Remedy: {}", finding.remedy));
    if let Some(config) = &finding.config {
        lines.push(String::new());
        lines.extend(config.lines().map(|line| format!("    {line}")));
    }
    lines.iter().map(|line| printable(line) + "\n").collect()
}

/// Escapes control characters, so that the server's text cannot control the terminal.
fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() }).collect()
}
