//! `postgres://` URLs, which mean what they mean to libpq.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::net::lookup_host;
use tokio_postgres::Config;
use tokio_postgres::config::SslMode;

use super::parameters::Parameters;
use super::tls::{Tls, Trust};
use crate::cause::root_cause;
use crate::{DefinitionError, OriginOptions};

const DEFAULT_PORT: u16 = 5432;
/// Where the libpq of Debian and Red Hat looks for a socket. PostgreSQL's own build looks in `/tmp`.
const PACKAGED_SOCKET_FOLDER: &str = "/var/run/postgresql";
const FORM: &str =
    "write postgres://USER:PASSWORD@HOST:PORT/DATABASE, with special characters percent-encoded";

pub(super) struct Target {
    /// In the order in which they are tried.
    pub hosts: Vec<Host>,
    /// Everything but the hosts.
    config: Config,
    pub tls: Tls,
}

/// One server, which a cancel request can find again.
#[derive(Clone)]
pub(super) enum Endpoint {
    Tcp { name: String, address: SocketAddr },
    Unix { folder: PathBuf, port: u16 },
}

pub(super) enum Host {
    Named {
        name: String,
        port: u16,
    },
    /// A socket, or an address that `hostaddr` gives.
    Fixed(Endpoint),
}

impl Host {
    pub async fn resolve(&self) -> io::Result<Vec<Endpoint>> {
        Ok(match self {
            Self::Named { name, port } => {
                let addresses = lookup_host((name.as_str(), *port)).await?;
                addresses.map(|address| Endpoint::Tcp { name: name.clone(), address }).collect()
            }
            Self::Fixed(endpoint) => vec![endpoint.clone()],
        })
    }

    /// Beside an address, the name is only what the certificate must show.
    fn new(name: &str, address: &str, port: &str) -> Result<Self, &'static str> {
        let port = match port.trim() {
            "" => DEFAULT_PORT,
            port => port.parse().ok().filter(|&port| port != 0).ok_or("a port is not from 1 to 65535")?,
        };
        if !address.is_empty() {
            let ip: IpAddr = address.parse().map_err(|_| "a `hostaddr` is not an IP address")?;
            let name = if name.is_empty() || name.starts_with('/') { address } else { name };
            return Ok(Self::Fixed(Endpoint::Tcp { name: name.into(), address: SocketAddr::new(ip, port) }));
        }
        let folder = match name {
            "" if Path::new(PACKAGED_SOCKET_FOLDER).is_dir() => PACKAGED_SOCKET_FOLDER,
            "" => "/tmp",
            folder if folder.starts_with('/') => folder,
            name => return Ok(Self::Named { name: name.into(), port }),
        };
        Ok(Self::Fixed(Endpoint::Unix { folder: folder.into(), port }))
    }
}

fn take_hosts(parameters: &mut Parameters) -> Result<Vec<Host>, &'static str> {
    let names = parameters.take_list("host");
    let addresses = parameters.take_list("hostaddr");
    let ports = parameters.take_list("port");
    let count = names.len().max(addresses.len()).max(1);
    if !names.is_empty() && !addresses.is_empty() && names.len() != addresses.len() {
        return Err("`host` and `hostaddr` list different numbers of servers");
    }
    if ports.len() > 1 && ports.len() != count {
        return Err("it has neither one port for all hosts nor one for each");
    }
    fn item(list: &[String], index: usize) -> &str {
        list.get(index).or(list.first()).map_or("", String::as_str)
    }
    (0..count)
        .map(|index| Host::new(item(&names, index), item(&addresses, index), item(&ports, index)))
        .collect()
}

/// All but the hosts and TLS.
fn session_config(mut parameters: Parameters) -> Result<Config, String> {
    // The driver has another unit for the first, and another name for the second.
    let mut number = |name: &str| {
        let number = parameters.take(name).map(|text| text.trim().parse::<u32>()).transpose();
        number
            .map(|number| number.filter(|&number| number != 0))
            .map_err(|_| format!("`{name}` is not a number"))
    };
    let user_timeout = number("tcp_user_timeout")?;
    let keepalives_count = number("keepalives_count")?;
    let fallback_name = parameters.take("fallback_application_name");

    let mut config: Config = parameters.into_keywords()?.parse().map_err(|error| root_cause(&error))?;
    if let Some(millis) = user_timeout {
        config.tcp_user_timeout(Duration::from_millis(millis.into()));
    }
    if let Some(count) = keepalives_count {
        config.keepalives_retries(count);
    }
    if config.get_application_name().is_none() {
        config.application_name(fallback_name.as_deref().unwrap_or("tidewall"));
    }
    config.keepalives_idle(config.get_keepalives_idle().min(Duration::from_secs(30)));
    Ok(config)
}

