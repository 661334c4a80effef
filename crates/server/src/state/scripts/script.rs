//! A compiled script, with its name and the flags of its first line.

use std::fmt;
use std::hash::{Hash, Hasher};

use sha1::{Digest, Sha1};
use tidewall_lua::Bytecode;
use tidewall_resp::quoted;

/// A SHA-1 in lower-case hexadecimal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Sha([u8; 40]);

impl Hash for Sha {
    /// Sixty bits of a digest are too many for a client to make collide often.
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(&self.0[..15]);
    }
}

impl Sha {
    pub(crate) fn of(text: &[u8]) -> Self {
        let digest = Sha1::digest(text);
        Self(std::array::from_fn(|index| {
            b"0123456789abcdef"[usize::from(digest[index / 2] >> (4 - index % 2 * 4) & 15)]
        }))
    }

    pub(crate) fn parse(text: &[u8]) -> Option<Self> {
        Some(Self(<[u8; 40]>::try_from(text).ok()?.map(|digit| digit.to_ascii_lowercase())))
    }
}

impl AsRef<[u8]> for Sha {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for Sha {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.escape_ascii().fmt(formatter)
    }
}

/// In the order in which Redis lists them.
pub(crate) const FLAG_NAMES: [&str; 5] =
    ["no-writes", "allow-oom", "allow-stale", "no-cluster", "allow-cross-slot-keys"];

/// What a script's first line, a function's library, or the command that runs a script, says that it may do.
#[derive(Clone, Copy, Default)]
pub(crate) struct ScriptFlags {
    pub is_read_only: bool,
    pub allows_oom: bool,
}

pub(crate) struct Script {
    pub(crate) sha: Sha,
    pub(crate) bytecode: Bytecode,
    /// The flags of its first line, if that is a shebang.
    pub(crate) shebang: Option<ScriptFlags>,
}

impl Script {
    pub(crate) fn compile(sha: Sha, source: &[u8], memory: usize) -> Result<Self, String> {
        let (shebang, body) = match source.starts_with(b"#!") {
            false => (None, source),
            true => {
                // The line's end stays, so that lines keep their numbers.
                let end = memchr::memchr(b'\n', source).ok_or("ERR Invalid script shebang")?;
                (Some(ScriptFlags::parse(&source[..end])?), &source[end..])
            }
        };
        let bytecode = tidewall_lua::compile(body, memory)
            .map_err(|why| format!("ERR Error compiling script (new function): user_script:{why}"))?;
        Ok(Self { sha, bytecode, shebang })
    }
}

impl ScriptFlags {
    pub(crate) fn of(names: &[&str]) -> Self {
        Self { is_read_only: names.contains(&"no-writes"), allows_oom: names.contains(&"allow-oom") }
    }

    fn parse(line: &[u8]) -> Result<Self, String> {
        let refuse = |why: &str, word: &[u8]| Err(format!("ERR {why}: {}", quoted(word)));
        let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        if let Some(engine) = words.next().filter(|engine| engine != b"#!lua") {
            return refuse("Unexpected engine in script shebang", engine);
        }
        let mut names = Vec::new();
        for option in words {
            let Some(flags) = option.strip_prefix(b"flags=") else {
                return refuse("Unknown lua shebang option", option);
            };
            for flag in flags.split(|&byte| byte == b',').filter(|_| !flags.is_empty()) {
                match FLAG_NAMES.into_iter().find(|name| name.as_bytes() == flag) {
                    Some(name) => names.push(name),
                    None => return refuse("Unexpected flag in script shebang", flag),
                }
            }
        }
        Ok(Self::of(&names))
    }
}
