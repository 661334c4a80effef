//! Between a stream in memory and a stream in RDB.

use std::any::Any;
use std::collections::BTreeMap;
use std::io::{self, Read, Write};

use tidewall_rdb::{
    self as rdb, Element, Elements, EntriesRead, Error, PendingEntry, StreamConsumer, StreamCounters,
    StreamEntry, StreamLayout, StreamPart, StreamWriter, ValueWriter, ensure,
};
use tidewall_store::Collection;
use tidewall_types::stream::{Consumer, Group, Id, Item, Items, Log, Names, Node, Pending, Stream};

use super::Decoded;

/// A run of a stream's elements. These come in the order in which the stream numbers its sections.
pub(crate) enum Section<'a> {
    Nodes(&'a Log),
    Pending(&'a Group),
    Ids(&'a Consumer),
}

pub(super) fn encode(stream: &Stream, out: ValueWriter<impl Write>) -> io::Result<()> {
    encode_around(stream, out, |out, section| match section {
        Section::Nodes(log) => log.nodes().try_for_each(|node| encode_node(node, out)),
        Section::Pending(group) => {
            group.pending().iter().try_for_each(|(&id, pending)| encode_pending(id, pending, out))
        }
        Section::Ids(consumer) => consumer.pending().iter().try_for_each(|&id| out.pending_id(id.into())),
    })
}

/// For a part of a section, as a large stream gives it to a snapshot.
pub(crate) fn encode_piece(piece: &dyn Any, out: &mut StreamWriter<impl Write>) -> io::Result<()> {
    if let Some(node) = piece.downcast_ref::<Node>() {
        return encode_node(node, out);
    }
    if let Some(entries) = piece.downcast_ref::<Vec<(Id, Pending)>>() {
        return entries.iter().try_for_each(|(id, pending)| encode_pending(*id, pending, out));
    }
    let ids = piece.downcast_ref::<Vec<Id>>().expect("a stream has three kinds of section");
    ids.iter().try_for_each(|&id| out.pending_id(id.into()))
}

fn encode_node(node: &Node, out: &mut StreamWriter<impl Write>) -> io::Result<()> {
    let entries = node.entries().map(|entry| {
        let (names, items) = entry.items();
        StreamEntry { id: entry.id.into(), shares_names: names == Names::Shared, elements: elements(items) }
    });
    out.node(elements(node.names()), node.len(), entries)
}

fn encode_pending(id: Id, pending: &Pending, out: &mut StreamWriter<impl Write>) -> io::Result<()> {
    let &Pending { delivered_at, deliveries, .. } = pending;
    out.pending_entry(PendingEntry { id: id.into(), delivered_at, deliveries })
}

/// Writes all but the sections, which it leaves to `section`.
pub(crate) fn encode_around<W: Write>(
    stream: &Stream,
    out: ValueWriter<W>,
    mut section: impl FnMut(&mut StreamWriter<W>, Section) -> io::Result<()>,
) -> io::Result<()> {
    let log = &stream.log;
    let mut out = out.stream(lowest_layout(stream), log.nodes().len())?;
    section(&mut out, Section::Nodes(log))?;
    let counters = StreamCounters {
        len: log.len() as u64,
        last_id: log.last_id.into(),
        first_id: log.first_id().into(),
        max_deleted_id: log.max_deleted_id.into(),
        added: log.added,
    };
    out.counters(counters, stream.groups().len())?;
    for (name, group) in stream.groups() {
        out.group(name, group.last_delivered.into(), group.entries_read, group.pending().len())?;
        section(&mut out, Section::Pending(group))?;
        out.consumers(group.consumers().len())?;
        for consumer in group.consumers() {
            let saved = StreamConsumer {
                name: &consumer.name,
                seen_at: consumer.seen_at,
                active_at: consumer.active_at,
            };
            out.consumer(saved, consumer.pending().len())?;
            section(&mut out, Section::Ids(consumer))?;
        }
    }
    Ok(())
}

/// A layout will do if a reader works out rightly what it leaves out.
fn lowest_layout(stream: &Stream) -> StreamLayout {
    let log = &stream.log;
    let groups = || stream.groups().map(|(_, group)| group);
    if groups().flat_map(Group::consumers).any(|consumer| consumer.active_at != Some(consumer.seen_at)) {
        return StreamLayout::WithActivity;
    }
    let has_lost_none = !log.is_empty() && log.added == log.len() as u64 && log.max_deleted_id == Id::MIN;
    if has_lost_none && groups().all(|group| group.entries_read == log.added_up_to(group.last_delivered)) {
        StreamLayout::Plain
    } else {
        StreamLayout::Counted
    }
}

fn elements(items: Items<'_>) -> impl Iterator<Item = Element<'_>> + Clone {
    items.map(|item| match item {
        Item::Text(text) => Element::Text(text),
        Item::Integer(integer) => Element::Integer(integer),
    })
}

fn items(elements: Elements<'_>) -> impl Iterator<Item = Item<'_>> + Clone {
    elements.map(|element| match element {
        Element::Text(text) => Item::new(text),
        Element::Integer(integer) => Item::Integer(integer),
    })
}

/// Gives up as soon as the stream takes more than `room`.
pub(super) fn decode(value: rdb::Value<impl Read>, room: usize) -> Result<Decoded, Error> {
    let mut builder = Builder::default();
    value.stream(|part| {
        builder.add(part)?;
        if builder.memory() > room { Err(Error::TooLarge) } else { Ok(()) }
    })?;
    Ok(builder.unsupported.map_or(Decoded::Stream(builder.stream), Decoded::Unsupported))
}

#[derive(Default)]
struct Builder {
    stream: Stream,
    node: Option<Node>,
    group: Option<GroupBuilder>,
    /// What it has that would be lost.
    unsupported: Option<rdb::Kind>,
}

struct GroupBuilder {
    name: Vec<u8>,
    group: Group,
    /// The pending entries whose consumer is yet to come.
    unowned: BTreeMap<u128, PendingEntry>,
    last_consumer: Vec<u8>,
}

impl Builder {
    fn memory(&self) -> usize {
        let group = self
            .group
            .as_ref()
            .map_or(0, |open| open.group.memory() + open.unowned.len() * Pending::memory());
        self.stream.memory() + self.node.as_ref().map_or(0, Node::memory) + group
    }

    fn add(&mut self, part: StreamPart) -> Result<(), Error> {
        match part {
            StreamPart::Node(names) => {
                self.end_node();
                self.node = Some(Node::new(items(names), 0));
            }
            StreamPart::Entry(StreamEntry { id, shares_names, elements }) => {
                let names = if shares_names { Names::Shared } else { Names::Own };
                self.node.as_mut().expect("an entry follows its node").push(
                    id.into(),
                    names,
                    items(elements),
                );
            }
            StreamPart::Counters(counters) => {
                self.end_node();
                let log = &mut self.stream.log;
                log.last_id = counters.last_id.into();
                log.max_deleted_id = counters.max_deleted_id.into();
                log.added = counters.added;
            }
            StreamPart::Group { name, last_id, entries_read } => {
                let entries_read = match entries_read {
                    EntriesRead::Recorded(count) => count,
                    EntriesRead::Unrecorded => self.stream.log.added_up_to(last_id.into()),
                };
                self.group = Some(GroupBuilder {
                    name: name.to_vec(),
                    group: Group::new(last_id.into(), entries_read),
                    unowned: BTreeMap::new(),
                    last_consumer: Vec::new(),
                });
            }
            StreamPart::Pending(pending) => {
                let is_new = self.open_group().unowned.insert(pending.id, pending).is_none();
                ensure(is_new, "a pending entry is repeated")?;
            }
            StreamPart::Consumer(StreamConsumer { name, seen_at, active_at }) => {
                let open = self.open_group();
                ensure(open.group.add_consumer(name, seen_at, active_at), "a consumer is repeated")?;
                name.clone_into(&mut open.last_consumer);
            }
            StreamPart::Owned(id) => {
                let open = self.open_group();
                let PendingEntry { delivered_at, deliveries, .. } = open.take_unowned(id)?;
                open.group.assign(id.into(), &open.last_consumer, delivered_at, deliveries);
            }
            StreamPart::Released(id) => {
                self.open_group().take_unowned(id)?;
                self.unsupported = Some(rdb::Kind::StreamWithReleasedEntries);
            }
            StreamPart::GroupEnd => {
                let GroupBuilder { name, group, unowned, .. } =
                    self.group.take().expect("the group has begun");
                ensure(unowned.is_empty(), "a pending entry has no consumer")?;
                ensure(self.stream.add_group(&name, group), "a consumer group is repeated")?;
            }
            StreamPart::ProducerId => self.unsupported = Some(rdb::Kind::StreamWithProducerIds),
        }
        Ok(())
    }

    fn end_node(&mut self) {
        if let Some(node) = self.node.take() {
            self.stream.log.push_node(node);
        }
    }

    fn open_group(&mut self) -> &mut GroupBuilder {
        self.group.as_mut().expect("a group's parts follow it")
    }
}

impl GroupBuilder {
    fn take_unowned(&mut self, id: u128) -> Result<PendingEntry, Error> {
        self.unowned
            .remove(&id)
            .ok_or(Error::Damaged("a consumer has an entry that is not pending, or is another's"))
    }
}
