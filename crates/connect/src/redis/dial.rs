//! Opening one connection: TCP, then TLS, then the password.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::Address;
use super::url::{Login, TlsOptions, refusal};
use crate::DefinitionError;

/// The longest wait for a connection, and for a reply.
pub(super) const TIMEOUT: Duration = Duration::from_secs(2);
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(10)).with_interval(Duration::from_secs(2));

pub trait Duplex: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Duplex for T {}

/// TCP or TLS. Flush it after writing, since TLS buffers.
pub type Stream = Box<dyn Duplex>;

#[derive(Clone)]
pub(super) struct Tls {
    connector: TlsConnector,
    name: Option<ServerName<'static>>,
}

impl Tls {
    pub fn new(options: &TlsOptions, base_dir: &Path) -> Result<Self, DefinitionError> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &options.ca_file {
            Some(path) => certificates("ca-file", &base_dir.join(path))?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        let builder = ClientConfig::builder_with_provider(crate::tls::provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| refusal(error, "install a rustls provider that has TLS 1.2 or 1.3"))?
            .with_root_certificates(roots);
        let config = match (&options.cert_file, &options.key_file) {
            (None, None) => builder.with_no_client_auth(),
            (Some(chain), Some(key)) => {
                let chain = certificates("cert-file", &base_dir.join(chain))?;
                let key = PrivateKeyDer::from_pem_file(base_dir.join(key))
                    .map_err(|error| unusable("key-file", error))?;
                builder.with_client_auth_cert(chain, key).map_err(|error| unusable("key-file", error))?
            }
            _ => return Err(refusal("cert-file and key-file go together", "give both, or neither")),
        };
        let name = options.name.clone().map(ServerName::try_from).transpose();
        let name =
            name.map_err(|_| refusal("tls-name is no host name", "give the one in the certificates"))?;
        Ok(Self { connector: Arc::new(config).into(), name })
    }

    async fn secure(&self, tcp: TcpStream, host: &str) -> io::Result<Stream> {
        let name = match &self.name {
            Some(name) => name.clone(),
            None => ServerName::try_from(host.to_owned()).map_err(io::Error::other)?,
        };
        Ok(Box::new(self.connector.connect(name, tcp).await?))
    }
}

fn certificates(option: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>, DefinitionError> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => Err(unusable(option, "it holds no certificate")),
        found => found.map_err(|error| unusable(option, error)),
    }
}

fn unusable(option: &str, cause: impl std::fmt::Display) -> DefinitionError {
    refusal(format!("{option} cannot be used: {cause}"), "give the path of a PEM file")
}

pub(super) async fn open(address: &Address, tls: Option<&Tls>, login: &Login) -> io::Result<Stream> {
    let opening = async {
        let tcp = TcpStream::connect((address.host.as_str(), address.port)).await?;
        tcp.set_nodelay(true)?;
        SockRef::from(&tcp).set_tcp_keepalive(&KEEPALIVE)?;
        let mut stream: Stream = match tls {
            Some(tls) => tls.secure(tcp, &address.host).await?,
            None => Box::new(tcp),
        };
        if *login != Login::default() {
            log_in(&mut stream, login).await?;
        }
        io::Result::Ok(stream)
    };
    let opened = timeout(TIMEOUT, opening).await.map_err(|_| timed_out(address))?;
    // The kind tells a server that is dead from one that cannot be heard.
    opened.map_err(|error| io::Error::new(error.kind(), address.error(error)))
}

pub(super) fn timed_out(address: &Address) -> io::Error {
    address.error(format_args!("no answer within {TIMEOUT:?}"))
}

async fn log_in(stream: &mut Stream, login: &Login) -> io::Result<()> {
    let mut command = redis::cmd("AUTH");
    command.arg(&login.user).arg(login.password.as_deref().unwrap_or_default());
    stream.write_all(&command.get_packed_command()).await?;
    stream.flush().await?;
    let mut reply = Vec::new();
    BufReader::new(stream.take(4096)).read_until(b'\n', &mut reply).await?;
    // The server's own words are left out, because they can quote the command.
    let reply = String::from_utf8_lossy(&reply);
    Err(io::Error::other(match reply.split_whitespace().next() {
        Some("+OK") => return Ok(()),
        None => "the connection was closed; a server that wants TLS needs rediss",
        Some("-WRONGPASS") => "the user or the password is wrong",
        Some("-DENIED") => "the server is in protected mode",
        _ if reply.contains("without any password") => "a password was given, but the server has none",
        _ if reply.contains("max number of clients") => "the server has reached its maxclients",
        _ => "the server refused AUTH",
    }))
}
