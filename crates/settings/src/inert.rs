//! Directives of Redis and Valkey that change nothing here. Their values are checked and shown back.

use self::Kind::{BufferLimits, Choice, Integer, Memory, Only, Switch, Text};
use crate::InvalidValue;
use crate::parse::{choice, integer, memory, yes_or_no};

#[derive(Debug)]
pub(crate) struct Inert {
    /// Its name, and then any aliases.
    pub names: &'static str,
    pub kind: Kind,
    pub default: &'static str,
}

#[derive(Debug)]
pub(crate) enum Kind {
    Switch,
    /// From this value on.
    Integer(i64),
    Memory,
    Choice(&'static [&'static str]),
    Text,
    BufferLimits,
    /// Any value but the default is a promise that cannot be kept, for this reason.
    Only(&'static str),
}

const COUNT: Kind = Integer(0);
const NO_REPLICATION: Kind = Only("replication is not offered");
const GUARD: Kind = Choice(&["no", "yes", "local"]);

const fn inert(names: &'static str, kind: Kind, default: &'static str) -> Inert {
    Inert { names, kind, default }
}

impl Inert {
    pub(crate) fn name(&self) -> &'static str {
        self.names.split_once(' ').map_or(self.names, |(name, _)| name)
    }

    /// The value as it is shown from now on.
    pub(crate) fn read(&self, text: &str, current: &str) -> Result<String, InvalidValue> {
        match self.kind {
            Switch => yes_or_no(text).map(|_| text.to_ascii_lowercase()),
            Integer(least) => integer(text, least..=i64::MAX).map(|number| number.to_string()),
            Memory => memory(text, 0..=u64::MAX).map(|bytes| bytes.to_string()),
            Choice(names) => choice(text, names, |name| name).map(str::to_owned),
            Text if text.len() > LONGEST_TEXT => {
                Err(InvalidValue::new("argument must be at most 4096 bytes"))
            }
            Text => Ok(text.into()),
            BufferLimits => buffer_limits(text, current),
            Only(_) if text.eq_ignore_ascii_case(self.default) => Ok(self.default.into()),
            Only(_) if self.name() == "replicaof" && text.eq_ignore_ascii_case("no one") => Ok(String::new()),
            Only(reason) => {
                let wanted = if self.default.is_empty() { "left out" } else { self.default };
                Err(InvalidValue::new(format!("{reason}, so {} must be {wanted}", self.name())))
            }
        }
    }
}

const LONGEST_TEXT: usize = 4096;

/// Replaces the limits of the classes that are given, and keeps the others.
fn buffer_limits(text: &str, current: &str) -> Result<String, InvalidValue> {
    let mut shown: Vec<String> = current.split(' ').map(str::to_owned).collect();
    let words: Vec<_> = text.split_whitespace().collect();
    let (groups, []) = words.as_chunks::<4>() else {
        return Err(InvalidValue::new("Wrong number of arguments in buffer limit configuration."));
    };
    for [class, limits @ ..] in groups {
        let start = match class.to_ascii_lowercase().as_str() {
            "normal" => 1,
            "slave" | "replica" => 5,
            "pubsub" => 9,
            _ => {
                return Err(InvalidValue::new(
                    "Invalid client class specified in buffer limit configuration.",
                ));
            }
        };
        let numbers = [
            memory(limits[0], 0..=u64::MAX),
            memory(limits[1], 0..=u64::MAX),
            integer(limits[2], 0..=u64::MAX),
        ];
        for (slot, number) in shown[start..].iter_mut().zip(numbers) {
            let invalid = "Error in hard, soft or soft_seconds setting in buffer limit configuration.";
            *slot = number.map_err(|_| InvalidValue::new(invalid))?.to_string();
        }
    }
    Ok(shown.join(" "))
}

