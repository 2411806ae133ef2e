//! Big-endian bit packing.

/// The widths that a run's header can name, by their five-bit code.
pub const WIDTHS: [u8; 32] = [
    1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 26, 28, 30, 32, 40, 48, 56,
    64,
];

/// The code of the narrowest width that holds `bits`.
pub fn width_code(bits: u32) -> u8 {
    (match bits {
        0..=24 => bits.saturating_sub(1),
        25..=32 => 24 + (bits - 25) / 2,
        _ => 28 + (bits.min(64) - 33) / 8,
    }) as u8
}

pub fn decode_width(code: u8) -> u32 {
    u32::from(WIDTHS[usize::from(code & 31)])
}

pub fn bits_needed(value: u64) -> u32 {
    u64::BITS - value.leading_zeros()
}

/// Appends `count` values of the width that `code` names, and moves `input` past them.
pub fn unpack(input: &mut &[u8], code: u8, count: usize, output: &mut Vec<i64>) -> Option<()> {
    type Unpacker = fn(&[u8], &mut [[i64; 8]]);
    macro_rules! unpackers {
        ($($width:literal)*) => { [$(unpack_eights::<$width> as Unpacker),*] };
    }
    const UNPACKERS: [Unpacker; 32] =
        unpackers!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 26 28 30 32 40 48 56 64);

    let width = decode_width(code) as usize;
    let available = *input;
    let packed = input.split_off(..(count * width).div_ceil(8))?;
    let (start, eights) = (output.len(), count.div_ceil(8));
    output.resize(start + eights * 8, 0);
    let (unpacker, target) = (UNPACKERS[usize::from(code & 31)], output[start..].as_chunks_mut().0);
    // Values are loaded as whole words, which reach past the run's end.
    let reach = eights * width + 8;
    if available.len() >= reach {
        unpacker(available, target);
    } else {
        let mut padded = packed.to_vec();
        padded.resize(reach, 0);
        unpacker(&padded, target);
    }
    output.truncate(start + count);
    Some(())
}

/// Eight values take `WIDTH` bytes, so that every shift is a constant.
fn unpack_eights<const WIDTH: usize>(input: &[u8], output: &mut [[i64; 8]]) {
    for (index, eight) in output.iter_mut().enumerate() {
        let bytes = &input[index * WIDTH..][..WIDTH + 8];
        for (slot, value) in eight.iter_mut().enumerate() {
            let bit = slot * WIDTH;
            let word = bytes[bit / 8..].first_chunk().map_or(0, |word| u64::from_be_bytes(*word));
            *value = (word << (bit % 8) >> (64 - WIDTH)) as i64;
        }
    }
}

/// Appends values, each of which fits in `width` bits, padded to a whole byte.
pub fn pack(values: impl ExactSizeIterator<Item = u64>, width: u32, output: &mut Vec<u8>) {
    let (start, length) = (output.len(), (values.len() * width as usize).div_ceil(8));
    output.resize(start + length + 8, 0);
    let space = &mut output[start..];
    // `word` holds the `used` bits that have not made a whole byte yet, at its top.
    let (mut index, mut word, mut used) = (0, 0u64, 0);
    for value in values {
        word |= value << (64 - width - used);
        space[index..index + 8].copy_from_slice(&word.to_be_bytes());
        used += width;
        index += used as usize / 8;
        word = word.unbounded_shl(used & !7);
        used &= 7;
    }
    output.truncate(start + length);
}
