//! What the system says of the process, for INFO and MEMORY.

use nix::sys::resource::{UsageWho, getrusage};

use crate::state::figures::{Figure, Figures};

/// The process's resident memory, where the system tells it; else 0.
pub(super) fn resident_bytes() -> usize {
    bytes_in("/proc/self/status", "VmRSS:")
}

/// The machine's memory, where the system tells it; else 0.
pub(super) fn system_bytes() -> usize {
    bytes_in("/proc/meminfo", "MemTotal:")
}

fn bytes_in(file: &str, label: &str) -> usize {
    let text = std::fs::read_to_string(file).unwrap_or_default();
    let kib = text.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next()?.parse().ok());
    kib.unwrap_or(0) * 1024
}

/// In seconds, over all threads.
pub(super) fn cpu_times() -> Figures {
    let names = [
        (UsageWho::RUSAGE_SELF, ["used_cpu_sys", "used_cpu_user"]),
        (UsageWho::RUSAGE_CHILDREN, ["used_cpu_sys_children", "used_cpu_user_children"]),
    ];
    let mut figures = Figures::new();
    for (who, names) in names {
        let Ok(usage) = getrusage(who) else { continue };
        for (name, time) in names.into_iter().zip([usage.system_time(), usage.user_time()]) {
            figures.push((name, Figure::Text(format!("{}.{:06}", time.tv_sec(), time.tv_usec()))));
        }
    }
    figures
}
