//! Turns the values of numeric and time columns, which leave out NULL rows, into arrays.

use std::sync::Arc;

use arrow::array::{ArrayRef, ArrowPrimitiveType, Decimal128Array, PrimitiveArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Date32Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type};
use skep_types::calendar::NANOS_PER_SECOND;
use skep_types::{HiveType, Result, TimeZone, decimal};

use super::runs::Integers;
use super::stream::Stream;
use crate::calendar::{day_from_hybrid, legacy_offset, nanos_from_hybrid};
use crate::encoding::unzigzag;
use crate::{BASE_SECOND, corrupt_data_error};

/// Puts each value at the next valid row, and the default at the others.
pub fn scatter_by_validity<T: Copy + Default>(values: Vec<T>, nulls: Option<&NullBuffer>) -> Vec<T> {
    let Some(nulls) = nulls else { return values };
    let mut spread = vec![T::default(); nulls.len()];
    nulls.valid_indices().zip(values).for_each(|(row, value)| spread[row] = value);
    spread
}

fn build_array<T: ArrowPrimitiveType>(values: impl Iterator<Item = T::Native>, nulls: Option<NullBuffer>) -> ArrayRef {
    Arc::new(PrimitiveArray::<T>::new(scatter_by_validity(values.collect(), nulls.as_ref()).into(), nulls))
}

pub fn convert_integers(values: &[i64], nulls: Option<NullBuffer>, ty: &HiveType) -> ArrayRef {
    match ty {
        HiveType::SmallInt => build_array::<Int16Type>(values.iter().map(|value| *value as i16), nulls),
        HiveType::Int => build_array::<Int32Type>(values.iter().map(|value| *value as i32), nulls),
        _ => build_array::<Int64Type>(values.iter().copied(), nulls),
    }
}

pub fn convert_dates(days: &mut [i64], nulls: Option<NullBuffer>, is_hybrid: bool) -> ArrayRef {
    if is_hybrid {
        days.iter_mut().for_each(|day| *day = day_from_hybrid((*day as i32).into()));
    }
    build_array::<Date32Type>(days.iter().map(|day| *day as i32), nulls)
}

pub fn read_floats(stream: &mut Stream, count: usize, nulls: Option<NullBuffer>, ty: &HiveType) -> Result<ArrayRef> {
    Ok(if *ty == HiveType::Float {
        build_array::<Float32Type>(stream.take(count * 4)?.as_chunks().0.iter().copied().map(f32::from_le_bytes), nulls)
    } else {
        build_array::<Float64Type>(stream.take(count * 8)?.as_chunks().0.iter().copied().map(f64::from_le_bytes), nulls)
    })
}

/// Each value is a varint of any length, with a scale of its own.
pub struct Decimals {
    pub digits: Stream,
    pub scales: Integers,
    pub precision: u8,
    pub scale: u8,
}

impl Decimals {
    const MAX_VARINT_BYTES: usize = 19;

    pub fn read(&mut self, count: usize, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        let (precision, scale) = (self.precision, self.scale);
        let scales = self.scales.take(count)?;
        let mut values = Vec::with_capacity(count);
        // The bits that any value has, but for signs.
        let widest = read_varints(&mut self.digits, count, &mut values)?;
        let missing_digits = |stored: i64| i64::from(scale).wrapping_sub(stored) as u64;
        let max_missing = scales.iter().fold(0, |max, stored| max | missing_digits(*stored));
        let surely_fits = max_missing <= 18
            && widest < 1 << 62
            && (widest as i128 + 1) * decimal::power_of_ten(max_missing as u8) < decimal::power_of_ten(precision);
        if surely_fits {
            if max_missing > 0 {
                for (value, stored) in values.iter_mut().zip(scales) {
                    let factor = decimal::power_of_ten(missing_digits(*stored) as u8) as i64;
                    *value = i128::from(*value as i64) * i128::from(factor);
                }
            }
            return Ok(build_decimal_array(values, nulls, DataType::Decimal128(precision, scale as i8)));
        }
        // As in Hive, a value that does not fit the column's type is NULL.
        let rescale = |(value, stored): (i128, &i64)| match *stored {
            stored @ 0..=38 => decimal::rescale(value, stored as u8, precision, scale),
            stored @ -38..0 => decimal::rescale(value.checked_mul(10i128.pow(-stored as u32))?, 0, precision, scale),
            _ => None,
        };
        let values = scatter_by_validity(values.into_iter().zip(&*scales).map(rescale).collect(), nulls.as_ref());
        Ok(Arc::new(Decimal128Array::from(values).with_data_type(DataType::Decimal128(precision, scale as i8))))
    }
}

fn build_decimal_array(values: Vec<i128>, nulls: Option<NullBuffer>, ty: DataType) -> ArrayRef {
    Arc::new(Decimal128Array::new(scatter_by_validity(values, nulls.as_ref()).into(), nulls).with_data_type(ty))
}

