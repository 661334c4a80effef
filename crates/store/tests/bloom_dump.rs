use std::num::NonZeroU32;

use tidewall_store::bloom::{Added, Filter, FilterError, Shape};
use xxhash_rust::xxh3::xxh3_64;

type Piece = (u64, Vec<u8>);

fn item(number: u32) -> Vec<u8> {
    format!("item:{number}").into_bytes()
}

fn filter(error_rate: f64, capacity: u64, expansion: u32, items: u32) -> Filter {
    let mut filter =
        Filter::new(Shape { error_rate, capacity, expansion: NonZeroU32::new(expansion) }).unwrap();
    for number in 0..items {
        while filter.add(&item(number)) == Added::Full {
            filter.grow().unwrap();
        }
    }
    filter
}

fn dump(filter: &Filter) -> Vec<Piece> {
    std::iter::successors(filter.dump(0).unwrap(), |(cursor, _)| filter.dump(*cursor).unwrap()).collect()
}

fn load(pieces: &[Piece]) -> Filter {
    let ((cursor, header), chunks) = pieces.split_first().unwrap();
    let mut filter = Filter::from_header(header).unwrap();
    assert_eq!((*cursor, Filter::memory_of_header(header)), (1, Ok(filter.memory())));
    for (cursor, chunk) in chunks.iter().rev() {
        filter.load_chunk(*cursor, chunk).unwrap();
    }
    filter
}

/// A golden file has a line for each piece: its cursor, a space, and its bytes in hexadecimal.
fn golden(text: &str) -> Vec<Piece> {
    let piece = |line: &str| {
        let (cursor, hex) = line.split_once(' ').unwrap();
        let bytes = (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap());
        (cursor.parse().unwrap(), bytes.collect())
    };
    text.lines().map(piece).collect()
}

/// These files were written by the first release. Never regenerate them: add new ones for a new version.
#[test]
fn version_1_dumps_still_open() {
    for (text, items, capacity, layers, expansion) in [
        (include_str!("golden/bloom-v1-non-scaling.txt"), 200, 200, 1, 0),
        (include_str!("golden/bloom-v1-scaling.txt"), 300, 350, 3, 2),
    ] {
        let pieces = golden(text);
        let filter = load(&pieces);
        assert_eq!((filter.len(), filter.capacity(), filter.layers()), (items.into(), capacity, layers));
        assert_eq!(filter.expansion(), NonZeroU32::new(expansion));
        assert!((0..items).all(|number| filter.contains(&item(number))));
        assert!((items..items + 1000).filter(|&number| filter.contains(&item(number))).count() <= 10);
        assert_eq!(dump(&filter), pieces);
    }
}

#[test]
fn a_filter_of_several_chunks_a_layer_comes_back_whole() {
    let mut original = filter(0.01, 1_000_000, 1, 5000);
    original.grow().unwrap();
    let pieces = dump(&original);
    assert_eq!(pieces.len(), 5);
    assert!(pieces.iter().all(|(_, bytes)| bytes.len() <= 1 << 20));
    assert_eq!(load(&pieces), original);
}

#[test]
fn any_damage_to_a_piece_is_noticed() {
    let original = filter(0.01, 50, 2, 100);
    let mut target = original.clone();
    for (cursor, bytes) in dump(&original) {
        for at in 0..bytes.len() {
            let mut flipped = bytes.clone();
            flipped[at] ^= 1 << (at % 8);
            for damaged in [&flipped[..], &bytes[..at]] {
                assert_eq!(Filter::from_header(damaged), Err(FilterError::Corrupt));
                assert_eq!(target.load_chunk(cursor, damaged), Err(FilterError::Corrupt));
            }
        }
    }
    assert_eq!(target, original);
}

#[test]
fn a_chunk_loads_only_where_it_belongs() {
    let mut small = filter(0.01, 50, 2, 10);
    let before = small.clone();
    let (cursor, chunk) = &dump(&small)[1];
    for wrong in [0, 1, cursor - 1, cursor + 1, u64::MAX] {
        assert_eq!(small.load_chunk(wrong, chunk), Err(FilterError::Corrupt));
    }
    for (cursor, chunk) in &dump(&filter(0.01, 500, 2, 600))[1..] {
        assert_eq!(small.load_chunk(*cursor, chunk), Err(FilterError::Cursor));
    }
    assert_eq!(small.dump(u64::MAX), Err(FilterError::Cursor));
    assert_eq!(small, before);
}

