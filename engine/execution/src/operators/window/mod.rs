//! Window functions over input that is sorted by partition and order, many partitions at a time.

mod calls;
mod frames;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::{concat_batches, partition};
use datafusion_execution::memory_pool::{MemoryConsumer, MemoryReservation};
use futures::{StreamExt, TryStreamExt, stream};
use skep_functions::errors::DataFusionResultExt;
use skep_planner::plan::constant::{Compiled, evaluate_all};
use skep_types::{Error, Result, create_batch};

use self::calls::Partitions;
pub use self::calls::{Call, WindowUdfCall};
use super::reshape::slice_into_batches;
use super::{Operator, PartitionContext};
use crate::operators::BatchStream;

pub struct Window {
    pub partition_by: Vec<Compiled>,
    pub order_by: Vec<Compiled>,
    pub calls: Vec<Call>,
    pub description: String,
}

struct State {
    input: BatchStream,
    /// The rows of the last window partition, which may continue in the next batch.
    open: Vec<RecordBatch>,
    memory: MemoryReservation,
}

impl Operator for Window {
    fn describe(&self) -> String {
        format!("Window: {}", self.description)
    }

    fn run(self: Arc<Self>, run: PartitionContext) -> Result<BatchStream> {
        let memory = MemoryConsumer::new("A window's partition").register(run.task.memory_pool());
        let batch_rows = run.task.session_config().batch_size();
        let state = State { input: run.execute_input()?.fuse().boxed(), open: Vec::new(), memory };
        let whole = stream::try_unfold(state, move |mut state| {
            let (this, schema) = (self.clone(), run.schema.clone());
            async move {
                let Some(rows) = this.next_complete_partitions(&mut state).await? else { return Ok(None) };
                let partitions =
                    Partitions { window: &this, rows: &rows, ranges: find_equal_ranges(&this.partition_by, &rows)? };
                let results = this.calls.iter().map(|call| partitions.evaluate(call));
                let columns = rows.columns().iter().cloned().map(Ok).chain(results).collect::<Result<_>>()?;
                Ok::<_, Error>(Some((create_batch(schema, columns, rows.num_rows())?, state)))
            }
        });
        Ok(whole.map_ok(move |rows| slice_into_batches(rows, batch_rows)).try_flatten().boxed())
    }
}

impl Window {
    /// Returns the next batch of complete window partitions.
    async fn next_complete_partitions(&self, state: &mut State) -> Result<Option<RecordBatch>> {
        let mut rest = None;
        while rest.is_none()
            && let Some(next) = state.input.try_next().await?
        {
            let last_start = find_equal_ranges(&self.partition_by, &next)?.last().map_or(0, |run| run.start);
            let continues = match state.open.last().filter(|_| last_start == 0 && next.num_rows() > 0) {
                Some(before) => {
                    let boundary =
                        concat_batches(&next.schema(), [&before.slice(before.num_rows() - 1, 1), &next.slice(0, 1)])?;
                    find_equal_ranges(&self.partition_by, &boundary)?.len() == 1
                }
                None => last_start == 0,
            };
            if !continues {
                state.open.push(next.slice(0, last_start));
                rest = Some(next.slice(last_start, next.num_rows() - last_start));
            } else if next.num_rows() > 0 {
                state.memory.try_grow(super::spool::get_batch_size(&next)).map_datafusion_error()?;
                state.open.push(next);
            }
        }
        let finished = std::mem::replace(&mut state.open, Vec::from_iter(rest));
        state.memory.free();
        Ok(finished.first().map(|first| concat_batches(&first.schema(), &finished)).transpose()?)
    }
}

/// Returns the ranges of consecutive rows with equal `keys`.
fn find_equal_ranges(keys: &[Compiled], rows: &RecordBatch) -> Result<Vec<Range<usize>>> {
    if keys.is_empty() {
        return Ok(std::iter::once(0..rows.num_rows()).collect());
    }
    Ok(partition(&evaluate_all(keys, rows)?)?.ranges())
}
