//! The hashes that assign rows to buckets. Readers of a bucketed table rely on every bit, Hive's quirks included.

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray};
use arrow::datatypes::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type,
};

use crate::calendar::{NANOS_PER_SECOND, split_nanos};
use crate::{HiveType, decimal};

/// Each row's hash under a table's `bucketing_version`: 1 is Java's `hashCode`, 2 is Murmur3. The row's bucket is
/// `(hash & i32::MAX) % buckets`.
pub fn compute_bucket_hashes(columns: &[(ArrayRef, HiveType)], version: u8) -> Vec<i32> {
    let rows = columns.first().map_or(0, |(array, _)| array.len());
    combine_hashes(columns.iter().map(|(array, ty)| hash_column(array, ty, version == 2)), rows)
}

fn mix(hash: i32, next: i32) -> i32 {
    hash.wrapping_mul(31).wrapping_add(next)
}

fn combine_hashes(columns: impl Iterator<Item = Vec<i32>>, rows: usize) -> Vec<i32> {
    columns.fold(vec![0; rows], |all, column| all.into_iter().zip(column).map(|(hash, next)| mix(hash, next)).collect())
}

/// NULL hashes to zero.
fn hash_column(array: &ArrayRef, ty: &HiveType, murmur: bool) -> Vec<i32> {
    let ranges = || array.as_list::<i32>().value_offsets().windows(2).map(|ends| ends[0] as usize..ends[1] as usize);
    let mut all = match ty {
        HiveType::Void => vec![0; array.len()],
        HiveType::Boolean => array.as_boolean().values().iter().map(i32::from).collect(),
        HiveType::TinyInt => hash_primitives::<Int8Type>(array, i32::from),
        HiveType::Array(element) => {
            let elements = hash_column(array.as_list::<i32>().values(), element, murmur);
            ranges().map(|range| elements[range].iter().copied().fold(0, mix)).collect()
        }
        HiveType::Map(key, value) => {
            // Values take the classic hash in both versions.
            let entries = array.as_list::<i32>().values().as_struct();
            let (keys, values) =
                (hash_column(entries.column(0), key, murmur), hash_column(entries.column(1), value, false));
            ranges()
                .map(|range| range.fold(0i32, |sum, offset| sum.wrapping_add(keys[offset] ^ values[offset])))
                .collect()
        }
        HiveType::Struct(fields) => {
            let columns = array.as_struct().columns().iter().zip(fields);
            combine_hashes(columns.map(|(column, field)| hash_column(column, &field.ty, murmur)), array.len())
        }
        HiveType::Union(alternatives) => {
            let columns = array.as_struct().columns()[1..].iter().zip(alternatives);
            let all: Vec<_> = columns.map(|(column, ty)| hash_column(column, ty, murmur)).collect();
            (0..array.len()).map(|row| all.iter().fold(0, |hash, column| hash | column[row])).collect()
        }
        _ if murmur => compute_murmur_hashes(array, ty),
        _ => compute_java_hashes(array, ty),
    };
    if let Some(nulls) = array.nulls() {
        all.iter_mut().zip(nulls).filter(|(_, valid)| !valid).for_each(|(hash, _)| *hash = 0);
    }
    all
}

fn hash_primitives<T: ArrowPrimitiveType>(array: &ArrayRef, hash: impl Fn(T::Native) -> i32) -> Vec<i32> {
    array.as_primitive::<T>().values().iter().map(|value| hash(*value)).collect()
}

fn hash_byte_values(array: &ArrayRef, hash: impl Fn(&[u8]) -> i32) -> Vec<i32> {
    match array.as_string_view_opt() {
        Some(strings) => strings.bytes_iter().map(hash).collect(),
        None => array.as_binary_view().bytes_iter().map(hash).collect(),
    }
}

fn fold_long(value: i64) -> i32 {
    (value ^ (value >> 32)) as i32
}

fn float_bits(value: f32) -> i32 {
    (if value.is_nan() { f32::NAN } else { value }).to_bits() as i32
}

fn double_bits(value: f64) -> i64 {
    (if value.is_nan() { f64::NAN } else { value }).to_bits() as i64
}

fn compute_java_hashes(array: &ArrayRef, ty: &HiveType) -> Vec<i32> {
    let fold_bytes =
        |start| hash_byte_values(array, |bytes| bytes.iter().map(|byte| (*byte as i8).into()).fold(start, mix));
    match *ty {
        HiveType::SmallInt => hash_primitives::<Int16Type>(array, i32::from),
        HiveType::Int | HiveType::IntervalYearMonth => hash_primitives::<Int32Type>(array, |value| value),
        HiveType::Date => hash_primitives::<Date32Type>(array, |days| days),
        HiveType::BigInt => hash_primitives::<Int64Type>(array, fold_long),
        HiveType::Float => hash_primitives::<Float32Type>(array, float_bits),
        HiveType::Double => hash_primitives::<Float64Type>(array, |value| fold_long(double_bits(value))),
        HiveType::Decimal(_, scale) => hash_primitives::<Decimal128Type>(array, |value| {
            let (value, scale) = decimal::normalize(value, scale);
            let words = [96, 64, 32, 0].map(|shift| (value.unsigned_abs() >> shift) as i32);
            mix(words.into_iter().fold(0, mix).wrapping_mul(value.signum() as i32), scale.into())
        }),
        HiveType::Timestamp => hash_primitives::<Decimal128Type>(array, |nanos| {
            let (seconds, fraction) = split_nanos(nanos);
            fold_long(seconds << 30 | i64::from(fraction))
        }),
        HiveType::TimestampLocalTz => hash_primitives::<Decimal128Type>(array, |nanos| {
            let (seconds, fraction) = split_nanos(nanos);
            fold_long(seconds).wrapping_add((fraction as i32).wrapping_mul(51))
        }),
        HiveType::IntervalDayTime => hash_primitives::<Decimal128Type>(array, |nanos| {
            let parts = [fold_long((nanos / NANOS_PER_SECOND) as i64), (nanos % NANOS_PER_SECOND) as i32];
            parts.into_iter().fold(17i32, |hash, part| hash.wrapping_mul(37).wrapping_add(part))
        }),
        HiveType::String => fold_bytes(0),
        _ => fold_bytes(1),
    }
}