#[rustfmt::skip]
pub(crate) static INERT: &[Inert] = &[
    inert("active-defrag-cycle-max", COUNT, "25"),
    inert("active-defrag-cycle-min", COUNT, "1"),
    inert("active-defrag-cycle-us", COUNT, "500"),
    inert("active-defrag-ignore-bytes", Memory, "104857600"),
    inert("active-defrag-max-scan-fields", COUNT, "1000"),
    inert("active-defrag-threshold-lower", COUNT, "10"),
    inert("active-defrag-threshold-upper", COUNT, "100"),
    inert("active-expire-effort", COUNT, "1"),
    inert("activedefrag", Switch, "no"),
    inert("activerehashing", Switch, "yes"),
    inert("always-show-logo", Switch, "no"),
    inert("aof-disable-auto-gc", Switch, "no"),
    inert("aof-load-corrupt-tail-max-size", Memory, "0"),
    inert("aof-load-truncated", Switch, "yes"),
    inert("aof-rewrite-cpulist aof_rewrite_cpulist", Text, ""),
    inert("aof-rewrite-incremental-fsync", Switch, "yes"),
    inert("aof-timestamp-enabled", Switch, "no"),
    inert("aof-use-rdb-preamble", Switch, "yes"),
    inert("appenddirname", Text, "appendonlydir"),
    inert("appendfilename", Text, "appendonly.aof"),
    inert("appendfsync", Choice(&["everysec", "always", "no"]), "everysec"),
    inert("appendonly", Only("the append-only file is not offered"), "no"),
    inert("array-slice-size", COUNT, "4096"),
    inert("array-sparse-kmax", COUNT, "10"),
    inert("array-sparse-kmin", COUNT, "5"),
    inert("auto-aof-rewrite-min-size", Memory, "67108864"),
    inert("auto-aof-rewrite-percentage", COUNT, "100"),
    inert("availability-zone", Text, ""),
    inert("bgsave-cpulist bgsave_cpulist", Text, ""),
    inert("bind-source-addr", Text, ""),
    inert("bio-cpulist bio_cpulist", Text, ""),
    inert("client-output-buffer-limit", BufferLimits, "normal 0 0 0 slave 268435456 67108864 60 pubsub 33554432 8388608 60"),
    inert("cluster-allow-pubsubshard-when-down", Switch, "yes"),
    inert("cluster-allow-reads-when-down", Switch, "no"),
    inert("cluster-allow-replica-migration", Switch, "yes"),
    inert("cluster-announce-bus-port", COUNT, "0"),
    inert("cluster-announce-client-ipv4", Text, ""),
    inert("cluster-announce-client-ipv6", Text, ""),
    inert("cluster-announce-client-port", COUNT, "0"),
    inert("cluster-announce-client-tls-port", COUNT, "0"),
    inert("cluster-announce-hostname", Text, ""),
    inert("cluster-announce-human-nodename", Text, ""),
    inert("cluster-announce-ip", Text, ""),
    inert("cluster-announce-port", COUNT, "0"),
    inert("cluster-announce-tls-port", COUNT, "0"),
    inert("cluster-blacklist-ttl", COUNT, "60"),
    inert("cluster-compatibility-sample-ratio", COUNT, "0"),
    inert("cluster-config-file", Text, "nodes.conf"),
    inert("cluster-config-save-behavior", Text, "sync"),
    inert("cluster-databases", COUNT, "1"),
    inert("cluster-enabled", Only("cluster mode is not offered"), "no"),
    inert("cluster-link-sendbuf-limit", Memory, "0"),
    inert("cluster-manual-failover-timeout", COUNT, "5000"),
    inert("cluster-migration-barrier", COUNT, "1"),
    inert("cluster-node-timeout", COUNT, "15000"),
    inert("cluster-port", COUNT, "0"),
    inert("cluster-preferred-endpoint-type", Text, "ip"),
    inert("cluster-replica-no-failover cluster-slave-no-failover", Switch, "no"),
    inert("cluster-replica-validity-factor cluster-slave-validity-factor", COUNT, "10"),
    inert("cluster-require-full-coverage", Switch, "yes"),
    inert("cluster-slot-migration-handoff-max-lag-bytes", Memory, "1048576"),
    inert("cluster-slot-migration-log-max-len", COUNT, "1000"),
    inert("cluster-slot-migration-write-pause-timeout", COUNT, "10000"),
    inert("cluster-slot-stats-enabled", Text, "no"),
    inert("commandlog-large-reply-max-len", COUNT, "128"),
    inert("commandlog-large-request-max-len", COUNT, "128"),
    inert("commandlog-reply-larger-than", Integer(-1), "1048576"),
    inert("commandlog-request-larger-than", Integer(-1), "1048576"),
    inert("crash-log-enabled", Switch, "yes"),
    inert("crash-memcheck-enabled", Switch, "yes"),
    inert("daemonize", Switch, "no"),
    inert("disable-thp", Switch, "yes"),
    inert("dual-channel-replication-enabled", Switch, "no"),
    inert("dynamic-hz", Switch, "yes"),
    inert("enable-debug-assert", Switch, "no"),
    inert("enable-debug-command", GUARD, "no"),
    inert("enable-module-command", GUARD, "no"),
    inert("enable-protected-configs", GUARD, "no"),
    inert("events-per-io-thread", COUNT, "2"),
    inert("extended-redis-compatibility", Switch, "no"),
    inert("hash-max-listpack-entries hash-max-ziplist-entries", COUNT, "512"),
    inert("hash-max-listpack-value hash-max-ziplist-value", Memory, "64"),
    inert("hash-seed", Text, ""),
    inert("hide-user-data-from-log", Switch, "no"),
    inert("hll-sparse-max-bytes", Memory, "3000"),
    inert("hz", COUNT, "10"),
    inert("ignore-warnings", Text, ""),
    inert("import-mode", Only("expiry and eviction cannot be paused"), "no"),
    inert("io-threads", COUNT, "1"),
    inert("io-threads-do-reads", Switch, "no"),
    inert("jemalloc-bg-thread", Switch, "yes"),
    inert("key-memory-histograms", Switch, "no"),
    inert("lazyfree-lazy-eviction", Switch, "no"),
    inert("lazyfree-lazy-expire", Switch, "no"),
    inert("lazyfree-lazy-server-del", Switch, "no"),
    inert("lazyfree-lazy-user-del", Switch, "no"),
    inert("lazyfree-lazy-user-flush", Switch, "no"),
    inert("list-compress-depth", COUNT, "0"),
    inert("list-max-listpack-size list-max-ziplist-size", Integer(i32::MIN as i64), "-2"),
    inert("list-max-ziplist-entries", COUNT, "512"),
    inert("list-max-ziplist-value", COUNT, "64"),
    inert("locale-collate", Text, ""),
    inert("log-timestamp-format", Text, "legacy"),
    inert("logfile", Text, ""),
    inert("lookahead", COUNT, "16"),
    inert("lua-enable-insecure-api", Switch, "no"),
    inert("lua-replicate-commands", Switch, "yes"),
    inert("masterauth primaryauth", Text, ""),
    inert("masteruser primaryuser", Text, ""),
    inert("max-new-connections-per-cycle", COUNT, "10"),
    inert("max-new-tls-connections-per-cycle", COUNT, "1"),
    inert("maxmemory-clients", Text, "0"),
    inert("maxmemory-eviction-tenacity", COUNT, "10"),
    inert("min-replicas-max-lag min-slaves-max-lag", COUNT, "10"),
    inert("min-replicas-to-write min-slaves-to-write", NO_REPLICATION, "0"),
    inert("mptcp", Switch, "no"),
    inert("no-appendfsync-on-rewrite", Switch, "no"),
    inert("oom-score-adj", Choice(&["no", "yes", "relative", "absolute"]), "no"),
    inert("oom-score-adj-values", Text, "0 200 800"),
    inert("pidfile", Text, ""),
    inert("prefetch-batch-max-size", COUNT, "16"),
    inert("proc-title-template", Text, "{title} {listen-addr} {server-mode}"),
    inert("propagation-error-behavior", Text, "ignore"),
    inert("rdb-del-sync-files", Switch, "no"),
    inert("rdb-save-incremental-fsync", Switch, "yes"),
    inert("rdb-version-check", Text, "strict"),
    inert("rdbchecksum", Switch, "yes"),
    inert("rdbcompression", Switch, "yes"),
    inert("rdma-bind", Text, ""),
    inert("rdma-completion-vector", Integer(-1), "-1"),
    inert("rdma-port", Only("RDMA is not offered"), "0"),
    inert("rdma-rx-size", COUNT, "1048576"),
    inert("repl-backlog-size", Memory, "1048576"),
    inert("repl-backlog-ttl", COUNT, "3600"),
    inert("repl-disable-tcp-nodelay", Switch, "no"),
    inert("repl-diskless-load", Text, "disabled"),
    inert("repl-diskless-sync", Switch, "yes"),
    inert("repl-diskless-sync-delay", COUNT, "5"),
    inert("repl-diskless-sync-max-replicas", COUNT, "0"),
    inert("repl-mptcp", Switch, "no"),
    inert("repl-ping-replica-period repl-ping-slave-period", COUNT, "10"),
    inert("repl-timeout", COUNT, "60"),
    inert("replica-announce-ip slave-announce-ip", Text, ""),
    inert("replica-announce-port slave-announce-port", COUNT, "0"),
    inert("replica-announced", Switch, "yes"),
    inert("replica-full-sync-buffer-limit", Memory, "0"),
    inert("replica-ignore-disk-write-errors", Switch, "no"),
    inert("replica-ignore-maxmemory slave-ignore-maxmemory", Switch, "yes"),
    inert("replica-lazy-flush slave-lazy-flush", Switch, "no"),
    inert("replica-priority slave-priority", COUNT, "100"),
    inert("replica-read-only slave-read-only", Switch, "yes"),
    inert("replica-serve-stale-data slave-serve-stale-data", Switch, "yes"),
    inert("replicaof slaveof", NO_REPLICATION, ""),
    inert("sanitize-dump-payload", Choice(&["no", "yes", "clients"]), "no"),
    inert("server-cpulist server_cpulist", Text, ""),
    inert("set-max-intset-entries", COUNT, "512"),
    inert("set-max-listpack-entries", COUNT, "128"),
    inert("set-max-listpack-value", Memory, "64"),
    inert("set-proc-title", Switch, "yes"),
    inert("shutdown-on-sigint", Text, "default"),
    inert("shutdown-on-sigterm", Text, "default"),
    inert("shutdown-timeout", COUNT, "10"),
    inert("slot-migration-max-failover-repl-bytes", Integer(-1), "0"),
    inert("slowlog-entry-max-argc", COUNT, "32"),
    inert("slowlog-entry-max-string-len", COUNT, "128"),
    inert("socket-mark-id", COUNT, "0"),
    inert("stream-idmp-duration", COUNT, "100"),
    inert("stream-idmp-maxsize", COUNT, "100"),
    inert("syslog-enabled", Switch, "no"),
    inert("syslog-facility", Text, "local0"),
    inert("syslog-ident", Text, "redis"),
    inert("tls-auth-clients-user", Only("a certificate does not choose the user"), "off"),
    inert("tls-auto-reload-interval", COUNT, "0"),
    inert("tls-ca-cert-dir", Only("authorities are read from tls-ca-cert-file alone"), ""),
    inert("tls-ciphers", Text, ""),
    inert("tls-ciphersuites", Text, ""),
    inert("tls-client-cert-file", Text, ""),
    inert("tls-client-key-file", Text, ""),
    inert("tls-client-key-file-pass", Text, ""),
    inert("tls-cluster", Switch, "no"),
    inert("tls-dh-params-file", Text, ""),
    inert("tls-key-file-pass", Only("an encrypted key cannot be read"), ""),
    inert("tls-prefer-server-ciphers", Switch, "no"),
    inert("tls-replication", Switch, "no"),
    inert("tls-session-cache-size", COUNT, "20480"),
    inert("tls-session-cache-timeout", COUNT, "300"),
    inert("tls-session-caching", Switch, "yes"),
    inert("unixsocketgroup", Only("the socket takes the group of the process"), ""),
    inert("vset-force-single-threaded-execution", Switch, "no"),
    inert("zset-max-listpack-entries zset-max-ziplist-entries", COUNT, "128"),
    inert("zset-max-listpack-value zset-max-ziplist-value", Memory, "64"),
];
