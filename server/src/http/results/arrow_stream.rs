//! Encodes rows as an Arrow IPC stream, converting the engine's internal types to standard Arrow types.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, StructArray, new_empty_array};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Decimal128Type, Field, Fields, Int32Type, Int64Type, IntervalYearMonthType, Schema, SchemaRef, TimeUnit,
};
use arrow::ipc::writer::StreamWriter;
use serde::Deserialize;
use skep_types::{Column, Error, HiveType, Result};
use utoipa::ToSchema;

#[derive(Debug, Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum TimestampUnit {
    #[default]
    Us,
    Ns,
}

pub(super) struct ArrowStream {
    writer: StreamWriter<Vec<u8>>,
    schema: SchemaRef,
    unit: TimestampUnit,
}

impl ArrowStream {
    pub fn new(columns: &[Column], unit: TimestampUnit) -> Result<Self> {
        let empty: Vec<_> = columns.iter().map(|column| new_empty_array(&column.ty.arrow_type())).collect();
        let schema = Arc::new(Schema::new(build_fields(columns, &convert_arrays(&empty, columns, unit)?)));
        Ok(Self { writer: StreamWriter::try_new(Vec::new(), &schema)?, schema, unit })
    }

    pub fn write_batch(&mut self, batch: &RecordBatch, columns: &[Column], out: &mut Vec<u8>) -> Result<()> {
        self.writer
            .write(&RecordBatch::try_new(self.schema.clone(), convert_arrays(batch.columns(), columns, self.unit)?)?)?;
        out.append(self.writer.get_mut());
        Ok(())
    }

    pub fn finish(&mut self, out: &mut Vec<u8>) -> Result<()> {
        self.writer.finish()?;
        out.append(self.writer.get_mut());
        Ok(())
    }
}

fn convert_arrays(arrays: &[ArrayRef], columns: &[Column], unit: TimestampUnit) -> Result<Vec<ArrayRef>> {
    arrays.iter().zip(columns).map(|(array, column)| convert_array(array, &column.ty, unit)).collect()
}

fn build_fields(columns: &[Column], arrays: &[ArrayRef]) -> Fields {
    columns
        .iter()
        .zip(arrays)
        .map(|(column, array)| Field::new(&column.name, array.data_type().clone(), true))
        .collect()
}

fn convert_array(array: &ArrayRef, ty: &HiveType, unit: TimestampUnit) -> Result<ArrayRef> {
    Ok(match ty {
        // A view array would serialize every buffer that it references in full.
        _ if ty.is_text() => cast(array, &DataType::Utf8)?,
        HiveType::Binary => cast(array, &DataType::Binary)?,
        HiveType::Timestamp | HiveType::TimestampLocalTz | HiveType::IntervalDayTime => {
            convert_nanoseconds(array, ty, unit)?
        }
        HiveType::IntervalYearMonth => {
            Arc::new(array.as_primitive::<Int32Type>().reinterpret_cast::<IntervalYearMonthType>())
        }
        HiveType::Array(element) => {
            let list = array.as_list::<i32>();
            let values = convert_array(list.values(), element, unit)?;
            let field = Arc::new(Field::new_list_field(values.data_type().clone(), true));
            Arc::new(ListArray::try_new(field, list.offsets().clone(), values, list.nulls().cloned())?)
        }
        HiveType::Map(key, value) => {
            let list = array.as_list::<i32>();
            let entries = list.values().as_struct();
            let (keys, values) =
                (convert_array(entries.column(0), key, unit)?, convert_array(entries.column(1), value, unit)?);
            let pair = [
                Field::new("key", keys.data_type().clone(), false),
                Field::new("value", values.data_type().clone(), true),
            ];
            let entries = StructArray::try_new(pair.into_iter().collect(), vec![keys, values], None)
                .map_err(|_| Error::execution("A map has a NULL key, which Arrow's maps cannot hold"))?;
            let field = Arc::new(Field::new("entries", entries.data_type().clone(), false));
            Arc::new(MapArray::try_new(field, list.offsets().clone(), entries, list.nulls().cloned(), false)?)
        }
        HiveType::Struct(columns) => {
            let members = convert_arrays(array.as_struct().columns(), columns, unit)?;
            Arc::new(StructArray::try_new(build_fields(columns, &members), members, array.nulls().cloned())?)
        }
        HiveType::Union(alternatives) => convert_array(array, &HiveType::union_struct(alternatives), unit)?,
        _ => array.clone(),
    })
}

fn convert_nanoseconds(array: &ArrayRef, ty: &HiveType, unit: TimestampUnit) -> Result<ArrayRef> {
    let (nanos_per_unit, unit) = match unit {
        TimestampUnit::Us => (1000, TimeUnit::Microsecond),
        TimestampUnit::Ns => (1, TimeUnit::Nanosecond),
    };
    let too_large = |_| Error::execution(format!("A {ty} value does not fit Arrow's {unit:?} unit"));
    let counts = array.as_primitive::<Decimal128Type>();
    let counts =
        counts.try_unary::<_, Int64Type, _>(|nanos| nanos.div_euclid(nanos_per_unit).try_into().map_err(too_large))?;
    let target = match ty {
        HiveType::IntervalDayTime => DataType::Duration(unit),
        HiveType::TimestampLocalTz => DataType::Timestamp(unit, Some("+00:00".into())),
        _ => DataType::Timestamp(unit, None),
    };
    Ok(cast(&counts, &target)?)
}
