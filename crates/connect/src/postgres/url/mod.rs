//! `postgres://` URLs, which mean what they mean to libpq. They may also have the options of JDBC and of frameworks.

mod defaults;
mod hosts;
mod tls;

use std::path::PathBuf;
use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, SslMode, SslNegotiation};

use self::defaults::Environment;
pub(super) use self::tls::TlsMode;
use crate::remote::{DatabaseUrl, Hosts, Tls, UrlOptions, decode};
use crate::{DefinitionError, OriginOptions};

/// Options that tune another client, and so mean nothing here. In paragraphs: libpq, JDBC, Prisma, and others.
const IGNORED_OPTIONS: &str = "
    client_encoding gssdelegation gsslib krbsrvname load_balance_hosts max_protocol_version min_protocol_version
    sslcompression sslkeylogfile

    adaptiveFetch adaptiveFetchMaximum adaptiveFetchMinimum allowEncodingChanges assumeMinServerVersion autosave
    binaryTransfer binaryTransferDisable binaryTransferEnable cancelSignalTimeout characterEncoding charSet
    cleanupSavepoints databaseMetadataCacheFields databaseMetadataCacheFieldsMiB defaultRowFetchSize
    disableColumnSanitiser escapeSyntaxCallMode groupStartupParameters hideUnprivilegedObjects hostRecheckSeconds
    loggerFile loggerLevel loginTimeout logLevel logServerErrorDetail logUnclosedConnections maxResultBuffer
    preferQueryMode preparedStatementCacheQueries preparedStatementCacheSizeMiB prepareThreshold protocolVersion
    quoteReturningIdentifiers readOnly readOnlyMode receiveBufferSize reWriteBatchedInserts sendBufferSize
    serverTimezone socketTimeout sslResponseTimeout stringtype tcpKeepAlive tcpNoDelay unknownLength useSSL useUnicode
    autoReconnect wrapperPlugins

    connection_limit max_connection_lifetime max_idle_connection_lifetime pgbouncer pool_timeout statement_cache_size

    async_fallback command_timeout default_query_exec_mode encoding idle_in_transaction_session_timeout lock_timeout
    pool pool_max_conns pool_min_conns prepared_statement_cache_size prepared_statements query_timeout
    statement_cache_capacity statement_timeout supa timeout uselibpqcompat
";

pub(super) struct Target {
    pub hosts: Hosts,
    /// The kinds of server that will do, best first.
    pub roles: &'static [Role],
    /// Its password is the one to use if the origin has none.
    pub config: Config,
    pub passfile: Option<PathBuf>,
    /// The name that the system knows this user by.
    pub system_user: Option<String>,
    pub search_path: Option<String>,
    pub tls_mode: TlsMode,
    pub negotiation: SslNegotiation,
    pub tls: Tls,
}

/// libpq's `target_session_attrs`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
}

const ROLES: &[(&str, &[Role])] = &[
    ("any", &[Role::Any]),
    ("readwrite", &[Role::ReadWrite]),
    ("readonly", &[Role::ReadOnly]),
    ("primary", &[Role::Primary]),
    ("standby", &[Role::Standby]),
    ("preferstandby", &[Role::Standby, Role::Any]),
];
const JDBC_ROLES: &[(&str, &[Role])] = &[
    ("any", &[Role::Any]),
    ("primary", &[Role::ReadWrite]),
    ("master", &[Role::ReadWrite]),
    ("secondary", &[Role::ReadOnly]),
    ("slave", &[Role::ReadOnly]),
    ("preferprimary", &[Role::ReadWrite, Role::Any]),
    ("prefersecondary", &[Role::ReadOnly, Role::Any]),
    ("preferslave", &[Role::ReadOnly, Role::Any]),
];

impl Target {
    pub fn parse(origin: &OriginOptions) -> Result<Self, DefinitionError> {
        Self::parse_in(origin, &|name| std::env::var(name).ok())
    }

