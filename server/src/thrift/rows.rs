//! Conversion of result schemas and Arrow batches to Thrift, one column at a time.

use std::io;

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, BooleanBufferBuilder, RecordBatch};
use arrow::datatypes::{Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type};
use skep_types::{Column, HiveType, TimeZone, text};
use skep_wire::messages::{
    ColumnDescription, PrimitiveType, Qualifier, Qualifiers, Schema, TypeDescription, TypeEntry,
};
use skep_wire::{ColumnKind, RowSetEncoder, TYPE_NAMES, write_binary, write_binary_with};

pub(super) fn convert_schema(columns: &[Column], is_v6_client: bool) -> Schema {
    let describe = |(column, position): (&Column, i32)| {
        let entries = vec![TypeEntry { primitive: Some(convert_type(&column.ty, is_v6_client)) }];
        ColumnDescription { name: column.name.clone(), data_type: TypeDescription { entries }, position }
    };
    Schema { columns: columns.iter().zip(1..).map(describe).collect() }
}

fn convert_type(ty: &HiveType, is_v6_client: bool) -> PrimitiveType {
    let type_name = match ty {
        // impyla and PyHive fail on these ids, and so does the JDBC driver of Hive 2 on the last.
        HiveType::Union(_) | HiveType::IntervalYearMonth | HiveType::IntervalDayTime if is_v6_client => "string".into(),
        HiveType::TimestampLocalTz => "string".into(),
        other => other.to_string(),
    };
    let id = TYPE_NAMES.iter().position(|name| type_name.split(['(', '<']).next() == Some(name)).unwrap_or_default();
    let qualifiers = match *ty {
        HiveType::Decimal(precision, scale) => vec![("precision", precision.into()), ("scale", scale.into())],
        HiveType::Char(length) | HiveType::Varchar(length) => vec![("characterMaximumLength", length.into())],
        _ => return PrimitiveType { id: id as i32, qualifiers: None },
    };
    let values =
        qualifiers.into_iter().map(|(name, number)| (name.into(), Qualifier { number: Some(number) })).collect();
    PrimitiveType { id: id as i32, qualifiers: Some(Qualifiers { values }) }
}

/// Encodes `batches` as one row set. An empty row set still contains every column, with its type.
pub(super) fn encode_batches(
    mut encoder: RowSetEncoder,
    columns: &[Column],
    batches: &[RecordBatch],
    zone: TimeZone,
) -> io::Result<Vec<u8>> {
    let row_count = batches.iter().map(RecordBatch::num_rows).sum();
    for (index, column) in columns.iter().enumerate() {
        let arrays: Vec<_> = batches.iter().map(|batch| batch.column(index)).collect();
        encoder.write_column(get_column_kind(&column.ty), row_count, &build_null_bitmap(&arrays), |output| {
            arrays.iter().for_each(|array| write_values(array, &column.ty, zone, output));
        })?;
    }
    encoder.finish()
}

pub(super) fn encode_log(mut encoder: RowSetEncoder, lines: &[String]) -> io::Result<Vec<u8>> {
    encoder.write_column(ColumnKind::String, lines.len(), &[], |output| {
        lines.iter().for_each(|line| write_binary(line.as_bytes(), output));
    })?;
    encoder.finish()
}

fn get_column_kind(ty: &HiveType) -> ColumnKind {
    match ty {
        HiveType::Boolean => ColumnKind::Bool,
        HiveType::TinyInt => ColumnKind::Byte,
        HiveType::SmallInt => ColumnKind::Short,
        HiveType::Int => ColumnKind::Int,
        HiveType::BigInt => ColumnKind::Long,
        HiveType::Float | HiveType::Double => ColumnKind::Double,
        HiveType::Binary => ColumnKind::Binary,
        _ => ColumnKind::String,
    }
}

fn write_values(array: &ArrayRef, ty: &HiveType, zone: TimeZone, output: &mut Vec<u8>) {
    match ty {
        HiveType::Boolean => output.extend(array.as_boolean().values().iter().map(u8::from)),
        HiveType::TinyInt => write_numbers::<Int8Type, _>(array, output, i8::to_be_bytes),
        HiveType::SmallInt => write_numbers::<Int16Type, _>(array, output, i16::to_be_bytes),
        HiveType::Int => write_numbers::<Int32Type, _>(array, output, i32::to_be_bytes),
        HiveType::BigInt => write_numbers::<Int64Type, _>(array, output, i64::to_be_bytes),
        HiveType::Double => write_numbers::<Float64Type, _>(array, output, f64::to_be_bytes),
        HiveType::Float => {
            // Hive widens a float through its decimal text, so that 1.1 stays 1.1.
            let mut digits = Vec::new();
            write_numbers::<Float32Type, _>(array, output, |value| {
                digits.clear();
                text::write_float(value, &mut digits);
                text::parse_double(&digits).unwrap_or(value.into()).to_be_bytes()
            });
        }
        HiveType::String | HiveType::Varchar(_) => {
            array.as_string_view().iter().for_each(|value| write_binary(value.unwrap_or_default().as_bytes(), output));
        }
        _ => {
            let (write_text, nulls) = (text::create_writer(array.as_ref(), ty, zone), array.logical_nulls());
            for row in 0..array.len() {
                match &nulls {
                    Some(nulls) if nulls.is_null(row) => write_binary(b"", output),
                    _ => write_binary_with(output, |output| write_text(row, output)),
                }
            }
        }
    }
}

