//! What nodes tell each other, and its bytes.

use bytes::{Buf, BufMut, Bytes};

use super::generation::Token;

const VERSION: u8 = 1;

const CHANGED: u8 = 1;
const RENEWED: u8 = 2;
const RELEASED: u8 = 3;
const ASKED: u8 = 4;
const PROMISED: u8 = 5;
const CONFIRMED: u8 = 6;
const SYNC_ASKED: u8 = 7;
const SYNCED: u8 = 8;
const ROSTER: u8 = 9;
const LEFT: u8 = 10;

/// With no notices, it is a heartbeat.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Message {
    /// Random, and new for each subscription.
    pub sender: u128,
    /// Counts the sender's messages from 1.
    pub number: u64,
    /// Milliseconds since the sender subscribed.
    pub uptime: u64,
    pub notices: Vec<Notice>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Notice {
    /// The key's row may have changed or be new. The tier already knows.
    Changed { db: usize, key: Bytes },
    /// The source was given a new generation.
    Renewed { token: Token, source: String },
    /// The digests of the keys whose locks were released.
    Released(Vec<u64>),
    /// A node has begun to follow a source's changes, and asks whether another followed them until now.
    Asked { question: u128, fingerprint: u64 },
    /// One did, and will confirm when its stream has caught up.
    Promised { question: u128 },
    /// Every change from before the question has been removed from the tier.
    Confirmed { question: u128 },
    /// Every node is to pass a barrier for these sources, and for its others of that origin.
    SyncAsked { question: u128, origin: String, sources: Vec<String> },
    /// The sender has, unless it gives a cause.
    Synced { question: u128, failure: Option<String> },
    /// For a node that has just subscribed: the others, each with the milliseconds for which it may trust its memory.
    Roster { to: u128, nodes: Vec<(u128, u32)> },
    /// The node that sent under this name no longer trusts its memory. If it has a new name, this was the number of
    /// its last message under the old one.
    Left { node: u128, last_number: Option<u64> },
}

impl Message {
    pub(super) fn to_bytes(&self) -> Bytes {
        let mut bytes = vec![VERSION];
        bytes.put_u128_le(self.sender);
        bytes.put_u64_le(self.number);
        bytes.put_u64_le(self.uptime);
        let mut body = Vec::new();
        for notice in &self.notices {
            bytes.put_u8(notice.write(&mut body));
            bytes.put_u32_le(body.len() as u32);
            bytes.append(&mut body);
        }
        bytes.into()
    }

    /// Gives `None` for another version or any damage, and skips notices of unknown kinds.
    pub(super) fn parse(mut bytes: Bytes) -> Option<Self> {
        if bytes.try_get_u8().ok()? != VERSION {
            return None;
        }
        let sender = bytes.try_get_u128_le().ok()?;
        let number = bytes.try_get_u64_le().ok()?;
        let uptime = bytes.try_get_u64_le().ok()?;
        let mut notices = Vec::new();
        while let Ok(kind) = bytes.try_get_u8() {
            let len = bytes.try_get_u32_le().ok()? as usize;
            let body = (len <= bytes.len()).then(|| bytes.split_to(len))?;
            notices.extend(Notice::parse(kind, body).ok()?);
        }
        Some(Self { sender, number, uptime, notices })
    }
}

impl Notice {
    /// Gives its kind.
    fn write(&self, body: &mut Vec<u8>) -> u8 {
        match self {
            Self::Changed { db, key } => {
                body.put_u32_le(*db as u32);
                body.put_slice(key);
                CHANGED
            }
            Self::Renewed { token, source } => {
                body.put_u128_le(token.0);
                body.put_slice(source.as_bytes());
                RENEWED
            }
            Self::Released(digests) => {
                for &digest in digests {
                    body.put_u64_le(digest);
                }
                RELEASED
            }
            Self::Asked { question, fingerprint } => {
                body.put_u128_le(*question);
                body.put_u64_le(*fingerprint);
                ASKED
            }
            Self::Promised { question } => {
                body.put_u128_le(*question);
                PROMISED
            }
            Self::Confirmed { question } => {
                body.put_u128_le(*question);
                CONFIRMED
            }
            Self::SyncAsked { question, origin, sources } => {
                body.put_u128_le(*question);
                for name in std::iter::once(origin).chain(sources) {
                    body.put_u32_le(name.len() as u32);
                    body.put_slice(name.as_bytes());
                }
                SYNC_ASKED
            }
            Self::Synced { question, failure } => {
                body.put_u128_le(*question);
                body.put_u8(failure.is_some().into());
                body.put_slice(failure.as_deref().unwrap_or_default().as_bytes());
                SYNCED
            }
            Self::Roster { to, nodes } => {
                body.put_u128_le(*to);
                for &(node, trust) in nodes {
                    body.put_u128_le(node);
                    body.put_u32_le(trust);
                }
                ROSTER
            }
            Self::Left { node, last_number } => {
                body.put_u128_le(*node);
                body.extend(last_number.iter().flat_map(|number| number.to_le_bytes()));
                LEFT
            }
        }
    }

    fn parse(kind: u8, mut body: Bytes) -> Result<Option<Self>, bytes::TryGetError> {
        Ok(Some(match kind {
            CHANGED => Self::Changed { db: body.try_get_u32_le()? as usize, key: body },
            RENEWED => Self::Renewed {
                token: Token(body.try_get_u128_le()?),
                source: String::from_utf8_lossy(&body).into_owned(),
            },
            RELEASED => Self::Released(std::iter::from_fn(|| body.try_get_u64_le().ok()).collect()),
            ASKED => Self::Asked { question: body.try_get_u128_le()?, fingerprint: body.try_get_u64_le()? },
            PROMISED => Self::Promised { question: body.try_get_u128_le()? },
            CONFIRMED => Self::Confirmed { question: body.try_get_u128_le()? },
            SYNC_ASKED => {
                let question = body.try_get_u128_le()?;
                let origin = read_name(&mut body)?;
                let mut sources = Vec::new();
                while !body.is_empty() {
                    sources.push(read_name(&mut body)?);
                }
                Self::SyncAsked { question, origin, sources }
            }
            SYNCED => Self::Synced {
                question: body.try_get_u128_le()?,
                failure: (body.try_get_u8()? != 0).then(|| String::from_utf8_lossy(&body).into_owned()),
            },
            ROSTER => {
                let to = body.try_get_u128_le()?;
                let mut nodes = Vec::new();
                while !body.is_empty() {
                    nodes.push((body.try_get_u128_le()?, body.try_get_u32_le()?));
                }
                Self::Roster { to, nodes }
            }
            LEFT => Self::Left { node: body.try_get_u128_le()?, last_number: body.try_get_u64_le().ok() },
            _ => return Ok(None),
        }))
    }
}

fn read_name(body: &mut Bytes) -> Result<String, bytes::TryGetError> {
    let len = body.try_get_u32_le()? as usize;
    if len > body.len() {
        return Err(bytes::TryGetError { requested: len, available: body.len() });
    }
    Ok(String::from_utf8_lossy(&body.split_to(len)).into_owned())
}
