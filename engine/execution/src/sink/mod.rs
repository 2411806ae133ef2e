//! Writes a plan's rows into files in a staging directory.
//!
//! Every thread encodes its rows through its own [`ThreadWriter`] of each file, so an insert creates one file per
//! partition whatever its parallelism. The number of open files is limited, and the rows of the others are buffered.

mod distributed;
mod router;

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion_execution::TaskContext;
use futures::TryStreamExt;
use futures::future::try_join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use skep_formats::{FileWriter, Format, ThreadWriter};
use skep_metastore::{Field, partition_name};
use skep_planner::plan::WriteTarget;
use skep_settings::keys;
use skep_tables::{StagedFiles, TableWrite};
use skep_types::{Error, Result, arrow_schema, create_batch};
use skep_warehouse::{FilePath, NewFile, Staging};

pub(crate) use self::distributed::{WriteFiles, WriteTask};
pub use self::distributed::{WriteSpec, create_write_operator};
use self::router::Router;
use crate::context::ExecutionContext;
use crate::operators::spool::{BatchHandle, BatchStore};
use crate::operators::{self, BatchStream, Exec};

const MAX_OPEN_FILES: usize = 64;
/// The limit on the bytes that one thread buffers in all of its writers.
const MAX_BUFFERED_BYTES: usize = 128 << 20;

/// How rows are assigned to files. A row's data is followed by a column for each dynamic key, then by its file number.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Layout {
    /// Each key, with its value unless it is dynamic.
    pub partition_keys: Vec<(Field, Option<String>)>,
    /// The number of buckets or reducers, if rows have a file number. Each is exactly one file.
    pub numbered: Option<u32>,
    /// Whether a file number without rows still gets a file.
    pub with_empty_files: bool,
    /// Whether an empty input still creates a file.
    pub always_one_file: bool,
    /// The number of other sinks that write to the same directory. Their file numbers are interleaved.
    pub other_writers: u32,
    pub first_number: u32,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct FileKey {
    pub partition: String,
    pub number: u32,
}

/// Returns the format of the new files of the partition with the given name.
type FormatOpener = dyn Fn(&str) -> Result<Arc<dyn Format>> + Send + Sync;

pub struct Sink {
    cx: ExecutionContext,
    staging: Staging,
    schema: SchemaRef,
    layout: Layout,
    open_format: Box<FormatOpener>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    partitions: BTreeMap<String, PartitionFiles>,
    open: HashMap<FileKey, Arc<OpenFile>>,
    buffered: HashMap<FileKey, Vec<BatchHandle>>,
    store: Option<BatchStore>,
    file_count: usize,
}

struct PartitionFiles {
    /// The number of its subdirectory in the staging directory.
    directory: usize,
    format: Option<Arc<dyn Format>>,
    files: Vec<FilePath>,
    numbers: BTreeSet<u32>,
}

struct OpenFile {
    writer: Arc<dyn FileWriter>,
    staged: NewFile,
}

/// The writers of one thread.
type ThreadWriters = HashMap<FileKey, (Arc<OpenFile>, Box<dyn ThreadWriter>)>;

impl Layout {
    /// `reducer_count` is the number of files under DISTRIBUTE BY.
    pub fn new(target: &WriteTarget, reducer_count: u32) -> Self {
        let mut layout = Self {
            numbered: target.file_number.as_ref().map(|_| reducer_count),
            with_empty_files: target.dynamic_keys.is_empty(),
            always_one_file: target.as_table().is_none(),
            ..Self::default()
        };
        if let Some(destination) = target.as_table() {
            if let Some(buckets) = &destination.table.storage.buckets {
                (layout.numbered, layout.with_empty_files) = (Some(buckets.count), true);
            }
            let keys = destination.table.partition_keys.iter().cloned();
            layout.partition_keys = keys.zip(destination.values.iter().cloned()).collect();
        }
        layout
    }
}