/// Appends `count` values, and returns a number at least as large as any of their magnitudes less one.
fn read_varints(stream: &mut Stream, count: usize, values: &mut Vec<i128>) -> Result<u128> {
    let mut bits = 0u128;
    while values.len() < count {
        let window = stream.window(PADDED_BLOCK_BYTES)?;
        let mut index = 0;
        while let (Some(block), true) = (window[index..].first_chunk(), values.len() < count) {
            let Some((length, block_bits)) = read_block(block, count - values.len(), values) else { break };
            (index, bits) = (index + length, bits | u128::from(block_bits));
        }
        stream.advance(index);
        if index == 0 {
            let window = stream.window(Decimals::MAX_VARINT_BYTES)?;
            let last = window.iter().take(Decimals::MAX_VARINT_BYTES).position(|byte| *byte < 0x80);
            let last = last.ok_or_else(|| corrupt_data_error("a decimal is cut short or too long"))?;
            let value = window[..=last].iter().rfold(0u128, |value, byte| value << 7 | u128::from(byte & 0x7f));
            stream.advance(last + 1);
            bits |= value;
            values.push((value >> 1) as i128 ^ -((value & 1) as i128));
        }
    }
    Ok(bits >> 1)
}

/// A block of 64 bytes, and padding to load a word from its last.
const PADDED_BLOCK_BYTES: usize = 72;

/// Appends up to `max` of the values that end in a block, with no branch on their lengths. It returns their bytes
/// and bits, or `None` if some value is longer than a word.
#[inline]
fn read_block(block: &[u8; PADDED_BLOCK_BYTES], max: usize, values: &mut Vec<i128>) -> Option<(usize, u64)> {
    const HIGH_BITS: u64 = 0x8080_8080_8080_8080;
    let continued = block[..64].as_chunks().0.iter().rfold(0, |mask, word| {
        mask << 8 | ((u64::from_le_bytes(*word) & HIGH_BITS) >> 7).wrapping_mul(0x0102_0408_1020_4080) >> 56
    });
    if continued == 0 {
        let bytes = &block[..max.min(64)];
        values.extend(bytes.iter().map(|byte| i128::from(unzigzag((*byte).into()))));
        return Some((bytes.len(), bytes.iter().fold(0, |bits, byte| bits | byte).into()));
    }
    if [1, 2, 4].iter().fold(continued, |runs, shift| runs & runs >> shift) != 0 {
        return None;
    }
    let (mut ends, mut start, mut words) = (!continued, 0, [0; 64]);
    let words = &mut words[..max.min(ends.count_ones() as usize)];
    for word in words.iter_mut() {
        *word = block[start % 64..].first_chunk().map_or(0, |word| u64::from_le_bytes(*word));
        (start, ends) = (ends.trailing_zeros() as usize + 1, ends & ends.wrapping_sub(1));
    }
    // This loop is separate from the one above so that it is vectorized.
    let mut bits = 0;
    for word in words.iter_mut() {
        let stops = !*word & HIGH_BITS;
        let digits = *word & (stops ^ stops.wrapping_sub(1));
        let digits = (digits & 0x007f_007f_007f_007f) | (digits & 0x7f00_7f00_7f00_7f00) >> 1;
        let digits = (digits & 0x0000_3fff_0000_3fff) | (digits & 0x3fff_0000_3fff_0000) >> 2;
        let digits = (digits & 0x0fff_ffff) | (digits & 0x0fff_ffff_0000_0000) >> 4;
        bits |= digits;
        *word = unzigzag(digits) as u64;
    }
    values.extend(words.iter().map(|word| i128::from(*word as i64)));
    Some((start, bits))
}

/// Seconds since 2015 began in the writer's zone, and nanoseconds without their trailing zeros.
pub struct Timestamps {
    pub seconds: Integers,
    pub nanos: Integers,
    pub zone: TimeZone,
    pub is_hybrid: bool,
}

impl Timestamps {
    pub fn read(&mut self, count: usize, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        const ZEROS: [i64; 8] = [1, 100, 1_000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000];
        let (zone, is_hybrid) = (self.zone, self.is_hybrid);
        let base = BASE_SECOND - i64::from(zone.offset_of_local(BASE_SECOND));
        let timestamp = |(seconds, nanos): (&i64, &i64)| {
            let nanos = (nanos >> 3).wrapping_mul(ZEROS[(nanos & 7) as usize]);
            let utc = (*seconds).clamp(-(1 << 53), 1 << 53) + base;
            // Writers round milliseconds towards zero to get the seconds.
            let utc = utc - i64::from(utc < 0 && nanos > 999_999);
            let local = i128::from(utc + i64::from(legacy_offset(zone, utc))) * NANOS_PER_SECOND + i128::from(nanos);
            if is_hybrid { nanos_from_hybrid(local) } else { local }
        };
        let values = self.seconds.take(count)?.iter().zip(&*self.nanos.take(count)?).map(timestamp).collect();
        Ok(build_decimal_array(values, nulls, HiveType::NANOS))
    }
}
