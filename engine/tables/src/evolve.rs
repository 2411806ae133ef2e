//! Reading a partition that was written when its table had other columns.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, new_null_array};
use arrow::compute::filter_record_batch;
use skep_catalog::parse_columns;
use skep_formats::{Batches, Descriptor, FileWriter, Format, Options, ReadRequest, Source};
use skep_metastore::Field;
use skep_types::{Column, Result, TimeZone, arrow_schema, create_batch};

/// Returns a format that reads the columns `target` from files that were written with the columns `stored`.
pub fn open(descriptor: &Descriptor, stored: &[Field], target: &[Field], options: &Options) -> Result<Arc<dyn Format>> {
    let (stored, target) = (parse_columns(stored)?, parse_columns(target)?);
    let direct = skep_formats::open(descriptor, &target, options)?;
    // These files carry their own schema, against which the format matches the table's.
    let describes_itself = ["ORC", "PARQUET", "AVRO"].contains(&direct.name());
    if describes_itself || stored.iter().map(|column| &column.ty).eq(target.iter().map(|column| &column.ty)) {
        return Ok(direct);
    }
    let format = skep_formats::open(descriptor, &stored, options)?;
    Ok(Arc::new(SchemaAdapter {
        format,
        columns: Arc::new(ColumnMapping { file_columns: stored, target, zone: options.zone }),
    }))
}

/// Reads with the partition's own columns, and converts them by position, as Hive does.
struct SchemaAdapter {
    format: Arc<dyn Format>,
    columns: Arc<ColumnMapping>,
}

struct ColumnMapping {
    file_columns: Vec<Column>,
    target: Vec<Column>,
    zone: TimeZone,
}

impl Format for SchemaAdapter {
    fn read(&self, source: Arc<dyn Source>, range: Range<u64>, request: &ReadRequest) -> Result<Batches> {
        let mut needed: Vec<usize> =
            request.filters.iter().flat_map(|filter| &filter.columns).chain(&request.projection).copied().collect();
        needed.sort_unstable();
        needed.dedup();
        let present = needed.iter().copied().filter(|column| *column < self.columns.file_columns.len()).collect();
        let batches = self.format.read(
            source,
            range,
            &ReadRequest {
                batch_rows: request.batch_rows,
                split_bytes: request.split_bytes,
                ..ReadRequest::for_columns(present)
            },
        )?;
        let (columns, request) = (self.columns.clone(), request.clone());
        let batches = batches.map(move |rows| {
            let positions = |columns: &[usize]| {
                columns.iter().map(|column| needed.partition_point(|other| other < column)).collect::<Vec<_>>()
            };
            let mut rows = columns.adapt_batch(&rows?, &needed)?;
            for filter in &request.filters {
                rows = filter_record_batch(&rows, &(filter.test)(&rows.project(&positions(&filter.columns))?)?)?;
            }
            Ok(rows.project(&positions(&request.projection))?)
        });
        Ok(Box::new(batches.filter(|rows| !matches!(rows, Ok(rows) if rows.num_rows() == 0))))
    }

    fn name(&self) -> &'static str {
        self.format.name()
    }

    fn is_splittable(&self, file_name: &str) -> bool {
        self.format.is_splittable(file_name)
    }

    fn validate_file(&self, source: &Arc<dyn Source>) -> Result<()> {
        self.format.validate_file(source)
    }

    fn extension(&self) -> &'static str {
        self.format.extension()
    }

    fn is_rewrite_lossless(&self, source: &Arc<dyn Source>) -> Result<bool> {
        let ColumnMapping { file_columns: stored, target, .. } = &*self.columns;
        let is_prefix = stored.len() <= target.len() && stored.iter().zip(target).all(|(old, new)| old.ty == new.ty);
        Ok(is_prefix && self.format.is_rewrite_lossless(source)?)
    }

    fn create_writer(&self, _: File) -> Result<Arc<dyn FileWriter>> {
        Err(skep_types::Error::internal("files are never written through a conversion of their columns"))
    }
}

impl ColumnMapping {
    /// `rows` has those of the columns `needed` that are stored.
    fn adapt_batch(&self, rows: &RecordBatch, needed: &[usize]) -> Result<RecordBatch> {
        let target: Vec<_> = needed.iter().map(|column| self.target[*column].clone()).collect();
        let convert = |(position, column): (usize, &Column)| match rows.columns().get(position) {
            Some(values) => skep_types::cast(values, &self.file_columns[needed[position]].ty, &column.ty, self.zone),
            None => Ok(new_null_array(&column.ty.arrow_type(), rows.num_rows())),
        };
        create_batch(
            arrow_schema(&target),
            target.iter().enumerate().map(convert).collect::<Result<_>>()?,
            rows.num_rows(),
        )
    }
}
