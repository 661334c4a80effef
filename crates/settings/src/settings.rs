//! The settings' values and defaults.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use tidewall_store::{ExpireMode, Policy};

use crate::Setting;

pub(crate) const MAX_THREADS: usize = 1024;

/// A server's settings. Changes made through [`Setting::set`] keep each within its limits.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    pub bind: Vec<IpAddr>,
    /// Those of `bind` that were written with a leading `-`, to be skipped if the machine lacks them.
    pub bind_optional: Vec<IpAddr>,
    /// The host names in `bind`, with their `-`. They are looked up when the server listens.
    pub bind_hosts: Vec<String>,
    /// 0 picks a free port, unless there is a Unix socket or a TLS port: then it is no plain TCP.
    pub port: u16,
    pub threads: usize,
    /// In bytes; 0 is no limit.
    pub maxmemory: u64,
    pub maxmemory_policy: Policy,
    pub maxmemory_samples: usize,
    pub lfu_log_factor: u32,
    /// In minutes; 0 is no decay.
    pub lfu_decay_time: u32,
    pub expire_mode: ExpireMode,
    /// Empty for no password.
    pub requirepass: String,
    pub protected_mode: bool,
    pub databases: usize,
    pub maxclients: usize,
    /// What the user asked for. `maxclients` is less if the system allows too few open files.
    pub maxclients_wanted: usize,
    /// The most file descriptors that the configured origins can take.
    pub origin_descriptors: usize,
    /// Seconds after which an idle client is closed; 0 is never.
    pub timeout: u64,
    /// In seconds; 0 is off.
    pub tcp_keepalive: u64,
    pub tcp_backlog: u32,
    pub client_query_buffer_limit: u64,
    pub proto_max_bulk_len: u64,
    pub loglevel: LogLevel,
    pub log_format: LogFormat,
    /// Where the dashboard, metrics and probes are served. A port of 0 picks a free one.
    pub http: Option<SocketAddr>,
    /// Redis's letters, in the order in which it shows them.
    pub notify_keyspace_events: String,
    pub script_timeout: Duration,
    /// In milliseconds, if it was given.
    pub busy_reply_threshold: Option<u64>,
    pub dir: PathBuf,
    /// A file's name, without a folder.
    pub dbfilename: String,
    /// Each rule is a number of seconds and a number of changes.
    pub save: Vec<(u64, u64)>,
    /// Whether the user gave `save`, so that no default replaces it.
    pub is_save_given: bool,
    pub rdb_skip_unsupported: bool,
    pub stop_writes_on_bgsave_error: bool,
    /// In microseconds; a negative value logs nothing.
    pub slowlog_log_slower_than: i64,
    pub slowlog_max_len: usize,
    /// In milliseconds; 0 is off.
    pub latency_monitor_threshold: u64,
    pub latency_tracking: bool,
    /// Numbers with spaces between them. [`latency_percentiles`](Self::latency_percentiles) reads them.
    pub(crate) latency_percentiles: String,
    /// 0 is no limit.
    pub tracking_table_max_keys: usize,
    /// For both, 0 is no limit.
    pub stream_node_max_entries: usize,
    pub stream_node_max_bytes: u64,
    /// Empty for none, as the paths below are. [`file`](Self::file) resolves them.
    pub unixsocket: PathBuf,
    /// 0 leaves them to the umask.
    pub unixsocketperm: u32,
    /// 0 is no TLS.
    pub tls_port: u16,
    pub tls_cert_file: PathBuf,
    pub tls_key_file: PathBuf,
    pub tls_ca_cert_file: PathBuf,
    pub tls_auth_clients: ClientCertificates,
    /// Whether TLS 1.2 and 1.3 are allowed.
    pub tls_protocols: [bool; 2],
    pub aclfile: PathBuf,
    pub acllog_max_len: usize,
    /// Whether new users and selectors start with every channel.
    pub acl_all_channels: bool,
    /// The users to start with: for each, its name and then its rules.
    pub users: Vec<Vec<Vec<u8>>>,
    pub renames: Vec<Rename>,
    /// One of Redis's words: `no`, `upstart`, `systemd` or `auto`.
    pub supervised: &'static str,
    /// The file that they were read from, as an absolute path.
    pub config_file: Option<PathBuf>,
    /// The values given to directives that have no effect.
    pub(crate) inert: BTreeMap<&'static str, String>,
}

