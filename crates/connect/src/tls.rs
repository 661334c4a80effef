//! The cryptography behind TLS to HTTP origins and to Redis. Databases are reached through OpenSSL.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

/// The process's provider, which drivers take too. It is ring unless the application chose another.
pub(crate) fn provider() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds without CMake")]
    let _already_chosen = rustls::crypto::ring::default_provider().install_default();
    Arc::clone(CryptoProvider::get_default().expect("one was just installed"))
}
