//! Statistics of a scan that are available without running it: from footers, and from a small sample.

use arrow::array::ArrayRef;
use datafusion_expr::Expr;
use skep_formats::ReadRequest;
use skep_types::Result;

use crate::context::PlanningContext;
use crate::plan;
use crate::plan::constant::{self, Compiler};
use crate::plan::{TableScan, expr};

/// How many files' footers are read, evenly spaced over the scan.
const SAMPLED_FILES: usize = 16;
/// Past this many files, counting from footers is no quicker than a parallel scan that reads no column.
const MAX_COUNTED_FILES: usize = 64;
const SAMPLED_BYTES: u64 = 16 << 10;
/// How many evenly spaced batches are read to estimate selectivity.
const SAMPLED_POSITIONS: usize = 3;
/// For a file that is neither plain text nor has a footer.
const BYTES_PER_COMPRESSED_VALUE: u64 = 3;

#[derive(Default)]
pub struct ScanStatistics {
    pub rows: u64,
    pub partitions: usize,
    /// For each data column, the smallest and largest values of the files that were sampled.
    pub bounds: Vec<Vec<ArrayRef>>,
}

impl TableScan {
    /// The rows of the files, before the filters on data columns.
    pub fn estimate_statistics(&self) -> Result<ScanStatistics> {
        let files: Vec<_> = self.files().filter(|(_, file)| file.size() > 0).collect();
        let mut bounds = vec![Vec::new(); self.data_columns.len()];
        let (mut rows, mut bytes) = (0, 0);
        let sampled = SAMPLED_FILES.min(files.len());
        let sample = (0..sampled).map(|index| files[index * (files.len() - 1) / (sampled - 1).max(1)]);
        sample.clone().for_each(|(part, file)| file.prefetch(&*part.format));
        for (part, file) in sample {
            let source = file.open()?;
            bytes += file.size();
            rows += match part.format.read_statistics(&source)? {
                Some(statistics) => {
                    for (bounds, column) in bounds.iter_mut().zip(statistics.columns) {
                        bounds.extend(column.min.into_iter().chain(column.max));
                    }
                    statistics.rows
                }
                None => {
                    let start = source.read(0..file.size().min(SAMPLED_BYTES))?;
                    let lines = start.iter().filter(|byte| **byte == b'\n').count() as u64;
                    if start.contains(&0) || lines == 0 {
                        file.size() / (BYTES_PER_COMPRESSED_VALUE * self.data_columns.len().max(1) as u64)
                    } else {
                        file.size() * lines / start.len() as u64
                    }
                }
            };
        }
        let rows = (rows as f64 * self.bytes() as f64 / bytes.max(1) as f64) as u64;
        Ok(ScanStatistics { rows, partitions: self.partitions.len(), bounds })
    }

    /// The fraction of rows that pass `conditions`: of every row if `is_full_scan`, and otherwise of a few batches.
    pub fn sample_selectivity(&self, cx: &PlanningContext, conditions: Vec<Expr>, is_full_scan: bool) -> Result<f64> {
        let used = expr::collect_vars(&conditions);
        let columns: Vec<_> =
            (0..self.data_columns.len()).filter(|index| used.contains(&self.data_columns[*index].id)).collect();
        let schema = plan::schema(columns.iter().map(|index| &self.data_columns[*index]));
        let condition = Compiler::new(&schema)?.compile(&expr::conjunction(conditions))?;
        let request = ReadRequest { cache: cx.column_cache.clone(), ..ReadRequest::for_columns(columns) };
        let files: Vec<_> = self.files().filter(|(_, file)| file.size() > 0).collect();
        let is_full_scan = is_full_scan && files.len() <= SAMPLED_FILES;
        let position_count = if is_full_scan { files.len() } else { SAMPLED_POSITIONS * files.len().min(1) };
        let (mut sampled_conditions, mut passed) = (0, 0);
        for position in 0..position_count {
            let (index, within) =
                (position * files.len() / position_count, (position * files.len() % position_count) as u64);
            let (part, file) = files[index];
            let start =
                if part.format.is_splittable(&file.name()) { file.size() * within / position_count as u64 } else { 0 };
            for rows in part.format.read(file.open()?, start..file.size(), &request)?.take(if is_full_scan {
                usize::MAX
            } else {
                1
            }) {
                let rows = rows?;
                sampled_conditions += rows.num_rows();
                passed += constant::evaluate_condition(&condition, &rows)?.true_count();
            }
        }
        Ok((passed as f64).max(0.5) / sampled_conditions.max(1) as f64)
    }

    /// Returns the scan's row count, if footers alone determine it.
    pub fn count_rows_from_footers(&self) -> Result<Option<u64>> {
        if self.row_filters().next().is_some() || self.sample_size.is_some() || self.files().count() > MAX_COUNTED_FILES
        {
            return Ok(None);
        }
        self.files().for_each(|(part, file)| file.prefetch(&*part.format));
        let rows = self
            .files()
            .filter(|(_, file)| file.size() > 0)
            .map(|(part, file)| Ok(part.format.read_statistics(&file.open()?)?.map(|statistics| statistics.rows)));
        rows.sum()
    }
}
