//! TLS and the Unix socket.

use std::fs;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use tidewall_testkit::{Certificates, Node, eventually, free_port};

use crate::rig::{MB, Talk, builder, start};

const TOO_MANY: &str = "-ERR max number of clients reached\r\n";

/// Sends a request, and says whether these are the next bytes to come.
fn answers(stream: &mut (impl Read + Write), request: &str, reply: &str) -> io::Result<bool> {
    stream.write_all(request.as_bytes())?;
    let mut given = vec![0; reply.len()];
    stream.read_exact(&mut given)?;
    Ok(given == reply.as_bytes())
}

fn is_served(stream: &mut (impl Read + Write)) -> bool {
    answers(stream, "PING\r\n", "+PONG\r\n").unwrap_or(false)
}

struct Secure {
    node: Node,
    port: u16,
    certificates: Certificates,
}

impl Secure {
    fn start(flags: &str) -> Self {
        let certificates = Certificates::generate();
        let port = free_port();
        let file = |name| certificates.authority().with_file_name(name).display().to_string();
        let node = builder()
            .flags(["--tls-port", &port.to_string(), "--tls-ca-cert-file", &file("authority.pem")])
            .flags(["--tls-cert-file", &file("server.pem"), "--tls-key-file", &file("server.key")])
            .flags(flags.split_whitespace());
        Self { node: node.start(), port, certificates }
    }

    fn connect(&self, identity: Option<&Certificates>) -> StreamOwned<ClientConnection, TcpStream> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(self.certificates.authority()).unwrap()).unwrap();
        #[expect(deprecated, reason = "it is the provider that the server is built with")]
        let config = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let config = match identity {
            None => config.with_no_client_auth(),
            Some(own) => {
                let chain = vec![CertificateDer::from_pem_file(own.client_certificate()).unwrap()];
                config
                    .with_client_auth_cert(chain, PrivateKeyDer::from_pem_file(own.client_key()).unwrap())
                    .unwrap()
            }
        };
        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        StreamOwned::new(
            ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap(),
            socket,
        )
    }
}

#[test]
fn client_certificates_are_checked_as_the_setting_says() {
    let stranger = Certificates::generate();
    for (setting, expected) in
        [("yes", [true, false, false]), ("optional", [true, true, false]), ("no", [true; 3])]
    {
        let server = Secure::start(&format!("--tls-auth-clients {setting}"));
        let identities = [Some(&server.certificates), None, Some(&stranger)];
        assert_eq!(
            identities.map(|identity| is_served(&mut server.connect(identity))),
            expected,
            "{setting}"
        );
    }
}

#[test]
fn tls_carries_long_replies_to_the_last_byte() {
    let server = Secure::start("--tls-auth-clients no");
    let mut stream = server.connect(None);
    let value = "v".repeat(MB);
    let set = format!("*3\r\n$3\r\nSET\r\n$1\r\nk\r\n${MB}\r\n{value}\r\n");
    assert!(answers(&mut stream, &set, "+OK\r\n").unwrap());
    assert!(
        answers(&mut stream, &"GET k\r\n".repeat(12), &format!("${MB}\r\n{value}\r\n").repeat(12)).unwrap()
    );
    assert!(answers(&mut stream, "QUIT\r\n", "+OK\r\n").unwrap());
    assert_eq!(stream.read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_client_that_does_not_speak_tls_holds_up_nobody() {
    let server = Secure::start("--tls-auth-clients no --tls-protocols TLSv1.2");
    let connect = || TcpStream::connect((Ipv4Addr::LOCALHOST, server.port)).unwrap();
    let _silent = connect();
    assert!(!is_served(&mut connect()));
    let mut stream = server.connect(None);
    assert!(is_served(&mut stream));
    assert_eq!(stream.conn.protocol_version(), Some(rustls::ProtocolVersion::TLSv1_2));
}

#[test]
fn maxclients_counts_every_kind_of_socket() {
    let server = Secure::start("--tls-auth-clients no --unixsocket socket");
    let unix = || UnixStream::connect(server.node.folder().join("socket")).unwrap();
    let mut admin = server.node.client();
    let mut secure = server.connect(None);
    let mut local = unix();
    assert!(is_served(&mut secure) && is_served(&mut local));
    admin.check("CONFIG SET maxclients 3 => +OK");
    assert!(answers(&mut server.connect(None), "PING\r\n", TOO_MANY).unwrap());
    assert!(answers(&mut unix(), "", TOO_MANY).unwrap());
}

#[test]
fn the_socket_has_its_permissions_and_lasts_as_long_as_the_server() {
    let node = start("--unixsocket socket --unixsocketperm 660");
    let path = node.folder().join("socket");
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o660);
    node.kill();
    node.start_again();
    let mut stream = UnixStream::connect(&path).unwrap();
    assert!(is_served(&mut stream));
    assert!(node.client().ask("CLIENT LIST").text().contains(" addr=socket:0 "));
    assert!(node.stop().success() && !path.exists());
}

/// A server with `--port 0`, which is killed when dropped.
struct Portless(Child);

impl Portless {
    fn spawn(folder: &Path, socket: &str) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tidewall"));
        command.args(["serve", "--port", "0", "--unixsocket", socket]).current_dir(folder);
        Self(command.stderr(Stdio::null()).spawn().unwrap())
    }

    fn exit_code(&mut self) -> Option<i32> {
        eventually("the server exits", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code()
    }
}

impl Drop for Portless {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
fn port_0_beside_a_socket_is_no_tcp_and_a_taken_path_is_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let _first = Portless::spawn(folder.path(), "socket");
    let connect = || UnixStream::connect(folder.path().join("socket"));
    eventually("the socket is there", || connect().is_ok());
    fs::write(folder.path().join("notes"), "kept").unwrap();
    assert_eq!(
        ["socket", "notes"].map(|path| Portless::spawn(folder.path(), path).exit_code()),
        [Some(1); 2]
    );
    assert_eq!(fs::read_to_string(folder.path().join("notes")).unwrap(), "kept");
    assert!(
        answers(&mut connect().unwrap(), "CONFIG GET port\r\n", "*2\r\n$4\r\nport\r\n$1\r\n0\r\n").unwrap()
    );
}
