//! A definition that has passed every test that needs no database.

use std::collections::BTreeMap;

use tidewall_shield::{Listing, Loaded, Pattern, PlaceholderKind, SourceKey};

use super::key::UUID_EXAMPLE;
use super::{
    Column, Fault, Param, Parameter, Plan, Session, Syntax, TableName, TableSource, Template, render,
};
use crate::{Columns, Definition, DefinitionError, Fetch, Format, Render};

pub(super) struct Source {
    pub key: Pattern,
    pub format: Format,
    render: BTreeMap<String, Render>,
    pub lookup: Lookup,
    pub all_keys: Option<Template>,
    pub warm_keys: Option<Template>,
}

pub(super) enum Lookup {
    Table(TableSource),
    Query(Template),
}

impl Source {
    pub fn new(definition: &Definition, syntax: &'static Syntax) -> Result<Self, DefinitionError> {
        let key = &definition.key;
        let listing = |setting, sql: Option<&str>| {
            sql.map(|sql| Template::listing(setting, sql, key, syntax)).transpose()
        };
        let (lookup, all_keys) = match &definition.fetch {
            Fetch::Table { table, columns, condition } => {
                let condition = condition.as_ref().map(|sql| Template::fixed("where", sql, key, syntax));
                let table = TableSource {
                    syntax,
                    name: TableName::parse(table),
                    key_columns: key.placeholders().iter().map(|p| p.name().to_owned()).collect(),
                    key_kinds: key.placeholders().iter().map(|p| p.kind()).collect(),
                    columns: columns.clone(),
                    condition: condition.transpose()?.map(|condition| condition.sql),
                };
                validate_table(&table, definition.format)?;
                if let Columns::Named(names) = columns {
                    render::forms(&definition.render, names.iter())?;
                }
                let setting = if table.condition.is_some() { "where" } else { "table" };
                let all_keys = listing(setting, Some(&table.select_keys()))?;
                (Lookup::Table(table), all_keys)
            }
            Fetch::Query { query, keys_query } => (
                Lookup::Query(Template::query(query, key, syntax)?),
                listing("keys-query", keys_query.as_deref())?,
            ),
            Fetch::Path(_) => {
                return Err(DefinitionError::new(
                    "path",
                    "the origin is a database",
                    "give a `table` or a `query`",
                ));
            }
        };
        let warm_keys = listing("warm", definition.warm_query.as_deref())?;
        let render = definition.render.clone();
        Ok(Self { key: key.clone(), format: definition.format, render, lookup, all_keys, warm_keys })
    }

    pub fn listing(&self, listing: Listing) -> Option<&Template> {
        match listing {
            Listing::All => self.all_keys.as_ref(),
            Listing::Warm => self.warm_keys.as_ref().or(self.all_keys.as_ref()),
            _ => None,
        }
    }

    /// How many columns come before the value's, to tell which key a row answers.
    pub fn key_width(&self) -> usize {
        match &self.lookup {
            Lookup::Table(table) => table.key_columns.len(),
            Lookup::Query(_) => 0,
        }
    }

    pub async fn plan<S: Session>(&self, session: &mut S) -> Result<Plan<S::Layout>, Fault> {
        let (plan, setting) = match &self.lookup {
            Lookup::Table(table) => (session.plan_table(table).await?, "columns"),
            Lookup::Query(query) => (session.plan_query(query).await?, "query"),
        };
        self.validate_columns(setting, &plan.columns[self.key_width()..])?;
        self.forms(&plan.columns)?;
        if let Lookup::Table(_) = self.lookup {
            self.validate_key(&plan.parameters)?;
        }
        Ok(plan)
    }

    /// What `render` says of each of the value's columns, among a plan's.
    pub fn forms(&self, columns: &[Column]) -> Result<Vec<Option<Render>>, DefinitionError> {
        render::forms(&self.render, columns[self.key_width()..].iter().map(|column| &column.name))
    }

    /// Appends the key as the plan's parameters. It stops, with `None`, if no row can answer the key.
    pub fn bind(&self, parameters: &[Parameter], key: &SourceKey, params: &mut Vec<Param>) -> Option<()> {
        for (position, parameter) in parameters.iter().enumerate() {
            let part = match &self.lookup {
                Lookup::Table(_) => position,
                Lookup::Query(query) => query.slots[position].part,
            };
            params.push(parameter.key_type.bind(key.parts().nth(part)?)?);
        }
        Some(())
    }