fn write_numbers<T: ArrowPrimitiveType, const WIDTH: usize>(
    array: &ArrayRef,
    output: &mut Vec<u8>,
    mut encode: impl FnMut(T::Native) -> [u8; WIDTH],
) {
    output.extend(array.as_primitive::<T>().values().iter().flat_map(|value| encode(*value)));
}

fn build_null_bitmap(arrays: &[&ArrayRef]) -> Vec<u8> {
    if arrays.iter().all(|array| array.logical_null_count() == 0) {
        return Vec::new();
    }
    let mut bits = BooleanBufferBuilder::new(0);
    for array in arrays {
        match array.logical_nulls() {
            Some(validity) => bits.append_buffer(&!validity.inner()),
            None => bits.append_n(array.len(), false),
        }
    }
    bits.as_slice().into()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{BinaryViewArray, Date32Array, Float32Array, Int32Array, StringViewArray};
    use arrow::compute::cast;
    use arrow::datatypes::DataType;
    use skep_wire::messages::{
        self, BinaryColumn, BoolColumn, ByteColumn, DoubleColumn, FetchResponse, IntColumn, LongColumn, ShortColumn,
    };
    use skep_wire::{Framing, MessageHeader};

    use super::*;

    /// Encodes rows 1 and 2 of `array`, then row 0, as two batches, and decodes them with the generated decoder.
    fn round_trip(ty: HiveType, array: ArrayRef) -> messages::Column {
        let batch = RecordBatch::try_from_iter([("c", array)]).unwrap();
        let encoder = RowSetEncoder::new(&MessageHeader::new_call("FetchResults", 1), Framing::Unframed, 0, 1).unwrap();
        let batches = [batch.slice(1, 2), batch.slice(0, 1)];
        let mut reply = &encode_batches(encoder, &[Column::new("c", ty)], &batches, TimeZone::UTC).unwrap()[..];
        let response: FetchResponse = MessageHeader::read(&mut reply).unwrap().decode_body(reply).unwrap();
        response.rows.unwrap().columns.unwrap().remove(0)
    }

    #[test]
    fn generated_decoder_reads_every_column_kind() {
        let create_numbers = |data_type| cast(&Int32Array::from(vec![Some(7), Some(-2), None]), &data_type).unwrap();
        let nulls = || vec![0b010];
        let bools = round_trip(HiveType::Boolean, create_numbers(DataType::Boolean)).bools;
        assert_eq!(bools, Some(BoolColumn::new(vec![true, false, true], nulls())));
        let bytes = round_trip(HiveType::TinyInt, create_numbers(DataType::Int8)).bytes;
        assert_eq!(bytes, Some(ByteColumn::new(vec![-2, 0, 7], nulls())));
        let shorts = round_trip(HiveType::SmallInt, create_numbers(DataType::Int16)).shorts;
        assert_eq!(shorts, Some(ShortColumn::new(vec![-2, 0, 7], nulls())));
        let ints = round_trip(HiveType::Int, create_numbers(DataType::Int32)).ints;
        assert_eq!(ints, Some(IntColumn::new(vec![-2, 0, 7], nulls())));
        let longs = round_trip(HiveType::BigInt, create_numbers(DataType::Int64)).longs;
        assert_eq!(longs, Some(LongColumn::new(vec![-2, 0, 7], nulls())));
        let doubles = round_trip(HiveType::Double, create_numbers(DataType::Float64)).doubles;
        assert_eq!(doubles, Some(DoubleColumn::new([-2.0, 0.0, 7.0].map(Into::into).into(), nulls())));
        let floats = round_trip(HiveType::Float, Arc::new(Float32Array::from(vec![1.1, 2.5, 0.1]))).doubles;
        assert_eq!(floats, Some(DoubleColumn::new([2.5, 0.1, 1.1].map(Into::into).into(), vec![])));

        let create_expected = |values: [&str; 3]| Some(BinaryColumn::new(values.map(Into::into).into(), nulls()));
        let strings = Arc::new(StringViewArray::from(vec![Some("北京"), Some("a"), None]));
        assert_eq!(round_trip(HiveType::String, strings).strings, create_expected(["a", "", "北京"]));
        let binaries = Arc::new(BinaryViewArray::from(vec![Some(&b"\0"[..]), Some(b"a"), None]));
        assert_eq!(round_trip(HiveType::Binary, binaries).binaries, create_expected(["a", "", "\0"]));
        let dates = Arc::new(Date32Array::from(vec![Some(0), Some(31), None]));
        assert_eq!(round_trip(HiveType::Date, dates).strings, create_expected(["1970-02-01", "", "1970-01-01"]));
    }
}
