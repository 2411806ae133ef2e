//! Writes values as delimited text.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::Int8Type;
use base64::Engine;
use skep_types::{HiveType, text};

use super::RowWriter;
use super::delimited::Delimited;

impl Delimited {
    /// `level` picks the separator of a nested value's members.
    pub(super) fn create_value_writer<'a>(&'a self, array: &'a ArrayRef, ty: &HiveType, level: usize) -> RowWriter<'a> {
        let separator = |level: usize| &self.separators[level..=level];
        let present: RowWriter = match ty {
            HiveType::Array(element) => create_list_writer(
                array,
                self.create_value_writer(array.as_list::<i32>().values(), element, level + 1),
                separator(level),
            ),
            HiveType::Map(key, value) => {
                let entries = array.as_list::<i32>().values().as_struct().columns().iter().zip([key, value]);
                let entry = entries.map(|(array, ty)| self.create_value_writer(array, ty, level + 2)).collect();
                create_list_writer(array, join_writers(entry, separator(level + 1)), separator(level))
            }
            HiveType::Struct(fields) => {
                let fields = array.as_struct().columns().iter().zip(fields);
                join_writers(
                    fields.map(|(array, field)| self.create_value_writer(array, &field.ty, level + 1)).collect(),
                    separator(level),
                )
            }
            HiveType::Union(alternatives) => {
                let (columns, separator) = (array.as_struct().columns(), self.separators[level]);
                let tags = columns[0].as_primitive::<Int8Type>();
                let values: Vec<_> = columns[1..]
                    .iter()
                    .zip(alternatives)
                    .map(|(array, ty)| self.create_value_writer(array, ty, level + 1))
                    .collect();
                Box::new(move |row, output| {
                    text::write_long(tags.value(row).into(), output);
                    output.push(separator);
                    match values.get(tags.value(row) as usize) {
                        Some(value) => value(row, output),
                        None => output.extend_from_slice(&self.null),
                    }
                })
            }
            HiveType::Binary => {
                let values = array.as_binary_view();
                Box::new(|row, output| {
                    output.extend(base64::engine::general_purpose::STANDARD.encode(values.value(row)).bytes())
                })
            }
            _ => {
                let plain = text::create_writer(array, ty, self.table.options.zone);
                match self.escape {
                    Some(escape) if ty.is_text() => self.with_escaping(plain, escape),
                    _ => plain,
                }
            }
        };
        match array.logical_nulls().filter(|nulls| nulls.null_count() > 0) {
            Some(nulls) => {
                Box::new(
                    move |row, output| {
                        if nulls.is_null(row) { output.extend_from_slice(&self.null) } else { present(row, output) }
                    },
                )
            }
            None => present,
        }
    }

    fn with_escaping<'a>(&self, plain: RowWriter<'a>, escape: u8) -> RowWriter<'a> {
        let mut escaped_as = [None; 256];
        self.separators.iter().chain([&escape]).for_each(|byte| escaped_as[usize::from(*byte)] = Some(*byte));
        if self.table.get_flag("serialization.escape.crlf") == Some(true) {
            (escaped_as[usize::from(b'\n')], escaped_as[usize::from(b'\r')]) = (Some(b'n'), Some(b'r'));
        }
        Box::new(move |row, output| {
            let start = output.len();
            plain(row, output);
            if let Some(first) = output[start..].iter().position(|byte| escaped_as[usize::from(*byte)].is_some()) {
                for byte in output.split_off(start + first) {
                    match escaped_as[usize::from(byte)] {
                        Some(written) => output.extend([escape, written]),
                        None => output.push(byte),
                    }
                }
            }
        })
    }
}

pub fn join_writers<'a>(fields: Vec<RowWriter<'a>>, separator: &'a [u8]) -> RowWriter<'a> {
    Box::new(move |row, output| {
        for (index, field) in fields.iter().enumerate() {
            match separator {
                _ if index == 0 => {}
                [byte] => output.push(*byte),
                _ => output.extend_from_slice(separator),
            }
            field(row, output);
        }
    })
}

pub fn create_list_writer<'a>(array: &'a ArrayRef, element: RowWriter<'a>, separator: &'a [u8]) -> RowWriter<'a> {
    let offsets = array.as_list::<i32>().value_offsets();
    Box::new(move |row, output| {
        for index in offsets[row]..offsets[row + 1] {
            output.extend_from_slice(if index > offsets[row] { separator } else { b"" });
            element(index as usize, output);
        }
    })
}