    /// The hash of a row whose columns are all NULL. An empty one would mean that there is no row, so it has the
    /// key's placeholders, except any that would pass for a column.
    pub fn hash_of_key(&self, key: &SourceKey, columns: &[Column]) -> Loaded {
        let is_column = |name: &str| columns[self.key_width()..].iter().any(|column| column.name == name);
        let names = self.key.placeholders().iter().map(|placeholder| placeholder.name());
        let fields: Vec<_> = names.zip(key.parts()).filter(|(name, _)| !is_column(name)).collect();
        if fields.is_empty() {
            let cause =
                "the row's columns are all NULL, and a hash cannot be empty; select one that is never NULL";
            return Loaded::Failed(cause.into());
        }
        Loaded::hash(fields)
    }

    /// Refuses a pattern that cannot match the keys of the table's rows, which would all read as absent.
    fn validate_key(&self, parameters: &[Parameter]) -> Result<(), DefinitionError> {
        let parts = self.key.placeholders().iter().zip(parameters).map(|(placeholder, parameter)| {
            let any = if placeholder.kind() == PlaceholderKind::Uuid { UUID_EXAMPLE } else { "7" };
            parameter.key_type.example().unwrap_or(any).as_bytes()
        });
        let parts: Vec<_> = parts.collect();
        let mut key = Vec::new();
        self.key.spell(&parts, &mut key);
        if self.key.parse(&key).is_some_and(|parsed| parsed.parts().eq(parts.iter().copied())) {
            return Ok(());
        }
        let problem = format!("it cannot match a row's key, such as `{}`", String::from_utf8_lossy(&key));
        let remedy = "give each placeholder its column's kind and a separator that the column lacks; one with \
                      colons goes last, as {name:rest}";
        Err(DefinitionError::new("key", problem, remedy))
    }

    fn validate_columns(&self, setting: &'static str, columns: &[Column]) -> Result<(), DefinitionError> {
        if columns.is_empty() {
            return Err(DefinitionError::new(setting, "it gives no columns", "select at least one"));
        }
        if self.format == Format::Value && columns.len() > 1 {
            return Err(not_one_column(columns.len()));
        }
        for (position, column) in columns.iter().enumerate() {
            ensure_renderable(setting, column)?;
            if columns[..position].iter().any(|earlier| earlier.name == column.name) {
                let problem = format!("two columns are named `{}`", column.name);
                return Err(DefinitionError::new(setting, problem, "drop one, or rename it with AS"));
            }
        }
        Ok(())
    }
}

pub(super) fn ensure_renderable(setting: &'static str, column: &Column) -> Result<(), DefinitionError> {
    let Some(type_name) = &column.unrenderable else { return Ok(()) };
    let problem = format!("the column `{}` is of type {type_name}, which cannot be rendered", column.name);
    Err(DefinitionError::new(setting, problem, "leave it out, or convert it to text in a `query`"))
}

fn validate_table(table: &TableSource, format: Format) -> Result<(), DefinitionError> {
    let is_bad = |name: &String| name.is_empty() || name.contains('\0');
    if table.name.schema.iter().chain([&table.name.name]).any(is_bad) {
        return Err(DefinitionError::new("table", "it is not a name", "write TABLE or SCHEMA.TABLE"));
    }
    if table.key_columns.is_empty() {
        let remedy = "name the row's column in it, as in \"user:{id}\", or write a `query`";
        return Err(DefinitionError::new("key", "it has no placeholder to find a row by", remedy));
    }
    match &table.columns {
        Columns::Named(names) if names.is_empty() || names.iter().any(is_bad) => {
            Err(DefinitionError::new("columns", "a name is missing", "list the columns, or write \"*\""))
        }
        Columns::Named(names) if format == Format::Value && names.len() > 1 => {
            Err(not_one_column(names.len()))
        }
        _ => Ok(()),
    }
}

fn not_one_column(count: usize) -> DefinitionError {
    let problem = format!("\"value\" takes one column, but there are {count}");
    DefinitionError::new("format", problem, "select one, or use \"json\"")
}
