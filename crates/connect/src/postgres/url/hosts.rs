//! The servers that a URL names, as libpq's lists `host`, `hostaddr` and `port`.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use crate::DefinitionError;
use crate::remote::{Endpoint, Host, UrlOptions, decode, refuse, split_port};
use crate::scheme::Style;

const DEFAULT_PORT: u16 = 5432;
/// Where the libpq of Debian and Red Hat looks for a socket. PostgreSQL's own build looks in `/tmp`.
const PACKAGED_SOCKET_FOLDER: &str = "/var/run/postgresql";

/// Turns the servers before the path into `host` and `port`, unless the URL has those options.
pub(super) fn add_to_options(
    servers: &str,
    style: Style,
    options: &mut UrlOptions,
) -> Result<(), DefinitionError> {
    let mut servers = decode(servers)?;
    // SQLAlchemy lists servers by repeating `host=NAME:PORT`.
    if style == Style::SqlAlchemy && servers.is_empty() {
        servers = options.take_all(&["host"]).join(",");
    }
    if style == Style::Jdbc && servers.is_empty() {
        servers = "localhost".into();
    }
    let (names, ports): (Vec<_>, Vec<_>) = servers.split(',').map(split_server).unzip();
    options.set_default("host", names.join(","));
    options.set_default("port", ports.join(","));
    Ok(())
}

/// A socket's folder and a bare IPv6 address may hold colons that begin no port.
fn split_server(server: &str) -> (&str, &str) {
    if server.starts_with('/') {
        let is_port = |(_, port): &(&str, &str)| port.bytes().all(|byte| byte.is_ascii_digit());
        server.rsplit_once(':').filter(is_port).unwrap_or((server, ""))
    } else if server.parse::<IpAddr>().is_ok() {
        (server, "")
    } else {
        split_port(server)
    }
}

pub(super) fn take(options: &mut UrlOptions) -> Result<Vec<Host>, DefinitionError> {
    let mut take_list = |name| -> Vec<String> {
        options.take(&[name]).map_or_else(Vec::new, |list| list.split(',').map(str::to_owned).collect())
    };
    let names = take_list("host");
    let addresses = take_list("hostaddr");
    let ports = take_list("port");
    let count = names.len().max(addresses.len()).max(1);
    if !names.is_empty() && !addresses.is_empty() && names.len() != addresses.len() {
        return Err(refuse(
            "`host` and `hostaddr` list different numbers of servers",
            "list the same in both",
        ));
    }
    if ports.len() > 1 && ports.len() != count {
        return Err(refuse("it has neither one port for all hosts nor one for each", "add or remove ports"));
    }
    (0..count).map(|index| host(item(&names, index), item(&addresses, index), item(&ports, index))).collect()
}

/// An empty item stands for the default.
fn item(list: &[String], index: usize) -> &str {
    list.get(index).or(list.first()).map_or("", String::as_str)
}

/// Beside an address, the name is only what the certificate must show.
fn host(name: &str, address: &str, port: &str) -> Result<Host, DefinitionError> {
    let port = Host::parse_port(port, DEFAULT_PORT)?;
    if !address.is_empty() {
        let ip: IpAddr = address
            .parse()
            .map_err(|_| refuse("a `hostaddr` is not an IP address", "give a name in `host`"))?;
        let name = if name.is_empty() || name.starts_with('/') { address } else { name };
        return Ok(Host::Fixed(Endpoint::Tcp { name: name.into(), address: SocketAddr::new(ip, port) }));
    }
    let folder = match name {
        "" if Path::new(PACKAGED_SOCKET_FOLDER).is_dir() => PACKAGED_SOCKET_FOLDER,
        "" => "/tmp",
        folder if folder.starts_with('/') => folder,
        name => return Ok(Host::Named { name: name.into(), port }),
    };
    Ok(Host::Fixed(Endpoint::Unix(Path::new(folder).join(format!(".s.PGSQL.{port}")))))
}
