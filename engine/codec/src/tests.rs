use std::io::{self, Cursor, Write};

use rand::prelude::*;

use crate::{Algorithm, Codec, Decoder, Effort, Encoder};

fn words(seed: u64, length: usize) -> Vec<u8> {
    let mut random = StdRng::seed_from_u64(seed);
    let mut text = Vec::new();
    while text.len() < length {
        write!(text, "word{} ", random.random_range(0..5000)).unwrap();
    }
    text.truncate(length);
    text
}

fn encode(codec: Codec, chunks: &[&[u8]]) -> Vec<u8> {
    let mut stream = Vec::new();
    let mut encoder = Encoder::new(codec, &mut stream).unwrap();
    for chunk in chunks {
        encoder.append(&codec.compress_chunk(chunk).unwrap()).unwrap();
    }
    encoder.finish().unwrap();
    stream
}

fn decode(codec: Codec, stream: &[u8]) -> io::Result<Vec<u8>> {
    Ok(Decoder::new(codec, Cursor::new(stream.to_vec()))?.collect::<io::Result<Vec<_>>>()?.concat())
}

#[test]
fn names_find_codecs() {
    for codec in Codec::ALL {
        assert_eq!(Codec::from_class_name(codec.class_name()), Some(codec));
        assert_eq!(Codec::from_file_name(&format!("000000_0{}", codec.extension())), Some(codec));
    }
    assert_eq!(Codec::from_class_name("org.apache.hadoop.io.compress.LzopCodec"), Some(Codec::Lzop));
    assert_eq!(Codec::from_class_name("org.example.BrotliCodec"), None);
}

#[test]
fn pieces_and_whole_streams_concatenate() {
    let text = words(1, 70_000);
    let chunks: Vec<_> = text.chunks(6_500).collect();
    for codec in Codec::ALL {
        let mut stream = [encode(codec, &chunks), encode(codec, &[])].concat();
        codec.compress(b"the end", &mut stream).unwrap();
        assert_eq!(decode(codec, &stream).unwrap(), [&text[..], b"the end"].concat(), "{codec:?}");
        assert_eq!(decode(codec, &[]).unwrap(), b"");
    }
}

#[test]
fn records_round_trip() {
    let noise: Vec<u8> = StdRng::seed_from_u64(2).random_iter().take(3000).collect();
    for codec in Codec::ALL {
        for uncompressed in [&b""[..], b"a", &[7; 20_000], &noise] {
            let (mut compressed, mut again) = (Vec::new(), Vec::new());
            codec.compress(uncompressed, &mut compressed).unwrap();
            codec.decompress(&compressed, &mut again).unwrap();
            assert_eq!(again, uncompressed, "{codec:?}");
        }
    }
}

/// Repeats of every length and distance, between runs of noise.
fn repeats(random: &mut StdRng, length: usize) -> Vec<u8> {
    let mut uncompressed: Vec<u8> = (0..random.random_range(1..300)).map(|_| random.random()).collect();
    while uncompressed.len() < length {
        let (reach, longest) = (*[3, 20, length].choose(random).unwrap(), *[6, 40, 700].choose(random).unwrap());
        let start = uncompressed.len() - random.random_range(1..=reach.min(uncompressed.len()));
        (start..start + random.random_range(0..longest)).for_each(|offset| uncompressed.push(uncompressed[offset]));
        uncompressed.extend((0..random.random_range(0..longest / 2)).map(|_| random.random::<u8>()));
    }
    uncompressed
}

#[test]
fn joined_deflate_pieces_are_one_zlib_stream() {
    let mut random = StdRng::seed_from_u64(8);
    // Counts that halve from byte to byte would need codes that are too long.
    let skewed: Vec<_> =
        (0..200_000).map(|_| random.random::<u32>().trailing_zeros() as u8 * 8 + random.random_range(0..8)).collect();
    let mut samples = vec![vec![], vec![0; 70_000], skewed, words(9, 150_000)];
    samples.extend([10, 280, 300, 1000, 5000, 70_000, 140_000].map(|length| repeats(&mut random, length)));
    for uncompressed in samples {
        let mut again = Vec::new();
        io::copy(
            &mut flate2::read::ZlibDecoder::new(
                &encode(
                    Codec::Deflate,
                    &[&uncompressed[..uncompressed.len() / 2], &uncompressed[uncompressed.len() / 2..]],
                )[..],
            ),
            &mut again,
        )
        .unwrap();
        assert!(
            again == uncompressed
                && decode(Codec::Gzip, &encode(Codec::Gzip, &[&uncompressed])).unwrap() == uncompressed
        );
    }
}

#[test]
fn lzo_matches_of_every_length_and_distance_round_trip() {
    let mut random = StdRng::seed_from_u64(6);
    for _ in 0..20 {
        let uncompressed = repeats(&mut random, 70_000);
        let (mut compressed, mut again) = (Vec::new(), Vec::new());
        Algorithm::Lzo.compress(&uncompressed, Effort::Fast, &mut compressed).unwrap();
        Algorithm::Lzo.decompress(&compressed, uncompressed.len(), &mut again).unwrap();
        assert!(again == uncompressed && compressed.len() < uncompressed.len());
    }
}

#[test]
fn a_bzip2_stream_of_many_blocks_is_read() {
    let text = words(3, 450_000);
    let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
    encoder.write_all(&text).unwrap();
    assert_eq!(decode(Codec::Bzip2, &encoder.finish().unwrap()).unwrap(), text);
}

#[test]
fn a_hadoop_block_may_hold_several_chunks() {
    for (codec, algorithm) in [(Codec::Snappy, Algorithm::Snappy), (Codec::Lz4, Algorithm::Lz4)] {
        let mut stream = 11u32.to_be_bytes().to_vec();
        for part in ["hello ", "world"] {
            let mut chunk = Vec::new();
            algorithm.compress(part.as_bytes(), Effort::Fast, &mut chunk).unwrap();
            stream.extend((chunk.len() as u32).to_be_bytes().into_iter().chain(chunk));
        }
        assert_eq!(decode(codec, &stream).unwrap(), b"hello world");
    }
}

#[test]
fn truncation_is_an_error_and_damage_never_panics() {
    let text = words(4, 2_000);
    let mut random = StdRng::seed_from_u64(5);
    for codec in Codec::ALL {
        let mut plain_gzip = Vec::new();
        codec.compress(&text, &mut plain_gzip).unwrap();
        for stream in [encode(codec, &[&text]), plain_gzip] {
            for length in (1..stream.len()).step_by(37).chain([stream.len() - 1]) {
                assert!(decode(codec, &stream[..length]).is_err(), "{codec:?} cut to {length}");
            }
            for _ in 0..50 {
                let mut corrupted = stream.clone();
                *corrupted.choose_mut(&mut random).unwrap() = random.random();
                let _ = codec.decompress(&corrupted, &mut Vec::new());
            }
        }
    }
}
