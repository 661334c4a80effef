//! `struct`: numbers and strings in binary layouts.

use mlua::{Error, LuaString, MultiValue, Result, Value};

use crate::meter::Text;
use crate::native::{Args, Library, MOST_RESULTS, fail};
use crate::number;

const LONGEST_INTEGER: usize = 32;
const NATIVE_ALIGNMENT: usize = 8;

pub(crate) fn fill(library: &Library) -> Result<()> {
    library.add("pack", pack)?;
    library.add("unpack", unpack)?;
    library.add("size", size)
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Signed,
    Unsigned,
    Float,
    Padding,
    /// With a size of 0, its length comes from the data.
    Chars,
    Terminated,
}

struct Format<'a> {
    args: &'a Args<'a>,
    rest: &'a [u8],
    big_endian: bool,
    alignment: usize,
}

impl<'a> Format<'a> {
    fn new(args: &'a Args, rest: &'a [u8]) -> Self {
        Self { args, rest, big_endian: cfg!(target_endian = "big"), alignment: 1 }
    }

    /// The next field and its size.
    fn field(&mut self) -> Result<Option<(Kind, usize)>> {
        while let Some(&letter) = self.rest.split_off_first() {
            self.args.run.meter.step()?;
            let integer = if letter.is_ascii_lowercase() { Kind::Signed } else { Kind::Unsigned };
            return Ok(Some(match letter {
                b'b' | b'B' => (integer, 1),
                b'h' | b'H' => (integer, 2),
                b'l' | b'L' | b'T' => (integer, 8),
                b'i' | b'I' => match self.count(4)? {
                    size @ ..=LONGEST_INTEGER => (integer, size),
                    size => {
                        return fail(format!(
                            "integral size {size} is larger than limit of {LONGEST_INTEGER}"
                        ));
                    }
                },
                b'f' => (Kind::Float, 4),
                b'd' => (Kind::Float, 8),
                b'x' => (Kind::Padding, 1),
                b'c' => (Kind::Chars, self.count(1)?),
                b's' => (Kind::Terminated, 0),
                control => {
                    self.control(control)?;
                    continue;
                }
            }));
        }
        Ok(None)
    }

    fn control(&mut self, letter: u8) -> Result<()> {
        match letter {
            b' ' => {}
            b'<' | b'>' => self.big_endian = letter == b'>',
            b'!' => self.alignment = self.count(NATIVE_ALIGNMENT)?,
            _ => return Err(self.args.bad(0, format!("invalid format option '{}'", char::from(letter)))),
        }
        if !self.alignment.is_power_of_two() {
            return fail(format!("alignment {} is not a power of 2", self.alignment));
        }
        Ok(())
    }

