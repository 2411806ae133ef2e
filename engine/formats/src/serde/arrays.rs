//! Builds Arrow arrays from field spans, for every SerDe.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, BooleanArray, BooleanBufferBuilder, PrimitiveArray, UInt32Array,
    make_comparator,
};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::compute::{SortOptions, take};
use skep_types::{HiveType, Result, SpanBuffer};

use crate::evolve::{build_list_array, build_struct_array};
use crate::field_span::FieldSpan;

pub fn build_null_buffer(spans: &[FieldSpan]) -> Option<NullBuffer> {
    let has_null = spans.iter().fold(false, |found, span| found | span.is_null());
    has_null.then(|| BooleanBuffer::collect_bool(spans.len(), |row| !spans[row].is_null()).into())
}

/// Builds a column by applying `parse` to each span, with NULL where it returns `None`.
#[inline]
pub fn parse_primitives<T: ArrowPrimitiveType>(
    bytes: &[u8],
    spans: &[FieldSpan],
    ty: &HiveType,
    parse: impl Fn(&[u8]) -> Option<T::Native>,
) -> ArrayRef {
    let mut valid = BooleanBufferBuilder::new(spans.len());
    valid.append_n(spans.len(), true);
    let value = |(row, span): (usize, &FieldSpan)| {
        span.get(bytes).and_then(&parse).unwrap_or_else(|| {
            valid.set_bit(row, false);
            T::Native::default()
        })
    };
    let values: Vec<_> = spans.iter().enumerate().map(value).collect();
    let nulls = Some(NullBuffer::new(valid.finish())).filter(|nulls| nulls.null_count() > 0);
    Arc::new(PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(ty.arrow_type()))
}

/// A two's-complement integer of any length that fits.
#[inline]
pub fn decode_big_endian(bytes: &[u8]) -> Option<i128> {
    let sign = i128::from(*bytes.first()? as i8 >> 7);
    let (excess, digits) = bytes.split_at(bytes.len().saturating_sub(16));
    excess
        .iter()
        .all(|byte| *byte == sign as u8)
        .then(|| digits.iter().fold(sign, |value, byte| value << 8 | i128::from(*byte)))
}

pub fn parse_booleans(bytes: &[u8], spans: &[FieldSpan], parse: impl Fn(&[u8]) -> Option<bool>) -> ArrayRef {
    Arc::new(spans.iter().map(|span| span.get(bytes).and_then(&parse)).collect::<BooleanArray>())
}

/// A string or binary column of the spans unchanged.
pub fn build_views(buffer: &SpanBuffer, spans: &[FieldSpan], ty: &HiveType) -> ArrayRef {
    buffer.build_column(spans.iter().map(|span| span.range()), build_null_buffer(spans), ty)
}

/// A string or binary column of what `write` appends for each span.
pub fn build_rewritten_views(
    bytes: &[u8],
    spans: &[FieldSpan],
    ty: &HiveType,
    write: impl Fn(&[u8], &mut Vec<u8>),
) -> ArrayRef {
    let (buffer, spans) = rewrite_spans(bytes, spans, write);
    build_views(&buffer, &spans, ty)
}

/// New spans, of what `write` appends for each of the old.
pub fn rewrite_spans(
    bytes: &[u8],
    spans: &[FieldSpan],
    write: impl Fn(&[u8], &mut Vec<u8>),
) -> (SpanBuffer, Vec<FieldSpan>) {
    let mut output = Vec::new();
    let span = |span: &FieldSpan| {
        let (Some(value), start) = (span.get(bytes), output.len()) else { return FieldSpan::NULL };
        write(value, &mut output);
        FieldSpan::new(start..output.len())
    };
    let spans = spans.iter().map(span).collect();
    (SpanBuffer::new(output), spans)
}

/// Which value a map keeps for a repeated key. The entry stays at the key's first position.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DuplicateKeys {
    KeepFirst,
    KeepLast,
}

/// A map column from each row's entry count. As in Hive, an entry whose key is NULL is dropped.
pub fn build_map(
    ty: &HiveType,
    lengths: &[usize],
    mut keys: ArrayRef,
    mut values: ArrayRef,
    nulls: Option<NullBuffer>,
    duplicate_keys: DuplicateKeys,
) -> Result<ArrayRef> {
    let compare = make_comparator(&keys, &keys, SortOptions::default())?;
    // Each retained entry is the index of its key and the index of its value.
    let (mut retained, mut retained_lengths, mut start) = (Vec::new(), Vec::new(), 0);
    let mut row = Vec::new();
    for length in lengths {
        row.clear();
        row.extend((start..start + length).filter(|index| keys.is_valid(*index)).map(|index| (index, index)));
        row.sort_by(|left, right| compare(left.0, right.0));
        row.dedup_by(|later, earlier| {
            let is_duplicate = compare(later.0, earlier.0).is_eq();
            if is_duplicate && duplicate_keys == DuplicateKeys::KeepLast {
                earlier.1 = later.1;
            }
            is_duplicate
        });
        row.sort_unstable();
        retained.extend(row.iter().map(|(key, value)| (*key as u32, *value as u32)));
        retained_lengths.push(row.len());
        start += length;
    }
    let entry_count = retained.len();
    if entry_count < start {
        let (key_indices, value_indices): (Vec<_>, Vec<_>) = retained.into_iter().unzip();
        keys = take(&keys, &UInt32Array::from(key_indices), None)?;
        values = take(&values, &UInt32Array::from(value_indices), None)?;
    }
    let HiveType::Array(entry_type) = ty.storage_type() else { return Err(skep_types::Error::internal("Not a map")) };
    build_list_array(
        OffsetBuffer::from_lengths(retained_lengths),
        build_struct_array(&entry_type, vec![keys, values], None, entry_count)?,
        nulls,
    )
}

/// A union column from each row's tag and value. A row with no valid tag is NULL.
pub fn build_union_array(
    alternatives: &[HiveType],
    rows: &[(Option<usize>, FieldSpan)],
    mut parse: impl FnMut(Vec<FieldSpan>, &HiveType) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    let tags = rows.iter().map(|(tag, _)| tag.filter(|tag| *tag < alternatives.len()).map(|tag| tag as i8));
    let mut fields: Vec<ArrayRef> = vec![Arc::new(tags.collect::<arrow::array::Int8Array>())];
    for (index, ty) in alternatives.iter().enumerate() {
        fields.push(parse(
            rows.iter().map(|(tag, span)| if *tag == Some(index) { *span } else { FieldSpan::NULL }).collect(),
            ty,
        )?);
    }
    let nulls = fields[0].nulls().cloned();
    build_struct_array(&HiveType::union_struct(alternatives), fields, nulls, rows.len())
}
