//! libpq's password file, whose lines are `HOST:PORT:DATABASE:USER:PASSWORD`.

use std::fs;
use std::mem;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::remote::{Endpoint, read_text};

const USUAL_SOCKET_FOLDERS: [&str; 2] = ["/var/run/postgresql", "/tmp"];

/// As in libpq, a file that is missing, or that others may read, gives no password.
pub(super) fn find(path: &Path, endpoint: &Endpoint, database: &str, user: &str) -> Option<String> {
    if fs::metadata(path).ok()?.permissions().mode() & 0o077 != 0 {
        return None;
    }
    let (host, port) = match endpoint {
        Endpoint::Tcp { name, address } => (name.as_str(), address.port().to_string()),
        Endpoint::Unix(socket) => {
            let folder = socket.parent()?.to_str()?;
            let host = if USUAL_SOCKET_FOLDERS.contains(&folder) { "localhost" } else { folder };
            (host, socket.extension()?.to_str()?.into())
        }
    };
    find_in(&read_text(path).ok()?, [host, &port, database, user])
}

fn find_in(text: &str, wanted: [&str; 4]) -> Option<String> {
    let matches = |fields: &Vec<String>| {
        fields.len() > wanted.len()
            && fields.iter().zip(wanted).all(|(field, want)| field == "*" || field == want)
    };
    let mut found = text.lines().filter(|line| !line.starts_with('#')).map(fields).find(matches)?;
    Some(found.swap_remove(wanted.len()))
}

/// A backslash makes the next character plain.
fn fields(line: &str) -> Vec<String> {
    let mut fields = Vec::new();
    let mut field = String::new();
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(mem::take(&mut field)),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            _ => field.push(character),
        }
    }
    fields.push(field);
    fields
}

#[cfg(test)]
mod tests {
    use super::find_in;

    #[test]
    fn the_first_line_that_matches_counts() {
        let text = "#*:*:*:*:no\r\ndb:1:*:other:no\r\ndb:1\r\n\\:\\:1:*:shop:app:a\\:b\\\\\r\n*:*:*:app:last";
        assert_eq!(find_in(text, ["::1", "1", "shop", "app"]).as_deref(), Some(r"a:b\"));
        assert_eq!(find_in(text, ["db", "1", "shop", "app"]).as_deref(), Some("last"));
        assert_eq!(find_in(text, ["db", "1", "shop", "nobody"]), None);
    }
}
