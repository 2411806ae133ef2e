//! Integer helpers that the hash tables of joins and aggregates share.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::datatypes::{DataType, Date32Type, Decimal128Type, Int8Type, Int16Type, Int32Type, Int64Type};
use skep_types::{map_with_avx2, with_avx2};

/// The prefetch distance in rows, so that memory latencies overlap.
pub const LOOKAHEAD: usize = 16;
/// Up to this precision a decimal fits in 64 bits.
const SHORT_DECIMAL_DIGITS: u8 = 18;

/// Returns the width of `ty`, if its physical type is an integer.
pub fn get_bit_width(ty: &DataType) -> Option<usize> {
    Some(match ty {
        DataType::Boolean => 1,
        DataType::Int8 => 8,
        DataType::Int16 => 16,
        DataType::Int32 | DataType::Date32 => 32,
        DataType::Int64 | DataType::Decimal128(..=SHORT_DECIMAL_DIGITS, _) => 64,
        DataType::Decimal128(..) => 128,
        _ => return None,
    })
}

/// The values of a column of at most 64 [`get_bit_width`].
pub fn to_i64_values(column: &ArrayRef) -> ScalarBuffer<i64> {
    fn widen<T: Copy + Into<i64>>(values: &[T]) -> Vec<i64> {
        map_with_avx2(values, |value| (*value).into())
    }
    ScalarBuffer::from(match column.data_type() {
        DataType::Int64 => return column.as_primitive::<Int64Type>().values().clone(),
        DataType::Boolean => column.as_boolean().values().iter().map(i64::from).collect(),
        DataType::Int8 => widen(column.as_primitive::<Int8Type>().values()),
        DataType::Int16 => widen(column.as_primitive::<Int16Type>().values()),
        DataType::Int32 => widen(column.as_primitive::<Int32Type>().values()),
        DataType::Date32 => widen(column.as_primitive::<Date32Type>().values()),
        _ => map_with_avx2(column.as_primitive::<Decimal128Type>().values(), |value| *value as i64),
    })
}

/// Returns the minimum and maximum of the non-NULL values.
pub fn find_min_max(values: &[i64], nulls: Option<&NullBuffer>) -> Option<(i64, i64)> {
    let (widen, none) = (|(low, high): (i64, i64), value: i64| (low.min(value), high.max(value)), (i64::MAX, i64::MIN));
    let range = match nulls.filter(|nulls| nulls.null_count() > 0) {
        Some(nulls) => nulls.valid_indices().map(|row| values[row]).fold(none, widen),
        None => with_avx2(
            #[inline(always)]
            || {
                let mut range = none;
                for value in values {
                    range = widen(range, *value);
                }
                range
            },
        ),
    };
    (range.0 <= range.1).then_some(range)
}

/// Maps `hash` to one of `slots`, a power of two, by its high bits. That preserves order, so rehashing is sequential.
#[inline]
pub fn hash_to_slot(hash: u64, slots: usize) -> usize {
    (hash.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - slots.ilog2())) as usize
}

#[inline]
pub fn prefetch<T>(_value: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is only a hint, and every x86-64 processor has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch(std::ptr::from_ref(_value).cast(), std::arch::x86_64::_MM_HINT_T0);
    }
}
