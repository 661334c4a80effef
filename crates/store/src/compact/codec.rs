//! Coding short values against a dictionary that was trained on others like them.
//!
//! The method is OnPair (arXiv:2508.02280), and the crate of that name trains and parses. A dictionary
//! has up to 4,096 *tokens* of 1 to 16 bytes, every single byte among them, and a value is a list of their numbers:
//!
//! ```text
//! | the value's length 2 | four 12-bit numbers 6 | four more 6 | ...
//! ```
//!
//! The last group is padded with token 0, which the length cuts off. Decoding is one fixed-size copy for each token.

use std::sync::Arc;

use onpair::{
    Config, Dictionary as _, DictionaryView, MAX_TOKEN_SIZE, MaxDictBits, Parser, Threshold, Token,
};

use crate::budget::Charge;

const TOKEN_BITS: u8 = 12;
const TOKENS: usize = 1 << TOKEN_BITS;
const LEN_BYTES: usize = 2;
const GROUP: usize = 4;
const GROUP_BYTES: usize = 6;
/// The room that a group of tokens is copied into.
const WINDOW: usize = 128;
/// It changes no token's length, and shows the compiler that a group fits the window.
const TOKEN_LEN_MASK: u8 = 31;

/// What decoding needs. Each table that has a value coded with it holds it.
pub(crate) struct Dictionary {
    /// Padded with zeros.
    tokens: Box<[[u8; MAX_TOKEN_SIZE]; TOKENS]>,
    lens: [u8; TOKENS],
    _charge: Charge,
}

impl Dictionary {
    pub(crate) const MEMORY: usize = TOKENS * (MAX_TOKEN_SIZE + 1) + 1024;

    fn of(parser: &Parser, charge: Charge) -> Self {
        let trained = parser.dict.as_view();
        let mut tokens = vec![[0; MAX_TOKEN_SIZE]; TOKENS];
        let mut lens = [0; TOKENS];
        for number in 0..trained.num_tokens() {
            let token = trained.token(number as Token);
            tokens[number][..token.len()].copy_from_slice(token);
            lens[number] = token.len() as u8;
        }
        Self { tokens: tokens.try_into().expect("it has that length"), lens, _charge: charge }
    }

    /// Appends the value that `coded` stands for.
    #[allow(unsafe_code)]
    #[inline(never)]
    pub(crate) fn decode(&self, coded: &[u8], buffer: &mut Vec<u8>) {
        let len = decoded_len(coded);
        buffer.reserve(len + WINDOW);
        let tokens = &*self.tokens;
        // Zeroing the room first would add a seventh to the time.
        let mut rest = buffer.spare_capacity_mut();
        let room = rest.len();
        for group in coded[LEN_BYTES..].as_chunks().0 {
            let window: &mut [_; WINDOW] = rest.first_chunk_mut().expect("the tokens add up to the length");
            let mut filled = 0;
            for number in unpack(group) {
                window[filled..][..MAX_TOKEN_SIZE].write_copy_of_slice(&tokens[number]);
                filled += usize::from(self.lens[number] & TOKEN_LEN_MASK);
            }
            rest = &mut rest[filled..];
        }
        assert!(room - rest.len() >= len, "the tokens add up to the length");
        // SAFETY: no token is longer than the bytes that were written for it, so all before `rest` is initialised,
        // and that is at least `len`.
        unsafe { buffer.set_len(buffer.len() + len) };
    }
}

#[inline]
pub(crate) fn decoded_len(coded: &[u8]) -> usize {
    u16::from_le_bytes([coded[0], coded[1]]).into()
}

/// What coding needs. It is six times as large as its dictionary, and only the compactor holds it.
pub(super) struct Encoder {
    parser: Parser,
    pub dictionary: Arc<Dictionary>,
    _charge: Charge,
}

/// A result of training that is not yet counted in the budget.
pub(super) struct Trained(Parser);

