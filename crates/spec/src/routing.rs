//! Where a command runs on a node of a fleet. A lone node runs everything itself.

use crate::{Flags, PUBLISHES, SUBSCRIBES};

/// "Home" is the primary of the shared Redis that takes the requests which have no key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routing {
    /// On this node.
    Local,
    /// At home.
    Home,

    /// Where its keys are, which must be one place. With no key, at home.
    ByKeys,
    /// It is only a list of keys, or of keys with values, so each place can be sent its own.
    Split(Merge),
    /// By its key. If that has a lease, a miss takes the lease or waits for it.
    LeasedRead,
    /// By its keys. A node that lacks the script fetches it first.
    CachedScript,
    /// By its keys. A node that is to run it fetches its library first.
    Function,
    /// By its keys. Its BY and GET patterns must not reach Tidewall's own keys.
    Sort,
    /// By its key, which must not be a source's in the other database.
    Move,
    /// By its keys. The second must not be a source's in the other database.
    Copy,

    // On every primary and on this node, with the replies merged.
    CountKeys,
    ListKeys,
    ScanKeys,
    RandomKey,
    Flush,
    Info,

    /// On this node. A cluster has only database 0.
    Select,
    /// At home, and not in a cluster.
    SwapDatabases,
    /// At home, and not in a cluster.
    WaitForReplicas,

    // On this node and in the shared Redis.
    Subscribe,
    SubscribePattern,
    SubscribeShard,
    Unsubscribe,
    UnsubscribePattern,
    UnsubscribeShard,

    // In the shared Redis, with Tidewall's own channels kept out of reach.
    Publish,
    PublishShard,
    ListChannels,
    ListShardChannels,
    CountShardSubscribers,

    // On every primary. The nodes' own caches of scripts are kept in step.
    LoadScript,
    FlushScripts,
    FindScripts,
    /// A subcommand of FUNCTION.
    Libraries(Libraries),

    // They concern the state that a client has in the shared Redis, as well as on this node.
    Exec,
    Watch,
    Reset,
    Unblock,
    Tracking,

    /// Where the key that it asks about is.
    Explain,
    /// On this node, unless the source has a lease.
    Invalidate,
}

/// How the replies to the parts of a [split](Routing::Split) request become one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Merge {
    /// An array with a value for each key.
    Values,
    Sum,
    /// They are all the same.
    Status,
}

/// What a subcommand does with the libraries of functions. Changes go to every primary, and questions home.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Libraries {
    Load,
    Restore,
    Remove,
    List,
    Dump,
    Stats,
}

impl Routing {
    pub(crate) const fn implied_flags(self) -> Flags {
        match self {
            Self::Publish | Self::PublishShard => PUBLISHES,
            Self::Subscribe | Self::SubscribePattern | Self::SubscribeShard => SUBSCRIBES,
            Self::Unsubscribe | Self::UnsubscribePattern | Self::UnsubscribeShard => SUBSCRIBES,
            _ => 0,
        }
    }
}
