//! Adding, removing and looking up members by name.

use smallvec::SmallVec;
use tidewall_resp::{Output, parse_double};
use tidewall_store::Locked;
use tidewall_types::sorted_set::SortedSet;

use super::reply_from;
use crate::commands::collections::shrink;
use crate::exec::call::{Call, word};
use crate::exec::fail::{Done, Fail, SYNTAX};
use crate::state::events::Class;

#[derive(Default)]
struct AddOptions {
    only_new: bool,
    only_existing: bool,
    only_greater: bool,
    only_less: bool,
    counts_changes: bool,
    increments: bool,
}

impl AddOptions {
    /// Takes the options from the start of `args`, and gives the scores and members that follow.
    #[inline]
    fn parse<'a>(&mut self, mut args: &'a [&'a [u8]]) -> Result<&'a [[&'a [u8]; 2]], Fail> {
        while let [option @ [b'A'..=b'z', ..], rest @ ..] = args {
            match word(option).as_slice() {
                b"nx" => self.only_new = true,
                b"xx" => self.only_existing = true,
                b"gt" => self.only_greater = true,
                b"lt" => self.only_less = true,
                b"ch" => self.counts_changes = true,
                b"incr" => self.increments = true,
                _ => break,
            }
            args = rest;
        }
        let (pairs @ [_, ..], []) = args.as_chunks() else { return Err(SYNTAX) };
        if self.only_new && self.only_existing {
            Err(Fail::fixed("ERR XX and NX options at the same time are not compatible"))
        } else if u8::from(self.only_new) + u8::from(self.only_greater) + u8::from(self.only_less) > 1 {
            Err(Fail::fixed("ERR GT, LT, and/or NX options at the same time are not compatible"))
        } else if self.increments && pairs.len() > 1 {
            Err(Fail::fixed("ERR INCR option supports a single increment-element pair"))
        } else {
            Ok(pairs)
        }
    }

    /// The member's new score, if the options allow one. A sum of opposite infinities is NaN.
    #[inline]
    fn decide(&self, old: Option<f64>, given: f64) -> Option<f64> {
        let Some(old) = old else { return (!self.only_existing).then_some(given) };
        let new = if self.increments { old + given } else { given };
        let is_refused = self.only_new || self.only_greater && new <= old || self.only_less && new >= old;
        (!is_refused).then_some(new)
    }
}

pub(super) fn zadd(call: &mut Call, locked: &mut Locked) -> Done {
    add(call, locked, AddOptions::default())
}

pub(super) fn zincrby(call: &mut Call, locked: &mut Locked) -> Done {
    add(call, locked, AddOptions { increments: true, ..AddOptions::default() })
}

fn add(call: &mut Call, locked: &mut Locked, mut options: AddOptions) -> Done {
    let pairs = options.parse(&call.args[2..])?;
    let mut scores = SmallVec::<[f64; 8]>::new();
    let mut growth = 0;
    for [score, member] in pairs {
        scores.push(parse_double(score).ok_or(Fail::fixed("ERR value is not a valid float"))?);
        growth += SortedSet::growth(member);
    }
    let mut added = 0_usize;
    let mut changed = 0_usize;
    let mut new = None;
    call.edit(locked, 0, growth, |set: &mut SortedSet| {
        for ([_, member], &given) in pairs.iter().zip(&scores) {
            let old = set.update(member, |old| {
                new = options.decide(old, given);
                new.filter(|new| !new.is_nan())
            });
            if new.is_some_and(|new| !new.is_nan()) && new != old {
                added += usize::from(old.is_none());
                changed += 1;
            }
        }
        ((), changed > 0)
    })?;
    match new {
        _ if !options.increments => call.out.integer(if options.counts_changes { changed } else { added }),
        Some(new) if new.is_nan() => return Err(Fail::fixed("ERR resulting score is not a number (NaN)")),
        new => reply_score(new, call.out),
    }
    if changed > 0 {
        call.notify(Class::SortedSet, if options.increments { "zincr" } else { "zadd" }, &call.keys[0]);
    }
    Ok(())
}

pub(super) fn zrem(call: &mut Call, locked: &mut Locked) -> Done {
    let members = &call.args[2..];
    let removed = shrink(call, locked, Class::SortedSet, "zrem", |set: &mut SortedSet, _| {
        members.iter().filter(|member| set.remove(member)).count()
    })?;
    call.out.integer(removed);
    Ok(())
}

pub(super) fn zcard(call: &mut Call, locked: &mut Locked) -> Done {
    reply_from(call, locked, |set, out| out.integer(set.len()))
}

fn reply_score(score: Option<f64>, out: &mut Output) {
    match score {
        Some(score) => out.double(score),
        None => out.null(),
    }
}

pub(super) fn zscore(call: &mut Call, locked: &mut Locked) -> Done {
    let member = call.args[2];
    reply_from(call, locked, |set, out| reply_score(set.score(member), out))
}

pub(super) fn zmscore(call: &mut Call, locked: &mut Locked) -> Done {
    let members = &call.args[2..];
    reply_from(call, locked, |set, out| {
        out.array(members.len());
        for member in members.iter() {
            reply_score(set.score(member), out);
        }
    })
}

pub(super) fn zrank(call: &mut Call, locked: &mut Locked) -> Done {
    rank(call, locked, |rank, _| rank)
}

pub(super) fn zrevrank(call: &mut Call, locked: &mut Locked) -> Done {
    rank(call, locked, |rank, len| len - 1 - rank)
}

fn rank(call: &mut Call, locked: &mut Locked, in_order: fn(usize, usize) -> usize) -> Done {
    let with_score = match call.args[3..] {
        [] => false,
        [option] if option.eq_ignore_ascii_case(b"withscore") => true,
        [_] => return Err(SYNTAX),
        _ => return Err(Fail::arity(call.command.name)),
    };
    let member = call.args[2];
    reply_from(call, locked, |set, out| match (set.rank(member), with_score) {
        (None, false) => out.null(),
        (None, true) => out.null_array(),
        (Some((rank, _)), false) => out.integer(in_order(rank, set.len())),
        (Some((rank, score)), true) => {
            out.array(2);
            out.integer(in_order(rank, set.len()));
            out.double(score);
        }
    })
}
