//! What the kernel says that a process has used. It is asked in the same way about every server.

use std::time::Duration;

use anyhow::{Context, Result};

/// User and system time, over all threads.
#[cfg(target_os = "linux")]
pub fn cpu_time(pid: u32) -> Result<Duration> {
    let pid = nix::unistd::Pid::from_raw(pid.try_into()?);
    Ok(nix::time::clock_getcpuclockid(pid)?.now()?.into())
}

#[cfg(not(target_os = "linux"))]
pub fn cpu_time(_pid: u32) -> Result<Duration> {
    anyhow::bail!("measuring CPU time needs Linux")
}

/// The time of a process and of its children, those that have ended too. It counts in hundredths of a second.
pub fn family_cpu_time(pid: u32) -> Result<Duration> {
    let pid = pid.to_string();
    let mut ticks = 0;
    for process in std::fs::read_dir("/proc").context("measuring CPU time needs Linux")? {
        let process = process?;
        // Not every entry is a process, and one may have ended by now.
        let Ok(stat) = std::fs::read_to_string(process.path().join("stat")) else { continue };
        let Some((_, after_name)) = stat.rsplit_once(") ") else { continue };
        let fields = Vec::from_iter(after_name.split(' '));
        let parent = fields[1];
        if process.file_name() == *pid || parent == pid {
            // utime, stime, cutime and cstime.
            ticks += fields[11..15].iter().map(|field| field.parse::<u64>()).sum::<Result<u64, _>>()?;
        }
    }
    Ok(Duration::from_millis(10 * ticks))
}

pub fn resident_bytes(pid: u32) -> Result<u64> {
    status_bytes(pid, "VmRSS:")
}

pub fn peak_resident_bytes(pid: u32) -> Result<u64> {
    status_bytes(pid, "VmHWM:")
}

fn status_bytes(pid: u32, field: &str) -> Result<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))
        .context("measuring resident memory needs Linux")?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
    Ok(kibibytes.context("the server has ended")?.trim().parse::<u64>()? * 1024)
}
