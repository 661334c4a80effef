//! How keys are named in Redis, and the calls of the script that works on them.

use std::io;
use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use redis::{Cmd, Script, Value};
use tidewall_shield::{Owner, Record, Slot};

use super::slot_of;

const SOURCE: &str = include_str!("slot.lua");
static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(SOURCE));

pub(super) fn load() -> Cmd {
    let mut command = redis::cmd("SCRIPT");
    command.arg("LOAD").arg(SOURCE);
    command
}

/// The prefix, followed by the version of this layout.
#[derive(Clone)]
pub(super) struct Names(String);

impl Names {
    pub fn new(prefix: &str) -> Self {
        Self(format!("{prefix}1:"))
    }

    pub fn of(&self, name: &str) -> String {
        format!("{}{name}", self.0)
    }

    /// A key's lock and data share a tag, and so a slot. It is a hash, since the key may have braces itself.
    fn tagged(&self, kind: &str, key: &[u8]) -> Vec<u8> {
        let tag = crc16::State::<crc16::XMODEM>::calculate(key);
        [format!("{}{kind}:{{{tag:04x}}}", self.0).as_bytes(), key].concat()
    }
}

/// Which of its two Redis keys a call works on.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    Both,
    Lock,
    Data,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Operation {
    Fetch,
    Lock,
    Extend,
    Release,
    Invalidate,
    /// Leaves the owner's name in the data, until an invalidation or another record removes it.
    Claim,
    /// Asks whether the owner holds the lock. If not, the remaining steps are skipped.
    Verify,
    /// Stores the record if the claim is still there.
    Commit,
}

impl Operation {
    pub fn part(self) -> Part {
        if self == Self::Extend { Part::Lock } else { Part::Both }
    }

    /// The same work, one Redis key at a time. While a slot migrates, a cluster refuses a call on two keys unless
    /// both exist on one server, and that lasts for as long as the operator likes.
    pub fn steps(self) -> Vec<(Self, Part)> {
        use Part::{Data, Lock};
        match self {
            // A lock that is held after the claim shows that any invalidation has yet to remove the claim.
            Self::Release => {
                vec![(Self::Claim, Data), (Self::Verify, Lock), (Self::Commit, Data), (self, Lock)]
            }
            // Settling begins before anyone can lock anew, and what the old holder stored meanwhile is removed.
            Self::Invalidate => vec![(self, Data), (self, Lock), (self, Data)],
            // A holder stores before it releases, so whoever finds no lock then finds its record.
            _ => vec![(self, Lock), (self, Data)],
        }
    }
}

/// One operation's arguments for one key.
#[derive(Clone, Copy, Default)]
pub(super) struct Call<'a> {
    pub key: &'a [u8],
    pub variant: u64,
    pub owner: Option<Owner>,
    /// The lock's TTL, or the settling period.
    pub span: Duration,
    pub record: Option<&'a Record>,
    /// A longer record is left out of the reply.
    pub longest: Option<usize>,
}

impl Call<'_> {
    pub fn record_len(&self) -> usize {
        self.record.map_or(0, |record| record.bytes.len())
    }

    pub fn slot(&self, names: &Names) -> u16 {
        slot_of(&names.tagged("lock", self.key))
    }

    /// The command, and the slot that it belongs to.
    pub fn command(&self, names: &Names, operation: Operation, part: Part) -> (u16, Cmd) {
        let lock = names.tagged("lock", self.key);
        let data = names.tagged("data", self.key);
        let (part, keys): (_, &[&[u8]]) = match part {
            Part::Both => ("both", &[&lock, &data]),
            Part::Lock => ("lock", &[&lock]),
            Part::Data => ("data", &[&data]),
        };
        let operation = match operation {
            Operation::Fetch => "fetch",
            Operation::Lock => "lock",
            Operation::Extend => "extend",
            Operation::Release => "release",
            Operation::Invalidate => "invalidate",
            Operation::Claim => "claim",
            Operation::Verify => "verify",
            Operation::Commit => "commit",
        };
        let mut command = redis::cmd("EVALSHA");
        command.arg(SCRIPT.get_hash()).arg(keys.len()).arg(keys).arg(operation).arg(part);
        command.arg(format!("{:016x}", self.variant));
        command.arg(self.owner.map(|owner| owner.to_string()).unwrap_or_default());
        command.arg(self.span.as_micros().div_ceil(1000).to_string());
        command.arg(self.longest.map(|longest| longest.to_string()).unwrap_or_default());
        if let Some(Record { bytes, ttl }) = self.record {
            command.arg(&bytes[..]).arg(ttl.as_millis().to_string());
        }
        (slot_of(&lock), command)
    }
}

/// What the script replied, over all the steps of a call.
#[derive(Default)]
pub(super) struct Outcome {
    /// The lock's time to live, or for its owner 1; negative if there is none.
    lock: i64,
    is_locked_for_other: bool,
    record: Option<Record>,
    left_out: Option<usize>,
    settling_for: Duration,
}

impl Outcome {
    pub fn add(&mut self, part: Part, reply: Value) -> io::Result<()> {
        let step = Self::read(reply).ok_or_else(|| io::Error::other("the reply is not the script's"))?;
        match part {
            Part::Both => *self = step,
            Part::Lock => {
                self.lock = step.lock;
                self.is_locked_for_other = step.is_locked_for_other;
            }
            Part::Data => {
                *self = Self { lock: self.lock, is_locked_for_other: self.is_locked_for_other, ..step }
            }
        }
        Ok(())
    }

    fn read(reply: Value) -> Option<Self> {
        let text = match reply {
            Value::Int(lock) => return Some(Self { lock, ..Self::default() }),
            Value::BulkString(text) => Bytes::from(text),
            _ => return None,
        };
        let mut words = text.splitn(6, |&byte| byte == b' ');
        let mut number = || str::from_utf8(words.next()?).ok()?.parse::<i64>().ok();
        let lock = number()?;
        let is_locked_for_other = number()? == 1;
        let ttl = millis(number()?)?;
        let settling_for = millis(number()?)?;
        let left_out = usize::try_from(number()?).ok().filter(|&len| len > 0);
        let bytes = text.slice_ref(words.next()?);
        let record = (!ttl.is_zero() && left_out.is_none()).then_some(Record { bytes, ttl });
        Some(Self { lock, is_locked_for_other, record, left_out, settling_for })
    }

    pub fn into_slot(self) -> Slot {
        let mut slot = Slot::new(self.record, millis(self.lock), self.settling_for);
        slot.is_locked_for_other = self.is_locked_for_other;
        slot.left_out = self.left_out;
        slot
    }

    pub fn was_held(&self) -> bool {
        self.lock == 1
    }
}

fn millis(number: i64) -> Option<Duration> {
    number.try_into().ok().map(Duration::from_millis)
}
