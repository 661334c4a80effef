//! TCP ports, plain and with TLS.

use std::io::{self, ErrorKind, Write};
use std::net::SocketAddr;
use std::time::Duration;

use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use tidewall_server::{Addresses, Refusal};
use tidewall_settings::Settings;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::Acceptor;
use crate::config;
use crate::serve::stream::PlainTcp;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// What a TLS connection may hold of replies that the socket has not taken.
const TLS_UNSENT: usize = 16 << 10;
/// The memory of a TLS connection: its unsent replies, a record that is being read, and its keys.
const TLS_MEMORY: usize = TLS_UNSENT + (24 << 10);

/// Telling a TLS client why it is refused takes a handshake. Beyond this many at once, it is only closed.
static REFUSALS: Semaphore = Semaphore::const_new(32);

/// Listens on a port of every address. A port of 0 is replaced by the one that was picked.
pub(super) fn bind(settings: &Settings, port: &mut u16, flag: &str) -> Result<Vec<TcpListener>, String> {
    let mut listeners = Vec::new();
    for binding in config::bind::resolve(settings).map_err(|fault| format!("bind: {fault}"))? {
        let address = SocketAddr::new(binding.address, *port);
        match listen(address, settings.tcp_backlog) {
            Ok((listener, picked)) => {
                *port = picked;
                listeners.push(listener);
            }
            Err(error) if error.kind() != ErrorKind::AddrInUse && binding.is_optional => {}
            Err(error) => {
                let remedy = match error.kind() {
                    ErrorKind::AddrInUse => {
                        format!("stop what is using the port, or choose another with {flag}")
                    }
                    ErrorKind::PermissionDenied => format!("choose a port above 1023 with {flag}"),
                    _ => "set bind to addresses that this machine has".into(),
                };
                return Err(format!("cannot listen on {address}: {error}; {remedy}"));
            }
        }
    }
    if listeners.is_empty() {
        return Err("this machine has none of the addresses in bind; set it to one that it has".into());
    }
    Ok(listeners)
}

fn listen(address: SocketAddr, backlog: u32) -> io::Result<(TcpListener, u16)> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        // So that `::` and `0.0.0.0` can be bound side by side.
        socket.set_only_v6(true)?;
    }
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(backlog.try_into().unwrap_or(i32::MAX))?;
    let listener = TcpListener::from_std(socket.into())?;
    let port = listener.local_addr()?.port();
    Ok((listener, port))
}

pub(super) async fn accept(listener: TcpListener, tls: Option<TlsAcceptor>, acceptor: Acceptor) {
    loop {
        let admit = |(stream, peer)| admit(stream, peer, tls.as_ref(), &acceptor);
        acceptor.receive(listener.accept().await, admit).await;
    }
}

fn admit(
    stream: TcpStream,
    peer: SocketAddr,
    tls: Option<&TlsAcceptor>,
    acceptor: &Acceptor,
) -> io::Result<()> {
    let mut stream = stream.into_std()?;
    stream.set_nodelay(true)?;
    let keepalive = acceptor.server.settings().tcp_keepalive;
    if keepalive > 0 {
        let idle = Duration::from_secs(keepalive);
        let probes =
            TcpKeepalive::new().with_time(idle).with_interval((idle / 3).max(Duration::from_secs(1)));
        SockRef::from(&stream).set_tcp_keepalive(&probes.with_retries(3))?;
    }
    let registration =
        acceptor.admit(Addresses::tcp(peer, stream.local_addr()?), tls.map_or(0, |_| TLS_MEMORY));
    match (registration, tls.cloned()) {
        (Ok(registration), None) => acceptor.serve(async { PlainTcp::open(stream) }, registration),
        (Ok(registration), Some(tls)) => acceptor.serve(handshake(stream, tls), registration),
        (Err(refusal), None) => stream.write_all(refusal.reply().as_bytes())?,
        (Err(refusal), Some(tls)) => _ = tokio::spawn(refuse_over_tls(stream, tls, refusal)),
    }
    Ok(())
}

async fn handshake(
    stream: std::net::TcpStream,
    tls: TlsAcceptor,
) -> io::Result<tokio_rustls::server::TlsStream<TcpStream>> {
    let mut stream = timeout(HANDSHAKE_TIMEOUT, tls.accept(TcpStream::from_std(stream)?)).await??;
    stream.get_mut().1.set_buffer_limit(Some(TLS_UNSENT));
    Ok(stream)
}

async fn refuse_over_tls(stream: std::net::TcpStream, tls: TlsAcceptor, refusal: Refusal) -> io::Result<()> {
    let Ok(_permit) = REFUSALS.try_acquire() else { return Ok(()) };
    let reply = async {
        let mut stream = handshake(stream, tls).await?;
        stream.write_all(refusal.reply().as_bytes()).await?;
        stream.shutdown().await?;
        // Closing with a request unread would reset the connection, and might lose the reason.
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.map(drop)
    };
    timeout(HANDSHAKE_TIMEOUT, reply).await?
}