fn compute_murmur_hashes(array: &ArrayRef, ty: &HiveType) -> Vec<i32> {
    match *ty {
        HiveType::SmallInt => hash_primitives::<Int16Type>(array, |value| murmur3(&value.to_be_bytes())),
        HiveType::BigInt => hash_primitives::<Int64Type>(array, |value| murmur3(&value.to_be_bytes())),
        HiveType::Int | HiveType::Date | HiveType::IntervalYearMonth | HiveType::IntervalDayTime => {
            compute_java_hashes(array, ty).into_iter().map(|value| murmur3(&value.to_be_bytes())).collect()
        }
        // Hive converts the bits back to a floating-point number by value before it hashes them.
        HiveType::Float => {
            hash_primitives::<Float32Type>(array, |value| murmur3(&(float_bits(value) as f32).to_be_bytes()))
        }
        HiveType::Double => {
            hash_primitives::<Float64Type>(array, |value| murmur3(&(double_bits(value) as f64).to_be_bytes()))
        }
        HiveType::Decimal(_, scale) => hash_primitives::<Decimal128Type>(array, |value| {
            let (value, _) = decimal::normalize(value, scale);
            let sign_bits = if value < 0 { value.leading_ones() } else { value.leading_zeros() };
            murmur3(&value.to_be_bytes()[(sign_bits as usize - 1) / 8..])
        }),
        HiveType::Timestamp | HiveType::TimestampLocalTz => {
            hash_primitives::<Decimal128Type>(array, |nanos| murmur3(&encode_timestamp(nanos)))
        }
        _ => hash_byte_values(array, murmur3),
    }
}

/// A timestamp as LazyBinarySerDe stores it: 31 bits of seconds, then if needed the nanoseconds with their digits
/// reversed, and the rest of the seconds.
pub fn encode_timestamp(nanos: i128) -> Vec<u8> {
    let (seconds, fraction) = split_nanos(nanos);
    let reversed = (0..9).fold(0, |reversed, index| reversed * 10 + i64::from(fraction / 10u32.pow(index) % 10));
    let is_wide = seconds >> 31 != 0;
    let continues = is_wide || reversed != 0;
    let mut bytes = (seconds as u32 & 0x7fff_ffff | u32::from(continues) << 31).to_be_bytes().to_vec();
    if continues {
        write_hadoop_long(if is_wide { !reversed } else { reversed }, &mut bytes);
    }
    if is_wide {
        write_hadoop_long(seconds >> 31, &mut bytes);
    }
    bytes
}

/// Hadoop's variable-length integer.
#[inline]
pub fn write_hadoop_long(value: i64, out: &mut Vec<u8>) {
    if (-112..=127).contains(&value) {
        return out.push(value as u8);
    }
    let (magnitude, marker) = if value < 0 { (!value, -120) } else { (value, -112) };
    let length = 8 - magnitude.leading_zeros() as usize / 8;
    out.push((marker - length as i32) as u8);
    out.extend_from_slice(&magnitude.to_be_bytes()[8 - length..]);
}

/// 32-bit Murmur3 with Hive's seed. Unlike the published algorithm, it sign-extends the trailing bytes.
fn murmur3(bytes: &[u8]) -> i32 {
    let scramble = |word: u32| word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
    let (words, tail) = bytes.as_chunks::<4>();
    let mut hash = words.iter().fold(104_729u32, |hash, word| {
        (hash ^ scramble(u32::from_le_bytes(*word))).rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64)
    });
    hash ^=
        scramble(tail.iter().enumerate().fold(0, |word, (offset, byte)| word ^ (*byte as i8 as u32) << (8 * offset)));
    hash ^= bytes.len() as u32;
    hash = (hash ^ hash >> 16).wrapping_mul(0x85eb_ca6b);
    hash = (hash ^ hash >> 13).wrapping_mul(0xc2b2_ae35);
    (hash ^ hash >> 16) as i32
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Int64Array, StringViewArray};

    use super::*;

    #[test]
    fn classic_hashes_are_javas() {
        let strings: ArrayRef = Arc::new(StringViewArray::from(vec![Some("hello"), None]));
        let longs: ArrayRef = Arc::new(Int64Array::from(vec![-1, 1 << 32]));
        assert_eq!(compute_bucket_hashes(&[(strings.clone(), HiveType::String)], 1), [99_162_322, 0]);
        assert_eq!(
            compute_bucket_hashes(&[(longs, HiveType::BigInt), (strings, HiveType::String)], 1),
            [99_162_322, 31]
        );
    }
}
