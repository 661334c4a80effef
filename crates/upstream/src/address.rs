//! The addresses of Redis servers.

use std::sync::Arc;

/// `HOST:PORT`, with an IPv6 host in brackets.
pub type Address = Arc<str>;

/// The host, without brackets, and the port.
pub fn split_address(address: &str) -> (&str, &str) {
    let (host, port) = address.rsplit_once(':').unwrap_or_default();
    (host.trim_matches(['[', ']']), port)
}

/// The target of a MOVED or ASK error. A cluster leaves the host out when it means the one that was asked.
pub fn redirected(from: &str, target: &str) -> Address {
    let (host, port) = split_address(target);
    let host = if matches!(host, "" | "?") { split_address(from).0 } else { host };
    if host.contains(':') { format!("[{host}]:{port}").into() } else { format!("{host}:{port}").into() }
}
