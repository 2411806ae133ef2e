//! Random columns of any type.

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use rand::prelude::*;
use skep_types::{Column, HiveType, TimeZone, arrow_schema, cast};

use crate::evolve::{build_list_array, build_struct_array};

pub fn columns(fields: &str) -> Vec<Column> {
    let Ok(HiveType::Struct(columns)) = format!("struct<{fields}>").parse() else { panic!("bad columns: {fields}") };
    columns
}

/// A column named `id` counts the rows.
pub fn random_batch(columns: &[Column], rows: usize, seed: u64) -> RecordBatch {
    let random = &mut StdRng::seed_from_u64(seed);
    let column = |column: &Column| match column.name.as_str() {
        "id" => arrow::compute::cast(&Int64Array::from_iter_values(0..rows as i64), &column.ty.arrow_type()).unwrap(),
        _ => random_array(&column.ty, rows, true, random),
    };
    RecordBatch::try_new(arrow_schema(columns), columns.iter().map(column).collect()).unwrap()
}

fn random_array(ty: &HiveType, rows: usize, nullable: bool, random: &mut StdRng) -> ArrayRef {
    let valid: NullBuffer = (0..rows).map(|_| !nullable || random.random_ratio(5, 6)).collect();
    let mut numbers = |bits: u32| -> Vec<Option<i128>> {
        let mut number = || random.random::<i128>() >> (128 - random.random_range(1..=bits));
        valid.iter().map(|valid| valid.then(&mut number)).collect()
    };
    let decimals = |values: Vec<Option<i128>>| Arc::new(Decimal128Array::from(values).with_data_type(ty.arrow_type()));
    let integers = |values: Vec<Option<i128>>| {
        let values: Int64Array = values.into_iter().map(|value| Some(value? as i64)).collect();
        arrow::compute::cast(&values, &ty.arrow_type()).unwrap()
    };
    match ty {
        HiveType::Boolean => integers(numbers(2)),
        HiveType::TinyInt => integers(numbers(8)),
        HiveType::SmallInt => integers(numbers(16)),
        HiveType::Int | HiveType::Float => integers(numbers(32)),
        HiveType::BigInt | HiveType::Double => integers(numbers(64)),
        HiveType::Date => integers(numbers(20)),
        HiveType::Decimal(precision, _) => decimals(numbers(u32::from(*precision) * 3)),
        // Whole milliseconds, which is all that Avro holds. Many are within a second of 1970.
        HiveType::Timestamp => decimals(numbers(46).into_iter().map(|millis| Some(millis? * 1_000_000)).collect()),
        HiveType::Binary => {
            Arc::new(BinaryViewArray::from_iter(numbers(128).into_iter().map(|n| Some(n?.to_be_bytes()))))
        }
        HiveType::Array(element) | HiveType::Map(_, element) => {
            let lengths: Vec<usize> =
                valid.iter().map(|valid| if valid { [0, 2, 3][random.random_range(0..3)] } else { 0 }).collect();
            let total = lengths.iter().sum();
            let mut elements = random_array(element, total, true, random);
            if let HiveType::Map(key, value) = ty {
                let keys = Arc::new(StringViewArray::from_iter_values(
                    lengths.iter().flat_map(|length| &["a", "b", "c"][..*length]).collect::<Vec<_>>(),
                ));
                elements =
                    build_struct_array(&HiveType::map_entry(key, value), vec![keys, elements], None, total).unwrap();
            }
            build_list_array(OffsetBuffer::from_lengths(lengths), elements, Some(valid)).unwrap()
        }
        HiveType::Struct(fields) => {
            // In text, a struct whose only field is NULL looks like a NULL struct.
            let fields = fields.iter().map(|field| random_array(&field.ty, rows, fields.len() > 1, random)).collect();
            build_struct_array(ty, fields, Some(valid), rows).unwrap()
        }
        HiveType::Union(alternatives) => {
            let tags: Int8Array =
                valid.iter().map(|valid| valid.then(|| random.random_range(0..alternatives.len() as i8))).collect();
            let mut fields: Vec<ArrayRef> = vec![Arc::new(tags.clone())];
            for (tag, ty) in alternatives.iter().enumerate() {
                let other: BooleanArray = tags.iter().map(|row| Some(row != Some(tag as i8))).collect();
                fields.push(arrow::compute::nullif(&random_array(ty, rows, false, random), &other).unwrap());
            }
            build_struct_array(ty, fields, Some(valid), rows).unwrap()
        }
        _ => {
            let bits = *[4, 100].choose(random).unwrap();
            let text = |valid: bool| valid.then(|| format!("é{:x}\"", random.random::<u128>() >> (128 - bits)));
            let strings: ArrayRef = Arc::new(valid.iter().map(text).collect::<StringViewArray>());
            cast(&strings, &HiveType::String, ty, TimeZone::UTC).unwrap()
        }
    }
}
