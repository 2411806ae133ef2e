//! Sorts each partition: in memory if its rows fit there, and otherwise with DataFusion's sort, which spills.

mod keys;

use std::sync::Arc;

use arrow::array::UInt32Array;
use arrow::compute::take_arrays;
use datafusion_execution::memory_pool::MemoryConsumer;
use datafusion_physical_expr::LexOrdering;
use datafusion_physical_expr::expressions::Column;
use datafusion_physical_plan::sorts::sort::SortExec;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use skep_functions::errors::DataFusionResultExt;
use skep_planner::plan::constant::evaluate;
use skep_types::{Error, Result, create_batch};

use super::spool::{concat_arrays, get_batch_size};
use super::{Exec, Operator, PartitionContext, YieldTimer, cooperative, execute, node};
use crate::operators::BatchStream;

pub struct Sort(pub LexOrdering);

impl Operator for Sort {
    fn describe(&self) -> String {
        format!("Sort: {}", self.0)
    }

    fn run(self: Arc<Self>, context: PartitionContext) -> Result<BatchStream> {
        Ok(stream::once(async move { self.sort_partition(context).await }).try_flatten().boxed())
    }
}

impl Sort {
    async fn sort_partition(&self, context: PartitionContext) -> Result<BatchStream> {
        let memory = MemoryConsumer::new("A sort").with_can_spill(true).register(context.task.memory_pool());
        let (mut input, mut retained, mut rows) = (context.execute_input()?, Vec::new(), 0);
        while let Some(next) = input.try_next().await? {
            // Concatenation copies the rows, so they count twice.
            let fits = memory.try_grow(2 * get_batch_size(&next) + keys::BYTES_PER_ROW * next.num_rows()).is_ok();
            rows += next.num_rows();
            retained.push(next);
            if !fits || rows > u32::MAX as usize {
                let all = stream::iter(retained).map(Ok).chain(input).boxed();
                let all = node(Resumed(Mutex::new(Some(all))), Vec::new(), context.schema, 1);
                return execute(&(Arc::new(SortExec::new(self.0.clone(), all)) as Exec), 0, &context.task);
            }
        }
        let (mut timer, mut keys, mut columns) = (YieldTimer::start(), Vec::new(), Vec::new());
        for (index, field) in context.schema.fields().iter().enumerate() {
            columns.push(concat_arrays(
                retained.iter().map(|rows| rows.column(index).clone()).collect(),
                field.data_type(),
            )?);
            timer.yield_if_due(rows).await;
        }
        for key in self.0.iter() {
            if let Some(column) = key.expr.downcast_ref::<Column>() {
                keys.push((columns[column.index()].clone(), key.options));
                continue;
            }
            let mut parts = Vec::new();
            for rows in &retained {
                parts.push(evaluate(&key.expr, rows)?);
                timer.yield_if_due(rows.num_rows()).await;
            }
            keys.push((
                concat_arrays(parts, &key.expr.data_type(&context.schema).map_datafusion_error()?)?,
                key.options,
            ));
        }
        drop(retained);
        let order = UInt32Array::from(keys::compute_sort_order(&keys, rows, &mut timer).await?);
        let batch_rows = context.task.session_config().batch_size();
        Ok(cooperative((0..rows).step_by(batch_rows).map(move |start| {
            let (_held_to_the_end, chunk) = (&memory, order.slice(start, batch_rows.min(rows - start)));
            create_batch(context.schema.clone(), take_arrays(&columns, &chunk, None)?, chunk.len())
        })))
    }
}

/// Exposes a partly consumed stream as the input of another operator.
struct Resumed(Mutex<Option<BatchStream>>);

impl Operator for Resumed {
    fn describe(&self) -> String {
        "Resumed".into()
    }

    fn run(self: Arc<Self>, _: PartitionContext) -> Result<BatchStream> {
        self.0.lock().take().ok_or_else(|| Error::internal("a stream was read twice"))
    }
}
