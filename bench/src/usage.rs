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
