//! Merges partitions into one stream. Each runs on its own task.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};
use skep_types::Result;
use tokio::sync::mpsc;

use super::{Exec, Operator, PartitionContext, execute, get_partition_count, node, spawn};
use crate::operators::BatchStream;

/// The channel capacity of each partition, in batches.
const BATCHES_AHEAD: usize = 4;
/// The channel capacity when partitions are emitted in order, and later ones can only buffer.
const BATCHES_AHEAD_IN_ORDER: usize = 64;

pub struct Gather {
    /// If present, partitions are emitted in order, and this many run concurrently.
    pub in_order: Option<usize>,
}

/// Merges the partitions of `input` into one, in any order.
pub fn gather(input: Exec) -> Exec {
    create_gather(input, None)
}

/// Concatenates the partitions of `input` in order, running up to `threads` of them concurrently.
pub fn gather_in_order(input: Exec, threads: usize) -> Exec {
    create_gather(input, Some(threads))
}

fn create_gather(input: Exec, in_order: Option<usize>) -> Exec {
    if get_partition_count(&input) == 1 {
        input
    } else {
        node(Gather { in_order }, vec![input.clone()], input.schema(), 1)
    }
}

impl Operator for Gather {
    fn describe(&self) -> String {
        if self.in_order.is_some() { "Gather: in the order of the files" } else { "Gather" }.into()
    }

    fn run(self: Arc<Self>, context: PartitionContext) -> Result<BatchStream> {
        let (count, input, task) = (get_partition_count(&context.inputs[0]), context.inputs[0].clone(), context.task);
        let capacity = if self.in_order.is_some() { BATCHES_AHEAD_IN_ORDER } else { BATCHES_AHEAD };
        let mut pending =
            (0..count).map(move |partition| Ok(spawn_buffered(execute(&input, partition, &task)?, capacity)));
        let Some(threads) = self.in_order else {
            let start = async move { pending.collect::<Result<Vec<_>>>().map(stream::select_all) };
            return Ok(stream::once(start).try_flatten().boxed());
        };
        let mut running = VecDeque::new();
        let next = std::iter::from_fn(move || {
            running.extend(pending.by_ref().take(threads - running.len()));
            running.pop_front()
        });
        Ok(stream::iter(next).try_flatten().boxed())
    }
}

/// Polls `batches` on a separate task, buffering up to `capacity`. Dropping the result aborts the task.
pub fn spawn_buffered(mut batches: BatchStream, capacity: usize) -> BatchStream {
    let (sender, receiver) = mpsc::channel(capacity);
    let task = spawn(async move {
        while let Some(batch) = batches.try_next().await? {
            if sender.send(batch).await.is_err() {
                break;
            }
        }
        Ok(())
    });
    receive_batches(receiver, task)
}

/// Streams the batches that `task` sends. The stream ends only after the task does, so an error is never missed.
pub fn receive_batches(
    mut receiver: mpsc::Receiver<RecordBatch>,
    task: impl Future<Output = Result<()>> + Send + 'static,
) -> BatchStream {
    let failure = stream::once(task).filter_map(|ended| std::future::ready(ended.err().map(Err)));
    stream::poll_fn(move |waker| receiver.poll_recv(waker)).map(Ok).chain(failure).boxed()
}
