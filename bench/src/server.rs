//! A server in a process of its own.

use std::env;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use redis::{Client, Connection, InfoDict};

use crate::echo;

/// How long anything is waited for, so that every measure ends by itself.
pub const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Resp,
    /// Its text protocol.
    Memcached,
    /// Requests are in RESP, and come back as they are.
    Echo,
}

/// It listens on a free loopback port, and is killed when dropped.
pub struct Server {
    pub address: SocketAddr,
    pub protocol: Protocol,
    child: Child,
    log: File,
}

impl Server {
    pub fn spawn(command: &mut Command, protocol: Protocol) -> io::Result<Self> {
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        let log = tempfile::tempfile()?;
        let bind = if protocol == Protocol::Resp { "--bind" } else { "--listen" };
        command.args([bind, &address.ip().to_string(), "--port", &address.port().to_string()]);
        let child = command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?).spawn()?;
        Ok(Self { address, protocol, child, log })
    }

    /// It is handed a socket that listens already, so there is no need to wait for it.
    pub fn spawn_echo() -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let address = listener.local_addr()?;
        let log = tempfile::tempfile()?;
        let mut command = Command::new(env::current_exe()?);
        let child = command.arg(echo::ARGUMENT).stdin(OwnedFd::from(listener)).spawn()?;
        Ok(Self { address, protocol: Protocol::Echo, child, log })
    }

    pub fn wait_until_up(&mut self) -> Result<()> {
        let started = Instant::now();
        // Another process may have taken the port meanwhile, and must not be sent a load.
        let own_id = u64::from(self.pid());
        while self.counter("process_id", "pid").ok() != Some(own_id) {
            if self.child.try_wait()?.is_some() || started.elapsed() > TIMEOUT {
                let mut log = String::new();
                self.log.rewind()?;
                self.log.read_to_string(&mut log)?;
                bail!("it wrote:\n{log}");
            }
            sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// One number, by its name in INFO and in memcached's `stats`.
    pub fn counter(&self, in_info: &str, in_stats: &str) -> Result<u64> {
        if self.protocol == Protocol::Resp {
            return info(&mut self.connect()?, "default", in_info);
        }
        let mut stream = TcpStream::connect(self.address)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.write_all(b"stats\r\nquit\r\n")?;
        let prefix = format!("STAT {in_stats} ");
        let stats = io::read_to_string(stream)?;
        let number = stats.lines().find_map(|line| line.strip_prefix(&prefix)?.parse().ok());
        number.with_context(|| format!("stats has no {in_stats}"))
    }

    /// Waits until gates are built, warm-up is done and the shared tier is connected.
    pub fn wait_until_ready(&self) -> Result<()> {
        let started = Instant::now();
        let mut connection = self.connect()?;
        while info(&mut connection, "shield", "shield_ready")? == 0 {
            ensure!(started.elapsed() < TIMEOUT, "the server was not ready within {TIMEOUT:?}");
            sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    pub fn connect(&self) -> Result<Connection> {
        let client = Client::open(format!("redis://{}", self.address))?;
        let connection = client.get_connection_with_timeout(TIMEOUT)?;
        connection.set_read_timeout(Some(TIMEOUT))?;
        connection.set_write_timeout(Some(TIMEOUT))?;
        Ok(connection)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // It fails only if the process is gone already.
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// One number from INFO.
pub fn info(connection: &mut Connection, section: &str, field: &str) -> Result<u64> {
    let fields: InfoDict = redis::cmd("INFO").arg(section).query(connection)?;
    fields.get(field).with_context(|| format!("INFO {section} has no {field}"))
}
