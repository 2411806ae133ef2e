//! The compact encodings of a column that is awaiting its filters or is cached, and their expansion to its own type.
//!
//! A column may be a dictionary with 32-bit keys. One of BIGINTs or decimals may also be plain 32-bit or 64-bit
//! integers, which use as little as a quarter of the memory, and so of the time to read it.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, DictionaryArray, PrimitiveArray, UInt32Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::{concat, take};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Decimal128Type, Int32Type, Int64Type};
use skep_types::{Result, map_with_avx2};

/// Finding a number among more entries than this is slower than reading the number itself.
const MAX_NUMBER_ENTRIES: usize = 4096;

/// The `rows` of a column, or else all of them, as type `ty`.
pub(crate) fn expand_compacted(array: &ArrayRef, rows: Option<&UInt32Array>, ty: &DataType) -> Result<ArrayRef> {
    let picked =
        |array: &dyn Array| Ok(rows.map_or_else(|| Ok(array.slice(0, array.len())), |rows| take(array, rows, None))?);
    match (array.data_type(), ty) {
        (DataType::Dictionary(..), _) => {
            let dictionary = array.as_dictionary::<Int32Type>();
            Ok(take(dictionary.values(), &picked(dictionary.keys())?, None)?)
        }
        (DataType::Int32, DataType::Int64) => Ok(widen::<Int32Type, Int64Type>(array, rows, ty)),
        (DataType::Int32, DataType::Decimal128(..)) => Ok(widen::<Int32Type, Decimal128Type>(array, rows, ty)),
        (DataType::Int64, DataType::Decimal128(..)) => Ok(widen::<Int64Type, Decimal128Type>(array, rows, ty)),
        _ => picked(array),
    }
}

fn widen<A, B>(array: &ArrayRef, rows: Option<&UInt32Array>, ty: &DataType) -> ArrayRef
where
    A: ArrowPrimitiveType,
    B: ArrowPrimitiveType<Native: From<A::Native>>,
{
    let (values, nulls) = (&array.as_primitive::<A>().values()[..], array.nulls());
    let (values, nulls) = match rows.map(|rows| &rows.values()[..]) {
        None => (map_with_avx2(values, |value| B::Native::from(*value)), nulls.cloned()),
        Some(rows) => {
            let pick =
                |all: &NullBuffer| BooleanBuffer::collect_bool(rows.len(), |index| all.is_valid(rows[index] as usize));
            (
                map_with_avx2(rows, move |row| B::Native::from(values[*row as usize])),
                nulls.map(pick).map(NullBuffer::new),
            )
        }
    };
    Arc::new(PrimitiveArray::<B>::new(values.into(), nulls).with_data_type(ty.clone()))
}

/// Returns the column in its most compact encoding, copied out of any larger buffer that it would keep alive.
pub(crate) fn compact_for_cache(array: ArrayRef) -> Result<ArrayRef> {
    let narrowed = match array.data_type() {
        DataType::Utf8View => return Ok(Arc::new(array.as_string_view().gc())),
        DataType::BinaryView => return Ok(Arc::new(array.as_binary_view().gc())),
        DataType::Dictionary(_, ty) => {
            let dictionary = array.as_dictionary::<Int32Type>();
            if ty.is_primitive() && dictionary.values().len() > MAX_NUMBER_ENTRIES {
                return compact_for_cache(expand_compacted(&array, None, ty)?);
            }
            let keys = compact_for_cache(Arc::new(dictionary.keys().clone()))?.as_primitive::<Int32Type>().clone();
            // SAFETY: these are the same keys into the same dictionary.
            return Ok(Arc::new(unsafe { DictionaryArray::new_unchecked(keys, dictionary.values().clone()) }));
        }
        DataType::Int64 => narrow::<Int64Type, Int32Type>(&array, |value| value as i32),
        DataType::Decimal128(..) => narrow::<Decimal128Type, Int32Type>(&array, |value| value as i32)
            .or_else(|| narrow::<Decimal128Type, Int64Type>(&array, |value| value as i64)),
        _ => None,
    };
    let array = narrowed.unwrap_or(array);
    match array.data_type().primitive_width() {
        Some(width) if array.get_buffer_memory_size() > (width + 1) * array.len() => {
            Ok(concat(&[&array, &array.slice(0, 0)])?)
        }
        _ => Ok(array),
    }
}

/// `None` if `cut` changes some value.
fn narrow<A, B>(array: &ArrayRef, cut: impl Fn(A::Native) -> B::Native) -> Option<ArrayRef>
where
    A: ArrowPrimitiveType<Native: From<B::Native>>,
    B: ArrowPrimitiveType,
{
    let values = array.as_primitive::<A>().values();
    let keeps = |value: &A::Native| A::Native::from(cut(*value)) == *value;
    // A branch for each block, and none for each value.
    values.chunks(256).all(|block| block.iter().fold(true, |all, value| all & keeps(value))).then(|| {
        Arc::new(PrimitiveArray::<B>::new(map_with_avx2(values, |value| cut(*value)).into(), array.nulls().cloned()))
            as _
    })
}

#[cfg(test)]
mod tests {
    use arrow::array::{Decimal128Array, Int64Array};

    use super::*;

    #[test]
    fn numbers_at_the_edges_of_each_width_come_back() {
        for (edge, width) in [(i128::from(i32::MAX), 4), (1 << 31, 8), (i64::MAX.into(), 8), (1 << 63, 16)] {
            let values = [Some(edge), None, Some(-1), Some(-edge - 1)];
            let mut columns: Vec<ArrayRef> = vec![Arc::new(Decimal128Array::from_iter(values))];
            columns.extend((width <= 8).then(|| Arc::new(Int64Array::from_iter(values.map(|v| Some(v? as i64)))) as _));
            for column in columns {
                let (retained, rows) = (compact_for_cache(column.clone()).unwrap(), UInt32Array::from(vec![1, 3]));
                assert_eq!(retained.data_type().primitive_width(), Some(width));
                assert_eq!(&expand_compacted(&retained, None, column.data_type()).unwrap(), &column);
                assert_eq!(
                    &expand_compacted(&retained, Some(&rows), column.data_type()).unwrap(),
                    &take(&column, &rows, None).unwrap()
                );
            }
        }
    }
}
