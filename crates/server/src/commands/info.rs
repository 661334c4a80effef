//! INFO, under Redis's names, with a section of its own for the shield.

use std::fmt::Write;
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tidewall_shield::Reads;
use tidewall_spec::{DANGEROUS, Routing};
use tidewall_store::Purpose;

use super::keyspace::spaces_of;
use super::memory::dataset_bytes;
use super::process::{cpu_times, resident_bytes, system_bytes};
use super::sources::{lease_source_figures, origin_figures, source_figures};
use super::{latency, module, replication};
use crate::exec::call::Call;
use crate::exec::command::Handler::Plain;
use crate::exec::command::{Command, row};
use crate::exec::fail::Done;
use crate::state::clients::Client;
use crate::state::figures::{Figure, Figures, figures, ratio};
use crate::state::server::Server;
use crate::state::version::{REDIS_VERSION, TIDEWALL_VERSION};

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    row("info", -1, DANGEROUS, Plain(info), Routing::Info, "Reports the server's state and counts."),
];

/// Keys whose TTLs are averaged, for each database.
const TTL_SAMPLES: usize = 16;

type Section = fn(&Call, &mut String);

const SECTIONS: &[(&str, Section)] = &[
    ("Server", server),
    ("Clients", clients),
    ("Memory", memory),
    ("Persistence", |call, text| lines(super::persistence::info(call.server), text)),
    ("Stats", stats),
    ("Replication", |call, text| lines(replication::info(call.server), text)),
    ("CPU", |_, text| lines(cpu_times(), text)),
    ("Modules", |_, text| line("module", module::info(), text)),
    ("Commandstats", commands),
    ("Errorstats", errors),
    ("Latencystats", latency::percentiles),
    ("Cluster", |_, text| lines(figures! { "cluster_enabled" => false }, text)),
    ("Shield", shield),
    ("Keyspace", keyspace),
];

const ONLY_ON_REQUEST: [&str; 2] = ["Commandstats", "Latencystats"];

fn info(call: &mut Call) -> Done {
    let names = &call.args[1..];
    let is_named = |wanted: &str| names.iter().any(|name| name.eq_ignore_ascii_case(wanted.as_bytes()));
    let wants_all = is_named("all") || is_named("everything");
    let wants_usual = names.is_empty() || is_named("default");
    let mut text = String::new();
    for (title, section) in SECTIONS {
        if wants_all || is_named(title) || wants_usual && !ONLY_ON_REQUEST.contains(title) {
            let _ = write!(text, "{}# {title}\r\n", if text.is_empty() { "" } else { "\r\n" });
            section(call, &mut text);
        }
    }
    call.out.verbatim(&text);
    Ok(())
}

fn lines(figures: Figures, text: &mut String) {
    for (name, figure) in figures {
        let _ = write!(text, "{name}:{figure}\r\n");
    }
}

/// One line of `name=figure` pairs.
fn line(label: &str, figures: Figures, text: &mut String) {
    let pairs: Vec<_> = figures.into_iter().map(|(name, figure)| format!("{name}={figure}")).collect();
    let _ = write!(text, "{label}:{}\r\n", pairs.join(","));
}

pub(super) fn human(bytes: usize) -> String {
    match bytes.max(1).ilog(1024).min(5) {
        0 => format!("{bytes}B"),
        power => {
            format!("{:.2}{}", bytes as f64 / 1024_f64.powi(power as i32), &" KMGTP"[power as usize..][..1])
        }
    }
}

/// A line end in it would begin a field of its own.
fn path_text(path: Option<&Path>) -> String {
    path.map(|path| path.display().to_string().replace(['\r', '\n'], " ")).unwrap_or_default()
}

fn server(call: &Call, text: &mut String) {
    let settings = call.server.settings();
    let uptime = call.server.started.elapsed().as_secs();
    let figures = figures! {
        "redis_version" => REDIS_VERSION,
        "tidewall_version" => TIDEWALL_VERSION,
        "redis_mode" => "standalone",
        "os" => format!("{} {}", std::env::consts::OS, std::env::consts::ARCH),
        "arch_bits" => u64::from(usize::BITS),
        "process_id" => u64::from(std::process::id()),
        "run_id" => call.server.run_id.as_str(),
        "tcp_port" => u64::from(settings.port),
        "threads" => settings.threads,
        "live_tasks" => Server::live_tasks(),
        "server_time_usec" => call.now * 1000,
        "uptime_in_seconds" => uptime,
        "uptime_in_days" => uptime / 86_400,
        "executable" => path_text(std::env::current_exe().ok().as_deref()),
        "config_file" => path_text(settings.config_file.as_deref()),
    };
    lines(figures, text);
}

