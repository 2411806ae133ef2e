//! Parquet tables, in the form that Hive reads and writes, on the `parquet` crate.
//!
//! The crate returns physical values only. What they mean is decided in [`convert`], by Hive's rules: Arrow's own
//! mapping cannot hold INT96 timestamps past 2262, and guesses at legacy lists without knowing the table's type.

mod convert;
mod dictionary;
mod footer;
mod hybrid;
mod index;
mod lenient_footer;
mod merge;
mod output;
mod page_reader;
mod pages;
mod read;
mod schema;
mod statistics;
mod time;
mod write;
mod writer_version;

use std::fs::File;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use parquet::errors::ParquetError;
use parquet::schema::types::TypePtr;
use skep_types::{Error, Result};

use crate::merge::{is_valid_text, read_all_rows, text_as_binary};
use crate::scan::{add_file_context, scan_file};
use crate::table::Table;
use crate::{Batches, FileStatistics, FileWriter, Format, MergeInput, ReadRequest, Source};

pub(crate) struct Parquet(pub Arc<Table>);

impl Parquet {
    fn open_file(&self, source: &Arc<dyn Source>) -> Result<Option<footer::OpenFile>> {
        footer::OpenFile::new(self.0.clone(), source).map_err(|error| add_file_context(error, source.name()))
    }
}

impl Format for Parquet {
    fn name(&self) -> &'static str {
        "PARQUET"
    }

    fn is_splittable(&self, _file_name: &str) -> bool {
        true
    }

    fn read(&self, source: Arc<dyn Source>, range: Range<u64>, request: &ReadRequest) -> Result<Batches> {
        scan_file(&self.0, &source, request, || {
            Ok(Box::new(read::RowGroups::new(footer::OpenFile::new(self.0.clone(), &source)?, range, request)))
        })
    }

    fn read_statistics(&self, source: &Arc<dyn Source>) -> Result<Option<FileStatistics>> {
        let open = self.open_file(source)?;
        Ok(Some(open.map_or_else(|| FileStatistics::empty(&self.0), |open| open.collect_statistics())))
    }

    fn detect_compression(&self, source: &Arc<dyn Source>) -> Result<String> {
        let open = self.open_file(source)?;
        let first =
            open.and_then(|open| Some(open.footer.metadata.row_groups().first()?.columns().first()?.compression()));
        let entry = output::list_compressions().into_iter().find(|(_, codec)| Some(*codec) == first);
        Ok(entry.map_or("none", |(name, _)| name).to_lowercase())
    }

    fn validate_file(&self, source: &Arc<dyn Source>) -> Result<()> {
        crate::check::check_container(source, self.name())?;
        let Some(open) = self.open_file(source)? else { return Ok(()) };
        let names = open.footer.fields().iter().map(|field| field.name());
        crate::check::ensure_matching_column(&self.0, names, open.stored.iter().any(Option::is_some))
            .map_err(|error| crate::check::add_file_context(error, source))
    }

    fn extension(&self) -> &'static str {
        ""
    }

    fn create_writer(&self, file: File) -> Result<Arc<dyn FileWriter>> {
        Ok(Arc::new(write::ParquetFile::new(self.0.clone(), file)?))
    }

    fn get_merge_key(&self, source: &Arc<dyn Source>, _is_sorted: bool) -> Result<Option<u64>> {
        Ok(self.open_file(source)?.as_ref().and_then(merge::get_merge_key))
    }

    fn merge_files(&self, input: MergeInput, output: File) -> Result<()> {
        merge::merge_files(&self.0, input, output)
    }

    fn is_rewrite_lossless(&self, source: &Arc<dyn Source>) -> Result<bool> {
        let Some(open) = self.open_file(source)? else { return Ok(true) };
        let is_declared = |(index, field): (usize, &TypePtr)| {
            let column = open.stored.iter().position(|stored| *stored == Some(index));
            column.is_some_and(|column| schema::is_representable(field, &self.0.columns[column].ty))
        };
        if !open.footer.fields().iter().enumerate().all(is_declared) {
            return Ok(false);
        }
        let binary_format = Self(Arc::new(self.0.with_columns(text_as_binary(&self.0.columns))));
        for batch in read_all_rows(&binary_format, &self.0, source)? {
            if !batch?.columns().iter().zip(&self.0.columns).all(|(array, column)| is_valid_text(array, &column.ty)) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn corrupt_data_error(cause: impl std::fmt::Display) -> Error {
    Error::execution(format!("the Parquet file is damaged or truncated ({cause})"))
}

/// The library panics on some corrupt pages and footers. Its state is never used again after an error.
fn catch_library_panic<T>(read: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err(corrupt_data_error("it cannot be decoded")))
}

fn from_parquet_error(error: ParquetError) -> Error {
    match error {
        ParquetError::External(cause) => Error::execution(cause.to_string()),
        ParquetError::NYI(feature) => Error::unsupported(format!("This Parquet feature ({feature})")),
        ParquetError::General(cause) if cause.starts_with("Cannot annotate") => {
            Error::unsupported(format!("This Parquet type ({cause})"))
        }
        ParquetError::General(cause) | ParquetError::EOF(cause) => corrupt_data_error(cause),
        other => corrupt_data_error(other),
    }
}
