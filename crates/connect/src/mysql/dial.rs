//! Opening a connection: the host, the transport and the login.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::FutureExt;
use mysql_async::{ClientIdentity, Conn, DriverError, Error, IoError, Opts, OptsBuilder, SslOpts};
use openssl::error::ErrorStack;
use openssl::pkcs12::Pkcs12;
use openssl::stack::Stack;
use parking_lot::Mutex;
use tidewall_store::panics;

use super::error::login_fault;
use super::url::{Target, TlsMode};
use crate::remote::{
    CurrentPassword, Endpoint, LoginError, Stragglers, TlsClient, TlsFallback, Transport, Trust,
};
use crate::sql::Fault;
use crate::{DefinitionError, OriginOptions};

const ACCESS_DENIED: u16 = 1045;
const SECURE_TRANSPORT_REQUIRED: u16 = 3159;

pub(super) struct Dialer {
    pub target: Target,
    pub password: CurrentPassword,
    fallback: TlsFallback,
    /// The driver keeps its TLS context in its options, and takes long to make one.
    encrypted_opts: Mutex<Option<(Arc<TlsClient>, Opts)>>,
    was_denied: AtomicBool,
}

impl Dialer {
    pub fn new(options: &OriginOptions) -> Result<Self, DefinitionError> {
        Ok(Self {
            target: Target::parse(options)?,
            password: CurrentPassword::new(options),
            fallback: TlsFallback::default(),
            encrypted_opts: Mutex::default(),
            was_denied: AtomicBool::new(false),
        })
    }

    pub async fn connect(&self, max_packet_len: usize) -> Result<Conn, Fault> {
        let password = self.password.read().await?;
        let login = &Login { dialer: self, password, max_packet_len };
        let log_in = move |endpoint| async move { login.at(&endpoint).await }.boxed();
        self.target.hosts.connect(Stragglers::Await, log_in).await
    }

    pub async fn connect_to(&self, endpoint: &Endpoint, max_packet_len: usize) -> Result<Conn, Fault> {
        let password = self.password.read().await?;
        Login { dialer: self, password, max_packet_len }.at(endpoint).await
    }

    async fn opts_for(&self, transport: Transport) -> Result<Opts, Fault> {
        if transport == Transport::Plain {
            return Ok(self.target.opts.clone());
        }
        let client = self.target.tls.client().await?;
        let mut cached = self.encrypted_opts.lock();
        if let Some((_, opts)) = cached.as_ref().filter(|(made_for, _)| Arc::ptr_eq(made_for, &client)) {
            return Ok(opts.clone());
        }
        let tls = ssl_opts(&client).map_err(|error| Fault::Unreachable(error.to_string()))?;
        let opts = Opts::from(OptsBuilder::from_opts(self.target.opts.clone()).ssl_opts(tls));
        *cached = Some((client, opts.clone()));
        Ok(opts)
    }
}

struct Login<'a> {
    dialer: &'a Dialer,
    password: Option<String>,
    max_packet_len: usize,
}

impl Login<'_> {
    async fn at(&self, endpoint: &Endpoint) -> Result<Conn, Fault> {
        let transport = match (endpoint, self.dialer.target.tls_mode) {
            (Endpoint::Unix(_), _) | (_, TlsMode::Disabled) => Transport::Plain,
            (_, TlsMode::Preferred) => {
                let log_in = move |transport| self.over(endpoint, transport).boxed();
                return self.dialer.fallback.connect(endpoint, log_in).await;
            }
            _ => Transport::Tls,
        };
        Ok(self.over(endpoint, transport).await?)
    }

    async fn over(&self, endpoint: &Endpoint, transport: Transport) -> Result<Conn, LoginError> {
        let opts = self.dialer.opts_for(transport).await.map_err(LoginError::Other)?;
        let opts = OptsBuilder::from_opts(opts)
            .pass(self.password.as_deref())
            .max_allowed_packet(Some(self.max_packet_len));
        let opts = Opts::from(match endpoint {
            Endpoint::Tcp { name, address } => {
                opts.ip_or_hostname(name).tcp_port(address.port()).resolved_ips(Some([address.ip()]))
            }
            Endpoint::Unix(path) => opts.socket(Some(path.to_string_lossy())),
        });
        let mut outcome = open(opts.clone()).await;
        // The driver drops the last byte of a challenge if that is zero, which fails one login in 256 by ed25519.
        // A password that is known to be wrong is not repeated, since servers lock accounts for that.
        if is_denied(&outcome) && !self.dialer.was_denied.load(Relaxed) {
            outcome = open(opts).await;
        }
        if outcome.is_ok() || is_denied(&outcome) {
            self.dialer.was_denied.store(outcome.is_err(), Relaxed);
        }
        outcome.map_err(|error| classify(&error, transport))
    }
}