fn clients(call: &Call, text: &mut String) {
    let clients = call.server.clients.list();
    let events = call.server.observed.events.figures();
    let largest = |bytes: fn(&Client) -> &AtomicUsize| {
        clients.iter().map(|client| bytes(client).load(Relaxed)).max().unwrap_or(0)
    };
    let figures = figures! {
        "connected_clients" => clients.len(),
        "cluster_connections" => 0_u64,
        "client_recent_max_input_buffer" => largest(|client| &client.input_bytes),
        "client_recent_max_output_buffer" => largest(|client| &client.output_bytes),
        "watching_clients" => clients.iter().filter(|client| client.watched_keys.load(Relaxed) > 0).count(),
        "total_watched_keys" => call.server.observed.watches.keys(),
        "maxclients" => call.server.settings().maxclients,
        "pubsub_clients" => events.pubsub_clients,
        "tracking_clients" => events.tracking_clients,
        "total_blocking_keys" => call.server.observed.blocked.keys(),
        "total_blocking_keys_on_nokey" => call.server.observed.blocked.keys_awaited_until_lost(),
        "blocked_clients" => clients.iter().filter(|client| client.is_loading.load(Relaxed)).count(),
    };
    lines(figures, text);
}

fn memory(call: &Call, text: &mut String) {
    let budget = call.server.budget();
    let tuning = call.server.shield.store().tuning();
    let used = budget.used();
    let peak = budget.peak();
    let limit = tuning.limit.unwrap_or(0);
    let scripts = call.server.scripts.figures();
    let resident = resident_bytes();
    let system = system_bytes();
    let dataset = dataset_bytes(budget);
    let figures = figures! {
        "used_memory" => used,
        "used_memory_human" => human(used),
        "used_memory_rss" => resident,
        "used_memory_rss_human" => human(resident),
        "used_memory_peak" => peak,
        "used_memory_peak_human" => human(peak),
        "used_memory_peak_perc" => format!("{}%", ratio(100 * used, peak)),
        "used_memory_overhead" => used.saturating_sub(dataset),
        "used_memory_startup" => 0_u64,
        "used_memory_dataset" => dataset,
        "used_memory_dataset_perc" => format!("{}%", ratio(100 * dataset, used)),
        "total_system_memory" => system,
        "total_system_memory_human" => human(system),
        "maxmemory" => limit,
        "maxmemory_human" => human(limit),
        "maxmemory_policy" => tuning.policy.name(),
        "expire_mode" => tuning.expire_mode.name(),
        "mem_fragmentation_ratio" => ratio(resident, used),
        "mem_fragmentation_bytes" => resident.saturating_sub(used),
        "mem_not_counted_for_evict" => 0_u64,
        "mem_replication_backlog" => 0_u64,
        "mem_clients_slaves" => 0_u64,
        "mem_aof_buffer" => 0_u64,
        "mem_allocator" => "jemalloc",
        "active_defrag_running" => false,
        "mem_clients_normal" => budget.held(Purpose::Clients),
        "mem_index" => budget.held(Purpose::Index),
        "mem_sources" => budget.held(Purpose::Loaded),
        "mem_dictionaries" => budget.held(Purpose::Dictionaries),
        "mem_nulls" => budget.held(Purpose::NegativeEntries),
        "mem_gates" => budget.held(Purpose::Gates),
        "mem_eviction_history" => budget.held(Purpose::History),
        "mem_doctor" => budget.held(Purpose::Doctor),
        "mem_pending" => budget.held(Purpose::Pending),
        "mem_garbage" => budget.held(Purpose::Garbage),
        "lazyfree_pending_objects" => budget.garbage_counts().pending,
        "lazyfreed_objects" => budget.garbage_counts().freed,
        "number_of_cached_scripts" => scripts.number_of_cached_scripts,
        "used_memory_scripts" => scripts.used_memory_scripts,
        "used_memory_lua" => scripts.used_memory_lua,
    };
    lines(figures, text);
    lines(call.server.functions.figures(), text);
}

