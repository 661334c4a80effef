//! One row for each server setting.

use tidewall_store::{ExpireMode, Policy};

use crate::parse::{
    TLS_PROTOCOLS, addresses, choice, duration, event_classes, file_name, folder, integer, log_format,
    memory, path, percentiles, permissions, save_rules, socket_address, tls_protocols, yes_or_no,
};
use crate::setting::Access::{Fixed, Live, Protected, Secret};
use crate::settings::MAX_THREADS;
use crate::{ClientCertificates, LogLevel, Setting, Settings};

const MB: u64 = 1 << 20;
/// The largest count that the system's calls, which take a C `int`, accept.
const INT_MAX: u32 = i32::MAX as u32;
/// Linux refuses a longer idle time before keepalive probes.
const MAX_KEEPALIVE: u64 = 32_767;

pub(crate) static TABLE: &[Setting] = &[
    Setting {
        name: "bind",
        help: "Addresses or host names to listen on, separated by spaces",
        access: Fixed,
        get: show_bind,
        set: |s, text| {
            addresses(text).map(|found| {
                (s.bind, s.bind_optional, s.bind_hosts) = (found.all, found.optional, found.hosts)
            })
        },
    },
    Setting {
        name: "port",
        help: "TCP port; 0 picks a free one, or is none beside a Unix socket or a TLS port",
        access: Fixed,
        get: |s| s.port.to_string(),
        set: |s, text| integer(text, 0..=u16::MAX).map(|value| s.port = value),
    },
    Setting {
        name: "threads",
        help: "Threads that serve clients",
        access: Fixed,
        get: |s| s.threads.to_string(),
        set: |s, text| integer(text, 1..=MAX_THREADS).map(|value| s.threads = value),
    },
    Setting {
        name: "maxmemory",
        help: "Memory limit, such as 1gb; 0 for none",
        access: Live,
        get: |s| s.maxmemory.to_string(),
        set: |s, text| memory(text, 0..=u64::MAX).map(|value| s.maxmemory = value),
    },
    Setting {
        name: "maxmemory-policy",
        help: "Which keys give way at the memory limit",
        access: Live,
        get: |s| s.maxmemory_policy.name().into(),
        set: |s, text| choice(text, Policy::ALL, Policy::name).map(|value| s.maxmemory_policy = value),
    },
    Setting {
        name: "maxmemory-samples",
        help: "Keys compared for each eviction",
        access: Live,
        get: |s| s.maxmemory_samples.to_string(),
        set: |s, text| integer(text, 1..=64).map(|value| s.maxmemory_samples = value),
    },
    Setting {
        name: "lfu-log-factor",
        help: "How slowly a key's LFU counter climbs",
        access: Live,
        get: |s| s.lfu_log_factor.to_string(),
        set: |s, text| integer(text, 0..=INT_MAX).map(|value| s.lfu_log_factor = value),
    },
    Setting {
        name: "lfu-decay-time",
        help: "Idle minutes that lower an LFU counter by one; 0 for never",
        access: Live,
        get: |s| s.lfu_decay_time.to_string(),
        set: |s, text| integer(text, 0..=INT_MAX).map(|value| s.lfu_decay_time = value),
    },
    Setting {
        name: "expire-mode",
        help: "When unread expired keys are reclaimed: timer, periodic or lazy",
        access: Live,
        get: |s| s.expire_mode.name().into(),
        set: |s, text| choice(text, ExpireMode::ALL, ExpireMode::name).map(|value| s.expire_mode = value),
    },
    Setting {
        name: "requirepass",
        help: "Password that clients must give; empty for none",
        access: Secret,
        get: |s| s.requirepass.clone(),
        set: |s, text| {
            s.requirepass = text.into();
            Ok(())
        },
    },
    Setting {
        name: "protected-mode",
        help: "Without a password, refuse clients that are not local",
        access: Live,
        get: |s| show_switch(s.protected_mode),
        set: |s, text| yes_or_no(text).map(|value| s.protected_mode = value),
    },
    Setting {
        name: "databases",
        help: "Number of databases",
        access: Fixed,
        get: |s| s.databases.to_string(),
        set: |s, text| integer(text, 1..=1024).map(|value| s.databases = value),
    },
    Setting {
        name: "maxclients",
        help: "Most clients at once",
        access: Live,
        get: |s| s.maxclients.to_string(),
        set: |s, text| {
            integer(text, 1..=u32::MAX as usize)
                .map(|value| (s.maxclients, s.maxclients_wanted) = (value, value))
        },
    },
    Setting {
        name: "timeout",
        help: "Seconds after which an idle client is closed; 0 for never",
        access: Live,
        get: |s| s.timeout.to_string(),
        set: |s, text| integer(text, 0..=INT_MAX.into()).map(|value| s.timeout = value),
    },
    Setting {
        name: "tcp-keepalive",
        help: "Idle seconds before TCP keepalive probes; 0 for none",
        access: Live,
        get: |s| s.tcp_keepalive.to_string(),
        set: |s, text| integer(text, 0..=MAX_KEEPALIVE).map(|value| s.tcp_keepalive = value),
    },
    Setting {
        name: "tcp-backlog",
        help: "Connections that may wait to be accepted",
        access: Fixed,
        get: |s| s.tcp_backlog.to_string(),
        set: |s, text| integer(text, 0..=INT_MAX).map(|value| s.tcp_backlog = value),
    },
    Setting {
        name: "client-query-buffer-limit",
        help: "Most input held for one client",
        access: Live,
        get: |s| s.client_query_buffer_limit.to_string(),
        set: |s, text| memory(text, MB..=i64::MAX as u64).map(|value| s.client_query_buffer_limit = value),
    },
    Setting {
        name: "proto-max-bulk-len",
        help: "Longest argument, and longest string",
        access: Live,
        get: |s| s.proto_max_bulk_len.to_string(),
        set: |s, text| memory(text, MB..=512 * MB).map(|value| s.proto_max_bulk_len = value),
    },
    Setting {
        name: "loglevel",
        help: "debug, verbose, notice, warning or nothing",
        access: Live,
        get: |s| s.loglevel.name().into(),
        set: |s, text| choice(text, LogLevel::ALL, LogLevel::name).map(|value| s.loglevel = value),
    },
    Setting {
        name: "log-format",
        help: "text or json",
        access: Fixed,
        get: |s| s.log_format.name().into(),
        set: |s, text| log_format(text).map(|value| s.log_format = value),
    },
    Setting {
        name: "http",
        help: "Address of the dashboard, metrics and probes, such as 127.0.0.1:9379; empty for none",
        access: Fixed,
        get: |s| s.http.map(|address| address.to_string()).unwrap_or_default(),
        set: |s, text| socket_address(text).map(|value| s.http = value),
    },
    Setting {
        name: "stream-node-max-entries",
        help: "Most entries in a node of a stream, which is what `~` trims; 0 for no limit",
        access: Live,
        get: |s| s.stream_node_max_entries.to_string(),
        set: |s, text| integer(text, 0..=i64::MAX as usize).map(|value| s.stream_node_max_entries = value),
    },
    Setting {
        name: "stream-node-max-bytes",
        help: "Most bytes in a node of a stream; 0 for no limit",
        access: Live,
        get: |s| s.stream_node_max_bytes.to_string(),
        set: |s, text| memory(text, 0..=i64::MAX as u64).map(|value| s.stream_node_max_bytes = value),
    },
    Setting {
        name: "notify-keyspace-events",
        help: "Which keyspace events are published, in Redis's letters",
        access: Live,
        get: |s| s.notify_keyspace_events.clone(),
        set: |s, text| event_classes(text).map(|value| s.notify_keyspace_events = value),
    },
    Setting {
        name: "script-timeout",
        help: "How long a script may run, such as 5s",
        access: Live,
        get: |s| humantime::format_duration(s.script_timeout).to_string(),
        set: |s, text| duration(text).map(|value| s.script_timeout = value),
    },
    Setting {
        name: "busy-reply-threshold",
        help: "Milliseconds of a script after which other clients get BUSY, if before 'script-timeout'",
        access: Live,
        get: |s| s.busy_reply_threshold.unwrap_or(5000).to_string(),
        set: |s, text| integer(text, 0..=i64::MAX as u64).map(|value| s.busy_reply_threshold = Some(value)),
    },
    Setting {
        name: "dir",
        help: "Folder of the snapshot",
        access: Protected,
        get: |s| s.dir.display().to_string(),
        set: |s, text| folder(text).map(|value| s.dir = value),
    },
    Setting {
        name: "dbfilename",
        help: "Name of the snapshot's file",
        access: Protected,
        get: |s| s.dbfilename.clone(),
        set: |s, text| file_name(text).map(|value| s.dbfilename = value),
    },
    Setting {
        name: "save",
        help: "Pairs of seconds and changes after which a snapshot is taken",
        access: Live,
        get: |s| {
            s.save
                .iter()
                .map(|(seconds, changes)| format!("{seconds} {changes}"))
                .collect::<Vec<_>>()
                .join(" ")
        },
        set: |s, text| save_rules(text).map(|value| (s.save, s.is_save_given) = (value, true)),
    },
    Setting {
        name: "rdb-skip-unsupported",
        help: "Load a snapshot without the keys that Tidewall cannot hold",
        access: Live,
        get: |s| show_switch(s.rdb_skip_unsupported),
        set: |s, text| yes_or_no(text).map(|value| s.rdb_skip_unsupported = value),
    },
    Setting {
        name: "stop-writes-on-bgsave-error",
        help: "Refuse writes while scheduled snapshots fail",
        access: Live,
        get: |s| show_switch(s.stop_writes_on_bgsave_error),
        set: |s, text| yes_or_no(text).map(|value| s.stop_writes_on_bgsave_error = value),
    },
    Setting {
        name: "slowlog-log-slower-than",
        help: "Microseconds from which a command enters the slow log; -1 for never",
        access: Live,
        get: |s| s.slowlog_log_slower_than.to_string(),
        set: |s, text| integer(text, -1..=i64::MAX).map(|value| s.slowlog_log_slower_than = value),
    },
    Setting {
        name: "slowlog-max-len",
        help: "Entries that the slow log keeps",
        access: Live,
        get: |s| s.slowlog_max_len.to_string(),
        set: |s, text| integer(text, 0..=isize::MAX as usize).map(|value| s.slowlog_max_len = value),
    },
    Setting {
        name: "latency-monitor-threshold",
        help: "Milliseconds from which LATENCY records an event; 0 for never",
        access: Live,
        get: |s| s.latency_monitor_threshold.to_string(),
        set: |s, text| integer(text, 0..=i64::MAX as u64).map(|value| s.latency_monitor_threshold = value),
    },
    Setting {
        name: "latency-tracking",
        help: "Keep a histogram of each command's time",
        access: Live,
        get: |s| show_switch(s.latency_tracking),
        set: |s, text| yes_or_no(text).map(|value| s.latency_tracking = value),
    },
    Setting {
        name: "latency-tracking-info-percentiles",
        help: "The percentiles of those that INFO latencystats shows",
        access: Live,
        get: |s| s.latency_percentiles.clone(),
        set: |s, text| percentiles(text).map(|value| s.latency_percentiles = value),
    },
    Setting {
        name: "tracking-table-max-keys",
        help: "Keys remembered for CLIENT TRACKING; 0 for no limit",
        access: Live,
        get: |s| s.tracking_table_max_keys.to_string(),
        set: |s, text| integer(text, 0..=isize::MAX as usize).map(|value| s.tracking_table_max_keys = value),
    },
    Setting {
        name: "unixsocket",
        help: "Path of a Unix socket to listen on",
        access: Fixed,
        get: |s| s.unixsocket.display().to_string(),
        set: |s, text| path(text).map(|value| s.unixsocket = value),
    },
    Setting {
        name: "unixsocketperm",
        help: "The socket's permissions, in octal; 0 leaves them to the umask",
        access: Fixed,
        get: |s| format!("{:o}", s.unixsocketperm),
        set: |s, text| permissions(text).map(|value| s.unixsocketperm = value),
    },
    Setting {
        name: "tls-port",
        help: "TLS port; 0 for none",
        access: Fixed,
        get: |s| s.tls_port.to_string(),
        set: |s, text| integer(text, 0..=u16::MAX).map(|value| s.tls_port = value),
    },
    Setting {
        name: "tls-cert-file",
        help: "The server's certificate chain, as PEM",
        access: Fixed,
        get: |s| s.tls_cert_file.display().to_string(),
        set: |s, text| path(text).map(|value| s.tls_cert_file = value),
    },
    Setting {
        name: "tls-key-file",
        help: "The server's private key, as PEM",
        access: Fixed,
        get: |s| s.tls_key_file.display().to_string(),
        set: |s, text| path(text).map(|value| s.tls_key_file = value),
    },
    Setting {
        name: "tls-ca-cert-file",
        help: "The authorities that sign clients' certificates, as PEM",
        access: Fixed,
        get: |s| s.tls_ca_cert_file.display().to_string(),
        set: |s, text| path(text).map(|value| s.tls_ca_cert_file = value),
    },
    Setting {
        name: "tls-auth-clients",
        help: "Whether TLS clients need a certificate: yes, no or optional",
        access: Fixed,
        get: |s| s.tls_auth_clients.name().into(),
        set: |s, text| {
            choice(text, ClientCertificates::ALL, ClientCertificates::name)
                .map(|value| s.tls_auth_clients = value)
        },
    },
    Setting {
        name: "tls-protocols",
        help: "TLSv1.2, TLSv1.3 or both",
        access: Fixed,
        get: |s| show_protocols(s.tls_protocols),
        set: |s, text| tls_protocols(text).map(|value| s.tls_protocols = value),
    },
    Setting {
        name: "aclfile",
        help: "File of users, for the start and for ACL LOAD and SAVE",
        access: Fixed,
        get: |s| s.aclfile.display().to_string(),
        set: |s, text| path(text).map(|value| s.aclfile = value),
    },
    Setting {
        name: "acllog-max-len",
        help: "Entries that ACL LOG keeps",
        access: Live,
        get: |s| s.acllog_max_len.to_string(),
        set: |s, text| integer(text, 0..=isize::MAX as usize).map(|value| s.acllog_max_len = value),
    },
    Setting {
        name: "acl-pubsub-default",
        help: "The channels of a new user: resetchannels or allchannels",
        access: Live,
        get: |s| channels_rule(s.acl_all_channels).into(),
        set: |s, text| choice(text, &[true, false], channels_rule).map(|value| s.acl_all_channels = value),
    },
    Setting {
        name: "supervised",
        help: "systemd or auto tells systemd when the server is ready",
        access: Fixed,
        get: |s| s.supervised.into(),
        set: |s, text| {
            choice(text, &["no", "upstart", "systemd", "auto"], |name| name).map(|value| s.supervised = value)
        },
    },
];

fn show_bind(settings: &Settings) -> String {
    let show =
        |address| format!("{}{address}", if settings.bind_optional.contains(address) { "-" } else { "" });
    settings.bind.iter().map(show).chain(settings.bind_hosts.clone()).collect::<Vec<_>>().join(" ")
}

fn show_switch(is_on: bool) -> String {
    if is_on { "yes" } else { "no" }.into()
}

fn show_protocols(allowed: [bool; 2]) -> String {
    let names = TLS_PROTOCOLS.into_iter().zip(allowed).filter(|&(_, is_allowed)| is_allowed);
    names.map(|(name, _)| name).collect::<Vec<_>>().join(" ")
}

fn channels_rule(has_all: bool) -> &'static str {
    if has_all { "allchannels" } else { "resetchannels" }
}
