//! TLS to a database, through the system's OpenSSL.
//!
//! The vendors' clients use it too. So it takes the certificates and ciphers that they take, such as those of version 1
//! and a self-signed one that is its own authority, which rustls refuses by design.

use std::io;
use std::net::IpAddr;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;

use openssl::error::ErrorStack;
use openssl::nid::Nid;
use openssl::ssl::{Ssl, SslContext, SslFiletype, SslMethod, SslMode, SslVerifyMode, SslVersion};
use openssl::x509::store::X509Lookup;
use openssl::x509::verify::{X509CheckFlags, X509VerifyFlags};
use openssl::x509::{X509, X509Ref, X509VerifyResult};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tokio_openssl::SslStream;

use super::tls_files::{Identity, IdentityFiles, TlsFile};
use crate::socket::Socket;
use crate::sql::Fault;

/// How far a server's certificate is checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trust {
    Anyone,
    Authority,
    AuthorityAndName,
}

#[derive(Clone)]
pub(crate) struct TlsSettings {
    pub trust: Trust,
    /// Files or folders. Without any, the system's authorities are trusted.
    pub authorities: Vec<PathBuf>,
    /// Files or folders of revocation lists.
    pub revocations: Vec<PathBuf>,
    pub identity: Option<IdentityFiles>,
    pub key_password: String,
    pub min_version: SslVersion,
    pub max_version: Option<SslVersion>,
    pub sends_name: bool,
    /// In its wire format.
    pub alpn: Option<&'static [u8]>,
}

impl TlsSettings {
    pub fn new(trust: Trust) -> Self {
        Self {
            trust,
            authorities: Vec::new(),
            revocations: Vec::new(),
            identity: None,
            key_password: String::new(),
            min_version: SslVersion::TLS1_2,
            max_version: None,
            sends_name: true,
            alpn: None,
        }
    }

    fn read_files(&self) -> Result<Files, String> {
        let mut files = Files::default();
        if self.trust != Trust::Anyone {
            files.authorities = TlsFile::read_all(&self.authorities, "CERTIFICATE")?;
            files.revocations = TlsFile::read_all(&self.revocations, "X509 CRL")?;
        }
        if let Some(identity) = &self.identity {
            files.identity = identity.read()?;
        }
        Ok(files)
    }
}

#[derive(Default, PartialEq, Eq)]
struct Files {
    authorities: Vec<TlsFile>,
    revocations: Vec<TlsFile>,
    identity: Vec<TlsFile>,
}

/// Reads the files for each connection, so that renewed ones take effect, and parses them when they have changed.
pub(crate) struct Tls {
    pub settings: Arc<TlsSettings>,
    latest: Arc<Mutex<Option<Arc<TlsClient>>>>,
}

impl Tls {
    pub fn new(settings: TlsSettings) -> Self {
        Self { settings: Arc::new(settings), latest: Arc::default() }
    }

    pub async fn client(&self) -> Result<Arc<TlsClient>, Fault> {
        let settings = Arc::clone(&self.settings);
        let latest = Arc::clone(&self.latest);
        let load = move || {
            let files = settings.read_files()?;
            // Held while parsing, so that connections which open together parse once.
            let mut latest = latest.lock();
            if let Some(client) = latest.as_ref().filter(|client| client.files == files) {
                return Ok(Arc::clone(client));
            }
            Ok(Arc::clone(latest.insert(Arc::new(TlsClient::new(settings, files)?))))
        };
        spawn_blocking(load).await.unwrap_or_else(|error| Err(error.to_string())).map_err(Fault::Unreachable)
    }
}

pub(crate) struct TlsClient {
    settings: Arc<TlsSettings>,
    files: Files,
    pub authorities: Vec<X509>,
    pub identity: Option<Identity>,
    context: SslContext,
}

impl TlsClient {
    fn new(settings: Arc<TlsSettings>, files: Files) -> Result<Self, String> {
        let mut authorities = Vec::new();
        for file in &files.authorities {
            authorities.append(&mut file.certificates()?);
        }
        let identity = Identity::parse(&files.identity, &settings.key_password)?;
        let mut lists = Vec::new();
        for file in &files.revocations {
            lists.push(file.path.to_str().ok_or_else(|| file.problem("its path is not UTF-8"))?);
        }
        let context = context(&settings, &authorities, &lists, identity.as_ref())
            .map_err(|error| format!("the URL's TLS files cannot be used: {}", reason(&error)))?;
        Ok(Self { settings, files, authorities, identity, context })
    }

