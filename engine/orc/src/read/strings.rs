//! String and binary columns, as views of the decompressed stream or as keys into the stripe's dictionary.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, DictionaryArray, Int32Array, new_null_array};
use arrow::buffer::NullBuffer;
use skep_types::{HiveType, Result, SpanBuffer};

use super::numbers::scatter_by_validity;
use super::runs::Integers;
use super::stream::Stream;
use crate::corrupt_data_error;

/// Reads `count` values that are contiguous.
pub fn read_strings(
    bytes: &mut Stream,
    lengths: &mut Integers,
    count: usize,
    nulls: Option<NullBuffer>,
    ty: &HiveType,
) -> Result<ArrayRef> {
    let lengths = lengths.take(count)?;
    let (total, widest) =
        lengths.iter().fold((0i64, 0), |(total, bits), length| (total.wrapping_add(*length), bits | length));
    if (total | widest) >> 31 != 0 {
        return Err(corrupt_data_error("a batch of strings is larger than 2 GiB"));
    }
    let buffer = SpanBuffer::new(bytes.take(total as usize)?);
    let lengths = scatter_by_validity(lengths.iter().map(|length| *length as u32).collect(), nulls.as_ref());
    let mut end = 0;
    let spans = lengths.iter().map(move |length| {
        end += *length as usize;
        end - *length as usize..end
    });
    Ok(buffer.build_column(spans, nulls, ty))
}

pub fn build_dictionary_array(keys: &[i64], nulls: Option<NullBuffer>, entries: &ArrayRef) -> Result<ArrayRef> {
    if keys.is_empty() {
        return Ok(new_null_array(entries.data_type(), nulls.map_or(0, |nulls| nulls.len())));
    }
    let last = entries.len().min(i32::MAX as usize) as i64 - 1;
    if keys.iter().fold(0, |signs, key| signs | key | last.wrapping_sub(*key)) < 0 {
        return Err(corrupt_data_error("a key is not in its dictionary"));
    }
    let keys = scatter_by_validity(keys.iter().map(|key| *key as i32).collect(), nulls.as_ref());
    // SAFETY: every key was found to be within the dictionary, and those of NULL rows are 0.
    Ok(Arc::new(unsafe { DictionaryArray::new_unchecked(Int32Array::new(keys.into(), nulls), entries.clone()) }))
}
