//! Parsing what GEOSEARCH, GEORADIUS and their kin ask for.

use tidewall_resp::parse_double;
use tidewall_spec::{Args, WRITE};
use tidewall_types::geo::{Area, Point, Shape};
use tidewall_types::sorted_set::SortedSetView;

use super::{parse_point, parse_unit};
use crate::exec::call::{Call, integer, word};
use crate::exec::fail::{Fail, SYNTAX, quoted};

/// How a command gives its area.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    /// By a point and a radius, before its options.
    AroundPoint,
    /// By a member and a radius, before its options.
    AroundMember,
    /// In its options.
    Search,
    /// In its options, after a key to store in.
    SearchStore,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Order {
    NearestFirst,
    FarthestFirst,
}

/// What a stored result has for scores.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scores {
    Places,
    Distances,
}

#[derive(Default)]
pub(super) struct Query {
    /// Absent if its centre is a member of a key that is missing.
    pub area: Option<Area>,
    /// The metres in the unit of distances.
    pub unit: f64,
    pub order: Option<Order>,
    pub count: Option<usize>,
    /// The search stops at `count` places, and does not look for the best.
    pub takes_any: bool,
    pub with_distance: bool,
    pub with_score: bool,
    pub with_point: bool,
    pub stores: Option<Scores>,
}

#[derive(Clone, Copy)]
enum Centre {
    Point(Point),
    /// Its place, unless the key is missing.
    Member(Option<Point>),
}

impl Query {
    /// `set` is empty if the key is missing.
    pub(super) fn parse(call: &Call, form: Form, set: SortedSetView) -> Result<Self, Fail> {
        let args = call.args;
        let mut query = Self::default();
        let (mut centre, mut shape, mut options) = match form {
            Form::AroundPoint => (
                Some(Centre::Point(parse_point(args[2], args[3])?)),
                Some(query.circle(args[4], args[5])?),
                &args[6..],
            ),
            Form::AroundMember if set.is_empty() => (None, None, &args[5..]),
            Form::AroundMember => {
                (Some(member(set, args[2])?), Some(query.circle(args[3], args[4])?), &args[5..])
            }
            Form::Search => (None, None, &args[2..]),
            Form::SearchStore => (None, None, &args[3..]),
        };
        let is_search = matches!(form, Form::Search | Form::SearchStore);
        query.stores = (form == Form::SearchStore).then_some(Scores::Places);
        while let Some(option) = options.split_off_first() {
            match word(option).as_slice() {
                b"withdist" => query.with_distance = true,
                b"withhash" => query.with_score = true,
                b"withcoord" => query.with_point = true,
                b"any" => query.takes_any = true,
                b"asc" => query.order = Some(Order::NearestFirst),
                b"desc" => query.order = Some(Order::FarthestFirst),
                b"count" => match integer(operands::<1>(&mut options)?[0])? {
                    ..=0 => return Err(Fail::fixed("ERR COUNT must be > 0")),
                    count => query.count = Some(count as usize),
                },
                b"storedist" if form == Form::SearchStore => query.stores = Some(Scores::Distances),
                name @ (b"store" | b"storedist") if !is_search && call.command.has(WRITE) => {
                    let [_key] = operands(&mut options)?;
                    query.stores = Some(if name == b"store" { Scores::Places } else { Scores::Distances });
                }
                _ if !is_search => return Err(SYNTAX),
                b"frommember" if !matches!(centre, Some(Centre::Point(_))) => {
                    let [name] = operands(&mut options)?;
                    centre = Some(member(set, name)?);
                }
                b"fromlonlat" if !matches!(centre, Some(Centre::Member(_))) => {
                    let [longitude, latitude] = operands(&mut options)?;
                    centre = Some(Centre::Point(parse_point(longitude, latitude)?));
                }
                b"byradius" if !matches!(shape, Some(Shape::Box { .. })) => {
                    let [radius, unit] = operands(&mut options)?;
                    shape = Some(query.circle(radius, unit)?);
                }
                b"bybox" if !matches!(shape, Some(Shape::Circle { .. })) => {
                    let [width, height, unit] = operands(&mut options)?;
                    shape = Some(query.rectangle(width, height, unit)?);
                }
                _ => return Err(SYNTAX),
            }
        }
        if query.stores.is_some() && query.details() > 0 {
            let what = if is_search { "GEOSEARCHSTORE" } else { "STORE option in GEORADIUS" };
            return Err(Fail::new(format!(
                "ERR {what} is not compatible with WITHDIST, WITHHASH and WITHCOORD options"
            )));
        }
        if is_search && (centre.is_none() || shape.is_none()) {
            let choice = if centre.is_none() { "FROMMEMBER or FROMLONLAT" } else { "BYRADIUS and BYBOX" };
            return Err(Fail::new(format!(
                "ERR exactly one of {choice} can be specified for {}",
                quoted(args[0])
            )));
        }
        if query.takes_any && query.count.is_none() {
            return Err(Fail::fixed("ERR the ANY argument requires COUNT argument"));
        }
        if query.count.is_some() && !query.takes_any {
            query.order.get_or_insert(Order::NearestFirst);
        }
        if let (Some(Centre::Point(centre) | Centre::Member(Some(centre))), Some(shape)) = (centre, shape) {
            query.area = Some(Area { centre, shape });
        }
        Ok(query)
    }

    /// How many things a reply says of each place besides its name.
    pub(super) fn details(&self) -> usize {
        usize::from(self.with_distance) + usize::from(self.with_score) + usize::from(self.with_point)
    }

    fn circle(&mut self, radius: &[u8], unit: &[u8]) -> Result<Shape, Fail> {
        let radius = length("radius", radius)?;
        if radius < 0.0 {
            return Err(Fail::fixed("ERR radius cannot be negative"));
        }
        self.unit = parse_unit(unit)?;
        Ok(Shape::Circle { radius: radius * self.unit })
    }

    fn rectangle(&mut self, width: &[u8], height: &[u8], unit: &[u8]) -> Result<Shape, Fail> {
        let width = length("width", width)?;
        let height = length("height", height)?;
        if width < 0.0 || height < 0.0 {
            return Err(Fail::fixed("ERR height or width cannot be negative"));
        }
        self.unit = parse_unit(unit)?;
        Ok(Shape::Box { width: width * self.unit, height: height * self.unit })
    }
}

fn operands<'a, const COUNT: usize>(options: &mut Args<'a>) -> Result<[&'a [u8]; COUNT], Fail> {
    let (operands, rest) = options.split_first_chunk().ok_or(SYNTAX)?;
    *options = rest;
    Ok(*operands)
}

fn length(name: &str, text: &[u8]) -> Result<f64, Fail> {
    parse_double(text).ok_or_else(|| Fail::new(format!("ERR need numeric {name}")))
}

fn member(set: SortedSetView, name: &[u8]) -> Result<Centre, Fail> {
    match set.score(name) {
        None if !set.is_empty() => Err(Fail::fixed("ERR could not decode requested zset member")),
        score => Ok(Centre::Member(score.map(Point::of_score))),
    }
}