    fn parse_in(origin: &OriginOptions, environment: Environment) -> Result<Self, DefinitionError> {
        let DatabaseUrl { style, servers, path, mut options } = DatabaseUrl::parse(&origin.url)?;
        // It is read for each connection.
        options.take(&["password"]);
        let database = options.take(&["dbname", "database"]);
        options.set_default("dbname", database.map_or_else(|| decode(&path), Ok)?);
        hosts::add_to_options(&servers, style, &mut options)?;
        tls::translate(&mut options, style)?;
        defaults::fill_in(&mut options, environment)?;

        let hosts = hosts::take(&mut options)?;
        let connect_timeout = options.take_number(&["connecttimeout"])?.map(seconds);
        let home = environment("HOME").map(PathBuf::from);
        let (tls_mode, negotiation, tls) = tls::take(&mut options, &origin.base_dir, home.as_deref())?;
        let passfile = options.take(&["passfile"]).map(|path| origin.base_dir.join(path));
        let target = Self {
            hosts: Hosts::new(hosts, origin.timeout, connect_timeout),
            roles: take_roles(&mut options)?,
            config: take_config(&mut options, environment)?,
            passfile: passfile.or_else(|| Some(home?.join(".pgpass"))),
            system_user: environment("USER").or_else(|| environment("LOGNAME")),
            search_path: take_search_path(&mut options),
            tls_mode,
            negotiation,
            tls: Tls::new(tls),
        };
        options.forbid(&["requireauth"], "use channel_binding=require, which insists on SCRAM")?;
        options
            .forbid(&["requirepeer"], "remove it, and let only the server write to the socket's folder")?;
        let without_gss = [("disable", ()), ("allow", ()), ("prefer", ())];
        options.take_choice(&["gssencmode"], &without_gss, "use sslmode, since GSSAPI is not offered")?;
        options.finish(IGNORED_OPTIONS)?;
        Ok(target)
    }
}

fn take_roles(options: &mut UrlOptions) -> Result<&'static [Role], DefinitionError> {
    let remedy = "use any, read-write, read-only, primary, standby or prefer-standby";
    let roles = options.take_choice(&["targetsessionattrs"], ROLES, remedy)?;
    let remedy = "use any, primary, secondary, preferPrimary or preferSecondary";
    let jdbc_roles = options.take_choice(&["targetservertype"], JDBC_ROLES, remedy)?;
    Ok(jdbc_roles.or(roles).unwrap_or(&[Role::Any]))
}

/// Prisma's `schema` is one exact name. The others are written as the setting is.
fn take_search_path(options: &mut UrlOptions) -> Option<String> {
    let schema = options.take(&["schema"]).map(|name| format!("\"{}\"", name.replace('"', "\"\"")));
    options.take(&["currentschema", "searchpath"]).or(schema)
}

fn take_config(options: &mut UrlOptions, environment: Environment) -> Result<Config, DefinitionError> {
    let mut config = Config::new();
    // The driver is handed a stream that is ready, and must not negotiate.
    config.ssl_mode(SslMode::Require).ssl_negotiation(SslNegotiation::Direct);
    if let Some(user) = options.take(&["user"]) {
        config.user(user);
    }
    if let Some(password) = options.take(&["password"]) {
        config.password(password);
    }
    if let Some(database) = options.take(&["dbname"]) {
        config.dbname(database);
    }
    if let Some(settings) = options.take(&["options"]) {
        config.options(settings);
    }
    // libpq sends the zone beside the options, and the server applies it after them.
    let zone = options.take(&["timezone"]).or_else(|| environment("PGTZ"));
    if let Some(zone) = zone.filter(|zone| !matches!(&*zone.to_lowercase(), "" | "default")) {
        add_setting(&mut config, "TimeZone", &zone);
    }
    let fallback_name = options.take(&["fallbackapplicationname"]);
    let name = options.take(&["applicationname"]).or(fallback_name);
    config.application_name(name.as_deref().unwrap_or("tidewall"));

    let bindings = [
        ("disable", ChannelBinding::Disable),
        ("prefer", ChannelBinding::Prefer),
        ("require", ChannelBinding::Require),
    ];
    if let Some(binding) =
        options.take_choice(&["channelbinding"], &bindings, "use disable, prefer or require")?
    {
        config.channel_binding(binding);
    }
    take_keepalives(options, &mut config)?;
    Ok(config)
}

fn take_keepalives(options: &mut UrlOptions, config: &mut Config) -> Result<(), DefinitionError> {
    config.keepalives(options.take_bool(&["keepalives"])?.unwrap_or(true));
    let idle = options.take_number(&["keepalivesidle"])?;
    config.keepalives_idle(seconds(idle.unwrap_or(u32::MAX).min(30)));
    if let Some(interval) = options.take_number(&["keepalivesinterval"])? {
        config.keepalives_interval(seconds(interval));
    }
    if let Some(count) = options.take_number(&["keepalivescount", "keepalivesretries"])? {
        config.keepalives_retries(count);
    }
    if let Some(millis) = options.take_number(&["tcpusertimeout"])? {
        config.tcp_user_timeout(Duration::from_millis(millis.into()));
    }
    Ok(())
}

