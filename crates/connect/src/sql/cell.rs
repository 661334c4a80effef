//! One value of a row, and its three forms: JSON, raw, and as part of a key.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Cell<'a> {
    Null,
    Bool(bool),
    Int(i128),
    Single(f32),
    Double(f64),
    /// Whatever JSON shows as a string. Only SQLite lets it be other than UTF-8.
    Text(Cow<'a, [u8]>),
    /// Text of a fixed width, whose padding is no part of a key.
    Padded(&'a [u8]),
    Binary(&'a [u8]),
    Json(&'a [u8]),
    Array(Vec<Cell<'a>>),
    /// Why there is no value.
    Unreadable(&'static str),
}

impl Cell<'_> {
    pub fn text(text: impl ToString) -> Self {
        Self::Text(Cow::Owned(text.to_string().into_bytes()))
    }

    pub fn write_json(&self, json: &mut Vec<u8>) -> Result<(), &'static str> {
        match self {
            Self::Null => json.extend_from_slice(b"null"),
            Self::Int(number) => write_integer(*number, json),
            Self::Text(text) => write_string(text, json)?,
            Self::Padded(text) => write_string(text, json)?,
            Self::Binary(bytes) => write_string(STANDARD.encode(bytes).as_bytes(), json)?,
            Self::Single(number) if !number.is_finite() => write_string(&self.raw()?, json)?,
            Self::Double(number) if !number.is_finite() => write_string(&self.raw()?, json)?,
            Self::Array(items) => {
                json.push(b'[');
                for (position, item) in items.iter().enumerate() {
                    if position > 0 {
                        json.push(b',');
                    }
                    item.write_json(json)?;
                }
                json.push(b']');
            }
            _ => json.extend_from_slice(&self.raw()?),
        }
        Ok(())
    }

    /// The value without JSON's quoting or base64.
    pub fn raw(&self) -> Result<Cow<'_, [u8]>, &'static str> {
        let owned = |text: String| Cow::Owned(text.into_bytes());
        Ok(match self {
            Self::Text(bytes) => Cow::Borrowed(&**bytes),
            Self::Padded(bytes) | Self::Binary(bytes) | Self::Json(bytes) => Cow::Borrowed(*bytes),
            Self::Bool(flag) => owned(flag.to_string()),
            Self::Int(number) => owned(number.to_string()),
            // Debug is the shortest form that reads back the same, and is valid JSON.
            Self::Single(number) => owned(format!("{number:?}").replace("inf", "Infinity")),
            Self::Double(number) => owned(format!("{number:?}").replace("inf", "Infinity")),
            Self::Null | Self::Array(_) => {
                let mut json = Vec::new();
                self.write_json(&mut json)?;
                Cow::Owned(json)
            }
            Self::Unreadable(reason) => return Err(reason),
        })
    }

    /// The one text that stands for this value in a key. NULL has none.
    pub fn key_text(&self) -> Option<Vec<u8>> {
        let mut text = Vec::new();
        self.write_key_text(&mut text).map(|()| text)
    }

    pub fn write_key_text(&self, out: &mut Vec<u8>) -> Option<()> {
        match self {
            Self::Null => return None,
            Self::Int(number) => write_integer(*number, out),
            Self::Padded(text) => {
                out.extend_from_slice(&text[..=text.iter().rposition(|&byte| byte != b' ')?])
            }
            _ => out.extend_from_slice(&self.raw().ok()?),
        }
        Some(())
    }
}

fn write_integer(number: i128, out: &mut Vec<u8>) {
    serde_json::to_writer(out, &number).expect("a Vec takes any number");
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits.map(|digit| char::from(b"0123456789abcdef"[usize::from(digit)])).collect()
}

pub(super) fn write_string(text: &[u8], json: &mut Vec<u8>) -> Result<(), &'static str> {
    let text = str::from_utf8(text).map_err(|_| "its text is not UTF-8")?;
    serde_json::to_writer(json, text).expect("a Vec takes any string");
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn json(cell: &Cell) -> String {
        let mut json = Vec::new();
        cell.write_json(&mut json).unwrap();
        String::from_utf8(json).unwrap()
    }

    #[test]
    fn what_json_has_no_number_for_is_a_string() {
        let cells =
            Cell::Array(vec![Cell::Double(f64::NAN), Cell::Single(f32::NEG_INFINITY), Cell::Single(0.1)]);
        assert_eq!(json(&cells), r#"["NaN","-Infinity",0.1]"#);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_float_is_a_json_number_that_reads_back_the_same(number in any::<f64>()) {
            let json = json(&Cell::Double(number));
            prop_assert!(serde_json::from_str::<serde_json::Value>(&json).unwrap().is_number());
            prop_assert_eq!(json.parse::<f64>().unwrap().to_bits(), number.to_bits());
        }
    }
}
