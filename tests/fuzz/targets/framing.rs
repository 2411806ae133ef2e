//! Compressed streams in Hadoop's framing, and the index of a Hadoop archive. The first byte selects the decoder.
#![no_main]

use skep_codec::Codec;
use skep_fuzz as _;

const PART_BYTES: u64 = 1 << 20;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((kind, data)) = data.split_first() else { return };
    let Some(codec) = Codec::ALL.get(usize::from(*kind) % (Codec::ALL.len() + 1)) else {
        let members =
            skep_formats::har::parse_index(data, |part| part.starts_with("part-").then_some(((), PART_BYTES)));
        return assert!(members.iter().flatten().all(|member| member.range.end <= PART_BYTES));
    };
    // A record is decompressed in one call and a file as a stream. Both must produce the same bytes.
    let mut record = Vec::new();
    let is_valid = codec.decompress(data, &mut record).is_ok();
    let chunks = skep_codec::Decoder::new(*codec, std::io::Cursor::new(data.to_vec()));
    let file = chunks.and_then(|chunks| chunks.take(64).collect::<Result<Vec<_>, _>>());
    if let (true, Ok(file)) = (is_valid, file) {
        assert!(record.iter().zip(file.iter().flatten()).all(|(a, b)| a == b));
    }
});