/// Has the server apply a setting to the session when it starts.
pub(super) fn add_setting(config: &mut Config, name: &str, value: &str) {
    let value = value.replace('\\', r"\\").replace(char::is_whitespace, r"\ ");
    let settings = format!("{} -c {name}={value}", config.get_options().unwrap_or_default());
    config.options(settings.trim_start());
}

fn seconds(count: u32) -> Duration {
    Duration::from_secs(count.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::remote::{Host, Trust};

    fn target(url: &str) -> Target {
        let variables =
            [("PGHOST", "there"), ("PGPORT", "7"), ("PGDATABASE", "usual"), ("PGTZ", "Asia/Tokyo")];
        let environment = |name: &str| variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.into());
        Target::parse_in(&OriginOptions::new(url), &environment).unwrap()
    }

    fn hosts_of(target: &Target) -> String {
        target.hosts.list.iter().map(Host::to_string).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn hosts_and_ports_pair_up_and_the_environment_fills_gaps() {
        for (url, expected) in [
            ("postgres://", "there port 7"),
            ("postgres://a", "a port 7"),
            ("postgres://a:1,b,[::1]:2/db", "a port 1, b port 5432, ::1 port 2"),
            ("postgres://a:1,b:2?port=3", "a port 3, b port 3"),
            ("postgres://u:p,@:/@a:1/db?host=b,/run", "b port 1, /run/.s.PGSQL.1"),
            ("postgres://a:1,b:2?hostaddr=127.0.0.2,", "127.0.0.2:1, b port 2"),
            ("postgresql+psycopg://u@/db?host=a:1&host=b:2", "a port 1, b port 2"),
            ("jdbc:postgresql:db", "localhost port 7"),
        ] {
            assert_eq!(hosts_of(&target(url)), expected, "{url}");
        }
        let config = target("postgres://a?options=-cx%3Dy&tcp_user_timeout=1500").config;
        assert_eq!(config.get_dbname(), Some("usual"));
        assert_eq!(config.get_options(), Some("-cx=y -c TimeZone=Asia/Tokyo"));
        assert_eq!(config.get_tcp_user_timeout(), Some(&Duration::from_millis(1500)));
    }

    #[test]
    fn each_clients_way_to_ask_for_tls_is_at_least_as_strict_here() {
        let unchecked = "sslfactory=org.postgresql.ssl.NonValidatingFactory";
        for (scheme, options, mode, trust) in [
            ("postgres", "", TlsMode::Prefer, Trust::Anyone),
            ("postgres", "ssl=true", TlsMode::Require, Trust::Anyone),
            ("postgres", "sslrootcert=system", TlsMode::Require, Trust::AuthorityAndName),
            ("postgres", "sslmode=require&sslcert=a", TlsMode::Require, Trust::Authority),
            ("postgres", "sslmode=require&sslaccept=strict", TlsMode::Require, Trust::AuthorityAndName),
            ("postgres", "sslcert=a&sslaccept=accept_invalid_certs", TlsMode::Prefer, Trust::Anyone),
            ("postgresql+asyncpg", "ssl=verify-full", TlsMode::Require, Trust::AuthorityAndName),
            ("jdbc:postgresql", "ssl", TlsMode::Require, Trust::AuthorityAndName),
            ("jdbc:postgresql", &format!("ssl=true&{unchecked}"), TlsMode::Require, Trust::Anyone),
            ("jdbc:postgresql", "ssl=true&sslmode=require", TlsMode::Require, Trust::Anyone),
        ] {
            let target = target(&format!("{scheme}://db/shop?{options}"));
            assert_eq!((target.tls_mode, target.tls.settings.trust), (mode, trust), "{scheme} {options}");
        }
    }

    #[test]
    fn a_service_comes_between_the_url_and_the_environment() {
        let home = tempfile::tempdir().unwrap();
        let services = "# shops\r\n[old]\r\nhost=gone\r\n\r\n[main]\r\nhost=a\r\nport=1\r\ndbname=shop\r\n[next]\r\nuser=b";
        std::fs::write(home.path().join(".pg_service.conf"), services).unwrap();
        let variables = [("HOME", home.path().to_str().unwrap()), ("PGHOST", "there"), ("PGUSER", "app")];
        let environment = |name: &str| variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.into());
        let target =
            Target::parse_in(&OriginOptions::new("postgres://:2?service=main"), &environment).unwrap();
        assert_eq!(hosts_of(&target), "a port 2");
        assert_eq!((target.config.get_dbname(), target.config.get_user()), (Some("shop"), Some("app")));
    }
}
