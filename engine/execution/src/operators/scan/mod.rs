//! The operator that reads a scan's splits. Each thread takes the next split from a queue.

mod predicate;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray, UInt32Array};
use arrow::datatypes::{DataType, SchemaRef};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use skep_formats::{Batches, ColumnCache, LiveDictionaries, Predicate, ReadRequest, RowFilter};
use skep_job::Job;
use skep_planner::plan;
use skep_planner::plan::{TableScan, Var, VarId, VarSet};
use skep_tables::splits::{FileRange, Split, choose_split_size, plan_splits};
use skep_tables::{InputFile, PREFETCHED_FILES, ScanPartition};
use skep_types::{Error, Result};

pub(crate) use self::predicate::ScanFilter;
use crate::context::ExecutionContext;
use crate::operators::gather::spawn_buffered;
use crate::operators::runtime_filter::RuntimeFilter;
use crate::operators::{BatchStream, Exec, Operator, PartitionContext, as_operator, cooperative, node};

/// The cost of a runtime filter, on the scale of [`ScanFilter::cost`].
const RUNTIME_FILTER_COST: usize = 2;
/// The number of additional readers for remote files, which hide their latency.
const EXTRA_REMOTE_READERS: usize = 12;

pub(crate) struct ScanOperator {
    pub source: SplitSource,
    pub parameters: ScanParameters,
    /// The Arrow type of each of the table's data columns.
    pub data_types: Vec<DataType>,
    pub predicates: Vec<Predicate>,
    pub filters: Vec<ScanFilter>,
    /// By position among the data columns and then the partition keys.
    pub runtime_filters: Vec<(usize, Arc<RuntimeFilter>)>,
    pub cache: Option<Arc<ColumnCache>>,
    pub dictionaries: Arc<LiveDictionaries>,
    pub job: Arc<Job>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ScanParameters {
    split_bytes: u64,
    readers_per_partition: usize,
    projection: Vec<usize>,
    /// The indices of the projected partition keys.
    keys: Vec<usize>,
    with_file_name: bool,
}

pub(crate) enum SplitSource {
    /// In the process that planned the scan.
    Planned(Box<TableScan>, Arc<SplitQueue>),
    /// On a worker, where the splits are in the task's [`TaskSplits`].
    Task { scan_index: usize },
}

/// Splits, and the files that they refer to.
pub(crate) struct SplitQueue {
    pub partitions: Arc<Vec<ScanPartition>>,
    pub splits: Vec<Split>,
    /// The indices of the unread splits: one range for all output partitions, or an equal range for each.
    pub pending: Vec<Mutex<Range<usize>>>,
}

/// The splits of one task, by scan index and output partition. It is an extension of the task's configuration.
#[derive(Default)]
pub struct TaskSplits(pub(crate) HashMap<(usize, usize), Arc<SplitQueue>>);

impl SplitQueue {
    pub fn new(partitions: Arc<Vec<ScanPartition>>, splits: Vec<Split>, range_count: usize) -> Arc<Self> {
        let get_start = |index| index * splits.len() / range_count;
        let pending = (0..range_count).map(|index| Mutex::new(get_start(index)..get_start(index + 1))).collect();
        Arc::new(Self { partitions, splits, pending })
    }

    /// Starts fetching the remote files that follow range `position` of `split`.
    fn prefetch(&self, split: usize, position: usize) {
        let file_ranges = self.splits[split][position..].iter().chain(self.splits[split + 1..].iter().flatten());
        for file_range in file_ranges.skip(1).take(PREFETCHED_FILES).filter(|file_range| file_range.range.start == 0) {
            let partition = &self.partitions[file_range.partition_index];
            if !partition.files[file_range.file_index].file.is_remote() {
                break;
            }
            partition.files[file_range.file_index].prefetch(&*partition.format);
        }
    }
}

pub struct ScanOptions<'a> {
    /// The columns to produce.
    pub vars: &'a VarSet,
    /// Filters on those columns, from joins above the scan.
    pub runtime_filters: &'a [(VarId, Arc<RuntimeFilter>)],
    /// Whether each split is a partition of its own, so that reading them in turn preserves the order of the files.
    pub in_order: bool,
    pub thread_count: usize,
    /// Whether the partitions run on different machines, and so cannot take splits from each other.
    pub is_distributed: bool,
}

