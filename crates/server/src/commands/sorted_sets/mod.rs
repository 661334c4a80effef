//! Sorted sets.

mod algebra;
mod bounds;
mod combine;
mod members;
mod pop;
mod range;
mod sample;
pub(super) mod storing;

use tidewall_resp::{Output, Protocol};
use tidewall_spec::Routing::ByKeys;
use tidewall_spec::{ANY, BLOCKS, FAST, Flags, GROWS, Keys, NONE, ONE, PARTIAL, R, READ, RW, TWO, W, WRITE};
use tidewall_store::Locked;
use tidewall_types::sorted_set::{Scored, SortedSet, SortedSetView};

use crate::exec::call::Call;
use crate::exec::command::Handler::Keyed;
use crate::exec::command::{Command, row};
use crate::exec::fail::{Done, Fail};

const ADDS: Flags = WRITE | GROWS | PARTIAL;
const TAKES: Flags = WRITE | PARTIAL;
const COUNTED: Keys = NONE.and_counted::<1>();
const ONE_AND_COUNTED: Keys = ONE.and_counted::<2>();
const BEFORE_TIMEOUT: Keys = Keys::span(1, -2);
const AFTER_TIMEOUT: Keys = NONE.and_counted::<2>();

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    row("zadd", -4, ADDS | FAST, Keyed(ONE.needs(W), members::zadd), ByKeys, "Adds members to a sorted set, or changes their scores."),
    row("zincrby", 4, ADDS | FAST, Keyed(ONE.needs(RW), members::zincrby), ByKeys, "Adds to a member's score."),
    row("zrem", -3, TAKES | FAST, Keyed(ONE.needs(W), members::zrem), ByKeys, "Removes members from a sorted set."),
    row("zcard", 2, READ | FAST, Keyed(ONE.needs(ANY), members::zcard), ByKeys, "Counts a sorted set's members."),
    row("zscore", 3, READ | FAST, Keyed(ONE.needs(R), members::zscore), ByKeys, "Gives a member's score."),
    row("zmscore", -3, READ | FAST, Keyed(ONE.needs(R), members::zmscore), ByKeys, "Gives the scores of several members."),
    row("zrank", -3, READ | FAST, Keyed(ONE.needs(R), members::zrank), ByKeys, "Gives a member's place from the lowest score."),
    row("zrevrank", -3, READ | FAST, Keyed(ONE.needs(R), members::zrevrank), ByKeys, "Gives a member's place from the highest score."),
    row("zrange", -4, READ, Keyed(ONE.needs(R), range::zrange), ByKeys, "Gives a range of members, by rank, score or name."),
    row("zrangestore", -5, ADDS, Keyed(TWO.needs(W).then(R), range::zrangestore), ByKeys, "Stores a range of members as another sorted set."),
    row("zrevrange", -4, READ, Keyed(ONE.needs(R), range::zrevrange), ByKeys, "Gives members by rank, highest first."),
    row("zrangebyscore", -4, READ, Keyed(ONE.needs(R), range::zrangebyscore), ByKeys, "Gives the members between two scores."),
    row("zrevrangebyscore", -4, READ, Keyed(ONE.needs(R), range::zrevrangebyscore), ByKeys, "Gives the members between two scores, highest first."),
    row("zrangebylex", -4, READ, Keyed(ONE.needs(R), range::zrangebylex), ByKeys, "Gives the members between two names."),
    row("zrevrangebylex", -4, READ, Keyed(ONE.needs(R), range::zrevrangebylex), ByKeys, "Gives the members between two names, last first."),
    row("zcount", 4, READ | FAST, Keyed(ONE.needs(R), range::zcount), ByKeys, "Counts the members between two scores."),
    row("zlexcount", 4, READ | FAST, Keyed(ONE.needs(R), range::zlexcount), ByKeys, "Counts the members between two names."),
    row("zremrangebyrank", 4, TAKES, Keyed(ONE.needs(W), range::zremrangebyrank), ByKeys, "Removes the members between two ranks."),
    row("zremrangebyscore", 4, TAKES, Keyed(ONE.needs(W), range::zremrangebyscore), ByKeys, "Removes the members between two scores."),
    row("zremrangebylex", 4, TAKES, Keyed(ONE.needs(W), range::zremrangebylex), ByKeys, "Removes the members between two names."),
    row("zpopmin", -2, TAKES | FAST, Keyed(ONE.needs(RW), pop::zpopmin), ByKeys, "Takes the members with the lowest scores."),
    row("zpopmax", -2, TAKES | FAST, Keyed(ONE.needs(RW), pop::zpopmax), ByKeys, "Takes the members with the highest scores."),
    row("zmpop", -4, TAKES, Keyed(COUNTED.needs(RW), pop::zmpop), ByKeys, "Takes members from the first sorted set that has any."),
    row("bzpopmin", -3, TAKES | FAST | BLOCKS, Keyed(BEFORE_TIMEOUT.needs(RW), pop::bzpopmin), ByKeys, "Takes the member with the lowest score, or waits for one."),
    row("bzpopmax", -3, TAKES | FAST | BLOCKS, Keyed(BEFORE_TIMEOUT.needs(RW), pop::bzpopmax), ByKeys, "Takes the member with the highest score, or waits for one."),
    row("bzmpop", -5, TAKES | BLOCKS, Keyed(AFTER_TIMEOUT.needs(RW), pop::bzmpop), ByKeys, "As ZMPOP, but waits if there are no members."),
    row("zunion", -3, READ, Keyed(COUNTED.needs(R), combine::zunion), ByKeys, "Gives the members that are in any of the sets."),
    row("zinter", -3, READ, Keyed(COUNTED.needs(R), combine::zinter), ByKeys, "Gives the members that are in all of the sets."),
    row("zdiff", -3, READ, Keyed(COUNTED.needs(R), combine::zdiff), ByKeys, "Gives the members that only the first set has."),
    row("zunionstore", -4, ADDS, Keyed(ONE_AND_COUNTED.needs(W).then(R), combine::zunionstore), ByKeys, "Stores what ZUNION gives."),
    row("zinterstore", -4, ADDS, Keyed(ONE_AND_COUNTED.needs(W).then(R), combine::zinterstore), ByKeys, "Stores what ZINTER gives."),
    row("zdiffstore", -4, ADDS, Keyed(ONE_AND_COUNTED.needs(W).then(R), combine::zdiffstore), ByKeys, "Stores what ZDIFF gives."),
    row("zintercard", -3, READ, Keyed(COUNTED.needs(R), combine::zintercard), ByKeys, "Counts the members that are in all of the sets."),
    row("zrandmember", -2, READ, Keyed(ONE.needs(R), sample::zrandmember), ByKeys, "Gives members chosen at random."),
    row("zscan", -3, READ, Keyed(ONE.needs(R), sample::zscan), ByKeys, "Walks through a sorted set, some members at a time."),
];

