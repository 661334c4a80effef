//! `invalidated-by`: the tables that a query reads, and the keys that their rows affect.

use tidewall_connect::Rule;
use tidewall_settings::nearest;
use tidewall_shield::{Pattern, PlaceholderKind};
use toml::de::DeValue;

use super::value;

const FORM: &str = "must be a list such as [{ table = \"orders\", key = \"user:{user_id:int}\" }]";

/// `source_key` is the source's own pattern, unless that is wrong.
pub(super) fn read(value: &DeValue, source_key: Option<&Pattern>) -> Result<Vec<Rule>, String> {
    let items = value.as_array().filter(|items| !items.is_empty()).ok_or(FORM)?;
    items.iter().map(|item| read_rule(item.get_ref(), source_key)).collect()
}

fn read_rule(value: &DeValue, source_key: Option<&Pattern>) -> Result<Rule, String> {
    let mut table = None;
    let mut key = None;
    for (name, value) in value.as_table().ok_or(FORM)? {
        let name: &str = name.get_ref();
        let text = || value::text(value.get_ref()).map_err(|rule| format!("`{name}` {rule}"));
        match name {
            "table" => table = Some(text()?),
            "key" => key = Some(text()?.parse::<Pattern>().map_err(|error| format!("in a `key`, {error}"))?),
            _ => {
                return Err(match nearest(name, ["table", "key"]) {
                    Some(near) => format!("`{name}` is unknown; did you mean `{near}`?"),
                    None => format!("`{name}` is unknown; each item takes `table` and `key`"),
                });
            }
        }
    }
    if let (Some(key), Some(source_key)) = (&key, source_key) {
        let mut sample = Vec::new();
        let parts = key.placeholders().iter().map(|placeholder| match placeholder.kind() {
            PlaceholderKind::Uuid => &[0; 16][..],
            _ => b"1",
        });
        key.spell(&parts.collect::<Vec<_>>(), &mut sample);
        if !source_key.matches(&sample) {
            return Err(format!(
                "`{key}` spells no key of `{source_key}`; give both the same literal text and kinds"
            ));
        }
    }
    Ok(Rule::new(table.ok_or("an item has no `table`; name the table whose changes count")?, key))
}
