//! The TLS that a URL asks for.

use std::path::{Path, PathBuf};

use openssl::ssl::SslVersion;
use tokio_postgres::config::SslNegotiation;

use crate::DefinitionError;
use crate::remote::{IdentityFiles, TlsSettings, Trust, UrlOptions, refuse};
use crate::scheme::Style;

/// Which transports are tried. How far the certificate is checked is in the settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::postgres) enum TlsMode {
    Disable,
    Allow,
    Prefer,
    Require,
}

/// Each with the least that it checks.
const MODES: &[(&str, (TlsMode, Trust))] = &[
    ("disable", (TlsMode::Disable, Trust::Anyone)),
    ("allow", (TlsMode::Allow, Trust::Anyone)),
    ("prefer", (TlsMode::Prefer, Trust::Anyone)),
    ("require", (TlsMode::Require, Trust::Anyone)),
    ("noverify", (TlsMode::Require, Trust::Anyone)),
    ("verifyca", (TlsMode::Require, Trust::Authority)),
    ("verifyfull", (TlsMode::Require, Trust::AuthorityAndName)),
];
const VERSIONS: &[(&str, SslVersion)] = &[
    ("tlsv1", SslVersion::TLS1),
    ("tlsv1.1", SslVersion::TLS1_1),
    ("tlsv1.2", SslVersion::TLS1_2),
    ("tlsv1.3", SslVersion::TLS1_3),
];

/// Turns other clients' options into `sslmode`, before the environment fills that in.
pub(super) fn translate(options: &mut UrlOptions, style: Style) -> Result<(), DefinitionError> {
    let factories = [
        ("org.postgresql.ssl.nonvalidatingfactory", "require"),
        ("org.postgresql.ssl.defaultjavasslfactory", "verify-full"),
        ("org.postgresql.ssl.libpqfactory", "verify-full"),
    ];
    let by_factory =
        options.take_choice(&["sslfactory"], &factories, "use sslmode and sslrootcert in its place")?;
    let when_true = if style == Style::Jdbc { by_factory.unwrap_or("verify-full") } else { "require" };
    let mode = match options.take(&["ssl"]).map(|value| value.to_ascii_lowercase()).as_deref() {
        Some("true" | "1") => when_true.into(),
        None | Some("false" | "0") => String::new(),
        Some(mode) => mode.into(),
    };
    options.set_default("sslmode", mode);
    if options.take_bool(&["requiressl"])? == Some(true) {
        options.set_default("sslmode", "require".into());
    }
    Ok(())
}

pub(super) fn take(
    options: &mut UrlOptions,
    base_dir: &Path,
    home: Option<&Path>,
) -> Result<(TlsMode, SslNegotiation, TlsSettings), DefinitionError> {
    let files = Folders { base_dir, home };
    let mut settings = TlsSettings::new(Trust::Anyone);
    let authority = options.take(&["sslrootcert"]);
    let is_system = authority.as_deref() == Some("system");
    settings.authorities.extend(authority.filter(|_| !is_system).map(|path| base_dir.join(path)));
    take_identity(options, &files, &mut settings)?;

    let remedy = "use disable, allow, prefer, require, verify-ca or verify-full";
    let usual = if is_system {
        (TlsMode::Require, Trust::AuthorityAndName)
    } else {
        (TlsMode::Prefer, Trust::Anyone)
    };
    let (mut mode, mut trust) = options.take_choice(&["sslmode"], MODES, remedy)?.unwrap_or(usual);
    let accepts = [("strict", true), ("acceptinvalidcerts", false)];
    let is_strict = options.take_choice(&["sslaccept"], &accepts, "use strict or accept_invalid_certs")?;
    if is_strict == Some(true) && mode != TlsMode::Disable {
        mode = TlsMode::Require;
        trust = Trust::AuthorityAndName;
    }
    if mode == TlsMode::Require && !is_system && settings.authorities.is_empty() {
        settings.authorities.extend(files.usual("root.crt"));
    }
    let has_authority = !settings.authorities.is_empty();
    settings.trust = match trust {
        _ if mode == TlsMode::Disable => Trust::Anyone,
        Trust::AuthorityAndName => trust,
        Trust::Anyone if !is_system && (!has_authority || is_strict == Some(false)) => Trust::Anyone,
        _ if has_authority => Trust::Authority,
        _ => {
            let problem = "the system's authorities vouch for anybody's server unless its name is checked";
            return Err(refuse(problem, "use sslmode=verify-full, or give sslrootcert a file"));
        }
    };
    for name in ["sslcrl", "sslcrldir"] {
        settings.revocations.extend(options.take(&[name]).map(|path| base_dir.join(path)));
    }
    if settings.revocations.is_empty() && has_authority {
        settings.revocations.extend(files.usual("root.crl"));
    }
    let negotiation = take_protocol(options, mode, &mut settings)?;
    Ok((mode, negotiation, settings))
}