pub fn create_scan(cx: &ExecutionContext, scan: &TableScan, options: ScanOptions) -> Result<Exec> {
    let find_indices =
        |vars: &[Var]| (0..vars.len()).filter(|index| options.vars.contains(&vars[*index].id)).collect::<Vec<_>>();
    let (projection, keys) = (find_indices(&scan.data_columns), find_indices(&scan.partition_keys));
    let schema = plan::schema(scan.vars().filter(|var| options.vars.contains(&var.id)));
    let split_bytes = choose_split_size(&scan.partitions, &cx.settings, options.thread_count);
    let splits = plan_splits(&scan.partitions, scan.sample_size, &cx.settings, split_bytes);
    let partitions =
        if options.in_order && !options.is_distributed { splits.len() } else { splits.len().min(options.thread_count) }
            .max(1);
    let on_column =
        |(id, filter): &(_, Arc<RuntimeFilter>)| Some((scan.columns().position(|var| var.id == *id)?, filter.clone()));
    cx.job
        .add_total_bytes(splits.iter().flatten().map(|file_range| file_range.range.end - file_range.range.start).sum());
    let waits = partitions > 1 && !options.in_order && scan.files().any(|(_, file)| file.file.is_remote());
    let range_count = if options.in_order || options.is_distributed { partitions } else { 1 };
    let queue = SplitQueue::new(scan.partitions.clone(), splits, range_count);
    let operator = ScanOperator {
        source: SplitSource::Planned(Box::new(scan.clone()), queue),
        parameters: ScanParameters {
            split_bytes,
            readers_per_partition: if waits { 1 + EXTRA_REMOTE_READERS.div_ceil(partitions) } else { 1 },
            projection,
            keys,
            with_file_name: options.vars.contains(&scan.file_name.id),
        },
        data_types: scan.data_columns.iter().map(|var| var.data_type.clone()).collect(),
        predicates: scan
            .row_filters()
            .filter_map(|filter| predicate::to_pruning_predicate(filter, &scan.data_columns))
            .collect(),
        filters: predicate::compile_row_filters(scan.row_filters(), &scan.data_columns)?,
        runtime_filters: options.runtime_filters.iter().filter_map(on_column).collect(),
        cache: cx.column_cache(),
        dictionaries: Arc::default(),
        job: cx.job.clone(),
    };
    Ok(node(operator, Vec::new(), schema, partitions))
}

/// Returns the job in which `plan` records its progress, if it is a scan.
pub fn get_scan_job(plan: &Exec) -> Option<&Job> {
    as_operator::<ScanOperator>(plan).map(|scan| &*scan.job)
}

/// Returns the runtime filters of `plan`, if it is a scan.
pub fn get_runtime_filters(plan: &Exec) -> impl Iterator<Item = &Arc<RuntimeFilter>> {
    as_operator::<ScanOperator>(plan).into_iter().flat_map(|scan| &scan.runtime_filters).map(|(_, filter)| filter)
}

impl Operator for ScanOperator {
    fn describe(&self) -> String {
        let (scan, queue) = match &self.source {
            SplitSource::Planned(scan, queue) => (scan, queue),
            SplitSource::Task { scan_index } => return format!("Scan {scan_index}"),
        };
        let names = |positions: &mut dyn Iterator<Item = usize>| {
            positions.filter_map(|index| scan.columns().nth(index)).map(Var::label).collect::<Vec<_>>().join(", ")
        };
        let mut line =
            format!("Scan {}: columns=[{}]", scan.table.key, names(&mut self.parameters.projection.iter().copied()));
        if scan.table.is_partitioned() {
            line += &format!(", partitions={}", scan.partitions.len());
        }
        line += &format!(", files={}, bytes={}, splits={}", scan.files().count(), scan.bytes(), queue.splits.len());
        if !scan.filters.is_empty() {
            line += &format!(", filter={}", plan::expr::conjunction(scan.filters.clone()));
        }
        if !self.runtime_filters.is_empty() {
            line += &format!(", join filters=[{}]", names(&mut self.runtime_filters.iter().map(|(column, _)| *column)));
        }
        line
    }

    fn run(self: Arc<Self>, context: PartitionContext) -> Result<BatchStream> {
        let queue = match &self.source {
            SplitSource::Planned(_, queue) => queue.clone(),
            SplitSource::Task { scan_index } => {
                let splits = context.task.session_config().get_extension::<TaskSplits>();
                let queue = splits.and_then(|splits| splits.0.get(&(*scan_index, context.partition)).cloned());
                let message =
                    || format!("the task has no splits for partition {} of scan {scan_index}", context.partition);
                queue.ok_or_else(|| Error::internal(message()))?
            }
        };
        let readers =
            (0..self.parameters.readers_per_partition).map(|_| self.clone().create_reader(queue.clone(), &context));
        let mut readers: Vec<_> = readers.collect();
        if readers.len() == 1 {
            return Ok(readers.remove(0));
        }
        // The readers start at the first poll, when the runtime filters are filled.
        let start = async move { stream::select_all(readers.into_iter().map(|reader| spawn_buffered(reader, 1))) };
        Ok(stream::once(start).flatten().boxed())
    }
}

