//! The TLS that a URL asks for. Each client has its own words for it.

use std::path::{Path, PathBuf};

use self::TlsMode::{Disabled, Preferred, Required, VerifyCa, VerifyIdentity};
use crate::DefinitionError;
use crate::remote::{IdentityFiles, TlsSettings, Trust, UrlOptions, refuse};
use crate::scheme::Style;

/// MySQL's `ssl-mode`, weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::mysql) enum TlsMode {
    Disabled,
    Preferred,
    Required,
    VerifyCa,
    VerifyIdentity,
}

const MODES: &[(&str, TlsMode)] = &[
    ("disabled", Disabled),
    ("disable", Disabled),
    ("preferred", Preferred),
    ("prefer", Preferred),
    ("required", Required),
    ("require", Required),
    ("trust", Required),
    ("verifyca", VerifyCa),
    ("verifyidentity", VerifyIdentity),
    ("verifyfull", VerifyIdentity),
];
const GO_MODES: &[(&str, TlsMode)] =
    &[("false", Disabled), ("preferred", Preferred), ("skipverify", Required), ("true", VerifyIdentity)];

pub(super) fn take(
    options: &mut UrlOptions,
    style: Style,
    base_dir: &Path,
) -> Result<(TlsMode, TlsSettings), DefinitionError> {
    let mut settings = TlsSettings::new(Trust::Anyone);
    take_files(options, base_dir, &mut settings)?;
    let has_authority = !settings.authorities.is_empty();
    let mode = match take_mode(options, style, has_authority)? {
        // The system's authorities vouch for anybody's server unless its name is checked.
        VerifyCa if !has_authority => VerifyIdentity,
        mode => mode,
    };
    settings.trust = match mode {
        Disabled | Preferred | Required => Trust::Anyone,
        VerifyCa => Trust::Authority,
        VerifyIdentity => Trust::AuthorityAndName,
    };
    refuse_missing_checks(options, mode, has_authority)?;
    Ok((mode, settings))
}

fn take_files(
    options: &mut UrlOptions,
    base_dir: &Path,
    settings: &mut TlsSettings,
) -> Result<(), DefinitionError> {
    let is_prisma = options.has_spelling("sslcert");
    let mut take_path = |names: &[&str]| -> Option<PathBuf> {
        let path = options.take(names)?;
        Some(base_dir.join(path.strip_prefix("file:").unwrap_or(&path)))
    };
    settings.authorities.extend(take_path(&["sslca", "serversslcert"]));
    settings.authorities.extend(take_path(&["sslcapath"]));
    let archive = take_path(&["sslidentity", "clientcertificatekeystoreurl", "keystore"]);
    settings.identity = match (take_path(&["sslcert"]), take_path(&["sslkey"])) {
        (Some(certificate), Some(key)) => Some(IdentityFiles::Apart { certificate, key }),
        (Some(authority), None) if is_prisma => {
            settings.authorities.push(authority);
            archive.map(IdentityFiles::Pkcs12)
        }
        (None, None) => archive.map(IdentityFiles::Pkcs12),
        _ => return Err(refuse("it has only one of ssl-cert and ssl-key", "give both")),
    };
    let passwords =
        ["sslpassword", "sslkeypassword", "clientcertificatekeystorepassword", "keystorepassword"];
    settings.key_password = options.take(&passwords).unwrap_or_default();
    Ok(())
}

/// `ssl-mode` decides, unless another option insists on the name. Without it, the strictest of the others counts.
fn take_mode(
    options: &mut UrlOptions,
    style: Style,
    has_authority: bool,
) -> Result<TlsMode, DefinitionError> {
    // Rust's driver checks everything under `require_ssl`, and JDBC nothing under `requireSSL`.
    let when_required = if options.has_spelling("require_ssl") { VerifyIdentity } else { Required };
    let when_used = if style == Style::MariaDbJdbc { VerifyIdentity } else { Preferred };
    let with_authority = if style == Style::PyMySql { VerifyIdentity } else { VerifyCa };
    let accepts = [("strict", true), ("acceptinvalidcerts", false)];
    let is_strict = options.take_choice(&["sslaccept"], &accepts, "use strict or accept_invalid_certs")?;
    let go_mode = options.take_choice(&["tls"], GO_MODES, "use true, false, preferred or skip-verify")?;
    let uses = options.take_bool(&["usessl"])?;
    let ssl = options.take_bool(&["ssl"])?;
    let is_disabled = options.take_bool(&["ssldisabled", "skipssl"])?;
    let requires = options.take_bool(&["requiressl"])?;
    let checks_authority = options.take_bool(&["verifyservercertificate", "sslverifycert", "verifyca"])?;
    let checks_name = options.take_bool(&[
        "sslverifyservercert",
        "sslverifyidentity",
        "sslcheckhostname",
        "verifyidentity",
    ])?;
    let trusts_anyone = options.take_bool(&["trustservercertificate"])?;
    let skips_name = options.take_bool(&["disablesslhostnameverification"])?;

    let insists_on_name = checks_name == Some(true) || is_strict == Some(true);
    let remedy = "use DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY";
    if let Some(mode) = options.take_choice(&["sslmode"], MODES, remedy)? {
        return Ok(if insists_on_name && mode != Disabled { VerifyIdentity } else { mode });
    }
    if uses == Some(false) || ssl == Some(false) || is_disabled == Some(true) {
        return Ok(Disabled);
    }
    let ceiling =
        if checks_authority == Some(false) || trusts_anyone == Some(true) || is_strict == Some(false) {
            Required
        } else if checks_name == Some(false) || skips_name == Some(true) {
            VerifyCa
        } else {
            VerifyIdentity
        };
    // Other options may relax what these imply.
    let implied = [
        has_authority.then_some(with_authority),
        (uses == Some(true)).then_some(when_used),
        (requires == Some(true)).then_some(when_required),
    ];
    let stated = [
        go_mode,
        (ssl == Some(true) || is_strict == Some(false)).then_some(Required),
        (checks_authority == Some(true)).then_some(VerifyCa),
        insists_on_name.then_some(VerifyIdentity),
    ];
    let implied = implied.into_iter().flatten().map(|mode| mode.min(ceiling));
    Ok(implied.chain(stated.into_iter().flatten()).max().unwrap_or(Preferred))
}

/// Each of these has no effect in some modes, and is ignored there.
fn refuse_missing_checks(
    options: &mut UrlOptions,
    mode: TlsMode,
    has_authority: bool,
) -> Result<(), DefinitionError> {
    let verifies = mode >= VerifyCa;
    for (names, has_effect, remedy) in [
        (&["sslcrl", "sslcrlpath"][..], verifies, "remove it"),
        (
            &["trustcertificatekeystoreurl", "truststore"],
            verifies && !has_authority,
            "export the authority's certificate, and name that file in ssl-ca",
        ),
        (
            &["serverpublickeypath", "serverrsapublickeyfile"],
            mode < Required,
            "use ssl-mode=VERIFY_CA or VERIFY_IDENTITY in its place",
        ),
    ] {
        if has_effect {
            options.forbid(names, remedy)?;
        }
        options.take(names);
    }
    let versions = ["tlsversion", "tlsversions", "enabledtlsprotocols", "enabledsslprotocolsuites"];
    if options.take(&versions).is_some_and(|list| list.eq_ignore_ascii_case("TLSv1.3")) && mode >= Required {
        let remedy =
            "allow TLSv1.2 too, or set tls_version on the server; the newest version is always chosen";
        return Err(refuse("it allows only TLSv1.3, which Tidewall cannot insist on", remedy));
    }
    Ok(())
}
