//! `mysql://` URLs, with the options of MySQL's and MariaDB's clients, of their JDBC drivers, and of frameworks.

mod hosts;
mod ignored;
mod session;
mod tls;

use std::time::Duration;

use mysql_async::{Opts, OptsBuilder};

pub(super) use self::tls::TlsMode;
use crate::remote::{DatabaseUrl, Endpoint, Host, Hosts, Tls, UrlOptions, refuse};
use crate::{DefinitionError, OriginOptions};

pub(super) struct Target {
    pub hosts: Hosts,
    /// Everything but the host, the password and TLS.
    pub opts: Opts,
    pub tls_mode: TlsMode,
    pub tls: Tls,
}

impl Target {
    pub fn parse(origin: &OriginOptions) -> Result<Self, DefinitionError> {
        let mut url = DatabaseUrl::parse(&origin.url)?;
        let (hosts, database) = hosts::take(&mut url, &origin.base_dir)?;
        let options = &mut url.options;
        let (tls_mode, tls) = tls::take(options, url.style, &origin.base_dir)?;
        let has_socket = hosts.iter().any(|host| matches!(host, Host::Fixed(Endpoint::Unix(_))));
        if has_socket && tls_mode > TlsMode::Required {
            let problem = "it asks for a certificate to be checked, but a Unix socket has none";
            return Err(refuse(problem, "connect to a host and a port, or remove the TLS options"));
        }
        // It is read for each connection.
        options.take(&["password"]);
        let connect_timeout = take_connect_timeout(options)?;
        let allows_cleartext = options.take_bool(&["enablecleartextplugin", "allowcleartextpasswords"])?;
        let mut statements = session::take_statements(options)?;
        // The driver runs the last one first.
        statements.reverse();

        // Left unset, `prefer_socket` and `wait_timeout` each cost every new connection a SELECT.
        let opts = OptsBuilder::default()
            .user(options.take(&["user"]))
            .db_name(options.take(&["database", "db", "dbname"]).or(database))
            .init(statements)
            .enable_cleartext_plugin(allows_cleartext == Some(true))
            .prefer_socket(false)
            .wait_timeout(Some(0))
            .tcp_keepalive(Some(Duration::from_secs(30)))
            .into();
        url.options.finish(ignored::NAMES)?;
        Ok(Self {
            hosts: Hosts::new(hosts, origin.timeout, connect_timeout),
            opts,
            tls_mode,
            tls: Tls::new(tls),
        })
    }
}

fn take_connect_timeout(options: &mut UrlOptions) -> Result<Option<Duration>, DefinitionError> {
    let unit = if options.has_spelling("connectTimeout") {
        Duration::from_millis(1)
    } else {
        Duration::from_secs(1)
    };
    Ok(options.take_number(&["connecttimeout"])?.map(|count| unit * count))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(url: &str) -> Target {
        Target::parse(&OriginOptions::new(url)).unwrap()
    }

    #[test]
    fn hosts_are_listed_in_any_clients_way() {
        for (url, expected) in [
            ("mysql:///shop", "localhost port 3306"),
            ("mysql://app@:1/shop", "localhost port 1"),
            ("mysql://[::1]/shop", "::1 port 3306"),
            ("jdbc:mysql:replication://a:1,[::1]:2,b/shop", "a port 1, ::1 port 2, b port 3306"),
            (
                "jdbc:mysql://address=(host=::1)(port=1)(type=master),(host=b,port=2)/shop",
                "::1 port 1, b port 2",
            ),
            ("mysql+pymysql://app@/shop?host=a&port=1", "a port 1"),
            ("jdbc:mariadb://localhost/shop?localSocket=/run/a.sock", "/run/a.sock"),
        ] {
            let target = target(url);
            let hosts: Vec<_> = target.hosts.list.iter().map(Host::to_string).collect();
            assert_eq!((&*hosts.join(", "), target.opts.db_name()), (expected, Some("shop")), "{url}");
        }
    }

    #[test]
    fn each_clients_way_to_ask_for_tls_is_at_least_as_strict_here() {
        use TlsMode::{Disabled, Preferred, Required, VerifyCa, VerifyIdentity};
        for (scheme, options, expected) in [
            ("mysql", "", Preferred),
            ("mysql", "ssl-mode=REQUIRED&ssl-ca=a", Required),
            ("mysql", "ssl-mode=REQUIRED&sslaccept=strict", VerifyIdentity),
            ("mysql", "ssl-ca=a", VerifyCa),
            ("mysql", "ssl-mode=VERIFY_CA", VerifyIdentity),
            ("mysql", "ssl=true", Required),
            ("mysql", "ssl-verify-server-cert=1&ssl-ca=a", VerifyIdentity),
            ("mysql", "sslaccept=strict&sslcert=a", VerifyIdentity),
            ("mysql", "sslaccept=accept_invalid_certs&sslcert=a", Required),
            ("mysql", "tls=true", VerifyIdentity),
            ("mysql", "tls=skip-verify", Required),
            ("mysql", "require_ssl=true", VerifyIdentity),
            ("jdbc:mysql", "useSSL=false", Disabled),
            ("jdbc:mysql", "useSSL=true", Preferred),
            ("jdbc:mysql", "useSSL=true&requireSSL=true", Required),
            ("jdbc:mysql", "useSSL=true&verifyServerCertificate=true&ssl-ca=a", VerifyCa),
            ("jdbc:mysql", "useSSL=false&sslMode=VERIFY_IDENTITY", VerifyIdentity),
            ("jdbc:mariadb", "useSsl=true", VerifyIdentity),
            ("jdbc:mariadb", "useSsl=true&trustServerCertificate=true", Required),
            ("jdbc:mariadb", "sslMode=verify-ca&serverSslCert=a", VerifyCa),
            ("mysql+pymysql", "ssl_ca=a", VerifyIdentity),
            ("mysql+pymysql", "ssl_ca=a&ssl_check_hostname=false", VerifyCa),
            ("mysql+pymysql", "ssl_disabled=True", Disabled),
        ] {
            assert_eq!(
                target(&format!("{scheme}://db/shop?{options}")).tls_mode,
                expected,
                "{scheme} {options}"
            );
        }
    }
}
