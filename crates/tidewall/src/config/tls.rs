//! The server's side of TLS, from its PEM files.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{InconsistentKeys, RootCertStore, ServerConfig};
use tidewall_settings::{ClientCertificates, Settings};

/// A setting, and its problem with the remedy.
type Fault = (&'static str, String);

const CERTIFICATE: &str = "tls-cert-file";
const KEY: &str = "tls-key-file";
const AUTHORITIES: &str = "tls-ca-cert-file";

fn fault<E: Display>(setting: &'static str, remedy: &str) -> impl Fn(E) -> Fault {
    move |error| (setting, format!("{error}; {remedy}"))
}

fn read(setting: &'static str, path: Option<PathBuf>, remedy: &str) -> Result<Vec<u8>, Fault> {
    let path = path.ok_or("is missing, and tls-port needs it").map_err(fault(setting, remedy))?;
    std::fs::read(&path)
        .map_err(|error| (setting, format!("{} cannot be read: {error}; {remedy}", path.display())))
}

/// The parser's own errors are left out, as they can quote a line of a key.
fn certificates(
    setting: &'static str,
    pem: &[u8],
    remedy: &str,
) -> Result<Vec<CertificateDer<'static>>, Fault> {
    let found = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok();
    found.filter(|found| !found.is_empty()).ok_or("holds no certificate").map_err(fault(setting, remedy))
}

pub fn of(settings: &Settings) -> Result<ServerConfig, Fault> {
    let remedy = "name the server's certificate, as PEM";
    let chain = certificates(
        CERTIFICATE,
        &read(CERTIFICATE, settings.file(|settings| &settings.tls_cert_file), remedy)?,
        remedy,
    )?;
    let remedy = "name the certificate's private key, as PEM without a passphrase";
    let key =
        PrivateKeyDer::from_pem_slice(&read(KEY, settings.file(|settings| &settings.tls_key_file), remedy)?)
            .map_err(|_| (KEY, format!("holds no key that can be read; {remedy}")))?;

    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds without CMake")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let key = provider
        .key_provider
        .load_private_key(key)
        .map_err(fault(KEY, "use RSA of 2048 bits or more, P-256, P-384 or Ed25519"))?;
    let identity = CertifiedKey::new(chain, key);
    // Other errors mean only that rustls cannot parse the certificate, as with version 1. Clients may.
    if let Err(rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) = identity.keys_match() {
        return Err((KEY, format!("is not the key of {CERTIFICATE}; name the one that is")));
    }
    let versions =
        [&TLS12, &TLS13].into_iter().zip(settings.tls_protocols).filter(|&(_, is_allowed)| is_allowed);
    let builder = ServerConfig::builder_with_provider(Arc::clone(&provider))
        .with_protocol_versions(&versions.map(|(version, _)| version).collect::<Vec<_>>())
        .map_err(fault("tls-protocols", "remove it"))?;

    let verifier = match settings.tls_auth_clients {
        ClientCertificates::Ignored => WebPkiClientVerifier::no_client_auth(),
        wanted => {
            let remedy = "name the authority that signs clients' certificates, or set tls-auth-clients to no";
            let pem = read(AUTHORITIES, settings.file(|settings| &settings.tls_ca_cert_file), remedy)?;
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(certificates(AUTHORITIES, &pem, remedy)?);
            let verifier = WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider);
            let is_optional = wanted == ClientCertificates::Optional;
            let verifier = if is_optional { verifier.allow_unauthenticated() } else { verifier };
            verifier.build().map_err(fault(AUTHORITIES, remedy))?
        }
    };
    Ok(builder
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity))))
}
