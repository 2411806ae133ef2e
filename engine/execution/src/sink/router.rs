//! Groups the rows of one input partition by output file.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::interleave_record_batch;
use arrow::datatypes::{Int32Type, SchemaRef};
use datafusion_physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion_physical_plan::aggregates::order::GroupClustering;
use skep_functions::errors::DataFusionResultExt;
use skep_metastore::{Field, partition_name};
use skep_types::{HiveType, Result, text};

use super::FileKey;
use crate::context::ExecutionContext;
use crate::operators::spool;

/// Rows are buffered up to this size before they are split, so that batches stay large even with thousands of files.
const MAX_BUFFERED_BYTES: usize = 32 << 20;
const BATCH_ROWS: usize = 8192;

pub struct Router {
    cx: ExecutionContext,
    partition_keys: Vec<(Field, Option<String>)>,
    is_numbered: bool,
    groups: Box<dyn GroupValues>,
    /// For each group: its file, and its buffered rows as (batch, row).
    routes: Vec<(FileKey, Vec<(usize, usize)>)>,
    buffered: Vec<RecordBatch>,
    buffered_bytes: usize,
}

impl Router {
    /// `keys` are the columns of the dynamic partition keys, and then the file's number if there is one.
    pub fn new(
        cx: &ExecutionContext,
        partition_keys: &[(Field, Option<String>)],
        is_numbered: bool,
        keys: SchemaRef,
    ) -> Result<Self> {
        Ok(Self {
            cx: cx.clone(),
            partition_keys: partition_keys.to_vec(),
            is_numbered,
            groups: new_group_values(keys, &GroupClustering::None).map_datafusion_error()?,
            routes: Vec::new(),
            buffered: Vec::new(),
            buffered_bytes: 0,
        })
    }

    /// Buffers `data`, and returns whether the buffer is full and needs [`Self::drain`].
    pub fn add_batch(&mut self, data: RecordBatch, keys: &[ArrayRef]) -> Result<bool> {
        let mut groups = Vec::new();
        self.groups.intern(keys, &mut groups).map_datafusion_error()?;
        let existing = self.routes.len();
        self.routes.resize_with(self.groups.len(), Default::default);
        for (row, group) in groups.into_iter().enumerate() {
            if group >= existing && self.routes[group].1.is_empty() {
                self.routes[group].0 = self.get_file_key(keys, row)?;
            }
            self.routes[group].1.push((self.buffered.len(), row));
        }
        self.buffered_bytes += spool::get_batch_size(&data) + 16 * data.num_rows();
        self.buffered.push(spool::compact_batch(&data)?);
        Ok(self.buffered_bytes > MAX_BUFFERED_BYTES)
    }

    /// Passes the buffered rows of each file to `write`, in input order.
    pub fn drain(&mut self, mut write: impl FnMut(&FileKey, RecordBatch) -> Result<()>) -> Result<()> {
        let buffered = std::mem::take(&mut self.buffered);
        let batches: Vec<_> = buffered.iter().collect();
        self.buffered_bytes = 0;
        for (file, rows) in &mut self.routes {
            std::mem::take(rows)
                .chunks(BATCH_ROWS)
                .try_for_each(|rows| write(file, interleave_record_batch(&batches, rows)?))?;
        }
        Ok(())
    }

    fn get_file_key(&self, keys: &[ArrayRef], row: usize) -> Result<FileKey> {
        let mut dynamic = keys.iter();
        let mut segments = Vec::new();
        for (key, fixed) in &self.partition_keys {
            let value = match (fixed, fixed.is_none().then(|| dynamic.next()).flatten()) {
                (Some(value), _) => value.clone(),
                (None, column) => {
                    let mut bytes = Vec::new();
                    if let Some(column) = column.filter(|column| column.is_valid(row)) {
                        text::create_writer(&column.slice(row, 1), &key.ty.parse::<HiveType>()?, self.cx.zone)(
                            0, &mut bytes,
                        );
                    }
                    self.cx.partition_codec().normalize_value(key, &String::from_utf8_lossy(&bytes))?
                }
            };
            segments.push(partition_name::format_segment(&key.name, &value));
        }
        let number = dynamic
            .next()
            .filter(|_| self.is_numbered)
            .map_or(0, |numbers| numbers.as_primitive::<Int32Type>().value(row) as u32);
        Ok(FileKey { partition: segments.join("/"), number })
    }
}
