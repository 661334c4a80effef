//! Opening the connection that streams the log, with the address, TLS and ways of logging in that queries have.

use std::io;
use std::sync::Arc;

use mysql_async::{Error, Opts, SslOpts};
use mysql_common::constants::{CapabilityFlags, UTF8MB4_GENERAL_CI};
use mysql_common::io::ParseBuf;
use mysql_common::packets::{AuthPlugin, AuthSwitchRequest, HandshakePacket, HandshakeResponse, SslRequest};
use mysql_common::proto::MySerialize;
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;

use super::connection::{Connection, END, OK, failure, unexpected};
use crate::mysql::MySql;
use crate::socket::Socket;
use crate::tls::{self, Trust};

const CAPABILITIES: CapabilityFlags = CapabilityFlags::CLIENT_PROTOCOL_41
    .union(CapabilityFlags::CLIENT_LONG_PASSWORD)
    .union(CapabilityFlags::CLIENT_SECURE_CONNECTION)
    .union(CapabilityFlags::CLIENT_PLUGIN_AUTH)
    .union(CapabilityFlags::CLIENT_TRANSACTIONS);
/// The largest that the protocol allows.
const MAX_PACKET_LEN: u32 = 1 << 30;
const NONCE_LEN: usize = 20;

/// The messages of `caching_sha2_password` after the first response.
const MORE_DATA: u8 = 1;
const REQUEST_PUBLIC_KEY: u8 = 2;
const FAST_AUTH_SUCCESS: u8 = 3;
const PERFORM_FULL_AUTH: u8 = 4;

pub(super) async fn connect(server: &MySql) -> Result<Connection, Error> {
    let options = &server.target.preferred;
    let mut connection = Connection::new(open_socket(options).await?);
    let greeting = connection.receive().await?;
    let greeting: HandshakePacket = ParseBuf(&greeting).parse(())?;
    let mut capabilities = CAPABILITIES & greeting.capabilities();

    let offers_tls = greeting.capabilities().contains(CapabilityFlags::CLIENT_SSL);
    let tls = options.ssl_opts().filter(|_| options.socket().is_none());
    if tls.is_some() && !offers_tls && server.target.without_tls.is_none() {
        return Err(failure("the server offers no TLS"));
    }
    let tls = tls.filter(|_| offers_tls);
    if let Some(tls) = tls {
        capabilities |= CapabilityFlags::CLIENT_SSL;
        connection
            .send(&bytes_of(&SslRequest::new(capabilities, MAX_PACKET_LEN, UTF8MB4_GENERAL_CI as u8)))
            .await?;
        connection = start_tls(connection, tls, options.ip_or_hostname()).await?;
    }

    let mut nonce = greeting.nonce();
    nonce.resize(NONCE_LEN, 0);
    // If the account uses another plugin, the server sends an auth switch request.
    let plugin = match greeting.auth_plugin() {
        Some(AuthPlugin::CachingSha2Password) => AuthPlugin::CachingSha2Password,
        _ => AuthPlugin::MysqlNativePassword,
    };
    let auth_response = plugin.gen_data(options.pass(), &nonce);
    let version = greeting.maria_db_server_version_parsed().or(greeting.server_version_parsed());
    let response = bytes_of(&HandshakeResponse::new(
        auth_response.as_deref(),
        version.unwrap_or_default(),
        options.user().map(str::as_bytes),
        options.db_name().map(str::as_bytes),
        Some(plugin),
        capabilities,
        None,
        MAX_PACKET_LEN,
    ));
    connection.send(&response).await?;
    let is_secure_transport = tls.is_some() || options.socket().is_some();
    finish_login(&mut connection, options, nonce, is_secure_transport).await?;
    Ok(connection)
}

async fn open_socket(options: &Opts) -> io::Result<Box<dyn Socket>> {
    if let Some(path) = options.socket() {
        return Ok(Box::new(UnixStream::connect(path).await?));
    }
    let socket = TcpStream::connect((without_brackets(options.ip_or_hostname()), options.tcp_port())).await?;
    socket.set_nodelay(true)?;
    Ok(Box::new(socket))
}

/// Without the brackets of an IPv6 address.
fn without_brackets(host: &str) -> &str {
    host.trim_matches(['[', ']'])
}

