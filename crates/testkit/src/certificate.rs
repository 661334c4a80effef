//! A throwaway certificate authority.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use crate::process::{Process, program, run};

/// An authority, a server certificate for `localhost` (but not 127.0.0.1), and a client's for the user `app`.
pub struct Certificates {
    folder: TempDir,
}

impl Certificates {
    pub fn generate() -> Self {
        let folder = tempfile::tempdir().expect("a temporary folder");
        let write =
            |name: String, pem: String| fs::write(folder.path().join(name), pem).expect("it is written");
        let new_key = || KeyPair::generate().expect("a key");
        let named = |name: &str| {
            let mut params = CertificateParams::new([name.to_owned()]).expect("a valid name");
            params.distinguished_name.push(DnType::CommonName, name);
            params
        };

        let mut authority = named("authority.test");
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(authority, new_key()).expect("an authority");
        write("authority.pem".into(), authority.pem());
        for (role, name) in [("server", "localhost"), ("client", "app")] {
            let key = new_key();
            write(
                format!("{role}.pem"),
                named(name).signed_by(&key, &authority).expect("a certificate").pem(),
            );
            write(format!("{role}.key"), key.serialize_pem());
        }
        Self { folder }
    }

    /// Runs `openssl` with each line as its arguments. They must make `server.pem` and `server.key`. Unless they make
    /// `authority.pem`, the server's certificate is its own authority.
    pub fn by_recipe(lines: &[&str]) -> Self {
        let certificates = Self { folder: tempfile::tempdir().expect("a temporary folder") };
        for line in lines {
            certificates.openssl(line);
        }
        if !certificates.authority().exists() {
            fs::copy(certificates.file("server.pem"), certificates.authority()).expect("it was made");
        }
        certificates
    }

    /// Runs `openssl` in the folder of these files.
    pub fn openssl(&self, arguments: &str) {
        let mut command = Command::new(program("openssl", "openssl"));
        run(command.args(arguments.split_whitespace()).current_dir(&self.folder), "")
            .expect("openssl succeeds");
    }

    pub fn authority(&self) -> PathBuf {
        self.file("authority.pem")
    }

    pub fn client_certificate(&self) -> PathBuf {
        self.file("client.pem")
    }

    pub fn client_key(&self) -> PathBuf {
        self.file("client.key")
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Gives a server its own copies of the authority, its certificate and its key.
    pub(crate) fn install(&self, process: &Process) -> [String; 3] {
        ["authority.pem", "server.pem", "server.key"]
            .map(|name| process.write(name, fs::read(self.file(name)).expect("it was generated")))
    }
}
