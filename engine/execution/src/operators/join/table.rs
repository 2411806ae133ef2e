//! Collects a join's build side into contiguous columns and indexes them, in parallel.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion_common::DataFusionError;
use datafusion_common::float_semantics::normalize_floats;
use datafusion_execution::TaskContext;
use datafusion_execution::memory_pool::{MemoryConsumer, MemoryReservation};
use futures::future::{BoxFuture, try_join_all};
use futures::{FutureExt, TryStreamExt, try_join};
use skep_functions::errors::{DataFusionResultExt, from_datafusion};
use skep_planner::plan::constant::{Compiled, evaluate};
use skep_types::Result;

use super::HashJoin;
use super::index::{self, Index};
use crate::operators::runtime_filter::RuntimeFilter;
use crate::operators::spool::{compact_column, concat_arrays, get_array_size};
use crate::operators::{Exec, execute, spawn};

/// A smaller table is built by one task, because spawning others would take longer.
const MIN_PARALLEL_ROWS: usize = 1 << 14;
/// The number of rows that one task inserts into the index.
const ROWS_PER_TASK: usize = 1 << 16;

pub struct Table {
    /// By their positions in the build side.
    pub columns: Vec<(usize, ArrayRef)>,
    pub index: Arc<Index>,
    /// Whether each row has had a match, if the join needs to know.
    pub marks: Vec<AtomicBool>,
    /// The number of partitions that have not finished probing.
    pub probers: AtomicUsize,
    _memory: MemoryReservation,
}

/// A batch's keys, followed by its retained columns.
type BuildChunk = Vec<ArrayRef>;

pub fn evaluate_keys(keys: &[Compiled], rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
    keys.iter().map(|key| Ok(normalize_floats(&evaluate(key, rows)?))).collect()
}

impl Table {
    pub async fn build(
        join: Arc<HashJoin>,
        input: Exec,
        partitions: Range<usize>,
        probers: usize,
        task: Arc<TaskContext>,
    ) -> Result<Arc<Self>> {
        let memory = Arc::new(MemoryConsumer::new("A join's hash table").register(task.memory_pool()));
        let is_parallel = partitions.len() > 1;
        let collect =
            |partition| collect_partition(join.clone(), input.clone(), partition, task.clone(), memory.clone());
        let mut chunks =
            try_join_all(partitions.map(|partition| spawn_if(is_parallel, collect(partition)))).await?.concat();
        if chunks.is_empty() {
            chunks.push(create_chunk(&join, &join.get_retained_columns(), &RecordBatch::new_empty(input.schema()))?);
        }
        let rows: usize = chunks.iter().map(|chunk| chunk[0].len()).sum();
        if rows >= index::END as usize {
            return Err(from_datafusion(DataFusionError::ResourcesExhausted(format!("a join holds {rows} rows"))));
        }

        let is_parallel = rows >= MIN_PARALLEL_ROWS;
        let column = |index: usize| {
            let (ty, chunks) =
                (chunks[0][index].data_type().clone(), chunks.iter().map(|chunk| chunk[index].clone()).collect());
            spawn_if(is_parallel, async move { concat_arrays(chunks, &ty).map(compact_view_buffers) })
        };
        let mut concatenated: Vec<_> = (0..chunks[0].len()).map(column).collect();
        drop(chunks);
        let retained = try_join_all(concatenated.split_off(join.build_keys.len()));
        let indexed = async { build_index(&join, try_join_all(concatenated).await?, is_parallel).await };
        let (index, retained) = try_join!(indexed, retained)?;

        let marks: Vec<_> = (0..if join.marks_build() { rows } else { 0 }).map(|_| AtomicBool::new(false)).collect();
        let table_bytes = index.get_memory_size() + marks.len() + retained.iter().map(get_array_size).sum::<usize>();
        let memory = memory.split(table_bytes.min(memory.size()));
        let columns = join.get_retained_columns().into_iter().zip(retained).collect();
        Ok(Arc::new(Self { columns, index, marks, probers: probers.into(), _memory: memory }))
    }
}

fn spawn_if<T: Send + 'static>(
    is_parallel: bool,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> BoxFuture<'static, Result<T>> {
    if is_parallel { spawn(work).boxed() } else { work.boxed() }
}

async fn collect_partition(
    join: Arc<HashJoin>,
    input: Exec,
    partition: usize,
    task: Arc<TaskContext>,
    memory: Arc<MemoryReservation>,
) -> Result<Vec<BuildChunk>> {
    let (mut batches, retained, mut chunks) =
        (execute(&input, partition, &task)?, join.get_retained_columns(), Vec::new());
    while let Some(rows) = batches.try_next().await? {
        let chunk = create_chunk(&join, &retained, &rows)?;
        // Concatenation copies the rows, so they count twice.
        memory
            .try_grow(2 * chunk.iter().map(get_array_size).sum::<usize>() + index::BYTES_PER_ROW * rows.num_rows())
            .map_datafusion_error()?;
        chunks.push(chunk);
    }
    Ok(chunks)
}

fn create_chunk(join: &HashJoin, retained: &[usize], rows: &RecordBatch) -> Result<BuildChunk> {
    let keys = evaluate_keys(&join.build_keys, rows)?;
    keys.iter().chain(retained.iter().map(|index| rows.column(*index))).map(compact_column).collect()
}

/// Compacts a view array with many buffers, because every batch taken from it references all of them.
fn compact_view_buffers(column: ArrayRef) -> ArrayRef {
    const MAX_BUFFERS: usize = 32;
    match (column.as_string_view_opt(), column.as_binary_view_opt()) {
        (Some(strings), _) if strings.data_buffers().len() > MAX_BUFFERS => Arc::new(strings.gc()),
        (_, Some(bytes)) if bytes.data_buffers().len() > MAX_BUFFERS => Arc::new(bytes.gc()),
        _ => column,
    }
}

async fn build_index(join: &HashJoin, keys: Vec<ArrayRef>, is_parallel: bool) -> Result<Arc<Index>> {
    let fill = |(key, filter): &(usize, Arc<RuntimeFilter>)| {
        let (values, filter) = (keys[*key].clone(), filter.clone());
        spawn_if(is_parallel, async move { filter.fill(&values) })
    };
    let (filled, nulls_match) = (try_join_all(join.runtime_filters.iter().map(fill)), join.nulls_match);
    let (index, codes) = spawn_if(is_parallel, async move { Index::for_keys(keys, nulls_match) }).await?;
    let index = Arc::new(index);
    let insert = |first: usize| {
        let (index, codes) = (index.clone(), codes.clone());
        spawn_if(codes.len() > ROWS_PER_TASK, async move {
            index.insert(first, &codes[first..codes.len().min(first + ROWS_PER_TASK)]);
            Ok(())
        })
    };
    try_join!(filled, try_join_all((0..codes.len()).step_by(ROWS_PER_TASK).map(insert)))?;
    Ok(index)
}