impl Sink {
    pub fn new(
        cx: &ExecutionContext,
        target: &WriteTarget,
        table_write: Arc<dyn TableWrite>,
        staging: Staging,
        layout: Layout,
    ) -> Result<Arc<Self>> {
        let schema = arrow_schema(&target.parse_file_columns()?);
        let open_format = Box::new(move |partition_name: &str| table_write.get_file_format(partition_name));
        Ok(Arc::new(Self { cx: cx.clone(), staging, schema, layout, open_format, state: Mutex::default() }))
    }

    pub async fn write(self: Arc<Self>, rows: Exec, task: Arc<TaskContext>) -> Result<StagedFiles> {
        let streams =
            (0..operators::get_partition_count(&rows)).map(|partition| operators::execute(&rows, partition, &task));
        let streams = streams.collect::<Result<Vec<_>>>()?;
        self.write_streams(streams, rows.schema(), task).await
    }

    pub async fn write_streams(
        self: Arc<Self>,
        streams: Vec<BatchStream>,
        schema: SchemaRef,
        task: Arc<TaskContext>,
    ) -> Result<StagedFiles> {
        let rows = self.write_all(streams, schema, task).await?;
        self.finish(rows).await
    }

    /// Writes all of `streams`, and counts their rows.
    async fn write_all(
        self: &Arc<Self>,
        streams: Vec<BatchStream>,
        schema: SchemaRef,
        task: Arc<TaskContext>,
    ) -> Result<u64> {
        self.state.lock().store = Some(BatchStore::new("Rows waiting for their file", &task));
        let fixed = self.layout.partition_keys.iter().map(|(key, value)| Some((key.name.as_str(), value.as_deref()?)));
        let only_partition = fixed.collect::<Option<Vec<_>>>().map(partition_name::format_name);
        if let Some(name) = &only_partition {
            self.get_partition_files(&mut self.state.lock(), name)?;
        }
        let merges =
            self.cx.settings.get_flag(&keys::MERGE_MAP_FILES) || self.cx.settings.get_flag(&keys::MERGE_REDUCE_FILES);
        let tasks = streams.into_iter().enumerate().map(|(index, batches)| {
            let fixed_number = (!merges && self.layout.numbered.is_none()).then_some(index as u32);
            operators::spawn(self.clone().write_partition(
                batches,
                schema.clone(),
                only_partition.clone(),
                fixed_number,
            ))
        });
        let rows = try_join_all(tasks).await?.into_iter().sum();

        let open = std::mem::take(&mut self.state.lock().open);
        open.into_values().try_for_each(release_file)?;
        try_join_all((0..self.cx.thread_count()).map(|_| operators::spawn(self.clone().write_buffered_files())))
            .await?;
        Ok(rows)
    }

    async fn finish(self: Arc<Self>, rows: u64) -> Result<StagedFiles> {
        self.write_empty_files()?;
        self.staging.flush().await?;
        let sink = self.into_unique()?;
        let partitions =
            sink.state.into_inner().partitions.into_iter().map(|(name, partition)| (name, partition.files)).collect();
        Ok(StagedFiles { staging: sink.staging, partitions, row_count: rows })
    }

    fn into_unique(self: Arc<Self>) -> Result<Self> {
        Arc::into_inner(self).ok_or_else(|| Error::internal("a writer outlived its statement"))
    }

    /// Writes one input partition, and returns its row count.
    async fn write_partition(
        self: Arc<Self>,
        mut batches: BatchStream,
        schema: SchemaRef,
        only_partition: Option<String>,
        fixed_number: Option<u32>,
    ) -> Result<u64> {
        let width = self.schema.fields().len();
        let key_columns = Arc::new(schema.project(&(width..schema.fields().len()).collect::<Vec<_>>())?);
        let is_routed = !key_columns.fields().is_empty();
        let mut router = is_routed
            .then(|| Router::new(&self.cx, &self.layout.partition_keys, self.layout.numbered.is_some(), key_columns))
            .transpose()?;
        let only_file = FileKey { partition: only_partition.unwrap_or_default(), number: 0 };
        let (mut writers, mut rows) = (ThreadWriters::new(), 0);
        let mut write = |key: &FileKey, rows: RecordBatch| {
            self.write_rows(&mut writers, FileKey { number: fixed_number.unwrap_or(key.number), ..key.clone() }, rows)
        };
        while let Some(next) = batches.try_next().await? {
            rows += next.num_rows() as u64;
            let data = create_batch(self.schema.clone(), next.columns()[..width].to_vec(), next.num_rows())?;
            match &mut router {
                _ if next.num_rows() == 0 => {}
                None => write(&only_file, data)?,
                Some(router) => {
                    if router.add_batch(data, &next.columns()[width..])? {
                        router.drain(&mut write)?;
                    }
                }
            }
        }
        router.iter_mut().try_for_each(|router| router.drain(&mut write))?;
        writers.into_values().try_for_each(close_writer)?;
        Ok(rows)
    }