fn stats(call: &Call, text: &mut String) {
    let server = call.server;
    let totals = call.server.clients.totals();
    let events = server.observed.events.figures();
    let rates = *server.diagnostics.rates.lock();
    let denials = server.access.denials();
    let stats = server.shield.store().lock_all(call.now).stats();
    let not_hit = |reads: Reads| {
        reads.stale + reads.null + reads.gated + reads.loaded + reads.joined + reads.shed + reads.failed
    };
    let source_misses: u64 =
        server.shield.sources().iter().map(|source| not_hit(source.status().reads)).sum();
    let figures = figures! {
        "total_connections_received" => totals.connections,
        "total_commands_processed" => totals.commands,
        "instantaneous_ops_per_sec" => rates.commands as u64,
        "instantaneous_input_kbps" => Figure::Ratio(rates.bytes_in / 1024.0),
        "instantaneous_output_kbps" => Figure::Ratio(rates.bytes_out / 1024.0),
        "total_net_input_bytes" => totals.bytes_in,
        "total_net_output_bytes" => totals.bytes_out,
        "rejected_connections" => server.clients.rejected.load(Relaxed),
        "sync_full" => server.persistence.syncs.load(Relaxed),
        "sync_partial_ok" => 0_u64,
        "sync_partial_err" => 0_u64,
        "latest_fork_usec" => 0_u64,
        "total_forks" => 0_u64,
        "migrate_cached_sockets" => 0_u64,
        "expired_subkeys" => stats.expired_parts,
        "expired_keys" => stats.expired,
        "evicted_keys" => stats.evicted,
        "evicted_clients" => server.clients.evicted.load(Relaxed),
        "total_error_replies" => server.diagnostics.tally.errors().total,
        "keyspace_hits" => stats.hits,
        "keyspace_misses" => stats.misses + source_misses,
        "evicted_scripts" => server.scripts.figures().evicted_scripts,
        "pubsub_channels" => events.pubsub_channels,
        "pubsub_patterns" => events.pubsub_patterns,
        "pubsubshard_channels" => events.pubsubshard_channels,
        "tracking_total_keys" => events.tracking_total_keys,
        "tracking_total_items" => events.tracking_total_items,
        "tracking_total_prefixes" => events.tracking_total_prefixes,
        "acl_access_denied_auth" => denials.auth,
        "acl_access_denied_cmd" => denials.command,
        "acl_access_denied_key" => denials.key,
        "acl_access_denied_channel" => denials.channel,
    };
    lines(figures, text);
}

fn commands(call: &Call, text: &mut String) {
    for (name, counts) in call.server.diagnostics.tally.commands(call.server.catalogue) {
        let figures = figures! {
            "calls" => counts.calls,
            "usec" => counts.nanos / 1000,
            "usec_per_call" => Figure::Ratio(counts.nanos as f64 / 1000.0 / counts.calls.max(1) as f64),
            "rejected_calls" => counts.refusals,
            "failed_calls" => counts.failures,
        };
        line(&format!("cmdstat_{name}"), figures, text);
    }
}

fn errors(call: &Call, text: &mut String) {
    for (code, count) in call.server.diagnostics.tally.errors().by_code {
        line(&format!("errorstat_{code}"), figures! { "count" => count }, text);
    }
}

fn shield(call: &Call, text: &mut String) {
    let shield = &call.server.shield;
    let origins = shield.origins();
    let sources = shield.sources();
    let lease_sources = shield.lease_sources();
    let count = sources.len() + lease_sources.len();
    lines(
        figures! { "shield_ready" => shield.is_ready(), "origins" => origins.len(), "sources" => count },
        text,
    );
    if let Some(shared) = shield.shared_status() {
        let figures = figures! {
            "shared_link" => if shared.down.is_some() { "down" } else { "up" },
            "shared_nodes" => shared.nodes,
            "shared_hits" => shared.hits,
            "shared_locks_taken" => shared.locks_taken,
            "shared_lock_waits" => shared.lock_waits,
            "shared_locks_lost" => shared.locks_lost,
            "shared_gaps" => shared.gaps,
            "shared_renewals" => shared.renewals,
            "shared_pending" => shared.pending,
            "shared_errors" => shared.errors,
        };
        lines(figures, text);
    }
    for origin in origins {
        line(&format!("origin_{}", origin.name()), origin_figures(&origin), text);
    }
    for source in sources {
        line(&format!("source_{}", source.name()), source_figures(&source, &source.status()), text);
    }
    for source in lease_sources {
        line(&format!("source_{}", source.name()), lease_source_figures(&source), text);
    }
}

fn keyspace(call: &Call, text: &mut String) {
    let store = call.server.shield.store();
    let databases = call.server.settings().databases;
    let locked = store.lock_all(call.now);
    for db in 0..databases {
        let spaces = spaces_of(call, db);
        let census = locked.census(&spaces);
        let ttl = |_| Some(locked.random_entry(&spaces, true)?.deadline()? - call.now);
        // Among many expired keys a live one is slow to find, and the average is only a hint.
        let samples = if census.expiring > census.stale / 4 { TTL_SAMPLES } else { 0 };
        let average = (0..samples).filter_map(ttl).map(u128::from).sum::<u128>() / TTL_SAMPLES as u128;
        if census.keys > 0 {
            let figures = figures! { "keys" => census.keys, "expires" => census.expiring, "avg_ttl" => average as u64, "subexpiry" => census.with_timed_parts };
            line(&format!("db{db}"), figures, text);
        }
    }
}
