//! Users as they are written down: in the ACL file, and in `user` directives.

use std::io::{self, Write};
use std::path::Path;

use tidewall_settings::Settings;

use super::selector::UNKNOWN_NAME;
use super::user::{BadRules, User, name_of};
use crate::exec::fail::quoted;

/// A name, and then rules.
type Definition = Vec<Vec<u8>>;

/// The users, or the position of each bad definition with its fault. No fault shows a password.
pub(super) fn define(
    definitions: &[Definition],
    all_channels: bool,
) -> Result<Vec<User>, Vec<(usize, String)>> {
    let mut users = Vec::<User>::new();
    let mut faults = Vec::new();
    for (at, definition) in definitions.iter().enumerate() {
        match define_one(definition, all_channels) {
            Ok(user) if users.iter().any(|known| known.name == user.name) => {
                faults.push((at, format!("Duplicate user '{}' found; define each user once", user.name)));
            }
            Ok(user) => users.push(user),
            Err(fault) => faults.push((at, fault)),
        }
    }
    if faults.is_empty() { Ok(users) } else { Err(faults) }
}

fn define_one(definition: &Definition, all_channels: bool) -> Result<User, String> {
    let (name, rules) = definition.split_first().ok_or("a user needs a name")?;
    User::new(name_of(name)?, all_channels).with_rules(rules, all_channels).map_err(|bad| match bad {
        BadRules::Unclosed(at) => {
            format!("Unmatched parenthesis in acl selector starting at rule {}", at + 1)
        }
        BadRules::Refused(_, rule, UNKNOWN_NAME) if !rule.contains(&b' ') => {
            format!("Error in applying operation '{}': {UNKNOWN_NAME}", quoted(&rule))
        }
        BadRules::Refused(at, _, reason) => format!("Error in rule {}: {reason}", at + 1),
    })
}

/// An ACL file's definitions once all are known to be valid, or each fault with its line.
pub(super) fn parse(text: &[u8], all_channels: bool) -> Result<Vec<Definition>, Vec<(usize, String)>> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let mut lines = Vec::new();
    let mut definitions = Vec::new();
    let mut faults = Vec::new();
    for (line, number) in text.split(|&byte| byte == b'\n').zip(1..) {
        let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        match words.next() {
            // A comment would otherwise swallow the users after it.
            _ if line.trim_ascii().contains(&b'\r') => {
                faults.push((number, "lines must end with LF or CRLF, not with CR alone".into()));
            }
            None | Some([b'#', ..]) => {}
            Some(b"user") => {
                lines.push(number);
                definitions.push(words.map(<[u8]>::to_vec).collect());
            }
            Some(_) => {
                faults.push((number, "should start with user keyword followed by the username".into()))
            }
        }
    }
    let bad = define(&definitions, all_channels).err().unwrap_or_default();
    faults.extend(bad.into_iter().map(|(at, fault)| (lines[at], fault)));
    if faults.is_empty() { Ok(definitions) } else { Err(faults) }
}

/// The users of the ACL file as it is now, or all that is wrong with it.
pub(super) fn load(path: &Path, settings: &Settings) -> Result<Vec<User>, String> {
    let name = path.display();
    let all_channels = settings.acl_all_channels;
    let text =
        std::fs::read(path).map_err(|error| format!("Error loading ACLs, opening file '{name}': {error}"))?;
    parse(&text, all_channels).and_then(|definitions| define(&definitions, all_channels)).map_err(|faults| {
        let faults: Vec<_> = faults.iter().map(|(line, fault)| format!("{name}:{line}: {fault}.")).collect();
        let outcome =
            "WARNING: ACL errors detected, no change to the previously active ACL rules was performed";
        format!("{} {outcome}", faults.join(" "))
    })
}

/// Replaces the file at once, so that a failure leaves the earlier one whole.
pub(super) fn save(path: &Path, lines: &[String]) -> io::Result<()> {
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let folder = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    if let Ok(earlier) = path.metadata() {
        file.as_file().set_permissions(earlier.permissions())?;
    }
    file.write_all((lines.join("\n") + "\n").as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(&path)?;
    std::fs::File::open(folder)?.sync_all()
}
