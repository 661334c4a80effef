//! Names and key patterns that no other source of the file has, whichever are uncommented.

use tidewall_connect::schema::KeyPart;
use tidewall_shield::Pattern;

use super::file::MAX_NAME_LEN;
use super::key::pattern;

#[derive(Default)]
pub(super) struct Names {
    sources: Vec<String>,
    keys: Vec<Pattern>,
}

impl Names {
    /// A source's name and pattern. Each begins with `stem`, and has a number after it where that is taken.
    pub fn take(&mut self, stem: &str, parts: &[KeyPart]) -> Result<(String, Pattern), String> {
        let is_taken = |key: &Pattern| {
            self.keys.iter().any(|old| old.prefix() == key.prefix() || old.could_tie_with(key))
        };
        let mut keys = numbered(stem).map(|prefix| pattern(&prefix, parts));
        let key = keys.find(|key| !key.as_ref().is_ok_and(is_taken)).expect("numbers do not run out")?;

        let mut plain = stem.replace(|c: char| !c.is_alphanumeric() && c != '-', "_");
        plain.truncate(plain.floor_char_boundary(MAX_NAME_LEN));
        let name =
            numbered(&plain).find(|name| !self.sources.contains(name)).expect("numbers do not run out");
        self.sources.push(name.clone());
        self.keys.push(key.clone());
        Ok((name, key))
    }
}

fn numbered(stem: &str) -> impl Iterator<Item = String> {
    (1..).map(move |number| if number == 1 { stem.into() } else { format!("{stem}_{number}") })
}
