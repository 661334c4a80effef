//! Where a service's host name leads. A service cannot be asked which data it has.

use std::collections::BTreeSet;
use std::fs;
use std::net::IpAddr;

use reqwest::Url;
use tokio::net::lookup_host;

use crate::identity::MACHINE;

/// What sets the host apart from others of its name. It is empty for an address that means the same everywhere,
/// and `None` if the name does not resolve.
pub(super) async fn describe(url: &Url) -> Option<String> {
    let host = url.host_str()?.trim_matches(['[', ']']);
    let addresses: BTreeSet<_> = lookup_host((host, 0)).await.ok()?.map(|address| address.ip()).collect();
    Some(describe_addresses(host, &addresses))
}

fn describe_addresses(host: &str, addresses: &BTreeSet<IpAddr>) -> String {
    if addresses.iter().any(|address| address.is_loopback() || address.is_unspecified()) {
        // Each container has a loopback interface of its own.
        let namespace = fs::read_link("/proc/self/ns/net").unwrap_or_default();
        format!("{} {}", *MACHINE, namespace.display())
    } else if host.parse::<IpAddr>().is_ok() {
        String::new()
    } else {
        addresses.iter().map(|address| format!("{address} ")).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_told_apart_by_where_it_leads() {
        let of = |host, address: &str| describe_addresses(host, &[address.parse().unwrap()].into());
        assert!(of("localhost", "::1").contains(&*MACHINE));
        assert!(of("api.example", "127.0.0.1").contains(&*MACHINE));
        assert_ne!(of("api", "192.0.2.1"), of("api", "192.0.2.2"));
        assert_ne!(of("api.example", "192.0.2.1"), of("api.example", "192.0.2.2"));
        assert_eq!(of("192.0.2.1", "192.0.2.1"), "");
    }
}
