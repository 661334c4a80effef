//! The addresses that `bind` stands for, with its host names looked up.

use std::net::{IpAddr, ToSocketAddrs};

use tidewall_settings::Settings;

pub struct Binding {
    pub address: IpAddr,
    /// It is skipped if the machine lacks it.
    pub is_optional: bool,
}

/// As in Redis, a name stands for its first IPv4 address. One that has none stands for its first of IPv6.
pub fn resolve(settings: &Settings) -> Result<Vec<Binding>, String> {
    let literal = |&address| Binding { address, is_optional: settings.bind_optional.contains(&address) };
    let mut bindings: Vec<_> = settings.bind.iter().map(literal).collect();
    for word in &settings.bind_hosts {
        let is_optional = word.starts_with('-');
        let name = word.trim_start_matches('-');
        let found = match (name, 0).to_socket_addrs() {
            Ok(found) => found.map(|address| address.ip()).min_by_key(IpAddr::is_ipv6),
            Err(_) if is_optional => None,
            Err(error) => {
                return Err(format!("cannot find the host {name}: {error}; correct it, or give an address"));
            }
        };
        if let Some(address) = found.filter(|&found| bindings.iter().all(|known| known.address != found)) {
            bindings.push(Binding { address, is_optional });
        }
    }
    Ok(bindings)
}
