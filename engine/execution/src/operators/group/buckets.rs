//! Partitions rows into buckets by key, spilling if necessary, so that one bucket at a time can be aggregated.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_arrays};
use datafusion_common::hash_utils::{RandomState, create_hashes};
use datafusion_execution::TaskContext;
use futures::TryStreamExt;
use skep_functions::errors::DataFusionResultExt;
use skep_types::{Result, create_batch};

use crate::operators::integers::hash_to_slot;
use crate::operators::spool::{BatchHandle, BatchStore, compact_batch, get_batch_size};
use crate::operators::{BatchStream, cooperative};

/// The number of bytes partitioned at a time, so that each bucket's slice is large enough to store.
const DIVIDED_BYTES: usize = 4 << 20;

/// `count` is a power of two, and at least two. The rows of a bucket keep their order.
pub async fn partition_into_buckets(
    mut input: BatchStream,
    keys: &[usize],
    count: usize,
    task: &Arc<TaskContext>,
) -> Result<Vec<BatchStream>> {
    let mut store = BatchStore::new("GROUP BY", task);
    let mut buckets: Vec<Vec<BatchHandle>> = (0..count).map(|_| Vec::new()).collect();
    while let Some(rows) = next_rows(&mut input).await? {
        let (mut hashes, mut members) = (vec![0; rows.num_rows()], vec![Vec::new(); count]);
        create_hashes(rows.project(keys)?.columns(), &RandomState::default(), &mut hashes).map_datafusion_error()?;
        hashes.into_iter().zip(0u32..).for_each(|(hash, row)| members[hash_to_slot(hash, count)].push(row));
        for (bucket, members) in buckets.iter_mut().zip(members).filter(|(_, members)| !members.is_empty()) {
            let members = UInt32Array::from(members);
            bucket.push(store.put(create_batch(
                rows.schema(),
                take_arrays(rows.columns(), &members, None)?,
                members.len(),
            )?)?);
        }
    }
    let store = Arc::new(store);
    let read = |bucket: Vec<BatchHandle>| {
        let store = store.clone();
        cooperative(bucket.into_iter().map(move |stored| store.get(&stored)))
    };
    Ok(buckets.into_iter().map(read).collect())
}

async fn next_rows(input: &mut BatchStream) -> Result<Option<RecordBatch>> {
    let (mut held, mut bytes) = (Vec::new(), 0);
    while bytes < DIVIDED_BYTES
        && let Some(rows) = input.try_next().await?
    {
        bytes += get_batch_size(&rows);
        held.push(compact_batch(&rows)?);
    }
    Ok(held.first().map(|first| concat_batches(first.schema_ref(), &held)).transpose()?)
}
