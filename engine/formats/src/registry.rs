//! Selects the format and the SerDe that a descriptor's classes name.

use std::sync::Arc;

use skep_types::{Column, Error, HiveType, Result};

use crate::avro::{self, Avro};
use crate::classes::{self, InputFormatClass, SerdeClass};
use crate::container::rcfile::RcFile;
use crate::container::sequence::Sequence;
use crate::container::text::Text;
use crate::orc::Orc;
use crate::parquet::Parquet;
use crate::serde::binary::Binary;
use crate::serde::csv::Csv;
use crate::serde::delimited::Delimited;
use crate::serde::json::{Dialect, Json};
use crate::serde::regex::{RegexSerde, Variant};
use crate::serde::{ColumnSerde, Serde, UnsupportedSerde};
use crate::table::Table;
use crate::{Descriptor, Format, Options};

/// The format that reads and writes `columns` as `descriptor` says. Unknown classes are rejected by name.
pub fn open(descriptor: &Descriptor, columns: &[Column], options: &Options) -> Result<Arc<dyn Format>> {
    let table = Arc::new(Table::new(descriptor, columns, options));
    let serde_class = classes::find_serde(&descriptor.serde)?;
    let input_format = classes::find_input_format(&descriptor.input_format)?;
    let unsupported = || Error::unsupported(format!("The SerDe {} with {}", descriptor.serde, descriptor.input_format));
    let create_row_serde = || -> Result<Arc<dyn Serde>> {
        let table = table.clone();
        Ok(match serde_class {
            SerdeClass::LazySimple => Arc::new(Delimited::new(table)?),
            SerdeClass::MultiDelimit => Arc::new(Delimited::with_long_separator(table)?),
            SerdeClass::LazyBinary => Arc::new(Binary(table)),
            SerdeClass::HiveJson => Arc::new(Json::new(table, Dialect::Hive)?),
            SerdeClass::OpenxJson => Arc::new(Json::new(table, Dialect::Openx)?),
            SerdeClass::OpenCsv => Arc::new(Csv::new(table, input_format == InputFormatClass::Text)?),
            SerdeClass::Regex => Arc::new(RegexSerde::new(table, Variant::Builtin)?),
            SerdeClass::ContribRegex => Arc::new(RegexSerde::new(table, Variant::Contrib)?),
            SerdeClass::Orc | SerdeClass::Parquet | SerdeClass::Avro => Arc::new(UnsupportedSerde(unsupported())),
        })
    };
    Ok(match input_format {
        InputFormatClass::Orc => Arc::new(Orc(table)),
        InputFormatClass::Parquet => Arc::new(Parquet(table)),
        InputFormatClass::Avro => Arc::new(Avro::new(table, descriptor)?),
        InputFormatClass::Text => {
            let is_json = matches!(serde_class, SerdeClass::HiveJson | SerdeClass::OpenxJson);
            Arc::new(Text::new(if is_json { "JSONFILE" } else { "TEXTFILE" }, table.clone(), create_row_serde()?)?)
        }
        InputFormatClass::SequenceFile => {
            Arc::new(Sequence { serde: create_row_serde()?, is_text: serde_class != SerdeClass::LazyBinary, table })
        }
        InputFormatClass::RcFile => {
            let serde: Arc<dyn ColumnSerde> = match serde_class {
                SerdeClass::LazyBinary => Arc::new(Binary(table.clone())),
                SerdeClass::LazySimple => Arc::new(Delimited::new(table.clone())?),
                _ => return Err(unsupported()),
            };
            Arc::new(RcFile { table, serde })
        }
    })
}

/// The table's columns, where the SerDe dictates them: an Avro schema's fields, or `written` as strings for OpenCSV.
/// `written` are the columns that the statement gave, if any.
pub fn declared_columns(descriptor: &Descriptor, written: &[Column]) -> Result<Option<Vec<Column>>> {
    match classes::find_serde(&descriptor.serde)? {
        SerdeClass::Avro => avro::declared_columns(descriptor),
        SerdeClass::OpenCsv => {
            Ok(Some(written.iter().map(|column| Column::new(&column.name, HiveType::String)).collect()))
        }
        _ => Ok(None),
    }
}
