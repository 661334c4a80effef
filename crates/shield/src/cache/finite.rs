//! Finds the floats that JSON cannot hold, by serializing a value into nothing.

use serde::ser::{self, Error as _, Serialize, Serializer};
use serde_json::Error;

type Checked = Result<(), Error>;

pub(super) fn check(value: &(impl Serialize + ?Sized)) -> Checked {
    value.serialize(Floats)
}

struct Floats;

/// Methods for values that hold no float.
macro_rules! accept {
    ($($method:ident($($argument:ty),*);)*) => {$(
        fn $method(self, $(_: $argument),*) -> Checked {
            Ok(())
        }
    )*};
}

/// Methods for values that wrap one other.
macro_rules! unwrap {
    ($($method:ident($($argument:ty),*);)*) => {$(
        fn $method<T: Serialize + ?Sized>(self, $(_: $argument,)* value: &T) -> Checked {
            check(value)
        }
    )*};
}

/// Methods that begin a compound value.
macro_rules! begin {
    ($($method:ident($($argument:ty),*) -> $compound:ident;)*) => {$(
        type $compound = Self;

        fn $method(self, $(_: $argument),*) -> Result<Self, Error> {
            Ok(self)
        }
    )*};
}

/// The traits of compound values, each with its methods that take a part.
macro_rules! check_parts {
    ($($compound:ident: $($method:ident($($argument:ty)?)),+;)*) => {$(
        impl ser::$compound for Floats {
            type Ok = ();
            type Error = Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $(_: $argument,)? part: &T) -> Checked {
                check(part)
            })+

            fn end(self) -> Checked {
                Ok(())
            }
        }
    )*};
}

impl Serializer for Floats {
    type Ok = ();
    type Error = Error;

    fn serialize_f32(self, number: f32) -> Checked {
        self.serialize_f64(number.into())
    }

    fn serialize_f64(self, number: f64) -> Checked {
        if number.is_finite() { Ok(()) } else { Err(Error::custom(format!("JSON cannot hold {number}"))) }
    }

    accept! {
        serialize_bool(bool);
        serialize_i8(i8);
        serialize_i16(i16);
        serialize_i32(i32);
        serialize_i64(i64);
        serialize_i128(i128);
        serialize_u8(u8);
        serialize_u16(u16);
        serialize_u32(u32);
        serialize_u64(u64);
        serialize_u128(u128);
        serialize_char(char);
        serialize_str(&str);
        serialize_bytes(&[u8]);
        serialize_none();
        serialize_unit();
        serialize_unit_struct(&'static str);
        serialize_unit_variant(&'static str, u32, &'static str);
    }

    unwrap! {
        serialize_some();
        serialize_newtype_struct(&'static str);
        serialize_newtype_variant(&'static str, u32, &'static str);
    }

    begin! {
        serialize_seq(Option<usize>) -> SerializeSeq;
        serialize_tuple(usize) -> SerializeTuple;
        serialize_tuple_struct(&'static str, usize) -> SerializeTupleStruct;
        serialize_tuple_variant(&'static str, u32, &'static str, usize) -> SerializeTupleVariant;
        serialize_map(Option<usize>) -> SerializeMap;
        serialize_struct(&'static str, usize) -> SerializeStruct;
        serialize_struct_variant(&'static str, u32, &'static str, usize) -> SerializeStructVariant;
    }
}

check_parts! {
    SerializeSeq: serialize_element();
    SerializeTuple: serialize_element();
    SerializeTupleStruct: serialize_field();
    SerializeTupleVariant: serialize_field();
    SerializeMap: serialize_key(), serialize_value();
    SerializeStruct: serialize_field(&'static str);
    SerializeStructVariant: serialize_field(&'static str);
}
