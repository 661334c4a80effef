//! What libpq takes from a service file and from the environment, where a URL is silent.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::DefinitionError;
use crate::remote::{UrlOptions, read_text, refuse};

pub(super) type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Where the libpq of Debian looks for the system's service file.
const SYSTEM_FOLDER: &str = "/etc/postgresql-common";

const VARIABLES: &[(&str, &str)] = &[
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("sslmode", "PGSSLMODE"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("sslcrl", "PGSSLCRL"),
    ("sslcrldir", "PGSSLCRLDIR"),
    ("sslsni", "PGSSLSNI"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
];

pub(super) fn fill_in(options: &mut UrlOptions, environment: Environment) -> Result<(), DefinitionError> {
    // The variable may be meant for another program, so it counts only where the URL does not say where to go.
    let usual_service =
        environment("PGSERVICE").filter(|name| !name.is_empty() && !options.has_spelling("host"));
    if let Some(service) = options.take(&["service"]).or(usual_service) {
        // Of two lines with one name, the first counts.
        for (name, value) in find_service(&service, environment)? {
            options.set_default(&name, value);
        }
    }
    for (name, variable) in VARIABLES {
        options.set_default(name, environment(variable).unwrap_or_default());
    }
    Ok(())
}

fn find_service(service: &str, environment: Environment) -> Result<Vec<(String, String)>, DefinitionError> {
    let in_home = || Some(Path::new(&environment("HOME")?).join(".pg_service.conf"));
    let own = environment("PGSERVICEFILE").map(PathBuf::from).or_else(in_home);
    let system_folder = environment("PGSYSCONFDIR").unwrap_or(SYSTEM_FOLDER.into());
    for path in own.into_iter().chain([Path::new(&system_folder).join("pg_service.conf")]) {
        let text = match read_text(&path) {
            Ok(text) => text,
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            Err(error) => {
                return Err(refuse(format!("{}: {error}", path.display()), "mend the service file"));
            }
        };
        let mut lines = (1..).zip(text.lines().map(str::trim));
        if !lines.any(|(_, line)| line == format!("[{service}]")) {
            continue;
        }
        let section = lines.take_while(|(_, line)| !line.starts_with('['));
        let settings = section.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
        let split = |(number, line): (usize, &str)| match line.split_once('=') {
            Some((name, value)) => Ok((name.trim_end().into(), value.into())),
            None => {
                Err(refuse(format!("line {number} of {} has no `=`", path.display()), "write NAME=VALUE"))
            }
        };
        return settings.map(split).collect();
    }
    Err(refuse("no service file has its service", "add it to ~/.pg_service.conf, or set PGSERVICEFILE"))
}
