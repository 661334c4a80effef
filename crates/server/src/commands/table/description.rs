//! What the shared Redis says of one command in COMMAND INFO.

use std::ops::Range;

use tidewall_resp::{Reply, parse_integer};
use tidewall_spec::{ANY, Args, Category, Keys, NONE, R, RW, Rights, W};

/// Commands of these categories manage the server or the connection.
const NOT_DATA: [Category; 5] =
    [Category::Admin, Category::Connection, Category::PubSub, Category::Scripting, Category::Transaction];
/// Modules from before Redis 8 do not mark their administrative commands.
const ADMINISTRATIVE_ENDINGS: [&str; 2] = [".config", ".debug"];

pub(super) struct Description<'a> {
    /// In lower case.
    pub name: String,
    arity: i64,
    flags: Reply<'a>,
    /// The first, the last and the step of the keys that are always in the same place.
    span: [i64; 3],
    /// Redis 6 gives none of these but the categories.
    categories: Vec<Reply<'a>>,
    tips: Vec<Reply<'a>>,
    key_specs: Vec<Reply<'a>>,
    pub subcommands: Vec<Reply<'a>>,
}

/// Keys that follow a count of them.
#[derive(Clone, Copy)]
pub(super) struct CountedKeys {
    count_at: usize,
    first: usize,
}

impl CountedKeys {
    /// After a count that is wrong, everything is taken for a key.
    pub(super) fn positions(self, args: Args) -> Range<usize> {
        let count = args.get(self.count_at).and_then(|count| usize::try_from(parse_integer(count)?).ok());
        let first = self.first.min(args.len());
        first..first + count.unwrap_or(usize::MAX).min(args.len() - first)
    }
}

impl<'a> Description<'a> {
    pub(super) fn parse(reply: Reply<'a>) -> Option<Self> {
        let mut fields = reply.items();
        let name = str::from_utf8(fields.next()?.text()?).ok()?.to_ascii_lowercase();
        let arity = fields.next()?.integer()?;
        let flags = fields.next()?;
        let span = [fields.next()?.integer()?, fields.next()?.integer()?, fields.next()?.integer()?];
        let [categories, tips, mut key_specs, subcommands]: [Vec<_>; 4] =
            std::array::from_fn(|_| fields.next().into_iter().flat_map(Reply::items).collect());
        key_specs.sort_by_key(|&spec| index_of(spec).unwrap_or(usize::MAX));
        Some(Self { name, arity, flags, span, categories, tips, key_specs, subcommands })
    }

    pub(super) fn has_flag(&self, flag: &str) -> bool {
        contains(self.flags, flag)
    }

    /// Those that Tidewall knows.
    pub(super) fn categories(&self) -> Vec<Category> {
        let known = |name: &Reply| Category::find(str::from_utf8(name.text()?).ok()?.strip_prefix('@')?);
        self.categories.iter().filter_map(known).collect()
    }

    /// Whether all that it does is read or write data. Among Redis's own commands, the dangerous ones do more.
    pub(super) fn is_about_data(&self) -> bool {
        let categories = self.categories();
        let parent = self.name.split('|').next().unwrap_or_default();
        let administers = self.has_flag("admin")
            || self.has_flag("pubsub")
            || NOT_DATA.iter().any(|category| categories.contains(category))
            || categories.contains(&Category::Dangerous) && !self.has_flag("module")
            || ADMINISTRATIVE_ENDINGS.iter().any(|ending| parent.ends_with(ending));
        !administers && (self.has_flag("readonly") || self.has_flag("write") || self.span[0] > 0)
    }

    /// Whether a client of a cluster is to send it to every server, and merge the replies.
    pub(super) fn is_for_all_servers(&self) -> bool {
        self.tips.iter().filter_map(|tip| tip.text()).any(|tip| tip.starts_with(b"request_policy:all_"))
    }

    /// The keys that are always in the same place, and an arity that makes sure that they are there. A module may
    /// take any number of arguments and check them itself.
    pub(super) fn fixed_keys(&self) -> Option<(Keys, i8)> {
        let arity = i8::try_from(self.arity).ok().filter(|&arity| arity != 0)?;
        let [first, last, step] = self.span;
        if first == 0 {
            return Some((NONE, arity));
        }
        let step = u8::try_from(step).ok().filter(|&step| step > 0)?;
        let keys = Keys { step, ..Keys::span(first.try_into().ok()?, last.try_into().ok()?) };
        let least = if keys.last < 0 { keys.last.checked_neg()? } else { keys.last.checked_add(1)? };
        match arity {
            ..0 => Some((keys, arity.min(-least))),
            _ => (arity >= least).then_some((keys, arity)),
        }
    }

    /// For a command with movable keys: where they are, if they follow a count. Any other kind is not trusted,
    /// since a value can pass for the keyword that they follow.
    pub(super) fn counted_keys(&self) -> Option<CountedKeys> {
        let (&last, earlier) = self.key_specs.split_last()?;
        let is_fixed = |&spec: &Reply| index_of(spec).is_some() && finder_of(spec, "range").is_some();
        let is_whole =
            |&spec: &Reply| spec.field("flags").is_some_and(|flags| !contains(flags, "incomplete"));
        let is_plain =
            earlier.len() == usize::from(self.span[0] > 0) && self.span[2] <= 1 && self.span[1] >= 0;
        if !is_plain || !earlier.iter().all(is_fixed) || !self.key_specs.iter().all(is_whole) {
            return None;
        }
        let index = index_of(last)?;
        let finder = finder_of(last, "keynum").filter(|&finder| number(finder, "keystep") == Some(1))?;
        Some(CountedKeys {
            count_at: index + number(finder, "keynumidx")?,
            first: index + number(finder, "firstkey")?,
        })
    }

    /// The rights that its first key needs, and those that the others do.
    pub(super) fn rights(&self) -> (Rights, Rights) {
        let most = if self.has_flag("readonly") { R } else { RW };
        let of = |&spec: &Reply| {
            let has = |flag| spec.field("flags").is_some_and(|flags| contains(flags, flag));
            let reads = if has("access") { R } else { ANY };
            let needed = if has("insert") || has("update") || has("delete") { reads.union(W) } else { reads };
            // Redis says RW of a module's keys, unless the module says more.
            if most.covers(needed) { needed } else { most }
        };
        let Some((first, others)) = self.key_specs.split_first() else { return (most, most) };
        let has_one_key =
            finder_of(*first, "range").is_some_and(|finder| number(finder, "lastkey") == Some(0));
        (of(first), others.iter().map(of).fold(if has_one_key { ANY } else { of(first) }, Rights::union))
    }
}

fn contains(list: Reply, word: &str) -> bool {
    list.items().any(|item| item.text() == Some(word.as_bytes()))
}

/// The position at which a key spec begins, if that is fixed.
fn index_of(spec: Reply) -> Option<usize> {
    number(spec.field("begin_search")?.field("spec")?, "index")
}

/// How a key spec finds its keys from there, if it is in this way.
fn finder_of<'a>(spec: Reply<'a>, kind: &str) -> Option<Reply<'a>> {
    let finder = spec.field("find_keys")?;
    finder.field("spec").filter(|_| finder.field("type").and_then(Reply::text) == Some(kind.as_bytes()))
}

fn number(map: Reply, name: &str) -> Option<usize> {
    u16::try_from(map.field(name)?.integer()?).ok().map(usize::from)
}