    pub fn trust(&self) -> Trust {
        self.settings.trust
    }

    pub async fn handshake(
        &self,
        name: &str,
        socket: Box<dyn Socket>,
    ) -> io::Result<SslStream<Box<dyn Socket>>> {
        let address = name.parse::<IpAddr>().ok();
        let checks_name = self.trust() == Trust::AuthorityAndName;
        let mut ssl = Ssl::new(&self.context)?;
        if address.is_none() && self.settings.sends_name {
            ssl.set_hostname(name)?;
        }
        if address.is_none() && checks_name {
            ssl.param_mut().set_hostflags(X509CheckFlags::NO_PARTIAL_WILDCARDS);
            ssl.param_mut().set_host(name)?;
        }
        let mut stream = SslStream::new(ssl, socket)?;
        if let Err(error) = Pin::new(&mut stream).connect().await {
            let verdict = stream.ssl().verify_result();
            return Err(io::Error::other(
                if self.trust() != Trust::Anyone && verdict != X509VerifyResult::OK {
                    format!("the server's certificate is refused: {verdict}")
                } else {
                    format!(
                        "the TLS handshake failed: {}",
                        error.ssl_error().map_or(error.to_string(), reason)
                    )
                },
            ));
        }
        if let Some(address) = address.filter(|_| checks_name)
            && !stream
                .ssl()
                .peer_certificate()
                .is_some_and(|certificate| names_address(&certificate, address))
        {
            return Err(io::Error::other(format!(
                "the server's certificate is refused: it is not for {name}"
            )));
        }
        Ok(stream)
    }
}

fn context(
    settings: &TlsSettings,
    authorities: &[X509],
    revocation_lists: &[&str],
    identity: Option<&Identity>,
) -> Result<SslContext, ErrorStack> {
    let mut builder = SslContext::builder(SslMethod::tls_client())?;
    // A write that has to wait is retried from whichever buffer the caller then has.
    builder.set_mode(SslMode::ACCEPT_MOVING_WRITE_BUFFER | SslMode::ENABLE_PARTIAL_WRITE);
    builder.set_min_proto_version(Some(settings.min_version))?;
    builder.set_max_proto_version(settings.max_version)?;
    if let Some(alpn) = settings.alpn {
        builder.set_alpn_protos(alpn)?;
    }
    if settings.trust != Trust::Anyone {
        builder.set_verify(SslVerifyMode::PEER);
        if settings.authorities.is_empty() {
            builder.set_default_verify_paths()?;
        }
    }
    let store = builder.cert_store_mut();
    for authority in authorities {
        store.add_cert(authority.clone())?;
    }
    for path in revocation_lists {
        store.add_lookup(X509Lookup::file())?.load_crl_file(path, SslFiletype::PEM)?;
        store.set_flags(X509VerifyFlags::CRL_CHECK | X509VerifyFlags::CRL_CHECK_ALL)?;
    }
    if let Some(identity) = identity {
        builder.set_certificate(&identity.certificate)?;
        builder.set_private_key(&identity.key)?;
        for intermediate in &identity.intermediates {
            builder.add_extra_chain_cert(intermediate.clone())?;
        }
    }
    Ok(builder.build())
}

/// By libpq's rule, which is wider than OpenSSL's. An address may also stand where a name belongs: among the
/// alternative names, and in the common name if none of those is an address.
fn names_address(certificate: &X509Ref, address: IpAddr) -> bool {
    let is_spelled = |text: &str| text.parse() == Ok(address);
    let octets = match address {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    };
    let mut has_address = false;
    for name in certificate.subject_alt_names().into_iter().flatten() {
        if name.ipaddress() == Some(&octets) || name.dnsname().is_some_and(is_spelled) {
            return true;
        }
        has_address |= name.ipaddress().is_some();
    }
    let common_name = certificate.subject_name().entries_by_nid(Nid::COMMONNAME).next();
    !has_address
        && common_name.is_some_and(|entry| str::from_utf8(entry.data().as_slice()).is_ok_and(is_spelled))
}

/// Without OpenSSL's codes and source lines.
fn reason(errors: &ErrorStack) -> String {
    errors.errors().first().and_then(|error| error.reason()).map_or_else(|| errors.to_string(), String::from)
}
