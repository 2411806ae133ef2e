//! Writes values in Avro's binary encoding.

use std::cell::OnceCell;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type,
};
use skep_types::{Column, Error, HiveType, Result, TimeZone};

use super::schema::{Field, Schema, TimestampType};
use super::time::encode_timestamp;
use crate::serde::RowWriter;
use crate::serde::binary::{create_primitive_writer, write_minimal_bytes};
use crate::varint::write_signed;

pub fn write_bytes(bytes: &[u8], output: &mut Vec<u8>) {
    write_signed(bytes.len() as i64, output);
    output.extend_from_slice(bytes);
}

/// Creates writers, which record the first value that their schema does not allow.
pub struct Encoder {
    zone: TimeZone,
    first_error: OnceCell<Error>,
}

impl Encoder {
    pub fn new(zone: TimeZone) -> Self {
        Self { zone, first_error: OnceCell::new() }
    }

    pub fn get_result(&self) -> Result<()> {
        self.first_error.get().cloned().map_or(Ok(()), Err)
    }

    fn reject_value(&self, name: &str, value: &str) {
        self.first_error
            .get_or_init(|| Error::execution(format!("The Avro schema of field {name} does not allow {value}")));
    }

    pub fn create_record_writer<'a>(
        &'a self,
        arrays: &'a [ArrayRef],
        columns: &[Column],
        fields: &'a [Field],
    ) -> Result<RowWriter<'a>> {
        if fields.len() != columns.len() {
            return Err(Error::semantic("The table's columns do not match its Avro schema"));
        }
        let members = arrays.iter().zip(columns).zip(fields);
        let members = members
            .map(|((array, column), field)| self.create_value_writer(array, &column.ty, &field.schema, &field.name));
        let members = members.collect::<Result<Vec<_>>>()?;
        Ok(Box::new(move |row, output| members.iter().for_each(|member| member(row, output))))
    }

    fn create_value_writer<'a>(
        &'a self,
        array: &'a ArrayRef,
        ty: &HiveType,
        schema: &'a Schema,
        name: &'a str,
    ) -> Result<RowWriter<'a>> {
        let nulls = array.logical_nulls();
        let is_null = move |row| nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
        let Schema::Union(branches) = schema else {
            let (write, allows_null) = (self.create_non_null_writer(array, ty, schema, name)?, *schema == Schema::Null);
            return Ok(Box::new(move |row, output| match is_null(row) {
                true if !allows_null => self.reject_value(name, "NULL"),
                _ => write(row, output),
            }));
        };
        let null_branch = branches.iter().position(|branch| *branch == Schema::Null);
        let (tags, arrays, types) = match ty {
            HiveType::Union(types) => {
                let fields = array.as_struct().columns();
                (Some(fields[0].as_primitive::<Int8Type>()), &fields[1..], types.as_slice())
            }
            _ => (None, std::slice::from_ref(array), std::slice::from_ref(ty)),
        };
        let choices = schema.get_alternatives().into_iter().zip(arrays).zip(types);
        let choices = choices.map(|(((branch, schema), array), ty)| {
            Ok((branch, array, self.create_non_null_writer(array, ty, schema, name)?))
        });
        let choices = choices.collect::<Result<Vec<_>>>()?;
        Ok(Box::new(move |row, output| {
            let choice = choices.get(tags.map_or(0, |tags| tags.value(row) as usize));
            match (choice.filter(|(_, array, _)| !is_null(row) && (tags.is_none() || array.is_valid(row))), null_branch)
            {
                (Some((branch, _, write)), _) => {
                    write_signed(*branch as i64, output);
                    write(row, output);
                }
                (None, Some(branch)) => write_signed(branch as i64, output),
                (None, None) => self.reject_value(name, "NULL"),
            }
        }))
    }

    fn create_non_null_writer<'a>(
        &'a self,
        array: &'a ArrayRef,
        ty: &HiveType,
        schema: &'a Schema,
        name: &'a str,
    ) -> Result<RowWriter<'a>> {
        let long = |value: i64, output: &mut Vec<u8>| write_signed(value, output);
        Ok(match (schema, ty) {
            (Schema::Null, _) => Box::new(|_, _| {}),
            (Schema::Boolean, HiveType::Boolean) => {
                let values = array.as_boolean();
                Box::new(|row, output| output.push(values.value(row).into()))
            }
            (Schema::Int(_), HiveType::TinyInt) => {
                create_primitive_writer::<Int8Type>(array, move |value, output| long(value.into(), output))
            }
            (Schema::Int(_), HiveType::SmallInt) => {
                create_primitive_writer::<Int16Type>(array, move |value, output| long(value.into(), output))
            }
            (Schema::Int(_), HiveType::Int) => {
                create_primitive_writer::<Int32Type>(array, move |value, output| long(value.into(), output))
            }
            (Schema::Int(_), HiveType::Date) => {
                create_primitive_writer::<Date32Type>(array, move |value, output| long(value.into(), output))
            }
            (Schema::Long(_), HiveType::BigInt) => create_primitive_writer::<Int64Type>(array, long),
            (Schema::Long(timestamp_type), HiveType::Timestamp) => {
                let timestamp_type = timestamp_type.unwrap_or(TimestampType::MILLIS);
                create_primitive_writer::<Decimal128Type>(array, move |nanos, output| {
                    encode_timestamp(nanos, timestamp_type, self.zone, output)
                })
            }
            (Schema::Float, HiveType::Float) => {
                create_primitive_writer::<Float32Type>(array, |value, output| output.extend(value.to_le_bytes()))
            }
            (Schema::Double, HiveType::Double) => {
                create_primitive_writer::<Float64Type>(array, |value, output| output.extend(value.to_le_bytes()))
            }
            (Schema::Bytes(stored, fixed), HiveType::Decimal(..)) if stored == ty => {
                create_primitive_writer::<Decimal128Type>(array, move |value, output| {
                    let bytes = value.to_be_bytes();
                    match (write_minimal_bytes(&bytes), fixed.as_ref().map(|fixed| fixed.size)) {
                        (digits, None) => write_bytes(digits, output),
                        (digits, Some(size)) if digits.len() > size => self.reject_value(name, "a decimal this large"),
                        (digits, Some(size)) => output.extend(
                            std::iter::repeat_n((value >> 127) as u8, size - digits.len())
                                .chain(digits.iter().copied()),
                        ),
                    }
                })
            }
            (Schema::Bytes(_, fixed), HiveType::Binary) => {
                let values = array.as_binary_view();
                Box::new(move |row, output| match (values.value(row), fixed.as_ref().map(|fixed| fixed.size)) {
                    (value, None) => write_bytes(value, output),
                    (value, Some(size)) if value.len() == size => output.extend_from_slice(value),
                    (value, _) => self.reject_value(name, &format!("{} bytes", value.len())),
                })
            }
            (Schema::Bytes(_, None), _) if ty.is_text() => {
                let values = array.as_string_view();
                Box::new(|row, output| write_bytes(values.value(row).as_bytes(), output))
            }
            (Schema::Enum(definition), HiveType::String) => {
                let values = array.as_string_view();
                Box::new(move |row, output| {
                    match definition.symbols.iter().position(|symbol| symbol == values.value(row)) {
                        Some(index) => long(index as i64, output),
                        None => self.reject_value(name, &format!("'{}'", values.value(row))),
                    }
                })
            }
            (Schema::Array(items), HiveType::Array(element)) => create_block_writer(
                array,
                self.create_value_writer(array.as_list::<i32>().values(), element, items, name)?,
            ),
            (Schema::Map(values), HiveType::Map(key, value)) => {
                static KEY: Schema = Schema::Bytes(HiveType::String, None);
                let entries = array.as_list::<i32>().values().as_struct();
                let (key, value) = (
                    self.create_value_writer(entries.column(0), key, &KEY, name)?,
                    self.create_value_writer(entries.column(1), value, values, name)?,
                );
                create_block_writer(
                    array,
                    Box::new(move |row, output| [&key, &value].iter().for_each(|part| part(row, output))),
                )
            }
            (Schema::Record(_, fields), HiveType::Struct(columns)) => {
                self.create_record_writer(array.as_struct().columns(), columns, fields)?
            }
            _ => return Err(Error::semantic(format!("The Avro schema of field {name} cannot hold {ty}"))),
        })
    }
}

/// One block of all the items, and then the empty block that ends an array or map.
fn create_block_writer<'a>(array: &'a ArrayRef, item: RowWriter<'a>) -> RowWriter<'a> {
    let offsets = array.as_list::<i32>().value_offsets();
    Box::new(move |row, output| {
        let items = offsets[row] as usize..offsets[row + 1] as usize;
        if !items.is_empty() {
            write_signed(items.len() as i64, output);
            items.for_each(|index| item(index, output));
        }
        output.push(0);
    })
}
