//! Users as they are written down: in the ACL file, and in `user` directives.

use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use tidewall_resp::quoted;

use crate::RuleContext;
use crate::selector::UNKNOWN_NAME;
use crate::user::{BadRules, User, parse_name};

/// A name, and then rules.
pub type Definition = Vec<Vec<u8>>;

/// A position or a line number, and what is wrong there.
pub type Fault = (usize, String);

/// The users, or the position of each bad definition with its fault. No fault shows a password.
pub fn define(definitions: &[Definition], context: RuleContext) -> Result<Vec<User>, Vec<Fault>> {
    let mut users = Vec::<User>::new();
    let mut faults = Vec::new();
    for (position, definition) in definitions.iter().enumerate() {
        match define_one(definition, context) {
            Ok(user) if users.iter().any(|known| known.name == user.name) => {
                faults
                    .push((position, format!("Duplicate user '{}' found; define each user once", user.name)));
            }
            Ok(user) => users.push(user),
            Err(fault) => faults.push((position, fault)),
        }
    }
    if faults.is_empty() { Ok(users) } else { Err(faults) }
}

fn define_one(definition: &Definition, context: RuleContext) -> Result<User, String> {
    let (name, rules) = definition.split_first().ok_or("a user needs a name")?;
    User::new(parse_name(name)?, context).with_rules(rules, context).map_err(|bad| match bad {
        BadRules::Unclosed { position } => {
            format!("Unmatched parenthesis in acl selector starting at rule {}", position + 1)
        }
        BadRules::Refused { rule, reason: UNKNOWN_NAME, .. } if !rule.contains(&b' ') => {
            format!("Error in applying operation '{}': {UNKNOWN_NAME}", quoted(&rule))
        }
        BadRules::Refused { position, reason, .. } => format!("Error in rule {}: {reason}", position + 1),
    })
}

/// An ACL file's definitions once all are known to be valid, or each fault with its line.
pub fn parse(text: &[u8], context: RuleContext) -> Result<Vec<Definition>, Vec<Fault>> {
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
    let bad = define(&definitions, context).err().unwrap_or_default();
    faults.extend(bad.into_iter().map(|(position, fault)| (lines[position], fault)));
    if faults.is_empty() { Ok(definitions) } else { Err(faults) }
}

/// The users of the ACL file as it is now, or all that is wrong with it.
pub fn load(path: &Path, context: RuleContext) -> Result<Vec<User>, String> {
    let name = path.display();
    let text =
        std::fs::read(path).map_err(|error| format!("Error loading ACLs, opening file '{name}': {error}"))?;
    parse(&text, context).and_then(|definitions| define(&definitions, context)).map_err(|faults| {
        let faults: Vec<_> = faults.iter().map(|(line, fault)| format!("{name}:{line}: {fault}.")).collect();
        let outcome =
            "WARNING: ACL errors detected, no change to the previously active ACL rules was performed";
        format!("{} {outcome}", faults.join(" "))
    })
}

pub fn save(path: &Path, lines: &[String]) -> io::Result<()> {
    replace(path, (lines.join("\n") + "\n").as_bytes())
}

/// Replaces the file at once, so that a failure leaves the earlier one whole. A link to it stays a link.
pub fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let folder = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    if let Ok(earlier) = path.metadata() {
        // Only a privileged process may give a file away, or to a group that it is not in.
        let _ = fchown(&file, None, Some(earlier.gid()));
        let _ = fchown(&file, Some(earlier.uid()), None);
        file.as_file().set_permissions(earlier.permissions())?;
    }
    file.write_all(contents)?;
    file.as_file().sync_all()?;
    file.persist(&path)?;
    std::fs::File::open(folder)?.sync_all()
}
