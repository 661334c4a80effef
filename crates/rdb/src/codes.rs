//! The numbers that the format assigns.

use crc::{CRC_64_REDIS, Crc, Table};

pub(crate) static CRC: Crc<u64, Table<16>> = Crc::<u64, Table<16>>::new(&CRC_64_REDIS);

/// The last version that both Redis 5 and every Valkey load.
pub(crate) const LOWEST_VERSION: u16 = 9;

pub(crate) fn header(version: u16) -> Vec<u8> {
    format!("REDIS{version:04}").into_bytes()
}

/// The lowest version worth writing that has this type of value or record.
pub(crate) fn first_version(code: u8) -> u16 {
    match code {
        types::HASH_LISTPACK..=types::STREAM_2 | opcodes::FUNCTION_2 => 10,
        types::SET_LISTPACK | types::STREAM_3 => 11,
        types::TIMED_HASH_1..=types::TIMED_HASH_LISTPACK_2 => 12,
        types::STREAM_4 => 13,
        types::STREAM_5 | types::ARRAY => 14,
        _ => LOWEST_VERSION,
    }
}

/// Valkey and Redis gave different meanings to the codes that each added after version 11.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    Redis,
    Valkey,
}

impl Dialect {
    pub(crate) fn of_version(version: u32) -> Option<Self> {
        match version {
            1..=14 => Some(Self::Redis),
            80 => Some(Self::Valkey),
            _ => None,
        }
    }
}

/// The types of values.
pub(crate) mod types {
    pub const STRING: u8 = 0;
    pub const LIST: u8 = 1;
    pub const SET: u8 = 2;
    pub const SORTED_SET_TEXT: u8 = 3;
    pub const HASH: u8 = 4;
    pub const SORTED_SET: u8 = 5;
    /// Only the module that wrote it can tell where it ends.
    pub const MODULE_UNFRAMED: u8 = 6;
    pub const MODULE: u8 = 7;
    pub const HASH_ZIPMAP: u8 = 9;
    pub const LIST_ZIPLIST: u8 = 10;
    pub const SET_INTSET: u8 = 11;
    pub const SORTED_SET_ZIPLIST: u8 = 12;
    pub const HASH_ZIPLIST: u8 = 13;
    pub const LIST_OF_ZIPLISTS: u8 = 14;
    pub const STREAM_1: u8 = 15;
    pub const HASH_LISTPACK: u8 = 16;
    pub const SORTED_SET_LISTPACK: u8 = 17;
    pub const LIST_OF_LISTPACKS: u8 = 18;
    pub const STREAM_2: u8 = 19;
    pub const SET_LISTPACK: u8 = 20;
    pub const STREAM_3: u8 = 21;
    /// The last that Valkey has, with a layout of its own.
    pub const TIMED_HASH_1: u8 = 22;
    pub const TIMED_HASH_LISTPACK_1: u8 = 23;
    pub const TIMED_HASH_2: u8 = 24;
    pub const TIMED_HASH_LISTPACK_2: u8 = 25;
    pub const STREAM_4: u8 = 26;
    pub const STREAM_5: u8 = 27;
    pub const ARRAY: u8 = 28;
}

/// The records of a file that are not keys.
pub(crate) mod opcodes {
    /// Modules' metadata on the next key in Redis, and a slot that is being imported in Valkey.
    pub const KEY_METADATA_OR_SLOT_IMPORT: u8 = 243;
    pub const SLOT_SIZES: u8 = 244;
    pub const FUNCTION_2: u8 = 245;
    pub const FUNCTION_1: u8 = 246;
    pub const MODULE_AUX: u8 = 247;
    pub const IDLE: u8 = 248;
    pub const FREQUENCY: u8 = 249;
    pub const AUX: u8 = 250;
    pub const DATABASE_SIZES: u8 = 251;
    pub const DEADLINE_MILLIS: u8 = 252;
    pub const DEADLINE_SECONDS: u8 = 253;
    pub const SELECT: u8 = 254;
    pub const END: u8 = 255;
}

/// The fields that a module's data is made of.
pub(crate) mod fields {
    pub const END: u64 = 0;
    pub const SIGNED: u64 = 1;
    pub const UNSIGNED: u64 = 2;
    pub const FLOAT: u64 = 3;
    pub const DOUBLE: u64 = 4;
    pub const STRING: u64 = 5;
}

/// A module's data type: nine characters of six bits, and ten bits of version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ModuleId(pub u64);

impl ModuleId {
    pub fn version(self) -> u64 {
        self.0 % (1 << 10)
    }

    pub fn has_type_of(self, other: Self) -> bool {
        self.0 >> 10 == other.0 >> 10
    }

    /// What a value of this type is, if it is one of RedisBloom's besides the Bloom filter.
    pub(crate) fn meaning(self) -> Option<&'static str> {
        Some(match self.to_string().as_str() {
            "MBbloomCF" => "a Cuckoo filter of RedisBloom's CF commands",
            "CMSk-TYPE" => "a count-min sketch of RedisBloom's CMS commands",
            "TopK-TYPE" => "a top-k list of RedisBloom's TOPK commands",
            "TDIS-TYPE" => "a t-digest of RedisBloom's TDIGEST commands",
            _ => return None,
        })
    }
}

impl std::fmt::Display for ModuleId {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        const ALPHABET: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
        (0..9).try_for_each(|index| {
            write!(out, "{}", ALPHABET[(self.0 >> (58 - 6 * index)) as usize % 64] as char)
        })
    }
}
