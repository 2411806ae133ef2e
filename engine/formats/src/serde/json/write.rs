//! Writes rows as JSON objects.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::Decimal128Type;
use base64::Engine;
use skep_types::{Column, Error, HiveType, Result, decimal, text};

use super::Json;
use crate::serde::RowWriter;
use crate::serde::binary::create_primitive_writer;
use crate::serde::delimited_write::{create_list_writer, join_writers};

impl Json {
    pub(super) fn create_object_writer<'a>(&self, arrays: &'a [ArrayRef], columns: &[Column]) -> Result<RowWriter<'a>> {
        let create_member = |(array, column): (&'a ArrayRef, &Column)| {
            let mut key = Vec::new();
            text::write_json_string(self.get_key(column).as_bytes(), &mut key);
            key.push(b':');
            let omitted_rows = array.logical_nulls().filter(|_| !self.writes_nulls);
            Ok((key, omitted_rows, self.create_value_writer(array, &column.ty)?))
        };
        let members = arrays.iter().zip(columns).map(create_member).collect::<Result<Vec<_>>>()?;
        Ok(Box::new(move |row, output| {
            output.push(b'{');
            let start = output.len();
            for (key, omitted_rows, write_value) in &members {
                if omitted_rows.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                    output.extend((output.len() > start).then_some(b','));
                    output.extend_from_slice(key);
                    write_value(row, output);
                }
            }
            output.push(b'}');
        }))
    }

    fn create_value_writer<'a>(&self, array: &'a ArrayRef, ty: &HiveType) -> Result<RowWriter<'a>> {
        let create_text_writer = || text::create_writer(array, ty, self.table.options.zone);
        let write_value = match ty {
            HiveType::Array(element_type) => {
                let write_element = self.create_value_writer(array.as_list::<i32>().values(), element_type)?;
                enclose(*b"[]", create_list_writer(array, write_element, b","))
            }
            HiveType::Map(key_type, value_type) => {
                let entries = array.as_list::<i32>().values().as_struct();
                let write_key =
                    quote_if(self.create_value_writer(entries.column(0), key_type)?, |key| !key.starts_with(b"\""));
                let write_value = self.create_value_writer(entries.column(1), value_type)?;
                enclose(*b"{}", create_list_writer(array, join_writers(vec![write_key, write_value], b":"), b","))
            }
            HiveType::Struct(columns) => self.create_object_writer(array.as_struct().columns(), columns)?,
            HiveType::Union(_) => return Err(Error::unsupported("Writing UNIONTYPE as JSON")),
            HiveType::Binary if self.is_binary_base64 => {
                let (values, base64) = (array.as_binary_view(), base64::engine::general_purpose::STANDARD);
                enclose(*b"\"\"", Box::new(move |row, output| output.extend(base64.encode(values.value(row)).bytes())))
            }
            HiveType::Binary => {
                let values = array.as_binary_view();
                if values.iter().flatten().any(|value| str::from_utf8(value).is_err()) {
                    return Err(Error::execution(
                        "'json.binary.format'='rawstring' cannot store bytes that are not UTF-8",
                    ));
                }
                Box::new(move |row, output: &mut Vec<u8>| text::write_json_string(values.value(row), output))
            }
            &HiveType::Decimal(_, scale) => create_primitive_writer::<Decimal128Type>(array, move |value, output| {
                let (value, scale) = decimal::normalize(value, scale);
                text::write_decimal(value, scale, output);
            }),
            // JSON has no number for NaN or infinity.
            HiveType::Float | HiveType::Double => {
                quote_if(create_text_writer(), |number| !number.last().is_some_and(u8::is_ascii_digit))
            }
            _ if ty.is_integer() || *ty == HiveType::Boolean => create_text_writer(),
            _ => quote_if(create_text_writer(), |_| true),
        };
        let Some(nulls) = array.logical_nulls() else { return Ok(write_value) };
        Ok(Box::new(
            move |row, output| if nulls.is_null(row) { output.extend(b"null") } else { write_value(row, output) },
        ))
    }
}

fn enclose([open, close]: [u8; 2], write_content: RowWriter) -> RowWriter {
    Box::new(move |row, output| {
        output.push(open);
        write_content(row, output);
        output.push(close);
    })
}

fn quote_if(write_text: RowWriter, needs_quotes: fn(&[u8]) -> bool) -> RowWriter {
    let scratch = std::cell::RefCell::new(Vec::new());
    Box::new(move |row, output| {
        let value = &mut *scratch.borrow_mut();
        value.clear();
        write_text(row, value);
        if needs_quotes(value) { text::write_json_string(value, output) } else { output.extend_from_slice(value) }
    })
}
