//! Certificates and keys in files, as PEM, DER or PKCS #12.

use std::fs;
use std::path::{Path, PathBuf};

use openssl::pkcs12::Pkcs12;
use openssl::pkey::{PKey, Private};
use openssl::x509::X509;

const PEM_MARK: &[u8] = b"-----BEGIN ";
const WRONG_KEY: &str = "it holds no private key, or the password for it is missing or wrong";

#[derive(Clone)]
pub(crate) enum IdentityFiles {
    Apart { certificate: PathBuf, key: PathBuf },
    Pkcs12(PathBuf),
}

/// A client's certificate.
pub(crate) struct Identity {
    pub certificate: X509,
    pub intermediates: Vec<X509>,
    pub key: PKey<Private>,
}

#[derive(PartialEq, Eq)]
pub(super) struct TlsFile {
    pub path: PathBuf,
    bytes: Vec<u8>,
}

impl IdentityFiles {
    /// The file with the key comes last.
    pub(super) fn read(&self) -> Result<Vec<TlsFile>, String> {
        match self {
            Self::Apart { certificate, key } => Ok(vec![TlsFile::read(certificate)?, TlsFile::read(key)?]),
            Self::Pkcs12(path) => Ok(vec![TlsFile::read(path)?]),
        }
    }
}

impl Identity {
    /// From what [`IdentityFiles::read`] gave, or from no file.
    pub(super) fn parse(files: &[TlsFile], password: &str) -> Result<Option<Self>, String> {
        let (identity, key_file) = match files {
            [] => return Ok(None),
            [archive] => (archive.identity(password)?, archive),
            [certificate, .., key] => {
                let mut intermediates = certificate.certificates()?;
                let certificate = intermediates.remove(0);
                (Self { certificate, intermediates, key: key.key(password)? }, key)
            }
        };
        if !identity.certificate.public_key().is_ok_and(|public| public.public_eq(&identity.key)) {
            return Err(key_file.problem("it is not the key of the client's certificate"));
        }
        Ok(Some(identity))
    }
}

impl TlsFile {
    fn read(path: &Path) -> Result<Self, String> {
        let bytes = fs::read(path).map_err(|error| format!("{}: {error}", path.display()))?;
        Ok(Self { path: path.into(), bytes })
    }

    /// A folder stands for those of its files that hold PEM with this label.
    pub fn read_all(paths: &[PathBuf], label: &str) -> Result<Vec<Self>, String> {
        let mark = [PEM_MARK, label.as_bytes(), b"-"].concat();
        let mut files = Vec::new();
        for path in paths {
            let Ok(entries) = fs::read_dir(path) else {
                files.push(Self::read(path)?);
                continue;
            };
            let readable = entries.flatten().filter_map(|entry| Self::read(&entry.path()).ok());
            let mut found: Vec<_> = readable.filter(|file| file.holds(&mark)).collect();
            if found.is_empty() {
                return Err(format!("{}: none of its files holds a {label}", path.display()));
            }
            found.sort_by(|first, second| first.path.cmp(&second.path));
            files.append(&mut found);
        }
        Ok(files)
    }

    /// At least one.
    pub fn certificates(&self) -> Result<Vec<X509>, String> {
        let parsed = if self.holds(PEM_MARK) {
            X509::stack_from_pem(&self.bytes)
        } else {
            X509::from_der(&self.bytes).map(|certificate| vec![certificate])
        };
        parsed.ok().filter(|all| !all.is_empty()).ok_or_else(|| self.problem("it holds no certificate"))
    }

    pub fn problem(&self, problem: &str) -> String {
        format!("{}: {problem}", self.path.display())
    }

    /// A password is always passed, since OpenSSL would otherwise ask for one on the terminal.
    fn key(&self, password: &str) -> Result<PKey<Private>, String> {
        let parsed = if self.holds(PEM_MARK) {
            PKey::private_key_from_pem_passphrase(&self.bytes, password.as_bytes())
        } else if password.is_empty() {
            PKey::private_key_from_der(&self.bytes)
        } else {
            PKey::private_key_from_pkcs8_passphrase(&self.bytes, password.as_bytes())
        };
        parsed.map_err(|_| self.problem(WRONG_KEY))
    }

    fn identity(&self, password: &str) -> Result<Identity, String> {
        let archive = Pkcs12::from_der(&self.bytes).map_err(|_| self.problem("it is not a PKCS #12 file"))?;
        let parsed = archive.parse2(password).map_err(|_| self.problem(WRONG_KEY))?;
        Ok(Identity {
            certificate: parsed.cert.ok_or_else(|| self.problem("it holds no certificate"))?,
            intermediates: parsed.ca.into_iter().flatten().collect(),
            key: parsed.pkey.ok_or_else(|| self.problem(WRONG_KEY))?,
        })
    }

    fn holds(&self, text: &[u8]) -> bool {
        self.bytes.windows(text.len()).any(|window| window == text)
    }
}
