//! Buffers batches, in memory while the pool allows it and on disk otherwise.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array, new_empty_array};
use arrow::compute::{concat, take};
use arrow::datatypes::DataType;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use datafusion_execution::TaskContext;
use datafusion_execution::memory_pool::{MemoryConsumer, MemoryReservation};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use skep_types::{Error, Result, create_batch};

use super::gather::gather;
use super::{Exec, Operator, PartitionContext, cooperative, execute};
use crate::operators::BatchStream;

/// The memory limit of one store, which leaves memory for other operators.
const MAX_MEMORY_BYTES: usize = 512 << 20;

pub struct BatchStore {
    task: Arc<TaskContext>,
    memory: MemoryReservation,
    /// Unlinked, so that it is deleted even after a crash.
    file: Option<File>,
    file_length: u64,
}

/// A handle to a batch in a [`BatchStore`].
pub enum BatchHandle {
    InMemory(RecordBatch),
    OnDisk(Range<u64>),
}

impl BatchStore {
    pub fn new(name: &str, task: &Arc<TaskContext>) -> Self {
        let memory = MemoryConsumer::new(name).with_can_spill(true).register(task.memory_pool());
        Self { task: task.clone(), memory, file: None, file_length: 0 }
    }

    pub fn put(&mut self, rows: RecordBatch) -> Result<BatchHandle> {
        let rows = compact_batch(&rows)?;
        if self.memory.size() < MAX_MEMORY_BYTES && self.memory.try_grow(get_batch_size(&rows)).is_ok() {
            return Ok(BatchHandle::InMemory(rows));
        }
        let mut writer = StreamWriter::try_new(Vec::new(), &rows.schema())?;
        writer.write(&rows)?;
        let bytes = writer.into_inner()?;
        let file = match &self.file {
            Some(file) => file,
            None => {
                let directories = self.task.runtime_env().disk_manager.temp_dir_paths();
                let directory =
                    directories.first().ok_or_else(|| Error::internal("there is no directory for spill files"))?;
                self.file.insert(tempfile::tempfile_in(directory)?)
            }
        };
        file.write_all_at(&bytes, self.file_length)?;
        let start = self.file_length;
        self.file_length += bytes.len() as u64;
        Ok(BatchHandle::OnDisk(start..self.file_length))
    }

    pub fn get(&self, stored: &BatchHandle) -> Result<RecordBatch> {
        let missing_error = || Error::internal("a spilled batch is missing");
        match stored {
            BatchHandle::InMemory(rows) => Ok(rows.clone()),
            BatchHandle::OnDisk(range) => {
                let mut bytes = vec![0; (range.end - range.start) as usize];
                self.file.as_ref().ok_or_else(missing_error)?.read_exact_at(&mut bytes, range.start)?;
                Ok(StreamReader::try_new(bytes.as_slice(), None)?.next().ok_or_else(missing_error)??)
            }
        }
    }
}

/// Copies values out of mostly unreferenced buffers, so that retaining the batch does not retain those buffers.
pub fn compact_batch(rows: &RecordBatch) -> Result<RecordBatch> {
    create_batch(rows.schema(), rows.columns().iter().map(compact_column).collect::<Result<_>>()?, rows.num_rows())
}

pub fn compact_column(column: &ArrayRef) -> Result<ArrayRef> {
    Ok(match column.data_type() {
        _ if column.get_buffer_memory_size() <= get_array_size(column) * 3 / 2 + 1024 => column.clone(),
        DataType::Utf8View => Arc::new(column.as_string_view().gc()),
        DataType::BinaryView => Arc::new(column.as_binary_view().gc()),
        _ => take(column, &UInt32Array::from_iter_values(0..column.len() as u32), None)?,
    })
}

/// Concatenates `parts`, which may be empty.
pub fn concat_arrays(parts: Vec<ArrayRef>, ty: &DataType) -> Result<ArrayRef> {
    let parts: Vec<_> = parts.iter().map(AsRef::as_ref).collect();
    Ok(if parts.is_empty() { new_empty_array(ty) } else { concat(&parts)? })
}

/// Returns the size of the batch's rows, excluding the unreferenced parts of shared buffers.
pub fn get_batch_size(rows: &RecordBatch) -> usize {
    rows.columns().iter().map(get_array_size).sum()
}

pub fn get_array_size(column: &ArrayRef) -> usize {
    match column.data_type() {
        DataType::Utf8View => 16 * column.len() + column.as_string_view().total_buffer_bytes_used(),
        DataType::BinaryView => 16 * column.len() + column.as_binary_view().total_buffer_bytes_used(),
        other => match other.primitive_width() {
            Some(width) => width * column.len(),
            None => column.to_data().get_slice_memory_size().unwrap_or_else(|_| column.get_buffer_memory_size()),
        },
    }
}

/// Precedes an operator that buffers its input, and would otherwise reserve memory for entire shared buffers.
pub struct Compact;

impl Operator for Compact {
    fn describe(&self) -> String {
        "Compact".into()
    }

    fn run(self: Arc<Self>, context: PartitionContext) -> Result<BatchStream> {
        Ok(context.execute_input()?.map(|rows| compact_batch(&rows?)).boxed())
    }
}

/// The buffered output of a plan that runs once, when its first reader polls.
pub struct Spool {
    plan: Exec,
    /// Any reader can poll it, so the others continue if one stops early.
    rows: OnceLock<Shared<BoxFuture<'static, Result<Arc<SpooledBatches>>>>>,
}

type SpooledBatches = (BatchStore, Vec<BatchHandle>);

impl Spool {
    pub fn new(plan: Exec) -> Arc<Self> {
        Arc::new(Self { plan: gather(plan), rows: OnceLock::new() })
    }

    pub fn plan(&self) -> &Exec {
        &self.plan
    }

    async fn materialize(plan: Exec, task: Arc<TaskContext>) -> Result<Arc<SpooledBatches>> {
        let (mut store, mut stored) = (BatchStore::new("A shared subquery", &task), Vec::new());
        let mut batches = execute(&plan, 0, &task)?;
        while let Some(rows) = batches.try_next().await? {
            stored.push(store.put(rows)?);
        }
        Ok(Arc::new((store, stored)))
    }
}

pub struct ReadSpool {
    pub number: usize,
    pub spool: Arc<Spool>,
    pub columns: Vec<usize>,
    pub partition_count: usize,
}

impl Operator for ReadSpool {
    fn describe(&self) -> String {
        format!("Shared: subplan {}, run once", self.number)
    }

    fn run(self: Arc<Self>, context: PartitionContext) -> Result<BatchStream> {
        let read = async move {
            let fill = || Spool::materialize(self.spool.plan.clone(), context.task.clone()).boxed().shared();
            let rows = self.spool.rows.get_or_init(fill).clone().await?;
            let own = (context.partition..rows.1.len()).step_by(self.partition_count);
            Ok::<_, Error>(cooperative(own.map(move |index| {
                let all = rows.0.get(&rows.1[index])?;
                create_batch(
                    context.schema.clone(),
                    self.columns.iter().map(|column| all.column(*column).clone()).collect(),
                    all.num_rows(),
                )
            })))
        };
        Ok(stream::once(read).try_flatten().boxed())
    }
}
