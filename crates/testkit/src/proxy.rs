//! A TCP proxy that fails on request.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::sync::Arc;
use std::thread;

use parking_lot::{Condvar, Mutex};

use crate::listener::{Listener, close};

#[derive(Default)]
struct Pause {
    is_on: Mutex<bool>,
    ended: Condvar,
}

/// Forwards its port to another one on loopback.
pub struct Proxy {
    listener: Listener,
    pause: Arc<Pause>,
}

impl Proxy {
    pub fn start(target_port: u16) -> Self {
        Self::choosing(move || target_port)
    }

    /// A balancer, which asks `target_port` where each connection goes.
    pub fn choosing(target_port: impl Fn() -> u16 + Send + Sync + 'static) -> Self {
        let pause = Arc::<Pause>::default();
        let shared = Arc::clone(&pause);
        let listener = Listener::start(move |client| {
            let Ok(server) = TcpStream::connect((Ipv4Addr::LOCALHOST, target_port())) else { return };
            server.set_nodelay(true).expect("a TCP socket");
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
        Self { listener, pause }
    }

    pub fn port(&self) -> u16 {
        self.listener.port()
    }

    /// How many connections it has accepted.
    pub fn connections(&self) -> usize {
        self.listener.accepted()
    }

    /// Closes every open connection. New ones work.
    pub fn cut(&self) {
        self.listener.cut();
    }

    /// Goes silent: connections stay open and new ones are accepted, but nothing passes.
    pub fn hang(&self) {
        *self.pause.is_on.lock() = true;
    }

    /// Ends a hang, delivering what was held back.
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

fn forward(mut from: &TcpStream, mut to: &TcpStream, pause: &Pause) {
    let mut buffer = [0; 16 * 1024];
    loop {
        let len = from.read(&mut buffer).unwrap_or(0);
        pause.ended.wait_while(&mut pause.is_on.lock(), |is_on| *is_on);
        if len == 0 || to.write_all(&buffer[..len]).is_err() {
            return;
        }
    }
}