struct Folders<'a> {
    base_dir: &'a Path,
    home: Option<&'a Path>,
}

impl Folders<'_> {
    /// The file that libpq takes when the URL names none, if it is there.
    fn usual(&self, name: &str) -> Option<PathBuf> {
        Some(self.home?.join(".postgresql").join(name)).filter(|path| path.is_file())
    }
}

fn take_identity(
    options: &mut UrlOptions,
    files: &Folders,
    settings: &mut TlsSettings,
) -> Result<(), DefinitionError> {
    let mut take_path = |name| options.take(&[name]).map(|path| files.base_dir.join(path));
    let certificate = take_path("sslcert");
    let key = take_path("sslkey");
    let is_archive =
        |path: &PathBuf| path.extension().is_some_and(|ending| ending == "p12" || ending == "pfx");
    let archive = take_path("sslidentity").or(key.clone().filter(is_archive));
    let usual_key = files.usual("postgresql.key").filter(|_| archive.is_none());
    settings.identity = match (certificate, key.clone().or(usual_key)) {
        // To Prisma, `sslcert` is the authority.
        (Some(authority), None) => {
            settings.authorities.push(authority);
            archive.map(IdentityFiles::Pkcs12)
        }
        _ if archive.is_some() => archive.map(IdentityFiles::Pkcs12),
        (certificate, found_key) => {
            match certificate.or_else(|| files.usual("postgresql.crt")).zip(found_key) {
                None if key.is_some() => return Err(refuse("it has sslkey without sslcert", "give both")),
                pair => pair.map(|(certificate, key)| IdentityFiles::Apart { certificate, key }),
            }
        }
    };
    settings.key_password = options.take(&["sslpassword"]).unwrap_or_default();
    let sends = [("allow", true), ("disable", false)];
    if options.take_choice(&["sslcertmode"], &sends, "use allow or disable")? == Some(false) {
        settings.identity = None;
    }
    Ok(())
}

fn take_protocol(
    options: &mut UrlOptions,
    mode: TlsMode,
    settings: &mut TlsSettings,
) -> Result<SslNegotiation, DefinitionError> {
    let remedy = "use TLSv1, TLSv1.1, TLSv1.2 or TLSv1.3";
    if let Some(version) = options.take_choice(&["sslminprotocolversion"], VERSIONS, remedy)? {
        settings.min_version = version;
    }
    settings.max_version = options.take_choice(&["sslmaxprotocolversion"], VERSIONS, remedy)?;
    settings.sends_name = options.take_bool(&["sslsni"])?.unwrap_or(true);
    settings.alpn = Some(b"\x0apostgresql");
    let negotiations = [("postgres", SslNegotiation::Postgres), ("direct", SslNegotiation::Direct)];
    match options.take_choice(&["sslnegotiation"], &negotiations, "use postgres or direct")? {
        Some(SslNegotiation::Direct) if mode != TlsMode::Require => {
            Err(refuse("sslnegotiation=direct cannot go without TLS", "add sslmode=require"))
        }
        negotiation => Ok(negotiation.unwrap_or(SslNegotiation::Postgres)),
    }
}
