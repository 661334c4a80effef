//! Tells the DDL on a table that can change a source's values from the DDL that cannot.
//!
//! DDL may be undone between two readings of the catalog, and loads in between may have seen it. So a catalog row
//! that was written counts as changed, unless something harmless in it explains that.

use tokio_postgres::Row;
use tokio_postgres::types::Oid;

use crate::follow::Watch;

#[derive(Clone)]
pub(super) struct TableVersion {
    /// Any difference here counts.
    definition: String,
    file: Oid,
    /// Whether only a new type for a column can give it a new file with other values, and no word in the stream.
    keeps_values_in_new_file: bool,
    columns: Vec<ColumnVersion>,
    /// The numbers of all of its columns.
    numbers: Vec<i16>,
    /// That of the latest column, which may have been dropped.
    last_number: i16,
}

#[derive(Clone)]
struct ColumnVersion {
    name: String,
    /// Its number, type and collation, its enum's labels, and whether it is in the replica identity.
    definition: String,
    /// Its default, statistics target, privileges and the like.
    settings: String,
    xmin: String,
}

impl TableVersion {
    /// From a row of the catalog's query for tables.
    pub fn of(row: &Row) -> Self {
        let texts = |name| row.get::<_, Option<Vec<String>>>(name).unwrap_or_default().into_iter();
        let identity: Vec<_> = texts("identity").collect();
        let versions = texts("definitions").zip(texts("settings")).zip(texts("xmins"));
        let columns = texts("names").zip(versions).map(|(name, ((definition, settings), xmin))| {
            let definition = format!("{definition}/{}", identity.contains(&name));
            ColumnVersion { name, definition, settings, xmin }
        });
        Self {
            definition: row.get("definition"),
            file: row.get("relfilenode"),
            keeps_values_in_new_file: row.get("keeps_values_in_new_file"),
            columns: columns.collect(),
            numbers: row.get::<_, Option<_>>("numbers").unwrap_or_default(),
            last_number: row.get("relnatts"),
        }
    }

    /// With only the columns that the watch's source reads.
    pub fn seen_by(&self, watch: &Watch) -> Self {
        let is_read = |column: &&ColumnVersion| {
            let mentioned = watch.mentioned.as_ref();
            mentioned.is_none_or(|names| names.contains(&column.name) || watch.columns.contains(&column.name))
        };
        let columns = self.columns.iter().filter(is_read).cloned().collect();
        Self { columns, definition: self.definition.clone(), numbers: self.numbers.clone(), ..*self }
    }

    pub fn has_values_of(&self, earlier: &Self) -> bool {
        let is_rewritten = self.file != earlier.file;
        let is_same = |(now, before): (&ColumnVersion, &ColumnVersion)| {
            // `ALTER ... TYPE ... USING` can rewrite values and leave the type as it was.
            let is_explained = !is_rewritten && now.settings != before.settings;
            now.name == before.name
                && now.definition == before.definition
                && (now.xmin == before.xmin || is_explained)
        };
        // A column that came and went may be in the values of `SELECT *`.
        let mut added = earlier.last_number + 1..=self.last_number;
        self.definition == earlier.definition
            && added.all(|number| self.numbers.contains(&number))
            && (!is_rewritten || self.keeps_values_in_new_file)
            && self.columns.len() == earlier.columns.len()
            && self.columns.iter().zip(&earlier.columns).all(is_same)
    }
}
