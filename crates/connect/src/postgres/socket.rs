//! The way to one server, which a session, its cancel requests and a change stream all take.

use std::io;
use std::sync::Arc;

use bytes::BytesMut;
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::x509::X509Ref;
use postgres_protocol::message::frontend;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_postgres::Config;
use tokio_postgres::config::SslNegotiation;

use crate::remote::{Endpoint, LoginError, TlsClient};
use crate::socket::Socket;
use crate::sql::Fault;

/// What ties a SCRAM exchange to the server's certificate.
pub(super) type CertificateHash = Option<Vec<u8>>;

#[derive(Clone)]
pub(super) struct Route {
    /// The exact server, since a host name may resolve to several.
    pub endpoint: Endpoint,
    pub tls: Option<Arc<TlsClient>>,
    pub negotiation: SslNegotiation,
    pub config: Config,
}

/// A connection that is ready for the first message.
pub(super) struct Stream {
    pub socket: Box<dyn Socket>,
    pub certificate_hash: CertificateHash,
}

impl Route {
    pub async fn open(&self) -> Result<Stream, LoginError> {
        let (socket, takes_tls) = self.negotiate().await?;
        if self.tls.is_some() && !takes_tls {
            return Err(LoginError::NoTls(Fault::Unreachable("the server does not offer TLS".into())));
        }
        self.secure(socket).await
    }

    /// If the server offers no TLS, this connection and the route go on without it.
    pub async fn open_with_tls_if_offered(&mut self) -> Result<Stream, LoginError> {
        let (socket, takes_tls) = self.negotiate().await?;
        self.tls.take_if(|_| !takes_tls);
        self.secure(socket).await
    }

    /// Also says whether the server is ready for a TLS handshake.
    async fn negotiate(&self) -> Result<(Box<dyn Socket>, bool), LoginError> {
        let negotiation = async {
            let mut socket = self.endpoint.open(|socket| set_up(socket, &self.config)).await?;
            if self.tls.is_none() || self.negotiation == SslNegotiation::Direct {
                return Ok((socket, self.tls.is_some()));
            }
            let mut request = BytesMut::new();
            frontend::ssl_request(&mut request);
            socket.write_all(&request).await?;
            // One byte only: whatever follows it has not been through TLS.
            match socket.read_u8().await? {
                b'S' => Ok((socket, true)),
                b'N' => Ok((socket, false)),
                _ => Err(io::Error::other("the server is not PostgreSQL, or cannot start a session")),
            }
        };
        negotiation.await.map_err(|error: io::Error| LoginError::Other(Fault::Unreachable(error.to_string())))
    }

    async fn secure(&self, socket: Box<dyn Socket>) -> Result<Stream, LoginError> {
        let (Some(tls), Endpoint::Tcp { name, .. }) = (&self.tls, &self.endpoint) else {
            return Ok(Stream { socket, certificate_hash: None });
        };
        let failed = |error: io::Error| LoginError::Handshake(Fault::Unreachable(error.to_string()));
        let socket = tls.handshake(name, socket).await.map_err(failed)?;
        let certificate_hash = socket.ssl().peer_certificate().and_then(|certificate| hash(&certificate));
        Ok(Stream { socket: Box::new(socket), certificate_hash })
    }
}

/// RFC 5929's `tls-server-end-point`: the hash that signed the certificate, but no weaker than SHA-256.
fn hash(certificate: &X509Ref) -> CertificateHash {
    let digest = match certificate.signature_algorithm().object().nid().signature_algorithms()?.digest {
        Nid::MD5 | Nid::SHA1 => MessageDigest::sha256(),
        other => MessageDigest::from_nid(other)?,
    };
    Some(certificate.digest(digest).ok()?.to_vec())
}

fn set_up(socket: &TcpStream, config: &Config) -> io::Result<()> {
    let socket = SockRef::from(socket);
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(config.get_tcp_user_timeout().copied())?;
    if config.get_keepalives() {
        let mut keepalive = TcpKeepalive::new().with_time(config.get_keepalives_idle());
        if let Some(interval) = config.get_keepalives_interval() {
            keepalive = keepalive.with_interval(interval);
        }
        if let Some(retries) = config.get_keepalives_retries() {
            keepalive = keepalive.with_retries(retries);
        }
        socket.set_tcp_keepalive(&keepalive)?;
    }
    Ok(())
}
