//! ORC tables, on the `skep-orc` crate. A chunk is a row group, so even one stripe is read on all cores.

mod merge;
mod read;
mod write;

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use skep_types::{Column, Result};

use crate::prune::preserves_values;
use crate::scan::{add_file_context, scan_file};
use crate::table::{Table, fingerprint};
use crate::{Batches, ColumnStatistics, FileStatistics, FileWriter, Format, MergeInput, ReadRequest, Source};

pub(crate) struct Orc(pub Arc<Table>);

impl Orc {
    fn open_file(&self, source: &Arc<dyn Source>) -> Result<read::OpenFile> {
        read::OpenFile::new(self.0.clone(), source).map_err(|error| add_file_context(error, source.name()))
    }
}

impl Format for Orc {
    fn name(&self) -> &'static str {
        "ORC"
    }

    fn is_splittable(&self, _file_name: &str) -> bool {
        true
    }

    fn read(&self, source: Arc<dyn Source>, range: Range<u64>, request: &ReadRequest) -> Result<Batches> {
        scan_file(&self.0, &source, request, || {
            Ok(Box::new(read::RowGroups::new(read::OpenFile::new(self.0.clone(), &source)?, range, request)))
        })
    }

    fn read_statistics(&self, source: &Arc<dyn Source>) -> Result<Option<FileStatistics>> {
        let open = self.open_file(source)?;
        let rows = open.file.rows;
        let column = |index: usize| {
            let summary = open.get_statistics(index, |stored| Ok(open.file.get_statistics(stored)))?;
            Ok(ColumnStatistics::new(summary, &self.0.columns[index].ty, rows))
        };
        Ok(Some(FileStatistics { rows, columns: (0..self.0.columns.len()).map(column).collect::<Result<_>>()? }))
    }

    fn detect_compression(&self, source: &Arc<dyn Source>) -> Result<String> {
        let open = self.open_file(source)?;
        let entry = write::COMPRESSIONS.iter().find(|(_, algorithm)| *algorithm == open.file.compression());
        Ok(entry.map_or("unknown", |(name, _)| name).to_lowercase())
    }

    fn validate_file(&self, source: &Arc<dyn Source>) -> Result<()> {
        crate::check::check_container(source, self.name())?;
        let open = self.open_file(source)?;
        let names = open.file.columns.iter().map(|column| column.name.as_str());
        crate::check::ensure_matching_column(&self.0, names, open.stored.iter().any(Option::is_some))
            .map_err(|error| crate::check::add_file_context(error, source))
    }

    fn extension(&self) -> &'static str {
        ""
    }

    fn create_writer(&self, file: File) -> Result<Arc<dyn FileWriter>> {
        Ok(Arc::new(write::OrcFile::new(self.0.clone(), file)?))
    }

    fn get_merge_key(&self, source: &Arc<dyn Source>, _is_sorted: bool) -> Result<Option<u64>> {
        let file = self.open_file(source)?.file;
        Ok(file.encode_writable_schema().map(|schema| fingerprint(&(schema, file.predates_column_history()))))
    }

    fn merge_files(&self, input: MergeInput, output: File) -> Result<()> {
        merge::merge_files(&self.0, input, output)
    }

    fn is_rewrite_lossless(&self, source: &Arc<dyn Source>) -> Result<bool> {
        let open = self.open_file(source)?;
        let is_declared = |(index, stored): (usize, &Column)| {
            let column = open.stored.iter().position(|matched| *matched == Some(index));
            column.is_some_and(|column| preserves_values(&stored.ty, &self.0.columns[column].ty))
        };
        Ok(open.file.encode_writable_schema().is_some()
            && open.file.columns.iter().enumerate().all(is_declared)
            && merge::has_valid_text(&open).map_err(|error| add_file_context(error, source.name()))?)
    }
}