    fn write_rows(&self, writers: &mut ThreadWriters, key: FileKey, rows: RecordBatch) -> Result<()> {
        self.cx.job.check_cancelled()?;
        let (file, thread_writer) = match writers.entry(key.clone()) {
            Entry::Occupied(existing) => existing.into_mut(),
            Entry::Vacant(slot) => {
                let Some(file) = self.open_or_buffer(&key, &rows)? else { return Ok(()) };
                slot.insert((file.clone(), file.writer.clone().create_thread_writer()?))
            }
        };
        thread_writer.write(&rows).map_err(|error| error.context(file.staged.path()))?;
        if self.is_full(file)? {
            // The first thread to see this retires the file. The last one to release it finishes it.
            let retired = match self.state.lock().open.entry(key.clone()) {
                Entry::Occupied(current) if Arc::ptr_eq(current.get(), file) => Some(current.remove()),
                _ => None,
            };
            writers.remove(&key).map_or(Ok(()), close_writer)?;
            retired.map_or(Ok(()), release_file)?;
        }
        if writers.len() > 1
            && writers.values().map(|(_, thread_writer)| thread_writer.buffered_bytes()).sum::<usize>()
                > MAX_BUFFERED_BYTES
        {
            writers
                .values_mut()
                .max_by_key(|(_, thread_writer)| thread_writer.buffered_bytes())
                .map_or(Ok(()), |(_, thread_writer)| thread_writer.flush())?;
        }
        Ok(())
    }

    fn is_full(&self, file: &OpenFile) -> Result<bool> {
        let limit = self.cx.settings.get_size(&keys::MERGE_SIZE).max(1 << 20);
        Ok(self.layout.numbered.is_none() && file.staged.file.metadata()?.len() >= limit)
    }

    /// Returns the open file of `key`. If it has none and no more may be opened, buffers `rows` and returns `None`.
    fn open_or_buffer(&self, key: &FileKey, rows: &RecordBatch) -> Result<Option<Arc<OpenFile>>> {
        let format = self.get_format(&key.partition)?;
        let state = &mut *self.state.lock();
        if let Some(file) = state.open.get(key) {
            return Ok(Some(file.clone()));
        }
        if state.open.len() < MAX_OPEN_FILES && !state.buffered.contains_key(key) {
            let file = self.create_file(state, key, &format)?;
            state.open.insert(key.clone(), file.clone());
            return Ok(Some(file));
        }
        let store = state.store.as_mut().ok_or_else(|| Error::internal("a sink has not started"))?;
        state.buffered.entry(key.clone()).or_default().push(store.put(rows.clone())?);
        Ok(None)
    }

    /// Finding a format may query the metastore, so the lock is not held meanwhile.
    fn get_format(&self, partition: &str) -> Result<Arc<dyn Format>> {
        if let Some(existing) = self.get_partition_files(&mut self.state.lock(), partition)?.format.clone() {
            return Ok(existing);
        }
        let format = (self.open_format)(partition)?;
        Ok(self.get_partition_files(&mut self.state.lock(), partition)?.format.insert(format).clone())
    }

