//! Compresses LZO1X greedily, as `lzop` does by default.
//!
//! `lzokay`'s compressor is far slower, and uses two-byte and three-byte matches that ORC's decoders fail on.

const TABLE_BITS: u32 = 14;
const MIN_MATCH: usize = 4;
/// The greatest distance of each of the three kinds of match.
const NEAR: usize = 2048;
const MIDDLE: usize = 16_384;
const FAR: usize = 49_151;

pub fn compress(input: &[u8], output: &mut Vec<u8>) {
    let word = |offset: usize| input[offset..].first_chunk().map(|word| u32::from_le_bytes(*word));
    // A small input needs no large table, and clearing one would be most of its cost.
    let table_bits = input.len().next_power_of_two().ilog2().clamp(4, TABLE_BITS);
    let mut last_seen = vec![0u32; 1 << table_bits];
    let (mut offset, mut written) = (1.min(input.len()), 0);
    while let Some(next) = word(offset) {
        let slot = &mut last_seen[(next.wrapping_mul(0x9e37_79b1) >> (32 - table_bits)) as usize];
        let earlier = std::mem::replace(slot, offset as u32) as usize;
        if offset - earlier > FAR || word(earlier) != Some(next) {
            // The step size grows with the distance since the last match.
            offset = input.len().min(offset + 1 + (offset - written) / 32);
            continue;
        }
        let length = MIN_MATCH + get_match_length(&input[earlier + MIN_MATCH..], &input[offset + MIN_MATCH..]);
        write_literals(&input[written..offset], written == 0, output);
        write_match(length, offset - earlier, output);
        offset += length;
        written = offset;
    }
    write_literals(&input[written..], written == 0, output);
    output.extend([17, 0, 0]);
}

fn get_match_length(left: &[u8], right: &[u8]) -> usize {
    let whole = 8 * left.as_chunks::<8>().0.iter().zip(right.as_chunks::<8>().0).take_while(|(a, b)| a == b).count();
    whole + left[whole..].iter().zip(&right[whole..]).take_while(|(a, b)| a == b).count()
}

fn write_literals(literals: &[u8], is_first: bool, output: &mut Vec<u8>) {
    match literals.len() {
        0 => {}
        length @ ..=238 if is_first => output.push(17 + length as u8),
        // A few literals are counted in the low bits of the match before them.
        length @ ..=3 => output.iter_mut().nth_back(1).into_iter().for_each(|byte| *byte |= length as u8),
        length => write_length(0, 15, length - 3, output),
    }
    output.extend_from_slice(literals);
}

fn write_match(length: usize, distance: usize, output: &mut Vec<u8>) {
    if length <= 8 && distance <= NEAR {
        return output.extend([((length - 1) << 5 | ((distance - 1) & 7) << 2) as u8, ((distance - 1) >> 3) as u8]);
    }
    let stored = if distance <= MIDDLE {
        write_length(32, 31, length - 2, output);
        distance - 1
    } else {
        write_length(16 | ((distance - MIDDLE) >> 11 & 8) as u8, 7, length - 2, output);
        distance - MIDDLE
    };
    output.extend(((stored << 2) as u16).to_le_bytes());
}

/// A length of at most `max_size` joins the instruction. The rest of a longer one follows, with a zero for each 255.
fn write_length(instruction: u8, max_size: usize, length: usize, output: &mut Vec<u8>) {
    if length <= max_size {
        return output.push(instruction | length as u8);
    }
    let rest = length - max_size - 1;
    output.push(instruction);
    output.resize(output.len() + rest / 255, 0);
    output.push((rest % 255 + 1) as u8);
}
