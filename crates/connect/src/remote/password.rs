//! The password for the next connection, which may change while the origin is in use.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use super::DatabaseUrl;
use crate::sql::Fault;
use crate::{OriginOptions, Password};

const MAX_FILE_LEN: u64 = 1 << 20;

#[derive(Default)]
pub(crate) struct CurrentPassword(Mutex<Option<Password>>);

impl CurrentPassword {
    pub fn new(options: &OriginOptions) -> Self {
        let password = Self::default();
        password.set(options);
        password
    }

    pub fn set(&self, options: &OriginOptions) {
        let in_url = || DatabaseUrl::parse(&options.url).ok()?.options.take(&["password"]);
        *self.0.lock() = match &options.password {
            Some(Password::File(path)) => Some(Password::File(options.base_dir.join(path))),
            Some(text) => Some(text.clone()),
            None => in_url().map(Password::Text),
        };
    }

    pub async fn read(&self) -> Result<Option<String>, Fault> {
        let password = self.0.lock().clone();
        let path = match password {
            None => return Ok(None),
            Some(Password::Text(text)) => return Ok(Some(text)),
            Some(Password::File(path)) => path,
        };
        let shown = path.display().to_string();
        let outcome =
            spawn_blocking(move || read_line(&path)).await.unwrap_or_else(|error| Err(error.into()));
        outcome.map(Some).map_err(|error| Fault::Unreachable(format!("password-file {shown}: {error}")))
    }
}

/// A small file that a person has saved.
pub(crate) fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_LEN + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_LEN {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed || text.contains('\0') {
        return Err(io::Error::other("it is not UTF-8 text; save it as UTF-8"));
    }
    Ok(text.into_owned())
}

/// The one line that is not blank. Its spaces belong to the password.
fn read_line(path: &Path) -> io::Result<String> {
    let text = read_text(path)?;
    let mut lines = text.split(['\r', '\n']).filter(|line| !line.trim().is_empty());
    let line = lines.next().unwrap_or_default();
    if lines.next().is_some() {
        return Err(io::Error::other("it has several lines; leave only the password in it"));
    }
    Ok(line.into())
}
