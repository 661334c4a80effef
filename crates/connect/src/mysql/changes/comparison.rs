//! How `=` compares a column's values, in the terms of the analysis.

use tidewall_analysis::{Comparison, Fold};

use super::key_format::KeyFormat;
use super::table::Column;
use crate::sql::KeyType;

/// MySQL and MariaDB differ in how loosely an index matches an ENUM.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Flavor {
    MariaDb,
    MySql,
}

pub(super) fn comparison(column: &Column, flavor: Flavor) -> Comparison {
    let type_name = column.declared.type_name.as_str();
    let family = type_name.split(['(', ' ']).next().unwrap_or(type_name);
    let Some(key_type) = column.declared.key_type().filter(|_| KeyFormat::exists_for(column)) else {
        return Comparison::Other;
    };
    match (key_type, &column.declared.collation) {
        (KeyType::Signed | KeyType::Unsigned, _) => Comparison::Integer,
        (KeyType::Binary, _) => Comparison::Binary,
        (KeyType::Uuid, _) => Comparison::Uuid,
        (KeyType::Decimal, _) => Comparison::Inexact(family.into()),
        // A lookup could miss rows. A float may be compared with a tolerance, MySQL misreads a negative time that is
        // bound, and a list of instants goes through local time.
        (KeyType::Single | KeyType::Double | KeyType::Time(_) | KeyType::Instant(_), _) => Comparison::Other,
        // Through an index, MySQL matches `2` to an ENUM's second label, and a SET's labels in any order.
        (KeyType::Text, Some(collation))
            if family == "set" || (family == "enum" && flavor == Flavor::MySql) =>
        {
            Comparison::Inexact(format!("{type_name} {collation}"))
        }
        (KeyType::Text, Some(collation)) => {
            Comparison::Text { collation: collation.clone(), fold: fold(collation, family) }
        }
        _ => Comparison::Exact(family.into()),
    }
}

/// `None` for a collation that may find texts equal which no fold does, as the rules of a language can.
fn fold(collation: &str, family: &str) -> Option<Fold> {
    let (charset, rules) = collation.split_once('_')?;
    let is_unicode = ["utf8", "utf8mb3", "utf8mb4", "ucs2", "utf16", "utf32"].contains(&charset);
    let is_known = match rules.replace("nopad_", "").as_str() {
        // CHAR is padded when it is stored, whatever its collation.
        _ if matches!(rules, "nopad_bin" | "0900_bin") && family != "char" => return Some(Fold::Exact),
        "bin" | "0900_bin" => return Some(Fold::Padding),
        "general_ci" => is_unicode || matches!(charset, "latin1" | "ascii"),
        "swedish_ci" | "general_cs" => charset == "latin1",
        "unicode_ci" | "unicode_520_ci" | "0900_ai_ci" | "0900_as_ci" | "0900_as_cs" => is_unicode,
        "uca1400_ai_ci" | "uca1400_ai_cs" | "uca1400_as_ci" | "uca1400_as_cs" => is_unicode,
        _ => false,
    };
    is_known.then_some(Fold::Collation)
}
