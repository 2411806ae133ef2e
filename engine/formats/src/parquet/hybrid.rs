//! Parquet's mix of runs and bit packing, in which dictionary keys and definition levels are stored.

/// `count` values of `width` bits; `None` if the input is malformed.
pub fn decode(mut input: &[u8], width: u8, count: usize) -> Option<Vec<i32>> {
    type Unpacker = fn(&[u8], &mut [[i32; 8]]);
    macro_rules! unpackers {
        ($($width:literal)*) => { [$(unpack_eights::<$width> as Unpacker),*] };
    }
    const UNPACKERS: [Unpacker; 33] =
        unpackers!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32);

    let (width, unpack) = (usize::from(width), UNPACKERS.get(usize::from(width))?);
    let mut values = Vec::with_capacity(count + 8);
    while values.len() < count {
        let header = crate::varint::read(&mut input)? as usize;
        let (start, missing) = (values.len(), count - values.len());
        if header & 1 == 0 {
            let value =
                input.split_off(..width.div_ceil(8))?.iter().rfold(0, |value, byte| value << 8 | i32::from(*byte));
            values.resize(start + missing.min(header >> 1), value);
            continue;
        }
        let eights = (header >> 1).min(missing.div_ceil(8));
        if input.len() < (missing.min(eights * 8) * width).div_ceil(8) {
            return None;
        }
        values.resize(start + eights * 8, 0);
        // Values are loaded as whole words, which reach past the run's end.
        let reach = eights * width + 8;
        if input.len() >= reach {
            unpack(input, values[start..].as_chunks_mut().0);
        } else {
            unpack(&[input, &vec![0; reach - input.len()]].concat(), values[start..].as_chunks_mut().0);
        }
        input = input.get(eights * width..).unwrap_or_default();
    }
    values.truncate(count);
    Some(values)
}

/// Whether the input starts with a run of at least `count` ones, as the levels of a page with no NULLs do.
pub fn is_all_ones(mut input: &[u8], count: usize) -> bool {
    crate::varint::read(&mut input).is_some_and(|header| header & 1 == 0 && header as usize >> 1 >= count)
        && input.starts_with(&[1])
}

/// Eight values take `WIDTH` bytes, so that every shift is a constant.
fn unpack_eights<const WIDTH: usize>(input: &[u8], output: &mut [[i32; 8]]) {
    for (index, eight) in output.iter_mut().enumerate() {
        let bytes = &input[index * WIDTH..][..WIDTH + 8];
        for (slot, value) in eight.iter_mut().enumerate() {
            let bit = slot * WIDTH;
            let word = bytes[bit / 8..].first_chunk().map_or(0, |word| u64::from_le_bytes(*word));
            *value = (word >> (bit % 8) & ((1 << WIDTH) - 1)) as i32;
        }
    }
}

/// Appends values that each fit in `width` bits.
pub fn encode(values: &[u32], width: u32, output: &mut Vec<u8>) {
    let (mut unwritten, mut index) = (0, 0);
    while let Some(eight) = values.get(index..index + 8) {
        if eight.iter().fold(0, |differences, value| differences | (value ^ eight[0])) != 0 {
            index += 8;
            continue;
        }
        pack(&values[unwritten..index], width, output);
        let length = values[index..].iter().take_while(|value| **value == eight[0]).count();
        crate::varint::write((length as u64) << 1, output);
        output.extend_from_slice(&eight[0].to_le_bytes()[..width.div_ceil(8) as usize]);
        index += length;
        unwritten = index;
    }
    pack(&values[unwritten..], width, output);
}

/// Pads the values to a multiple of eight, which only a page's last run may need.
fn pack(values: &[u32], width: u32, output: &mut Vec<u8>) {
    if values.is_empty() {
        return;
    }
    let eights = values.len().div_ceil(8);
    crate::varint::write((eights as u64) << 1 | 1, output);
    let (mut index, end) = (output.len(), output.len() + eights * width as usize);
    output.resize(end + 8, 0);
    // `word` holds the `used` bits that have not made a whole byte yet.
    let (mut word, mut used) = (0u64, 0);
    for value in values {
        word |= u64::from(*value) << used;
        output[index..index + 8].copy_from_slice(&word.to_le_bytes());
        used += width;
        (index, word, used) = (index + used as usize / 8, word >> (used & !7), used & 7);
    }
    output.truncate(end);
}