#[test]
fn absurd_headers_are_refused_despite_a_good_checksum() {
    let (_, header) = &dump(&filter(0.01, 50, 2, 100))[0];
    let cases: [(usize, &[u8], FilterError); 13] = [
        (0, b"RDBF", FilterError::Corrupt),
        (4, &2_u32.to_le_bytes(), FilterError::Version(2)),
        (16, &f64::NAN.to_le_bytes(), FilterError::Corrupt),
        (24, &[0; 4], FilterError::Corrupt),
        (24, &[255; 4], FilterError::Corrupt),
        (28, &[255; 4], FilterError::Corrupt),
        (40, &[255; 8], FilterError::Corrupt),
        (48, &[0; 4], FilterError::Corrupt),
        (48, &[255; 4], FilterError::TooLarge),
        (52, &[255; 2], FilterError::Corrupt),
        (54, &[0; 2], FilterError::Corrupt),
        (56, &[255; 8], FilterError::Corrupt),
        (72, &(1_u32 << 26).to_le_bytes(), FilterError::TooLarge),
    ];
    for (offset, field, error) in cases {
        let mut forged = header[..header.len() - 8].to_vec();
        forged[offset..][..field.len()].copy_from_slice(field);
        forged.extend(xxh3_64(&forged).to_le_bytes());
        assert_eq!(Filter::memory_of_header(&forged), Err(error), "at {offset}");
        assert_eq!(Filter::from_header(&forged), Err(error), "at {offset}");
    }
}

/// RedisBloom's header for one empty layer.
fn redisbloom_header(options: u32, capacity: u64, bits: u64, power: u8) -> Vec<u8> {
    let chain =
        [&0_u64.to_le_bytes()[..], &1_u32.to_le_bytes(), &options.to_le_bytes(), &2_u32.to_le_bytes()];
    let sizes =
        [bits / 8, bits, 0, 0.005_f64.to_bits(), 11.027_753_418_256_411_f64.to_bits()].map(u64::to_le_bytes);
    [&chain.concat()[..], sizes.as_flattened(), &8_u32.to_le_bytes(), &capacity.to_le_bytes(), &[power]]
        .concat()
}

fn imported(header: &[u8], items: u32) -> Filter {
    let mut filter = Filter::from_header(header).unwrap();
    for number in 0..items {
        while filter.add(&item(number)) == Added::Full {
            let expected = filter.memory() + filter.growth().unwrap();
            filter.grow().unwrap();
            assert_eq!(filter.memory(), expected);
        }
    }
    filter
}

/// The file has the bits that RedisBloom's rules give these items. Never regenerate it.
#[test]
fn an_imported_filter_hashes_and_grows_as_in_redisbloom() {
    let pieces = golden(include_str!("golden/bloom-imported.txt"));
    let grown = imported(&redisbloom_header(5, 50, 576, 0), 300);
    assert_eq!(dump(&grown), pieces);
    assert_eq!(load(&pieces), grown);
    assert_eq!((grown.capacity(), grown.layers(), grown.expansion()), (350, 3, NonZeroU32::new(2)));
}

#[test]
fn the_filters_of_old_releases_of_redisbloom_keep_their_rate_as_they_grow() {
    for options in [0, 4] {
        let header = redisbloom_header(options, 92, 1024, 10);
        let filter = imported(&header, 5000);
        assert!((0..5000).all(|number| filter.contains(&item(number))));
        assert!((5000..25_000).filter(|&number| filter.contains(&item(number))).count() < 400);
        assert!(dump(&filter)[1..].iter().all(|(_, bits)| bits.len().is_power_of_two()));
        // Their headers give the capacity in four bytes.
        let narrow = [&header[..68], &header[72..]].concat();
        assert_eq!(Filter::from_header(&narrow), Filter::from_header(&header));
    }
}

#[test]
fn absurd_headers_and_chunks_in_redisbloom_s_layout_are_refused() {
    let header = redisbloom_header(13, 50, 576, 0);
    let cases: [(usize, &[u8], FilterError); 11] = [
        (0, &[1], FilterError::Corrupt),
        (8, &[255; 4], FilterError::Corrupt),
        (12, &[2], FilterError::Corrupt),
        (20, &[71], FilterError::Corrupt),
        (20, &[255; 8], FilterError::TooLarge),
        (28, &[0; 8], FilterError::Corrupt),
        (44, &f64::NAN.to_le_bytes(), FilterError::Corrupt),
        (60, &[255; 4], FilterError::Corrupt),
        (64, &[255; 8], FilterError::Corrupt),
        (72, &[10], FilterError::Corrupt),
        (72, &[64], FilterError::Corrupt),
    ];
    for (offset, field, error) in cases {
        let mut forged = header.clone();
        forged[offset..][..field.len()].copy_from_slice(field);
        assert_eq!(Filter::memory_of_header(&forged), Err(error), "at {offset}");
        assert_eq!(Filter::from_header(&forged), Err(error), "at {offset}");
    }
    let mut filter = imported(&header, 10);
    let before = filter.clone();
    assert_eq!(filter.load_chunk(8, &[255; 8]), Err(FilterError::Corrupt));
    assert_eq!(filter.load_chunk(74, &[255; 8]), Err(FilterError::LongChunk));
    assert_eq!(filter.load_chunk(u64::MAX, &[255; 8]), Err(FilterError::Cursor));
    assert_eq!(filter.grow(), Err(FilterError::NonScaling));
    assert_eq!(filter, before);
}
