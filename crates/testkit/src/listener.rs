//! A loopback listener with a thread for each connection.

use std::collections::HashMap;
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;

use crate::port::Port;

#[derive(Default)]
struct Connections {
    open: Mutex<HashMap<usize, TcpStream>>,
    accepted: AtomicUsize,
    closing: AtomicBool,
}

/// Closes its port and every connection when dropped.
pub(crate) struct Listener {
    port: Port,
    connections: Arc<Connections>,
    acceptor: Option<JoinHandle<()>>,
}

impl Listener {
    pub fn start(serve: impl Fn(TcpStream) + Send + Sync + 'static) -> Self {
        let port = Port::claim();
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port.number)).expect("the port is free");
        let serve = Arc::new(serve);
        let connections = Arc::<Connections>::default();
        let shared = Arc::clone(&connections);
        let acceptor = thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !shared.closing.load(SeqCst)) {
                let id = shared.accepted.fetch_add(1, SeqCst);
                stream.set_nodelay(true).expect("a TCP socket");
                shared.open.lock().insert(id, stream.try_clone().expect("the socket is cloned"));
                let serve = Arc::clone(&serve);
                let shared = Arc::clone(&shared);
                thread::spawn(move || {
                    serve(stream);
                    shared.open.lock().remove(&id);
                });
            }
        });
        Self { port, connections, acceptor: Some(acceptor) }
    }

    pub fn port(&self) -> u16 {
        self.port.number
    }

    pub fn accepted(&self) -> usize {
        self.connections.accepted.load(SeqCst)
    }

    pub fn cut(&self) {
        for stream in self.connections.open.lock().values() {
            close(stream);
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.connections.closing.store(true, SeqCst);
        // One more connection wakes the acceptor.
        let _waker = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port()));
        self.acceptor.take().map(JoinHandle::join);
        self.cut();
    }
}

pub(crate) fn close(stream: &TcpStream) {
    // It fails only if the peer closed first.
    let _ = stream.shutdown(Shutdown::Both);
}
