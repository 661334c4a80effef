//! `invalidated-by` and `ignore-changes`: what adds to the rules that a source's SQL gives, and what takes from them.

use tidewall_connect::Rule;
use tidewall_settings::nearest;
use tidewall_shield::Pattern;
use toml::de::DeValue;

use super::value;

const FORM: &str = "must be a list such as [{ table = \"orders\", key = \"user:{user_id:int}\" }]";

pub(super) fn read(value: &DeValue) -> Result<Vec<Rule>, String> {
    let items = value.as_array().filter(|items| !items.is_empty()).ok_or(FORM)?;
    items.iter().map(|item| read_rule(item.get_ref())).collect()
}

pub(super) fn read_ignored(value: &DeValue) -> Result<Vec<String>, String> {
    let items = value.as_array().filter(|items| !items.is_empty());
    let items = items.ok_or("must be a list of tables and stored functions, such as [\"visits\"]")?;
    items.iter().map(|item| value::text(item.get_ref()).map_err(|rule| format!("a name {rule}"))).collect()
}

fn read_rule(value: &DeValue) -> Result<Rule, String> {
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
    Ok(Rule::new(table.ok_or("an item has no `table`; name the table whose changes count")?, key))
}
