//! Opening the connection that streams the log. It goes where another connection has gone, in the same way.

use mysql_async::{Error, Opts};
use mysql_common::constants::{CapabilityFlags, UTF8MB4_GENERAL_CI};
use mysql_common::io::ParseBuf;
use mysql_common::packets::{AuthPlugin, HandshakePacket, HandshakeResponse, SslRequest};
use mysql_common::proto::MySerialize;
use openssl::error::ErrorStack;
use openssl::rsa::{Padding, Rsa};

use super::connection::{Connection, END, OK, failure, unexpected};
use crate::mysql::MySql;
use crate::mysql::dial::endpoint_of;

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

/// `options` are those of a connection that has just logged in.
pub(super) async fn connect(server: &MySql, options: &Opts) -> Result<Connection, Error> {
    let mut connection = Connection::new(endpoint_of(options).open(|_| Ok(())).await?);
    let greeting = connection.receive().await?;
    let greeting: HandshakePacket = ParseBuf(&greeting).parse(())?;
    let mut capabilities = CAPABILITIES & greeting.capabilities();

    if options.ssl_opts().is_some() {
        if !greeting.capabilities().contains(CapabilityFlags::CLIENT_SSL) {
            return Err(failure("the server does not offer TLS"));
        }
        let tls = server.0.target.tls.client().await.map_err(|fault| failure(&fault.to_string()))?;
        capabilities |= CapabilityFlags::CLIENT_SSL;
        connection
            .send(&bytes_of(&SslRequest::new(capabilities, MAX_PACKET_LEN, UTF8MB4_GENERAL_CI as u8)))
            .await?;
        connection = connection.into_tls(&tls, options.ip_or_hostname()).await?;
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
    finish_login(&mut connection, options, nonce).await?;
    Ok(connection)
}

async fn finish_login(connection: &mut Connection, options: &Opts, mut nonce: Vec<u8>) -> Result<(), Error> {
    let is_secure_transport = options.ssl_opts().is_some() || options.socket().is_some();
    loop {
        let packet = connection.receive().await?;
        match &packet[..] {
            [OK, ..] => return Ok(()),
            [MORE_DATA, FAST_AUTH_SUCCESS] => {}
            [MORE_DATA, PERFORM_FULL_AUTH] if is_secure_transport => {
                connection.send(&terminated_password(options)).await?
            }
            [MORE_DATA, PERFORM_FULL_AUTH] => {
                connection.send(&[REQUEST_PUBLIC_KEY]).await?;
                let key = connection.receive().await?;
                let encrypted = encrypt_password(options, &nonce, &key[1..])
                    .map_err(|_| failure("the password cannot be encrypted with the server's key"))?;
                connection.send(&encrypted).await?;
            }
            [END, request @ ..] => {
                let name_len = request.iter().position(|&byte| byte == 0).ok_or_else(unexpected)?;
                let plugin = AuthPlugin::from_bytes(&request[..name_len]).into_owned();
                nonce = request[name_len + 1..].to_vec();
                // These two end their challenge with a zero. That of the others may end in any byte.
                if matches!(plugin, AuthPlugin::MysqlNativePassword | AuthPlugin::CachingSha2Password) {
                    nonce.truncate(NONCE_LEN);
                }
                answer_switch(connection, plugin, options, &nonce).await?;
            }
            _ => return Err(unexpected()),
        }
    }
}

async fn answer_switch(
    connection: &mut Connection,
    mut plugin: AuthPlugin<'static>,
    options: &Opts,
    nonce: &[u8],
) -> Result<(), Error> {
    match plugin {
        AuthPlugin::MysqlNativePassword | AuthPlugin::CachingSha2Password | AuthPlugin::Ed25519 => {}
        AuthPlugin::MysqlClearPassword if options.enable_cleartext_plugin() => {
            return Ok(connection.send(&terminated_password(options)).await?);
        }
        // An empty packet asks for the account's salt.
        AuthPlugin::MariadbParsec { .. } => {
            connection.send(&[]).await?;
            let salt = connection.receive().await?;
            plugin.read_add_data(salt.strip_prefix(&[MORE_DATA]).unwrap_or(&salt)).ok_or_else(unexpected)?;
        }
        _ => {
            let name = plugin.as_bytes().escape_ascii();
            return Err(failure(&format!("the account logs in by {name}, which Tidewall does not offer")));
        }
    }
    let answer = plugin.gen_data(options.pass(), nonce);
    Ok(connection.send(answer.as_deref().unwrap_or_default()).await?)
}

fn encrypt_password(options: &Opts, nonce: &[u8], key: &[u8]) -> Result<Vec<u8>, ErrorStack> {
    let mut masked = terminated_password(options);
    for (byte, mask) in masked.iter_mut().zip(nonce.iter().cycle()) {
        *byte ^= mask;
    }
    let key = Rsa::public_key_from_pem(key)?;
    let mut encrypted = vec![0; key.size() as usize];
    key.public_encrypt(&masked, &mut encrypted, Padding::PKCS1_OAEP)?;
    Ok(encrypted)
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
    use mysql_async::OptsBuilder;
    use tidewall_testkit::{Certificates, MariaDb};

    use super::*;
    use crate::OriginOptions;
    use crate::remote::RemoteDriver;

    /// MySQL asks for the whole password when it has none cached. MariaDB has no such step.
    #[tokio::test]
    async fn a_password_is_proven_with_and_without_tls() {
        let certificates = Certificates::generate();
        let database = MariaDb::start_with(&[], Some(&certificates));
        database.sql("CREATE USER app@localhost IDENTIFIED BY 'hunter2'");
        for (password, mode) in [("hunter2", "DISABLED"), ("hunter2", "REQUIRED"), ("wrong", "DISABLED")] {
            let url = format!("mysql://app:hunter2@localhost:{}?ssl-mode={mode}", database.port());
            let server = MySql::new(&OriginOptions::new(url)).unwrap();
            let options = server.open_connection().await.unwrap().opts().clone();
            database.sql("FLUSH PRIVILEGES");
            let refusal =
                connect(&server, &OptsBuilder::from_opts(options).pass(Some(password)).into()).await.err();
            let is_denied = refusal.as_ref().map(|error| error.to_string().contains("Access denied"));
            assert_eq!(is_denied, (password == "wrong").then_some(true), "{mode}: {refusal:?}");
        }
    }
}
