//! Binding the server's addresses, and accepting connections.

mod tcp;
mod unix;

use std::io;
use std::net::SocketAddr;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;
use std::time::Duration;

use socket2::{Domain, SockAddr, Socket, Type};
use tidewall_server::{Addresses, Refusal, Server};
use tidewall_settings::Settings;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use self::unix::UnixSocket;
use super::connection::{self, Registration};
use super::stream::Stream;
use super::workers::Workers;
use crate::config;

#[derive(Default)]
pub(super) struct Listeners {
    plain: Vec<TcpListener>,
    secure: Vec<(TcpListener, TlsAcceptor)>,
    unix: Option<UnixSocket>,
}

impl Listeners {
    /// Listens on every address. With nothing else to listen on, a port of 0 is replaced in `settings` by a free one.
    pub(super) fn bind(settings: &mut Settings) -> Result<Self, String> {
        // The server raises it further once it knows what it needs. Until then threads and loads must start.
        raise_file_limit(settings.maxclients + settings.origin_descriptors);
        let mut listeners = Self::default();
        let socket = settings.file(|settings| &settings.unixsocket);
        let mut port = settings.port;
        let mut tls_port = settings.tls_port;
        if port != 0 || tls_port == 0 && socket.is_none() {
            listeners.plain = tcp::bind(settings, &mut port, "--port")?;
            settings.port = port;
        }
        if tls_port != 0 {
            let tls = config::tls::of(settings).map_err(|(setting, fault)| format!("{setting}: {fault}"))?;
            let tls = TlsAcceptor::from(Arc::new(tls));
            let bound = tcp::bind(settings, &mut tls_port, "--tls-port")?;
            listeners.secure = bound.into_iter().map(|listener| (listener, tls.clone())).collect();
        }
        listeners.unix = socket.map(|path| UnixSocket::bind(&path, settings)).transpose()?;
        Ok(listeners)
    }

    /// Where plain TCP clients connect.
    pub(super) fn addresses(&self) -> io::Result<Vec<SocketAddr>> {
        self.plain.iter().map(TcpListener::local_addr).collect()
    }

    pub(super) fn describe(&self) -> io::Result<String> {
        let mut endpoints: Vec<_> = self.addresses()?.iter().map(SocketAddr::to_string).collect();
        for (listener, _) in &self.secure {
            endpoints.push(format!("{} (TLS)", listener.local_addr()?));
        }
        endpoints.extend(self.unix.iter().map(|socket| socket.path().display().to_string()));
        Ok(endpoints.join(", "))
    }

    /// Accepts clients on the current runtime, until the result is dropped.
    pub(super) fn serve(self, server: &Arc<Server>, workers: &Arc<Workers>) -> JoinSet<()> {
        let mut tasks = JoinSet::new();
        server.keep_within_file_limit(raise_file_limit);
        let acceptor = || Acceptor { server: Arc::clone(server), workers: Arc::clone(workers) };
        for listener in self.plain {
            tasks.spawn(tcp::accept(listener, None, acceptor()));
        }
        for (listener, tls) in self.secure {
            tasks.spawn(tcp::accept(listener, Some(tls), acceptor()));
        }
        if let Some(socket) = self.unix {
            tasks.spawn(socket.accept(acceptor()));
        }
        if matches!(server.settings().supervised, "systemd" | "auto")
            && let Err(error) = notify_systemd()
        {
            tracing::warn!("cannot tell systemd that the server is ready: {error}");
        }
        tasks
    }
}

fn raise_file_limit(wanted: usize) -> usize {
    // Where the limit cannot be read, there is nothing to keep within.
    rlimit::increase_nofile_limit(wanted as u64)
        .map_or(wanted, |limit| limit.try_into().unwrap_or(usize::MAX))
}

/// A unit of `Type=notify`, as Redis's are, is killed unless it gets this message.
fn notify_systemd() -> io::Result<()> {
    let Some(mut name) = std::env::var_os("NOTIFY_SOCKET").map(OsStringExt::into_vec) else { return Ok(()) };
    if let [mark @ b'@', ..] = &mut name[..] {
        // An abstract address.
        *mark = 0;
    }
    let address = SockAddr::unix(std::ffi::OsString::from_vec(name))?;
    Socket::new(Domain::UNIX, Type::DGRAM, None)?.send_to(b"READY=1\n", &address).map(drop)
}

/// Accepts clients, in the same way for every kind of socket.
struct Acceptor {
    server: Arc<Server>,
    workers: Arc<Workers>,
}

impl Acceptor {
    async fn receive<T>(&self, accepted: io::Result<T>, admit: impl FnOnce(T) -> io::Result<()>) {
        match accepted.map(admit) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => tracing::debug!("a client left while connecting: {error}"),
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                // Most likely files have run out, and trying again at once would only spin.
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }

    /// `memory` is what its kind of stream holds beyond a plain socket.
    fn admit(&self, addresses: Addresses, memory: usize) -> Result<Registration, Refusal> {
        let (client, mut charge) = self.server.connect(addresses)?;
        charge.set(charge.bytes() + memory);
        Ok(Registration { server: Arc::clone(&self.server), client, _charge: charge })
    }

    fn serve(
        &self,
        opening: impl Future<Output = io::Result<impl Stream>> + Send + 'static,
        registration: Registration,
    ) {
        let client = Arc::clone(&registration.client);
        client.set_task(self.workers.spawn(connection::serve(opening, registration)));
    }
}
