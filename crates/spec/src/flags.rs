//! The flags of a command's row.

pub type Flags = u64;
pub const READ: Flags = 1;
pub const WRITE: Flags = 1 << 1;
/// May need memory.
pub const GROWS: Flags = 1 << 2;
pub const FAST: Flags = 1 << 3;
pub const ADMIN: Flags = 1 << 4;
pub const NO_AUTH: Flags = 1 << 5;
/// Loads a source's key that is not in memory.
pub const LOADS: Flags = 1 << 6;
/// Would change a part of a source's value, which only its origin may do, so it is refused there.
pub const PARTIAL: Flags = 1 << 7;
/// Changes how the requests after it are parsed or routed.
pub const BARRIER: Flags = 1 << 8;
/// Scripts may not call it.
pub const NO_SCRIPT: Flags = 1 << 9;
/// It is refused in a transaction.
pub const NO_MULTI: Flags = 1 << 10;
/// It runs at once in a transaction.
pub const UNQUEUED: Flags = 1 << 11;
/// Its keys are loaded before it runs, though it does not read them itself.
pub const PRELOADS: Flags = 1 << 12;
pub const BLOCKS: Flags = 1 << 13;
/// In the ACL category of that name, as every ADMIN command is.
pub const DANGEROUS: Flags = 1 << 14;
/// Only the shared Redis has it, and the node cannot tell all the keys that it reaches.
pub const ANY_KEY: Flags = 1 << 15;
/// As quick as a FAST command, though Redis does not list it as one.
pub const BRIEF: Flags = 1 << 16;
/// Looks its last argument up in its key's Bloom filter.
pub const PROBES: Flags = 1 << 17;
/// It runs while a slow script holds the store.
pub const WHILE_BUSY: Flags = 1 << 18;
/// It has subcommands.
pub const PARENT: Flags = 1 << 19;
/// It is the HELP of its parent.
pub const HELPS: Flags = 1 << 40;
/// CLIENT PAUSE WRITE holds it back, though it is not a [`WRITE`].
pub const MAY_WRITE: Flags = 1 << 20;
/// No CLIENT PAUSE holds it back.
pub const WHILE_PAUSED: Flags = 1 << 21;
/// A RESP2 client may send it while it has subscriptions.
pub const WHILE_SUBSCRIBED: Flags = 1 << 22;
/// Sends a message to a channel. It follows from the routing, so a row does not give it.
pub const PUBLISHES: Flags = 1 << 23;
/// Adds or removes subscriptions. It follows from the routing, so a row does not give it.
pub const SUBSCRIBES: Flags = 1 << 24;
pub const BEGINS_TRANSACTION: Flags = 1 << 25;
pub const RUNS_TRANSACTION: Flags = 1 << 26;
/// Its first argument is the database of the commands after it.
pub const SELECTS: Flags = 1 << 27;
/// A CLIENT CACHING before it still applies to the command after it.
pub const KEEPS_CACHING: Flags = 1 << 28;
/// Redis lacks it, so a script that runs in the shared Redis cannot call it.
pub const NODE_ONLY: Flags = 1 << 29;
/// A write whose reply is bounded as a read's is. If the reply overflows it changes nothing, and runs again.
pub const LONG_REPLY: Flags = 1 << 30;
/// A write that often changes nothing, so its handler counts its changes for the `save` rules.
pub const COUNTS_OWN_WRITES: Flags = 1 << 34;
