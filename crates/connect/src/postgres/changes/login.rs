//! Opens a replication connection, with the same TLS options and passwords as a query connection.

use std::io;
use std::sync::Arc;

use bytes::BytesMut;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{self, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256};
use postgres_protocol::message::backend::Message;
use postgres_protocol::message::frontend;
use rustls::pki_types::ServerName;
use sha2::{Digest, Sha256, Sha384, Sha512};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, SslMode, SslNegotiation};
use tokio_postgres::fallible_iterator::FallibleIterator;
use tokio_rustls::TlsConnector;
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc5912;

use super::connection::{Connection, ConnectionError};
use crate::postgres::tls::Tls;
use crate::postgres::url::{Endpoint, Target};

/// What ties a SCRAM exchange to the server's certificate.
type CertificateHash = Option<Vec<u8>>;

pub(super) async fn log_in(
    target: &Target,
    endpoint: &Endpoint,
    default_user: &str,
) -> Result<Connection, ConnectionError> {
    let config = &target.config_for(endpoint);
    let user = config.get_user().unwrap_or(default_user);
    let (mut connection, certificate) = connect(config, endpoint, &target.tls).await?;
    let parameters = [
        ("replication", Some("database")),
        ("client_encoding", Some("UTF8")),
        ("user", Some(user)),
        ("database", config.get_dbname()),
        ("options", config.get_options()),
        ("application_name", config.get_application_name()),
    ];
    let parameters = parameters.into_iter().filter_map(|(name, value)| Some((name, value?)));
    connection.send(|output| frontend::startup_message(parameters, output)).await?;
    authenticate(&mut connection, config, user, certificate).await?;
    connection.until_ready().await?;
    Ok(connection)
}

async fn connect(
    config: &Config,
    endpoint: &Endpoint,
    tls: &Tls,
) -> Result<(Connection, CertificateHash), ConnectionError> {
    let (name, mut socket) = match endpoint {
        Endpoint::Tcp { name, address } => (name, TcpStream::connect(address).await?),
        Endpoint::Unix { folder, port } => {
            let socket = UnixStream::connect(folder.join(format!(".s.PGSQL.{port}"))).await?;
            return Ok((Connection::new(Box::new(socket)), None));
        }
    };
    socket.set_nodelay(true)?;
    if !agrees_to_tls(&mut socket, config).await? {
        return Ok((Connection::new(Box::new(socket)), None));
    }
    let connector = TlsConnector::from(Arc::new(tls.load().map_err(io::Error::other)?));
    let name = ServerName::try_from(name.clone()).map_err(io::Error::other)?;
    let socket = connector.connect(name, socket).await?;
    let certificate = socket.get_ref().1.peer_certificates().and_then(|chain| hash(chain.first()?));
    Ok((Connection::new(Box::new(socket)), certificate))
}

/// RFC 5929's `tls-server-end-point`: the hash that signed the certificate, but no weaker than SHA-256.
fn hash(certificate: &[u8]) -> CertificateHash {
    Some(match Certificate::from_der(certificate).ok()?.signature_algorithm.oid {
        rfc5912::SHA_1_WITH_RSA_ENCRYPTION
        | rfc5912::SHA_256_WITH_RSA_ENCRYPTION
        | rfc5912::ECDSA_WITH_SHA_256 => Sha256::digest(certificate).to_vec(),
        rfc5912::SHA_384_WITH_RSA_ENCRYPTION | rfc5912::ECDSA_WITH_SHA_384 => {
            Sha384::digest(certificate).to_vec()
        }
        rfc5912::SHA_512_WITH_RSA_ENCRYPTION => Sha512::digest(certificate).to_vec(),
        _ => return None,
    })
}

async fn agrees_to_tls(socket: &mut TcpStream, config: &Config) -> Result<bool, ConnectionError> {
    if config.get_ssl_mode() == SslMode::Disable {
        return Ok(false);
    }
    if config.get_ssl_negotiation() == SslNegotiation::Direct {
        return Ok(true);
    }
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    socket.write_all(&request).await?;
    match socket.read_u8().await? {
        b'S' => Ok(true),
        _ if config.get_ssl_mode() == SslMode::Prefer => Ok(false),
        _ => Err(ConnectionError::other("the server does not offer TLS")),
    }
}

async fn authenticate(
    connection: &mut Connection,
    config: &Config,
    user: &str,
    certificate: CertificateHash,
) -> Result<(), ConnectionError> {
    let password = || config.get_password().ok_or_else(|| ConnectionError::other("the URL has no password"));
    let certificate = certificate.filter(|_| config.get_channel_binding() != ChannelBinding::Disable);
    let request = connection.receive_message().await?;
    let offers_binding = match &request {
        Message::AuthenticationSasl(body) => body.mechanisms().any(|name| Ok(name == SCRAM_SHA_256_PLUS))?,
        _ => false,
    };
    if config.get_channel_binding() == ChannelBinding::Require && !(offers_binding && certificate.is_some()) {
        return Err(ConnectionError::other("the server does not offer channel binding"));
    }
    match request {
        Message::AuthenticationOk => return Ok(()),
        Message::AuthenticationCleartextPassword => {
            let password = password()?;
            connection.send(|output| frontend::password_message(password, output)).await?;
        }
        Message::AuthenticationMd5Password(body) => {
            let hash = md5_hash(user.as_bytes(), password()?, body.salt());
            connection.send(|output| frontend::password_message(hash.as_bytes(), output)).await?;
        }
        Message::AuthenticationSasl(_) => {
            let (mechanism, binding) = match certificate {
                Some(hash) if offers_binding => {
                    (SCRAM_SHA_256_PLUS, sasl::ChannelBinding::tls_server_end_point(hash))
                }
                Some(_) => (SCRAM_SHA_256, sasl::ChannelBinding::unrequested()),
                None => (SCRAM_SHA_256, sasl::ChannelBinding::unsupported()),
            };
            exchange(connection, mechanism, ScramSha256::new(password()?, binding)).await?;
        }
        _ => return Err(ConnectionError::other("the server's authentication method is not supported")),
    }
    match connection.receive_message().await? {
        Message::AuthenticationOk => Ok(()),
        _ => Err(ConnectionError::unexpected()),
    }
}

async fn exchange(
    connection: &mut Connection,
    mechanism: &str,
    mut scram: ScramSha256,
) -> Result<(), ConnectionError> {
    connection.send(|output| frontend::sasl_initial_response(mechanism, scram.message(), output)).await?;
    let Message::AuthenticationSaslContinue(challenge) = connection.receive_message().await? else {
        return Err(ConnectionError::unexpected());
    };
    scram.update(challenge.data())?;
    connection.send(|output| frontend::sasl_response(scram.message(), output)).await?;
    let Message::AuthenticationSaslFinal(proof) = connection.receive_message().await? else {
        return Err(ConnectionError::unexpected());
    };
    Ok(scram.finish(proof.data())?)
}