impl Trained {
    pub(super) fn on(texts: &[Vec<u8>], seed: u64) -> Self {
        let config = Config {
            max_dict_bits: MaxDictBits::new(TOKEN_BITS).expect("the crate allows 9 to 16"),
            threshold: Threshold::new(1.0).expect("the whole sample is a valid share"),
            seed: Some(seed),
        };
        Self(Parser::train_rows(texts, config))
    }

    /// The bytes that the texts would be stored in.
    pub(super) fn stored_len(&self, texts: &[Vec<u8>]) -> usize {
        stored_len(&self.0, texts)
    }
}

impl Encoder {
    /// The parser's table of two-byte prefixes, and what it has for each token.
    pub(super) const MEMORY: usize = (136 << 10) + TOKENS * 72;

    /// The charges are for the encoder's and the dictionary's `MEMORY`.
    pub(super) fn new(Trained(parser): Trained, charge: Charge, dictionary_charge: Charge) -> Self {
        let dictionary = Arc::new(Dictionary::of(&parser, dictionary_charge));
        Self { parser, dictionary, _charge: charge }
    }

    /// The bytes that the texts would be stored in.
    pub(super) fn stored_len(&self, texts: &[Vec<u8>]) -> usize {
        stored_len(&self.parser, texts)
    }

    /// Each text's coded form, if that is worth having. The parser is four times as fast on several texts as on one.
    pub(super) fn encode(&self, texts: &[Vec<u8>]) -> Vec<Option<Vec<u8>>> {
        let mut decoded = Vec::new();
        let mut coded_texts = Vec::with_capacity(texts.len());
        parse(&self.parser, texts, |text, tokens| {
            let coded = coded_len(text, tokens).map(|len| pack(text, tokens, len));
            // It costs a twentieth of the parsing to be sure that a fault there can never change a value.
            coded_texts.push(coded.filter(|coded| {
                decoded.clear();
                self.dictionary.decode(coded, &mut decoded);
                decoded == text
            }));
        });
        coded_texts
    }
}

fn parse(parser: &Parser, texts: &[Vec<u8>], mut parsed: impl FnMut(&[u8], &[Token])) {
    let mut tokens = Vec::new();
    let mut bounds = Vec::<u32>::new();
    parser.parse_rows_into(texts, &mut tokens, &mut bounds);
    for (text, bounds) in texts.iter().zip(bounds.windows(2)) {
        parsed(text, &tokens[bounds[0] as usize..bounds[1] as usize]);
    }
}

fn stored_len(parser: &Parser, texts: &[Vec<u8>]) -> usize {
    let mut total = 0;
    parse(parser, texts, |text, tokens| total += coded_len(text, tokens).unwrap_or(text.len()));
    total
}

/// `None` unless coding saves a quarter of the text and a size class, since each hit pays for it.
fn coded_len(text: &[u8], tokens: &[Token]) -> Option<usize> {
    let len = LEN_BYTES + tokens.len().div_ceil(GROUP) * GROUP_BYTES;
    (len + (text.len() / 4).max(8) <= text.len()).then_some(len)
}

fn pack(text: &[u8], tokens: &[Token], coded_len: usize) -> Vec<u8> {
    let len = u16::try_from(text.len()).expect("only values that fit a slot are coded");
    let mut coded = Vec::with_capacity(coded_len);
    coded.extend_from_slice(&len.to_le_bytes());
    for group in tokens.chunks(GROUP) {
        let numbers = group.iter().rev().fold(0, |later, &number| later << TOKEN_BITS | u64::from(number));
        coded.extend_from_slice(&numbers.to_le_bytes()[..GROUP_BYTES]);
    }
    coded
}

#[inline(always)]
fn unpack(group: &[u8; GROUP_BYTES]) -> [usize; GROUP] {
    // Two words that overlap take fewer instructions than one of six bytes.
    let low = u32::from_le_bytes(group[..4].try_into().expect("four bytes")) as usize;
    let high = u32::from_le_bytes(group[2..].try_into().expect("four bytes")) as usize;
    [low % TOKENS, (low >> 12) % TOKENS, (high >> 8) % TOKENS, high >> 20]
}