/// Lets `reply` answer from the first key's set, or from an empty one if it has none.
#[inline]
fn reply_from(call: &mut Call, locked: &mut Locked, reply: impl Fn(SortedSetView, &mut Output)) -> Done {
    if call.view::<SortedSet, _>(locked, 0, &reply)?.is_none() {
        reply(SortedSetView::default(), call.out);
    }
    Ok(())
}

/// How a list of members is laid out in a reply.
#[derive(Clone, Copy, PartialEq)]
enum Layout {
    Members,
    /// Each member is followed by its score, in one array.
    Flat,
    Pairs,
}

impl Layout {
    fn of(with_scores: bool, out: &Output) -> Self {
        match out.protocol {
            _ if !with_scores => Self::Members,
            Protocol::Resp2 => Self::Flat,
            Protocol::Resp3 => Self::Pairs,
        }
    }

    #[inline]
    fn begin(self, len: usize, out: &mut Output) {
        out.array(if self == Self::Flat { 2 * len } else { len });
    }

    #[inline]
    fn put(self, scored: Scored, out: &mut Output) {
        let (member, score) = scored;
        if self == Self::Pairs {
            out.array(2);
        }
        out.bulk(member);
        if self != Self::Members {
            out.double(score);
        }
    }

    #[inline]
    fn reply<'a>(self, members: impl ExactSizeIterator<Item = Scored<'a>>, out: &mut Output) {
        self.begin(members.len(), out);
        for scored in members {
            self.put(scored, out);
        }
    }
}

/// An integer that is at least `least`, or else this error.
fn at_least(least: usize, text: &[u8], error: &'static str) -> Result<usize, Fail> {
    let number = tidewall_resp::parse_integer(text).and_then(|number| usize::try_from(number).ok());
    number.filter(|&number| number >= least).ok_or(Fail::fixed(error))
}
