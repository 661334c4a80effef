//! Runs the analysis of a source's SQL, and reads for it what it needs of the catalog.

use async_trait::async_trait;
use tidewall_analysis::{
    Analysis, Binding, Catalog, Dialect, Function, Name, Need, Outcome, Parameter, Refusal, Relation,
    Statement,
};
use tidewall_shield::{Pattern, PlaceholderKind};
use tokio::task::spawn_blocking;

use super::source::{Lookup, Source};
use super::{Fault, KeyType, Outline, Session, Syntax, TableName, TableSource, Template};

/// A database's catalog, with names resolved as they are for loads.
#[async_trait]
pub(crate) trait CatalogReader: Send {
    /// A relation that has columns but no log is a table here, so that `ignore-changes` can name it.
    async fn relation(&mut self, name: &Name) -> Result<Relation, Fault>;

    async fn function(&mut self, name: &Name) -> Result<Function, Fault>;
}

/// The query that loads a source's key.
pub(crate) struct SourceSql {
    /// The setting that it came from.
    pub setting: &'static str,
    pub statement: Statement,
    /// What seems to be a table in its text, for when it cannot be analysed.
    pub tables: Vec<Name>,
    /// Every name in the source's `keys-query`, if it has one.
    pub listing_names: Option<Vec<String>>,
}

impl SourceSql {
    /// The same for every schema, since a row answers only the key that it spells.
    pub(super) fn of_table(table: &TableSource, key: &Pattern, dialect: Dialect) -> Self {
        let equalities = table.quoted_keys().into_iter().zip(1..).map(|(column, number)| match dialect {
            Dialect::MySql => format!("{column} = ?"),
            Dialect::Postgres => format!("{column} = ${number}"),
        });
        let sql = table.select(&[], &equalities.collect::<Vec<_>>().join(" AND "));
        let parameters = table.key_kinds.iter().enumerate().map(|(placeholder, kind)| {
            let binding =
                if *kind == PlaceholderKind::Uuid { Binding::SpelledUuid } else { Binding::Spelled };
            Parameter { placeholder, binding }
        });
        Self {
            setting: if table.condition.is_some() { "where" } else { "table" },
            tables: tables_in(&sql, table.syntax),
            statement: Statement { dialect, sql, placeholders: names(key), parameters: parameters.collect() },
            listing_names: None,
        }
    }

    /// Plans the source's query, since the parameters' types decide which spellings of a key reach a row.
    pub(super) async fn read(
        session: &mut impl Session,
        source: &Source,
        syntax: &Syntax,
        dialect: Dialect,
    ) -> Result<Self, Fault> {
        let query = match &source.lookup {
            Lookup::Table(table) => return Ok(Self::of_table(table, &source.key, dialect)),
            Lookup::Query(query) => query,
        };
        let plan = session.plan_query(query).await?;
        let parameters = query.slots.iter().zip(&plan.parameters).map(|(slot, parameter)| {
            let binding = match parameter.key_type {
                KeyType::Signed | KeyType::Unsigned | KeyType::Unsigned32 => Binding::Integer,
                KeyType::Year => Binding::Typed,
                KeyType::UuidBytes => Binding::UuidBytes,
                _ if slot.kind == PlaceholderKind::Uuid => Binding::Uuid,
                _ => Binding::Text,
            };
            Parameter { placeholder: slot.part, binding }
        });
        let statement = Statement {
            dialect,
            sql: query.sql.clone(),
            placeholders: names(&source.key),
            parameters: parameters.collect(),
        };
        Ok(Self {
            setting: "query",
            statement,
            tables: tables_in(&query.sql, syntax),
            listing_names: source.all_keys.as_ref().map(|listing| names_in(listing, syntax)),
        })
    }

    /// Adds to `catalog` whatever the analysis needs.
    pub async fn analyse(
        &self,
        catalog: &mut Catalog,
        reader: &mut dyn CatalogReader,
    ) -> Result<Result<Analysis, Refusal>, Fault> {
        loop {
            // Long SQL takes long enough to hold up the stream and the loads that share this thread.
            let statement = self.statement.clone();
            let known = catalog.clone();
            let outcome = spawn_blocking(move || tidewall_analysis::analyse(&statement, &known)).await;
            match outcome.map_err(|error| Fault::Origin(format!("the analysis failed: {error}")))? {
                Ok(Outcome::Needs(Need::Relation(name))) => {
                    let relation = reader.relation(&name).await?;
                    catalog.relations.insert(name, relation);
                }
                Ok(Outcome::Needs(Need::Function(name))) => {
                    let function = reader.function(&name).await?;
                    catalog.functions.insert(name, function);
                }
                Ok(Outcome::Done(analysis)) => return Ok(Ok(analysis)),
                Err(refusal) => return Ok(Err(refusal)),
            }
        }
    }
}

impl From<TableName> for Name {
    fn from(TableName { schema, name }: TableName) -> Self {
        Self { schema, name }
    }
}

impl From<Name> for TableName {
    fn from(Name { schema, name }: Name) -> Self {
        Self { schema, name }
    }
}

fn names(key: &Pattern) -> Vec<String> {
    key.placeholders().iter().map(|placeholder| placeholder.name().into()).collect()
}

fn outline<'a>(sql: &'a str, syntax: &'a Syntax) -> Outline<'a> {
    Outline::parse(sql, syntax).expect("a template's SQL has been parsed before")
}

fn tables_in(sql: &str, syntax: &Syntax) -> Vec<Name> {
    let tables = outline(sql, syntax).tables().into_iter();
    tables.filter(|table| !table.may_be_local).map(|table| table.name.into()).collect()
}

fn names_in(listing: &Template, syntax: &Syntax) -> Vec<String> {
    let outline = outline(&listing.sql, syntax);
    outline.all().filter_map(|position| outline.name(position)).collect()
}
