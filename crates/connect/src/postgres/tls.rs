//! The TLS configuration that a URL's options ask for.

use std::path::{Path, PathBuf};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

pub(super) use crate::tls::Trust;

pub(super) struct Tls {
    pub trust: Trust,
    /// The CA file. Without one, the system's root certificates are used.
    pub authority: Option<PathBuf>,
    /// The client's certificate and key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl Tls {
    pub fn load(&self) -> Result<ClientConfig, String> {
        let mut roots = RootCertStore::empty();
        if self.trust != Trust::Anyone {
            roots.add_parsable_certificates(match &self.authority {
                Some(path) => certificates(path)?,
                None => rustls_native_certs::load_native_certs().certs,
            });
        }
        let builder = crate::tls::client_builder(self.trust, roots).map_err(|error| error.to_string())?;
        let mut config = match &self.identity {
            Some((certificate, path)) => {
                let key = PrivateKeyDer::from_pem_file(path).map_err(|error| unreadable(path, error))?;
                builder
                    .with_client_auth_cert(certificates(certificate)?, key)
                    .map_err(|e| unreadable(path, e))?
            }
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(config)
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(certificates) if certificates.is_empty() => Err(unreadable(path, "it holds no PEM certificate")),
        outcome => outcome.map_err(|error| unreadable(path, error)),
    }
}

fn unreadable(path: &Path, cause: impl ToString) -> String {
    format!("{}: {}", path.display(), cause.to_string())
}