impl Target {
    pub fn parse(options: &OriginOptions) -> Result<Self, DefinitionError> {
        Self::parse_in(options, |name| std::env::var(name).ok())
    }

    fn parse_in(
        options: &OriginOptions,
        environment: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, DefinitionError> {
        let refuse = |problem: &str, remedy: &str| DefinitionError::new("url", problem, remedy);
        let mut parameters = Parameters::read(&options.url, environment).map_err(|why| refuse(&why, FORM))?;
        if parameters.take("service").is_some() {
            return Err(refuse("it needs a service file, which is not read", FORM));
        }
        let hosts = take_hosts(&mut parameters).map_err(|why| refuse(why, FORM))?;
        let mode = parameters.take("sslmode");
        let authority = parameters.take("sslrootcert");
        let certificate = parameters.take("sslcert").map(|path| options.base_dir.join(path));
        let key = parameters.take("sslkey").map(|path| options.base_dir.join(path));
        let mut config = session_config(parameters).map_err(|why| refuse(&why, FORM))?;

        let is_system = authority.as_deref() == Some("system");
        let authority = authority.filter(|_| !is_system).map(|path| options.base_dir.join(path));
        let lenient = if authority.is_some() { Trust::Authority } else { Trust::Anyone };
        let (ssl_mode, trust) =
            match mode.as_deref().unwrap_or(if is_system { "verify-full" } else { "prefer" }) {
                "disable" => (SslMode::Disable, Trust::Anyone),
                "allow" | "prefer" if !is_system => (SslMode::Prefer, lenient),
                "require" if !is_system => (SslMode::Require, lenient),
                "verify-ca" if authority.is_some() => (SslMode::Require, Trust::Authority),
                "verify-full" => (SslMode::Require, Trust::AuthorityAndName),
                "allow" | "prefer" | "require" | "verify-ca" => {
                    let problem =
                        "the system's authorities vouch for anybody's server unless its name is checked";
                    return Err(refuse(problem, "use sslmode=verify-full, or give sslrootcert a file"));
                }
                other => {
                    let remedy = "use disable, prefer, require, verify-ca or verify-full";
                    return Err(refuse(&format!("`{other}` is not an sslmode"), remedy));
                }
            };
        if certificate.is_some() != key.is_some() {
            return Err(refuse("it has only one of sslcert and sslkey", "give both"));
        }

        config.ssl_mode(ssl_mode);
        Ok(Self { hosts, config, tls: Tls { trust, authority, identity: certificate.zip(key) } })
    }

    pub fn config_for(&self, endpoint: &Endpoint) -> Config {
        let mut config = self.config.clone();
        match endpoint {
            Endpoint::Tcp { name, address } => config.host(name).hostaddr(address.ip()).port(address.port()),
            Endpoint::Unix { folder, port } => {
                config.host_path(folder).port(*port).ssl_mode(SslMode::Disable)
            }
        };
        config
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(url: &str) -> Target {
        let variables =
            [("PGHOST", "there"), ("PGPORT", "7"), ("PGDATABASE", "usual"), ("PGTZ", "Asia/Tokyo")];
        let environment = |name: &str| variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.into());
        Target::parse_in(&OriginOptions::new(url), environment).unwrap()
    }

    fn describe(host: &Host) -> String {
        match host {
            Host::Named { name, port } => format!("{name} {port}"),
            Host::Fixed(Endpoint::Tcp { name, address }) => format!("{name} at {address}"),
            Host::Fixed(Endpoint::Unix { folder, port }) => format!("{} {port}", folder.display()),
        }
    }

    #[test]
    fn hosts_and_ports_pair_up_and_the_environment_fills_gaps() {
        for (url, expected) in [
            ("postgres://", "there 7"),
            ("postgres://a", "a 7"),
            ("postgres://a:1,b,[::1]:2/db", "a 1, b 5432, ::1 2"),
            ("postgres://a:1,b:2?port=3", "a 3, b 3"),
            ("postgres://u:p,@:/@a:1/db?host=b,/run", "b 1, /run 1"),
            ("postgres://a:1,b:2?hostaddr=127.0.0.2,", "a at 127.0.0.2:1, b 2"),
        ] {
            let hosts: Vec<_> = target(url).hosts.iter().map(describe).collect();
            assert_eq!(hosts.join(", "), expected, "{url}");
        }
        let config = target("postgres://a?options=-cx%3Dy&tcp_user_timeout=1500&ssl=true").config;
        assert_eq!(config.get_dbname(), Some("usual"));
        assert_eq!(config.get_options(), Some("-cx=y -c TimeZone=Asia/Tokyo"));
        assert_eq!(config.get_tcp_user_timeout(), Some(&Duration::from_millis(1500)));
        assert_eq!(config.get_ssl_mode(), SslMode::Require);
    }
}