/// The driver panics on some of what a server may send during a login, and on a password too long for its RSA key.
async fn open(opts: Opts) -> Result<Conn, Error> {
    let panicked = |_| Err(Error::Other("the driver cannot finish this login; try ssl-mode=REQUIRED".into()));
    panics::contain(Conn::new(opts)).await.unwrap_or_else(panicked)
}

fn is_denied(outcome: &Result<Conn, Error>) -> bool {
    matches!(outcome, Err(Error::Server(error)) if error.code == ACCESS_DENIED)
}

fn classify(error: &Error, transport: Transport) -> LoginError {
    let unreachable = |cause: &str| Fault::Unreachable(cause.into());
    match error {
        Error::Driver(DriverError::NoClientSslFlagFromServer) => {
            LoginError::NoTls(unreachable("the server does not offer TLS"))
        }
        Error::Io(IoError::Tls(error)) => {
            LoginError::Handshake(unreachable(&describe_tls(&error.to_string())))
        }
        // No account is closed to TLS, so a login that is denied with it is not tried without.
        Error::Server(denial)
            if transport == Transport::Plain
                && matches!(denial.code, ACCESS_DENIED | SECURE_TRANSPORT_REQUIRED) =>
        {
            LoginError::Denied(login_fault(error))
        }
        Error::Driver(DriverError::UnknownAuthPlugin { name }) => LoginError::Other(unreachable(&format!(
            "the account logs in by {name}, which Tidewall does not offer; use caching_sha2_password, \
             mysql_native_password or ed25519"
        ))),
        Error::Driver(DriverError::CleartextPluginDisabled) => LoginError::Other(unreachable(
            "the account wants its password in clear text; allow that with enable-cleartext-plugin=true, over TLS",
        )),
        _ => LoginError::Other(login_fault(error)),
    }
}

/// The driver gives only text: `error:CODE:LIBRARY:FUNCTION:REASON:FILE:LINE: (VERDICT)`.
fn describe_tls(text: &str) -> String {
    let reason = text.strip_prefix("error:").and_then(|fields| fields.split(':').nth(3)).unwrap_or(text);
    match text.rsplit_once(" (").filter(|_| text.contains("certificate verify failed")) {
        Some((_, verdict)) => {
            format!("the server's certificate is refused: {}", verdict.trim_end_matches(')'))
        }
        None => format!("the TLS handshake failed: {reason}"),
    }
}

/// The server that a connection with these options has reached.
pub(super) fn endpoint_of(opts: &Opts) -> Endpoint {
    match opts.resolved_ips().as_deref() {
        Some(&[ip]) => Endpoint::Tcp {
            name: opts.ip_or_hostname().into(),
            address: SocketAddr::new(ip, opts.tcp_port()),
        },
        _ => Endpoint::Unix(opts.socket().unwrap_or_default().into()),
    }
}

fn ssl_opts(client: &TlsClient) -> Result<SslOpts, ErrorStack> {
    let mut authorities = Vec::new();
    for authority in &client.authorities {
        authorities.push(authority.to_der()?.into());
    }
    let mut opts = SslOpts::default()
        .with_disable_built_in_roots(client.trust() == Trust::Anyone || !authorities.is_empty())
        .with_root_certs(authorities)
        .with_danger_accept_invalid_certs(client.trust() == Trust::Anyone)
        .with_danger_skip_domain_validation(client.trust() != Trust::AuthorityAndName);
    // The driver takes a client's certificate in no other form.
    if let Some(identity) = &client.identity {
        let mut intermediates = Stack::new()?;
        for certificate in &identity.intermediates {
            intermediates.push(certificate.clone())?;
        }
        let archive =
            Pkcs12::builder().cert(&identity.certificate).pkey(&identity.key).ca(intermediates).build2("")?;
        opts = opts.with_client_identity(Some(ClientIdentity::new(archive.to_der()?.into())));
    }
    Ok(opts)
}
