//! Runtime filters on a cluster, for scans that run in an earlier stage than their join.
//!
//! Such a stage first reads the join's build side and fills the filter itself, so that it shuffles only rows that can
//! match.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use futures::{StreamExt, TryStreamExt, stream};
use skep_planner::plan::constant::Compiled;
use skep_types::Result;
use tokio::sync::OnceCell;

use super::stages::iter_operators;
use crate::operators::join::evaluate_keys;
use crate::operators::runtime_filter::{RuntimeFilter, RuntimeFilterSource};
use crate::operators::scan::get_runtime_filters;
use crate::operators::spool::{compact_column, concat_arrays};
use crate::operators::{BatchStream, Exec, Operator, PartitionContext, execute, get_partition_count, node};

/// Wraps `stage` in an operator that first fills the runtime filters whose joins are in other stages.
pub(super) fn add_filter_filling(stage: Exec) -> Exec {
    let (mut filters, mut inputs) = (Vec::new(), vec![stage.clone()]);
    for filter in iter_operators(&stage).flat_map(get_runtime_filters) {
        let is_remote =
            |source: &&RuntimeFilterSource| !iter_operators(&stage).any(|local| Arc::ptr_eq(local, &source.rows));
        if let Some(source) = filter.source.as_ref().filter(is_remote)
            && !filters.iter().any(|(existing, _)| Arc::ptr_eq(existing, filter))
        {
            filters.push((filter.clone(), source.key.clone()));
            inputs.push(source.rows.clone());
        }
    }
    if filters.is_empty() {
        return stage;
    }
    node(FillFilters::new(filters), inputs, stage.schema(), get_partition_count(&stage))
}

/// Returns the rows of its first input. The other inputs are the sources of the filters.
pub struct FillFilters {
    /// Each filter, with the expression that computes its keys from the matching input.
    pub filters: Vec<(Arc<RuntimeFilter>, Compiled)>,
    /// Set by the first partition to start.
    filled: OnceCell<()>,
}

impl Operator for FillFilters {
    fn describe(&self) -> String {
        let keys: Vec<_> = self.filters.iter().map(|(_, key)| key.to_string()).collect();
        format!("FillFilters: keys=[{}]", keys.join(", "))
    }

    fn run(self: Arc<Self>, context: PartitionContext) -> Result<BatchStream> {
        let start = async move {
            self.filled.get_or_try_init(|| self.fill(&context)).await?;
            execute(&context.inputs[0], context.partition, &context.task)
        };
        Ok(stream::once(start).try_flatten().boxed())
    }
}

impl FillFilters {
    pub fn new(filters: Vec<(Arc<RuntimeFilter>, Compiled)>) -> Self {
        Self { filters, filled: OnceCell::new() }
    }

    async fn fill(&self, context: &PartitionContext) -> Result<()> {
        for ((filter, key), rows) in self.filters.iter().zip(&context.inputs[1..]) {
            filter.fill(&collect_keys(rows, key, context).await?)?;
        }
        Ok(())
    }
}

async fn collect_keys(rows: &Exec, key: &Compiled, context: &PartitionContext) -> Result<ArrayRef> {
    let key_of = |rows: &_| compact_column(&evaluate_keys(std::slice::from_ref(key), rows)?[0]);
    let mut parts = vec![key_of(&RecordBatch::new_empty(rows.schema()))?];
    for partition in 0..get_partition_count(rows) {
        let mut batches = execute(rows, partition, &context.task)?;
        while let Some(rows) = batches.try_next().await? {
            parts.push(key_of(&rows)?);
        }
    }
    let ty = parts[0].data_type().clone();
    concat_arrays(parts, &ty)
}