/// One `rename-command`.
#[derive(Clone, PartialEq, Eq)]
pub struct Rename {
    pub from: String,
    /// Empty to remove the command.
    pub to: String,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            bind: vec![Ipv4Addr::LOCALHOST.into()],
            bind_optional: Vec::new(),
            bind_hosts: Vec::new(),
            port: 6379,
            threads: std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_THREADS)),
            maxmemory: 0,
            maxmemory_policy: Policy::default(),
            maxmemory_samples: 16,
            lfu_log_factor: 10,
            lfu_decay_time: 1,
            expire_mode: ExpireMode::default(),
            requirepass: String::new(),
            protected_mode: true,
            databases: 16,
            maxclients: 10_000,
            maxclients_wanted: 10_000,
            origin_descriptors: 0,
            timeout: 0,
            tcp_keepalive: 300,
            tcp_backlog: 511,
            client_query_buffer_limit: 1 << 30,
            proto_max_bulk_len: 512 << 20,
            loglevel: LogLevel::default(),
            log_format: LogFormat::default(),
            http: None,
            notify_keyspace_events: String::new(),
            script_timeout: Duration::from_secs(5),
            busy_reply_threshold: None,
            dir: ".".into(),
            dbfilename: "dump.rdb".into(),
            save: Vec::new(),
            is_save_given: false,
            rdb_skip_unsupported: false,
            stop_writes_on_bgsave_error: true,
            slowlog_log_slower_than: 10_000,
            slowlog_max_len: 128,
            latency_monitor_threshold: 0,
            latency_tracking: true,
            latency_percentiles: "50 99 99.9".into(),
            tracking_table_max_keys: 1_000_000,
            stream_node_max_entries: 100,
            stream_node_max_bytes: 4096,
            unixsocket: PathBuf::new(),
            unixsocketperm: 0,
            tls_port: 0,
            tls_cert_file: PathBuf::new(),
            tls_key_file: PathBuf::new(),
            tls_ca_cert_file: PathBuf::new(),
            tls_auth_clients: ClientCertificates::Required,
            tls_protocols: [true; 2],
            aclfile: PathBuf::new(),
            acllog_max_len: 128,
            acl_all_channels: false,
            users: Vec::new(),
            renames: Vec::new(),
            supervised: "no",
            config_file: None,
            inert: BTreeMap::new(),
        }
    }
}

impl Settings {
    /// How long other clients wait for a script before they get BUSY.
    pub fn busy_after(&self) -> Duration {
        match self.busy_reply_threshold {
            None | Some(0) => self.script_timeout,
            Some(millis) => self.script_timeout.min(Duration::from_millis(millis)),
        }
    }

    /// Takes Redis's default `save` rules, unless the user has given `save`.
    pub fn save_by_default(&mut self) {
        if !self.is_save_given {
            self.save = vec![(3600, 1), (300, 100), (60, 10_000)];
        }
    }

    /// The percentiles of each command's time that INFO shows.
    pub fn latency_percentiles(&self) -> Vec<f64> {
        self.latency_percentiles.split(' ').filter_map(|percent| percent.parse().ok()).collect()
    }

    /// The file that a setting names, if any. As in Redis, a relative path starts from `dir`.
    pub fn file(&self, setting: impl FnOnce(&Self) -> &PathBuf) -> Option<PathBuf> {
        Some(setting(self)).filter(|path| !path.as_os_str().is_empty()).map(|path| self.dir.join(path))
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Settings");
        for setting in Setting::all().iter().filter(|setting| !setting.is_secret()) {
            fields.field(setting.name(), &setting.get(self));
        }
        fields.finish_non_exhaustive()
    }
}

/// Whether a TLS client must show a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientCertificates {
    Required,
    Ignored,
    /// One that is shown must be valid.
    Optional,
}

impl ClientCertificates {
    pub const ALL: &[Self] = &[Self::Required, Self::Ignored, Self::Optional];

    pub fn name(self) -> &'static str {
        match self {
            Self::Required => "yes",
            Self::Ignored => "no",
            Self::Optional => "optional",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

impl LogFormat {
    pub const ALL: &[Self] = &[Self::Text, Self::Json];

    pub fn name(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Json => "json",
        }
    }
}

/// How much is logged, from the most to the least.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum LogLevel {
    Debug,
    Verbose,
    #[default]
    Notice,
    Warning,
    Nothing,
}

impl LogLevel {
    pub const ALL: &[Self] = &[Self::Debug, Self::Verbose, Self::Notice, Self::Warning, Self::Nothing];

    pub fn name(self) -> &'static str {
        match self {
            Self::Debug => "debug",
            Self::Verbose => "verbose",
            Self::Notice => "notice",
            Self::Warning => "warning",
            Self::Nothing => "nothing",
        }
    }
}