async fn start_tls(connection: Connection, options: &SslOpts, host: &str) -> io::Result<Connection> {
    let trust = match (options.accept_invalid_certs(), options.skip_domain_validation()) {
        (true, _) => Trust::Anyone,
        (false, true) => Trust::Authority,
        (false, false) => Trust::AuthorityAndName,
    };
    let mut roots = RootCertStore::empty();
    if !options.disable_built_in_roots() {
        roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned());
    }
    for file in options.root_certs() {
        roots.add_parsable_certificates(certificates(&file.read().await?)?);
    }
    let builder = tls::client_builder(trust, roots).map_err(io::Error::other)?;
    let config = match options.client_identity() {
        None => builder.with_no_client_auth(),
        Some(identity) => {
            let chain = certificates(&identity.cert_chain().read().await?)?;
            let key = PrivateKeyDer::from_pem_slice(&identity.priv_key().read().await?);
            builder.with_client_auth_cert(chain, key.map_err(io::Error::other)?).map_err(io::Error::other)?
        }
    };
    let name = options.tls_hostname_override().unwrap_or(without_brackets(host));
    let name = ServerName::try_from(name.to_owned()).map_err(io::Error::other)?;
    connection.into_tls(TlsConnector::from(Arc::new(config)), name).await
}

fn certificates(pem: &[u8]) -> io::Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>().map_err(io::Error::other)
}

async fn finish_login(
    connection: &mut Connection,
    options: &Opts,
    mut nonce: Vec<u8>,
    is_secure_transport: bool,
) -> Result<(), Error> {
    loop {
        let packet = connection.receive().await?;
        match packet[..] {
            [OK, ..] => return Ok(()),
            [MORE_DATA, FAST_AUTH_SUCCESS] => {}
            [MORE_DATA, PERFORM_FULL_AUTH] if is_secure_transport => {
                connection.send(&terminated_password(options)).await?
            }
            [MORE_DATA, PERFORM_FULL_AUTH] => {
                connection.send(&[REQUEST_PUBLIC_KEY]).await?;
                let key = connection.receive().await?;
                let mut masked = terminated_password(options);
                for (byte, mask) in masked.iter_mut().zip(nonce.iter().cycle()) {
                    *byte ^= mask;
                }
                connection.send(&mysql_common::crypto::encrypt(&masked, &key[1..])).await?;
            }
            [END, ..] => {
                let request: AuthSwitchRequest = ParseBuf(&packet).parse(())?;
                nonce = request.plugin_data().to_vec();
                let answer = auth_response_for(&request.auth_plugin(), options, &nonce)?;
                connection.send(&answer).await?;
            }
            _ => return Err(unexpected()),
        }
    }
}

fn auth_response_for(plugin: &AuthPlugin, options: &Opts, nonce: &[u8]) -> Result<Vec<u8>, Error> {
    match plugin {
        AuthPlugin::MysqlNativePassword | AuthPlugin::CachingSha2Password => {
            Ok(plugin.gen_data(options.pass(), nonce).as_deref().unwrap_or_default().to_vec())
        }
        AuthPlugin::MysqlClearPassword if options.enable_cleartext_plugin() => {
            Ok(terminated_password(options))
        }
        _ => Err(failure(&format!(
            "the account logs in by {}, which is not offered",
            plugin.as_bytes().escape_ascii()
        ))),
    }
}

fn terminated_password(options: &Opts) -> Vec<u8> {
    [options.pass().unwrap_or_default().as_bytes(), &[0]].concat()
}

fn bytes_of(packet: &impl MySerialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    packet.serialize(&mut bytes);
    bytes
}

#[cfg(test)]
mod tests {
    use tidewall_testkit::{Certificates, MariaDb};

    use super::*;
    use crate::OriginOptions;

    /// MySQL asks for the whole password when it has none cached. MariaDB has no such step.
    #[tokio::test]
    async fn a_password_is_proven_with_and_without_tls() {
        let certificates = Certificates::generate();
        let database = MariaDb::start_with(&[], Some(&certificates));
        database.sql("CREATE USER app@localhost IDENTIFIED BY 'hunter2'");
        for (password, mode) in [("hunter2", "DISABLED"), ("hunter2", "REQUIRED"), ("wrong", "DISABLED")] {
            database.sql("FLUSH PRIVILEGES");
            let url = format!("mysql://app:{password}@localhost:{}?ssl-mode={mode}", database.port());
            let refusal = connect(&MySql::new(&OriginOptions::new(url)).unwrap()).await.err();
            let is_denied = refusal.as_ref().map(|error| error.to_string().contains("Access denied"));
            assert_eq!(is_denied, (password == "wrong").then_some(true), "{mode}: {refusal:?}");
        }
    }
}
