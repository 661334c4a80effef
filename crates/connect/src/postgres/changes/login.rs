//! Opens a replication connection, by the route that another connection has taken.

use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{self, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256};
use postgres_protocol::message::backend::Message;
use postgres_protocol::message::frontend;
use tokio_postgres::Config;
use tokio_postgres::config::ChannelBinding;
use tokio_postgres::fallible_iterator::FallibleIterator;

use super::connection::{Connection, ConnectionError};
use crate::postgres::socket::{CertificateHash, Route};
use crate::sql::Fault;

pub(super) async fn log_in(route: &Route, default_user: &str) -> Result<Connection, ConnectionError> {
    let config = &route.config;
    let user = config.get_user().unwrap_or(default_user);
    let stream =
        route.open().await.map_err(|error| ConnectionError::other(&Fault::from(error).to_string()))?;
    let mut connection = Connection::new(stream.socket);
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
    authenticate(&mut connection, config, user, stream.certificate_hash).await?;
    connection.until_ready().await?;
    Ok(connection)
}

async fn authenticate(
    connection: &mut Connection,
    config: &Config,
    user: &str,
    certificate: CertificateHash,
) -> Result<(), ConnectionError> {
    let password =
        || config.get_password().ok_or_else(|| ConnectionError::other("the origin has no password"));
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