    fn count(&mut self, default: usize) -> Result<usize> {
        let (digits, rest) =
            self.rest.split_at(self.rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
        self.rest = rest;
        if digits.is_empty() {
            return Ok(default);
        }
        let count = String::from_utf8_lossy(digits).parse::<i32>();
        count.map(|count| count as usize).map_err(|_| Error::runtime("integral size overflow"))
    }

    /// The bytes to skip before a field at `position`.
    fn padding(&self, position: usize, kind: Kind, size: usize) -> usize {
        if size == 0 || kind == Kind::Chars {
            return 0;
        }
        let mask = size.min(self.alignment) - 1;
        (mask + 1 - (position & mask)) & mask
    }

    /// Turns little-endian bytes into this format's, or back.
    fn order(&self, bytes: &mut [u8]) {
        if self.big_endian {
            bytes.reverse();
        }
    }
}

fn pack(args: &Args) -> Result<LuaString> {
    let layout = args.string(0)?.as_bytes();
    let mut format = Format::new(args, &layout);
    let mut text = Text::new(args.lua, &args.run.meter);
    let mut argument = 0;
    while let Some((kind, size)) = format.field()? {
        text.push(&[0; LONGEST_INTEGER][..format.padding(text.len(), kind, size)])?;
        argument += usize::from(kind != Kind::Padding);
        match kind {
            Kind::Padding => text.push([0])?,
            Kind::Chars | Kind::Terminated => {
                let string = args.string(argument)?.as_bytes();
                let taken = string.get(..if size == 0 { string.len() } else { size });
                text.push(taken.ok_or_else(|| args.bad(argument + 1, "string too short"))?)?;
                text.push(if kind == Kind::Terminated { &[0][..] } else { &[] })?;
            }
            Kind::Signed | Kind::Unsigned | Kind::Float => {
                let number = args.number(argument)?;
                let mut bytes = [0; LONGEST_INTEGER];
                let bits = match (kind, size) {
                    (Kind::Float, 4) => (number as f32).to_bits().into(),
                    (Kind::Float, _) => number.to_bits(),
                    _ => number as i128 as u64,
                };
                bytes[..8].copy_from_slice(&bits.to_le_bytes());
                format.order(&mut bytes[..size]);
                text.push(&bytes[..size])?;
            }
        }
    }
    text.finish(args.lua)
}

fn unpack(args: &Args) -> Result<MultiValue> {
    let layout = args.string(0)?.as_bytes();
    let data = args.string(1)?.as_bytes();
    let mut format = Format::new(args, &layout);
    let mut values = MultiValue::new();
    let mut offset = match args.integer_or(2, 1)? {
        start @ 1.. => start as usize - 1,
        _ => return Err(args.bad(2, "offset must be 1 or greater")),
    };
    let too_short = || args.bad(1, "data string too short");
    while let Some((kind, mut size)) = format.field()? {
        offset += format.padding(offset, kind, size);
        let rest = data.get(offset..).ok_or_else(too_short)?;
        if kind == Kind::Terminated {
            size = memchr::memchr(0, rest).ok_or_else(|| Error::runtime("unfinished string in data"))?;
            offset += 1;
        } else if kind == Kind::Chars && size == 0 {
            let previous = values.pop_back().as_ref().and_then(number::of);
            size =
                previous.ok_or_else(|| Error::runtime("format 'c0' needs a previous size"))? as i64 as usize;
        }
        let field = rest.get(..size).ok_or_else(too_short)?;
        offset += size;
        match kind {
            Kind::Padding => {}
            Kind::Chars | Kind::Terminated => values.push_back(Value::String(args.lua.create_string(field)?)),
            _ => values.push_back(Value::Number(read_number(&format, kind, field))),
        }
        if values.len() >= MOST_RESULTS {
            return fail("stack overflow (too many results)");
        }
    }
    values.push_back(Value::Number((offset + 1) as f64));
    Ok(values)
}

fn read_number(format: &Format, kind: Kind, field: &[u8]) -> f64 {
    let mut bytes = [0; LONGEST_INTEGER];
    bytes[..field.len()].copy_from_slice(field);
    format.order(&mut bytes[..field.len()]);
    let bits = u64::from_le_bytes(std::array::from_fn(|index| bytes[index]));
    let unused = 64 - 8 * field.len().clamp(1, 8);
    match (kind, field.len()) {
        (Kind::Float, 4) => f32::from_bits(bits as u32).into(),
        (Kind::Float, _) => f64::from_bits(bits),
        (Kind::Signed, _) => ((bits as i64) << unused >> unused) as f64,
        _ => bits as f64,
    }
}

fn size(args: &Args) -> Result<usize> {
    let layout = args.string(0)?.as_bytes();
    let mut format = Format::new(args, &layout);
    let mut total = 0;
    while let Some((kind, size)) = format.field()? {
        match (kind, size) {
            (Kind::Terminated, _) => return Err(args.bad(0, "option 's' has no fixed size")),
            (Kind::Chars, 0) => return Err(args.bad(0, "option 'c0' has no fixed size")),
            _ => total += format.padding(total, kind, size) + size,
        }
    }
    Ok(total)
}
