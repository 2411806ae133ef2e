//! Decodes one run of integers at a time. `None` means that the run is truncated or malformed.

use super::bits::{decode_width, unpack, width_code};
use super::{read_varint, unzigzag};

/// The most bytes that one run takes: 512 words, with a header and 31 patches.
pub const MAX_RUN_BYTES: usize = 4400;

fn read_value(input: &mut &[u8], signed: bool) -> Option<i64> {
    read_varint(input).map(|value| if signed { unzigzag(value) } else { value as i64 })
}

fn read_big_endian(input: &mut &[u8], bytes: usize) -> Option<u64> {
    Some(input.split_off(..bytes)?.iter().fold(0, |value, byte| value << 8 | u64::from(*byte)))
}

fn extend_by_steps(first: i64, step: i64, count: usize, output: &mut Vec<i64>) {
    output.extend((0..count as i64).map(|index| first.wrapping_add(step.wrapping_mul(index))));
}

/// The encoding of Hive 0.11.
pub fn decode_run_v1(input: &mut &[u8], signed: bool, output: &mut Vec<i64>) -> Option<()> {
    let header = usize::from(*input.split_off_first()?);
    if header < 128 {
        let step = i64::from(*input.split_off_first()? as i8);
        extend_by_steps(read_value(input, signed)?, step, header + 3, output);
    } else {
        for _ in header..256 {
            output.push(read_value(input, signed)?);
        }
    }
    Some(())
}

#[inline]
pub fn decode_run_v2(input: &mut &[u8], signed: bool, output: &mut Vec<i64>) -> Option<()> {
    let header = *input.split_off_first()?;
    let start = output.len();
    if header >> 6 == 0 {
        let value = read_big_endian(input, usize::from(header >> 3) + 1)?;
        // Filling the longest such run and then truncating it is quicker than a loop of unknown length.
        output.extend_from_slice(&[if signed { unzigzag(value) } else { value as i64 }; 10]);
        output.truncate(start + usize::from(header & 7) + 3);
        return Some(());
    }
    let code = header >> 1 & 31;
    let count = (usize::from(header & 1) << 8 | usize::from(*input.split_off_first()?)) + 1;
    match header >> 6 {
        1 => {
            unpack(input, code, count, output)?;
            if signed {
                output[start..].iter_mut().for_each(|value| *value = unzigzag(*value as u64));
            }
            Some(())
        }
        2 => decode_patched_base(input, code, count, output),
        _ => decode_delta(input, signed, code, count, output),
    }
}

fn decode_delta(input: &mut &[u8], signed: bool, code: u8, count: usize, output: &mut Vec<i64>) -> Option<()> {
    let (first, step) = (read_value(input, signed)?, read_value(input, true)?);
    if code == 0 {
        extend_by_steps(first, step, count, output);
        return Some(());
    }
    let mut last = first.wrapping_add(step);
    output.extend([first, last]);
    let start = output.len();
    unpack(input, code, count.checked_sub(2)?, output)?;
    for value in &mut output[start..] {
        last = last.wrapping_add(if step < 0 { value.wrapping_neg() } else { *value });
        *value = last;
    }
    Some(())
}

fn decode_patched_base(input: &mut &[u8], code: u8, count: usize, output: &mut Vec<i64>) -> Option<()> {
    let &[third, fourth] = input.split_off(..2)? else { return None };
    let (base_bytes, patch_width) = (usize::from(third >> 5) + 1, decode_width(third));
    let entry_width = patch_width + u32::from(fourth >> 5) + 1;
    if entry_width > 64 {
        return None;
    }
    let (base, sign) = (read_big_endian(input, base_bytes)?, 1 << (base_bytes * 8 - 1));
    let base = if base & sign == 0 { base as i64 } else { -((base ^ sign) as i64) };

    let start = output.len();
    unpack(input, code, count, output)?;
    unpack(input, width_code(entry_width), usize::from(fourth & 31), output)?;
    let (values, entries) = output[start..].split_at_mut(count);
    let mut index = 0usize;
    for entry in entries.iter().map(|entry| *entry as u64) {
        index = index.checked_add((entry >> patch_width) as usize)?;
        *values.get_mut(index)? |= (entry & ((1 << patch_width) - 1)).unbounded_shl(decode_width(code)) as i64;
    }
    values.iter_mut().for_each(|value| *value = value.wrapping_add(base));
    output.truncate(start + count);
    Some(())
}
