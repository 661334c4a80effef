//! A TCP proxy that fails on request.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU16, AtomicU32};
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::listener::{Listener, close};

#[derive(Default)]
struct Pause {
    is_on: Mutex<bool>,
    ended: Condvar,
    /// For each direction of each connection. 0 is no limit.
    bytes_per_second: AtomicU32,
}

/// Forwards its port to another one on loopback.
pub struct Proxy {
    listener: Listener,
    pause: Arc<Pause>,
    /// Where new connections go instead, or 0.
    redirection: Arc<AtomicU16>,
}

impl Proxy {
    pub fn start(target_port: u16) -> Self {
        Self::choosing(move || target_port)
    }

    /// A balancer, which asks `target_port` where each connection goes.
    pub fn choosing(target_port: impl Fn() -> u16 + Send + Sync + 'static) -> Self {
        let pause = Arc::<Pause>::default();
        let shared = Arc::clone(&pause);
        let redirection = Arc::<AtomicU16>::default();
        let redirected = Arc::clone(&redirection);
        let listener = Listener::start(move |client| {
            let port = Some(redirected.load(Relaxed)).filter(|&port| port != 0).unwrap_or_else(&target_port);
            let Some(held) = outlast_hang(&client, &shared) else { return };
            let Ok(mut server) = TcpStream::connect((Ipv4Addr::LOCALHOST, port)) else { return };
            server.set_nodelay(true).expect("a TCP socket");
            if server.write_all(&held).is_err() {
                return;
            }
            thread::scope(|scope| {
                scope.spawn(|| {
                    forward(&server, &client, &shared);
                    close(&client);
                });
                forward(&client, &server, &shared);
                // It fails only if the server closed first.
                let _ = server.shutdown(Shutdown::Write);
            });
        });
        Self { listener, pause, redirection }
    }

    pub fn port(&self) -> u16 {
        self.listener.port()
    }

    /// How many connections it has accepted.
    pub fn connections(&self) -> usize {
        self.listener.accepted()
    }

    /// Sends new connections to another port, as a name does after a switchover. Open ones stay where they are.
    pub fn redirect(&self, target_port: u16) {
        self.redirection.store(target_port, Relaxed);
    }

    /// Slows each connection down. `None` ends that.
    pub fn limit_rate(&self, bytes_per_second: Option<u32>) {
        self.pause.bytes_per_second.store(bytes_per_second.unwrap_or(0), Relaxed);
    }

    /// Closes every open connection. New ones work.
    pub fn cut(&self) {
        self.listener.cut();
    }

    /// Goes silent: connections stay open and new ones are accepted, but nothing passes.
    pub fn hang(&self) {
        *self.pause.is_on.lock() = true;
    }

    /// Ends a hang, delivering what was held back, except from connections that began and ended during it.
    pub fn resume(&self) {
        *self.pause.is_on.lock() = false;
        self.pause.ended.notify_all();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.resume();
    }
}

/// Gives what a client that connected during a hang has sent by its end, or nothing if it has left. A network that
/// was down would not have delivered that either, and pgbouncer 1.18 dies of a cancel request whose sender is gone.
fn outlast_hang(mut client: &TcpStream, pause: &Pause) -> Option<Vec<u8>> {
    let mut held = Vec::new();
    if !*pause.is_on.lock() {
        return Some(held);
    }
    pause.ended.wait_while(&mut pause.is_on.lock(), |is_on| *is_on);
    client.set_nonblocking(true).ok()?;
    client.read_to_end(&mut held).err().filter(|error| error.kind() == ErrorKind::WouldBlock)?;
    client.set_nonblocking(false).ok()?;
    Some(held)
}

fn forward(mut from: &TcpStream, mut to: &TcpStream, pause: &Pause) {
    let mut buffer = [0; 16 * 1024];
    loop {
        let len = from.read(&mut buffer).unwrap_or(0);
        pause.ended.wait_while(&mut pause.is_on.lock(), |is_on| *is_on);
        if len == 0 || to.write_all(&buffer[..len]).is_err() {
            return;
        }
        let rate = pause.bytes_per_second.load(Relaxed);
        if rate > 0 {
            thread::sleep(Duration::from_secs(len as u64) / rate);
        }
    }
}