impl ScanOperator {
    fn create_reader(self: Arc<Self>, queue: Arc<SplitQueue>, context: &PartitionContext) -> BatchStream {
        let (shared_queue, range_index) = (queue.clone(), context.partition % queue.pending.len());
        let next_split = move || {
            let index = shared_queue.pending[range_index].lock().next()?;
            Some((0..shared_queue.splits[index].len()).map(move |position| (index, position)))
        };
        let (schema, batch_rows) = (context.schema.clone(), context.task.session_config().batch_size());
        // The `None` before each range is a yield point, even when the filters pass no rows.
        let batches = std::iter::from_fn(next_split).flatten().flat_map(move |(split, position)| {
            queue.prefetch(split, position);
            let file_range = queue.splits[split][position].clone();
            let batches = self.clone().read_range(
                &queue.partitions[file_range.partition_index],
                file_range,
                schema.clone(),
                batch_rows,
            );
            std::iter::once(None).chain(batches.unwrap_or_else(|error| Box::new(std::iter::once(Err(error)))).map(Some))
        });
        cooperative(batches).filter_map(std::future::ready).boxed()
    }

    fn read_range(
        self: Arc<Self>,
        part: &ScanPartition,
        file_range: FileRange,
        schema: SchemaRef,
        batch_rows: usize,
    ) -> Result<Batches> {
        let file = &part.files[file_range.file_index];
        self.job.record_read(file_range.range.end - file_range.range.start, 0);
        let Some(request) = self.create_read_request(part, batch_rows)? else {
            return Ok(Box::new(std::iter::empty()));
        };
        let batches = part.format.read(file.open()?, file_range.range, &request)?;
        let mut constants = Constants::new(&self, part, file);
        Ok(Box::new(batches.map(move |rows| {
            let rows = rows?;
            self.job.record_read(0, rows.num_rows() as u64);
            constants.add_to(&rows, &schema)
        })))
    }

    /// Returns the request with the runtime filters that are filled by now, or `None` if they exclude the partition.
    fn create_read_request(&self, part: &ScanPartition, batch_rows: usize) -> Result<Option<ReadRequest>> {
        let mut predicates = self.predicates.clone();
        let mut filters: Vec<_> = self.filters.iter().map(|filter| (filter.cost, filter.to_row_filter())).collect();
        for (column, filter) in self.runtime_filters.iter().filter(|(_, filter)| filter.is_useful()) {
            let Some(data_type) = self.data_types.get(*column) else {
                if filter.evaluate(&part.values[column - self.data_types.len()])?.true_count() == 0 {
                    return Ok(None);
                }
                continue;
            };
            predicates.extend(
                filter.get_key_range().and_then(|range| predicate::create_range_predicate(*column, data_type, range)),
            );
            let filter = filter.clone();
            let test = Arc::new(move |rows: &RecordBatch| filter.evaluate(rows.column(0)));
            filters.push((RUNTIME_FILTER_COST, RowFilter { columns: vec![*column], test }));
        }
        filters.sort_by_key(|(cost, _)| *cost);
        Ok(Some(ReadRequest {
            predicate: (!predicates.is_empty()).then_some(Predicate::And(predicates)),
            filters: filters.into_iter().map(|(_, filter)| filter).collect(),
            batch_rows,
            split_bytes: self.parameters.split_bytes,
            projection: self.parameters.projection.clone(),
            cache: self.cache.clone(),
            dictionaries: self.dictionaries.clone(),
            malformed: self.job.malformed.clone(),
        }))
    }
}

/// The columns that are the same for a whole file, repeated as far as the longest batch so far.
struct Constants(Vec<ArrayRef>);

impl Constants {
    fn new(operator: &ScanOperator, part: &ScanPartition, file: &InputFile) -> Self {
        let name =
            operator.parameters.with_file_name.then(|| Arc::new(StringViewArray::from(vec![file.uri()])) as ArrayRef);
        Self(operator.parameters.keys.iter().map(|key| part.values[*key].clone()).chain(name).collect())
    }

    fn add_to(&mut self, rows: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
        let length = rows.num_rows();
        for constant in self.0.iter_mut().filter(|constant| constant.len() < length) {
            *constant = arrow::compute::take(constant, &UInt32Array::from(vec![0; length]), None)?;
        }
        let columns = rows.columns().iter().cloned().chain(self.0.iter().map(|constant| constant.slice(0, length)));
        skep_types::create_batch(schema.clone(), columns.collect(), length)
    }
}
