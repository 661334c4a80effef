//! The commands that combine sorted sets, and plain ones.

use std::collections::HashSet;

use tidewall_resp::parse_double;
use tidewall_store::{Charge, Key, Locked};
use tidewall_types::sorted_set::{Scored, SortedSet};

use super::algebra::{Aggregate, Input, Members, Operation};
use super::storing::{room_for, store};
use super::{Layout, at_least};
use crate::exec::call::{Call, word};
use crate::exec::fail::{Done, Fail, SYNTAX};

/// What a member may take in the table of a union and in the list that is then sorted.
const WORKING_BYTES: usize = 4 * size_of::<Scored>();

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Reply,
    Store,
    Count,
}

struct Request<'a> {
    operation: Operation,
    outcome: Outcome,
    keys: &'a [Key<'a>],
    weights: Vec<f64>,
    aggregate: Aggregate,
    with_scores: bool,
    /// 0 means no limit.
    limit: usize,
}

impl<'a> Request<'a> {
    /// As in Redis, a key of the wrong type is reported before a bad option.
    fn parse(
        call: &Call<'a, '_>,
        locked: &mut Locked,
        operation: Operation,
        outcome: Outcome,
    ) -> Result<Self, Fail> {
        let destinations = usize::from(outcome == Outcome::Store);
        let keys = &call.keys[destinations..];
        if call.integer(1 + destinations)? < 1 {
            let name = call.command.name;
            return Err(Fail::new(format!("ERR at least 1 input key is needed for '{name}' command")));
        } else if keys.is_empty() {
            return Err(SYNTAX);
        }
        for key in keys {
            Input::of(locked.read(key))?;
        }
        let weights = vec![1.0; keys.len()];
        let aggregate = Aggregate::Sum;
        let mut request = Self { operation, outcome, keys, weights, aggregate, with_scores: false, limit: 0 };
        let mut options = &call.args[2 + call.keys.len()..];
        while let [option, rest @ ..] = options {
            options = &rest[request.take_option(option, rest)?..];
        }
        Ok(request)
    }

    /// Gives how many of the arguments after the option belong to it.
    fn take_option(&mut self, option: &[u8], rest: &[&[u8]]) -> Result<usize, Fail> {
        let is_weighted = self.operation != Operation::Difference && self.outcome != Outcome::Count;
        match (word(option).as_slice(), rest) {
            (b"weights", _) if is_weighted && rest.len() >= self.keys.len() => {
                for (weight, text) in self.weights.iter_mut().zip(rest) {
                    *weight = parse_double(text).ok_or(Fail::fixed("ERR weight value is not a float"))?;
                }
                Ok(self.keys.len())
            }
            (b"aggregate", [name, ..]) if is_weighted => {
                self.aggregate = match word(name).as_slice() {
                    b"sum" => Aggregate::Sum,
                    b"min" => Aggregate::Min,
                    b"max" => Aggregate::Max,
                    _ => return Err(SYNTAX),
                };
                Ok(1)
            }
            (b"withscores", _) if self.outcome == Outcome::Reply => {
                self.with_scores = true;
                Ok(0)
            }
            (b"limit", [limit, ..]) if self.outcome == Outcome::Count => {
                self.limit = at_least(0, limit, "ERR LIMIT can't be negative")?;
                Ok(1)
            }
            _ => Err(SYNTAX),
        }
    }

    fn result<'l>(&self, locked: &'l Locked) -> Result<Members<'l>, Fail> {
        let inputs = self.keys.iter().zip(&self.weights);
        let inputs = inputs.map(|(key, &weight)| Input::of(locked.entry(key)).map(|input| (input, weight)));
        Ok(self.operation.apply(inputs.collect::<Result<_, _>>()?, self.aggregate))
    }

    /// Holds the memory that making the result needs.
    fn room(&self, call: &Call, locked: &mut Locked) -> Result<Option<Charge>, Fail> {
        let budget = call.server.budget();
        if budget.limit().is_none() {
            return Ok(None);
        }
        let size = |members: Members| {
            let result_bytes =
                |member| if self.outcome == Outcome::Store { SortedSet::growth(member) } else { 0 };
            members.map(|(member, _)| WORKING_BYTES + result_bytes(member)).sum::<usize>()
        };
        let mut named = HashSet::new();
        let distinct = self.keys.iter().filter(|key| named.insert(key.bytes()));
        let mut inputs = distinct.filter_map(|key| Input::of(locked.entry(key)).ok());
        let most = match self.operation {
            Operation::Union => Some(inputs.map(|input| size(input.members())).sum()),
            Operation::Intersection => {
                inputs.min_by_key(|input| input.len()).map(|input| size(input.members()))
            }
            Operation::Difference => inputs.next().map(|input| size(input.members())),
        };
        let bytes = match most.unwrap_or(0) {
            most if self.operation == Operation::Union || budget.has_room_for(most) => most,
            // These results can be measured without being kept, and may be far smaller than their inputs.
            _ => size(self.result(locked)?),
        };
        room_for(locked, &self.keys[0], bytes)
    }
}

fn in_order(members: Members<'_>) -> impl ExactSizeIterator<Item = Scored<'_>> {
    let mut members: Vec<_> = members.collect();
    // Adding zero makes the two zeros equal.
    members.sort_unstable_by(|a, b| (a.1 + 0.0).total_cmp(&(b.1 + 0.0)).then_with(|| a.0.cmp(b.0)));
    members.into_iter()
}

fn reply(call: &mut Call, locked: &mut Locked, operation: Operation) -> Done {
    let request = Request::parse(call, locked, operation, Outcome::Reply)?;
    let _room = request.room(call, locked)?;
    Layout::of(request.with_scores, call.out).reply(in_order(request.result(locked)?), call.out);
    Ok(())
}

fn store_result(call: &mut Call, locked: &mut Locked, operation: Operation) -> Done {
    let request = Request::parse(call, locked, operation, Outcome::Store)?;
    let room = request.room(call, locked)?;
    let result = in_order(request.result(locked)?).collect();
    drop(room);
    store(call, locked, result)
}

pub(super) fn zunion(call: &mut Call, locked: &mut Locked) -> Done {
    reply(call, locked, Operation::Union)
}

pub(super) fn zinter(call: &mut Call, locked: &mut Locked) -> Done {
    reply(call, locked, Operation::Intersection)
}

pub(super) fn zdiff(call: &mut Call, locked: &mut Locked) -> Done {
    reply(call, locked, Operation::Difference)
}

pub(super) fn zunionstore(call: &mut Call, locked: &mut Locked) -> Done {
    store_result(call, locked, Operation::Union)
}

pub(super) fn zinterstore(call: &mut Call, locked: &mut Locked) -> Done {
    store_result(call, locked, Operation::Intersection)
}

pub(super) fn zdiffstore(call: &mut Call, locked: &mut Locked) -> Done {
    store_result(call, locked, Operation::Difference)
}

pub(super) fn zintercard(call: &mut Call, locked: &mut Locked) -> Done {
    let request = Request::parse(call, locked, Operation::Intersection, Outcome::Count)?;
    let limit = if request.limit == 0 { usize::MAX } else { request.limit };
    call.out.integer(request.result(locked)?.take(limit).count());
    Ok(())
}
