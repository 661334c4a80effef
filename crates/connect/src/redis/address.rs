//! Where one server listens.

use std::fmt;
use std::io;
use std::net::Ipv6Addr;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Address {
    /// A name or an IP address, without brackets.
    pub host: String,
    pub port: u16,
}

impl Address {
    /// Reads `HOST`, `HOST:PORT`, `[IPV6]` or `[IPV6]:PORT`.
    pub(super) fn parse(text: &str, default_port: u16) -> Option<Self> {
        let (host, port) = match text.strip_prefix('[') {
            Some(rest) => rest.split_once(']').filter(|(host, _)| host.parse::<Ipv6Addr>().is_ok())?,
            None => Some(text.split_at(text.find(':').unwrap_or(text.len()))).filter(|(host, _)| {
                !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
            })?,
        };
        let port = if port.is_empty() { default_port } else { port.strip_prefix(':')?.parse().ok()? };
        (port != 0).then(|| Self { host: host.into(), port })
    }

    /// The `HOST:PORT` that ends a MOVED or ASK error from this server.
    pub fn redirected(&self, target: &str) -> Option<Self> {
        let (host, port) = target.rsplit_once(':')?;
        Some(self.peer(host, port.parse().ok()?))
    }

    /// A server that this one names. A cluster leaves the host out when it means the one that was asked.
    pub(super) fn peer(&self, host: &str, port: u16) -> Self {
        let host = if matches!(host, "" | "?") { &self.host } else { host.trim_matches(['[', ']']) };
        Self { host: host.into(), port }
    }

    /// An error that says which server it is about.
    pub(super) fn error(&self, cause: impl fmt::Display) -> io::Error {
        io::Error::other(format!("{self}: {cause}"))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}
