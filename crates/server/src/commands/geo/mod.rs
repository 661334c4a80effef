//! Places on the globe, kept in sorted sets.

mod places;
mod query;
mod search;

use std::ops::Range;

use tidewall_resp::{Output, parse_double};
use tidewall_spec::Routing::ByKeys;
use tidewall_spec::{Args, Flags, GROWS, LONG_REPLY, ONE, PARTIAL, R, READ, TWO, W, WRITE};
use tidewall_types::geo::Point;

use self::query::Form;
use self::search::search;
use crate::exec::call::word;
use crate::exec::command::Handler::Keyed;
use crate::exec::command::{Command, row};
use crate::exec::fail::Fail;

const ADDS: Flags = WRITE | GROWS | PARTIAL;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    row("geoadd", -5, ADDS, Keyed(ONE.needs(W), places::geoadd), ByKeys, "Adds places to a sorted set, or moves them."),
    row("geopos", -2, READ, Keyed(ONE.needs(R), places::geopos), ByKeys, "Gives the longitudes and latitudes of places."),
    row("geohash", -2, READ, Keyed(ONE.needs(R), places::geohash), ByKeys, "Gives the geohashes of places."),
    row("geodist", -4, READ, Keyed(ONE.needs(R), places::geodist), ByKeys, "Gives the distance between two places."),
    row("geosearch", -7, READ, Keyed(ONE.needs(R), |call, locked| search(call, locked, Form::Search)), ByKeys, "Gives the places in a circle or a box."),
    row("geosearchstore", -8, ADDS, Keyed(TWO.needs(W).then(R), |call, locked| search(call, locked, Form::SearchStore)), ByKeys, "Stores what GEOSEARCH finds."),
    row("georadius", -6, ADDS | LONG_REPLY, Keyed(ONE.and(destination::<6>).needs(R).then(W), |call, locked| search(call, locked, Form::AroundPoint)), ByKeys, "Gives or stores the places around a point."),
    row("georadius_ro", -6, READ, Keyed(ONE.needs(R), |call, locked| search(call, locked, Form::AroundPoint)), ByKeys, "Gives the places around a point."),
    row("georadiusbymember", -5, ADDS | LONG_REPLY, Keyed(ONE.and(destination::<5>).needs(R).then(W), |call, locked| search(call, locked, Form::AroundMember)), ByKeys, "Gives or stores the places around a member."),
    row("georadiusbymember_ro", -5, READ, Keyed(ONE.needs(R), |call, locked| search(call, locked, Form::AroundMember)), ByKeys, "Gives the places around a member."),
];

/// The key after the last STORE or STOREDIST among the options, which begin at `FROM`.
fn destination<const FROM: usize>(args: Args) -> Range<usize> {
    let mut position = FROM;
    let mut found = 0..0;
    while position + 1 < args.len() {
        if let b"store" | b"storedist" = &*word(args[position]) {
            position += 1;
            found = position..position + 1;
        }
        position += 1;
    }
    found
}

fn parse_point(longitude: &[u8], latitude: &[u8]) -> Result<Point, Fail> {
    let degrees = |text: &[u8]| parse_double(text).ok_or(Fail::fixed("ERR value is not a valid float"));
    let longitude = degrees(longitude)?;
    let latitude = degrees(latitude)?;
    Point::new(longitude, latitude)
        .ok_or_else(|| Fail::new(format!("ERR invalid longitude,latitude pair {longitude:.6},{latitude:.6}")))
}

/// The metres in a unit.
fn parse_unit(name: &[u8]) -> Result<f64, Fail> {
    match word(name).as_slice() {
        b"m" => Ok(1.0),
        b"km" => Ok(1000.0),
        b"ft" => Ok(0.3048),
        b"mi" => Ok(1609.34),
        _ => Err(Fail::fixed("ERR unsupported unit provided. please use M, KM, FT, MI")),
    }
}

fn reply_with_point(point: Point, out: &mut Output) {
    out.array(2);
    out.double(point.longitude);
    out.double(point.latitude);
}

/// It is a string with four decimal places in both protocols.
fn reply_with_distance(distance: f64, out: &mut Output) {
    const SCALE: u64 = 10_000;
    let scaled = (distance * SCALE as f64).round_ties_even() as u64;
    let mut text = arrayvec::ArrayString::<32>::new();
    text.push_str(itoa::Buffer::new().format(scaled / SCALE));
    text.push('.');
    // The leading 1 keeps the fraction's zeros.
    text.push_str(&itoa::Buffer::new().format(SCALE + scaled % SCALE)[1..]);
    out.bulk(text.as_bytes());
}