    fn get_partition_files<'a>(&self, state: &'a mut State, name: &str) -> Result<&'a mut PartitionFiles> {
        let (count, limit) = (state.partitions.len(), self.cx.settings.get_integer(&keys::MAX_DYNAMIC_PARTITIONS));
        let is_dynamic = self.layout.partition_keys.iter().any(|(_, value)| value.is_none());
        if is_dynamic && count as i64 >= limit && !state.partitions.contains_key(name) {
            let message = format!(
                "Fatal error occurred when node tried to create too many dynamic partitions. The maximum number of dynamic partitions is controlled by hive.exec.max.dynamic.partitions. Maximum was set to {limit}."
            );
            return Err(Error { code: Some(20004), ..Error::execution(message) });
        }
        let new = || PartitionFiles { directory: count, format: None, files: Vec::new(), numbers: BTreeSet::new() };
        Ok(state.partitions.entry(name.into()).or_insert_with(new))
    }

    fn count_files(&self, state: &mut State, more: usize) -> Result<()> {
        state.file_count += more;
        let limit = self.cx.settings.get_integer(&keys::MAX_CREATED_FILES);
        if state.file_count as i64 > limit {
            return Err(Error::execution(format!(
                "The statement would create more than {limit} files, the limit in hive.exec.max.created.files"
            )));
        }
        Ok(())
    }

    fn create_file(&self, state: &mut State, key: &FileKey, format: &Arc<dyn Format>) -> Result<Arc<OpenFile>> {
        self.count_files(state, 1)?;
        let (partition, layout) = (self.get_partition_files(state, &key.partition)?, &self.layout);
        let next = layout.first_number + partition.files.len() as u32 * (layout.other_writers + 1);
        let number = if layout.numbered.is_some() { key.number } else { next };
        let staged = self.staging.create(&format!("{}/{number:06}_0{}", partition.directory, format.extension()))?;
        partition.files.push(staged.path().clone());
        partition.numbers.insert(number);
        Ok(Arc::new(OpenFile { writer: format.create_writer(staged.file.try_clone()?)?, staged }))
    }

    /// Writes the files whose rows were buffered, one at a time.
    async fn write_buffered_files(self: Arc<Self>) -> Result<()> {
        loop {
            let Some((key, stored)) = self.state.lock().buffered.extract_if(|_, _| true).next() else { return Ok(()) };
            let mut writers = ThreadWriters::new();
            for stored in stored {
                let rows = self.state.lock().store.as_ref().map(|store| store.get(&stored)).transpose()?;
                rows.map_or(Ok(()), |rows| self.write_rows(&mut writers, key.clone(), rows))?;
            }
            writers.into_values().try_for_each(close_writer)?;
            let file = self.state.lock().open.remove(&key);
            file.map_or(Ok(()), release_file)?;
            tokio::task::yield_now().await;
        }
    }

    fn write_empty_files(&self) -> Result<()> {
        let names: Vec<_> = self.state.lock().partitions.keys().cloned().collect();
        let count =
            self.layout.numbered.filter(|_| self.layout.with_empty_files).unwrap_or(self.layout.always_one_file.into());
        for partition in names {
            for number in 0..count {
                let is_missing = |numbers: &BTreeSet<u32>| match self.layout.numbered {
                    Some(_) if self.layout.with_empty_files => !numbers.contains(&number),
                    _ => numbers.is_empty(),
                };
                if is_missing(&self.get_partition_files(&mut self.state.lock(), &partition)?.numbers) {
                    let (format, key) =
                        (self.get_format(&partition)?, FileKey { partition: partition.clone(), number });
                    let file = self.create_file(&mut self.state.lock(), &key, &format)?;
                    release_file(file)?;
                }
            }
        }
        Ok(())
    }
}

fn close_writer((file, mut thread_writer): (Arc<OpenFile>, Box<dyn ThreadWriter>)) -> Result<()> {
    thread_writer.flush().map_err(|error| error.context(file.staged.path()))?;
    release_file(file)
}

/// Finishes the file, if nothing else can write to it any more.
fn release_file(file: Arc<OpenFile>) -> Result<()> {
    let Some(file) = Arc::into_inner(file) else { return Ok(()) };
    file.writer.finish().map_err(|error| error.context(file.staged.path()))?;
    file.staged.finish().map(drop)
}
