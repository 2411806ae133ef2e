//! Waiting for the network from blocking code.
//!
//! Connections live on threads of their own, so they make progress however busy the callers' cores are.
//!
//! A statement's [`Cancellation`] ends its waits for reads. A request that changes a store is always awaited, or it
//! could complete after the cleanup.

use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use skep_types::{Error, Result};
use tokio::runtime::Runtime;
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;

/// The maximum number of concurrent requests of one operation.
pub const PARALLEL_REQUESTS: usize = 32;

pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let runtime = tokio::runtime::Builder::new_multi_thread().thread_name("storage").enable_all().build();
    runtime.expect("the threads for storage should start")
});

tokio::task_local! {
    static CANCELLATION: Cancellation;
}

/// Cancels the reads of the work in its scope. It is task-local, since file formats do not pass it on.
#[derive(Clone, Default)]
pub struct Cancellation(Option<CancellationToken>);

impl Cancellation {
    pub fn from_token(token: CancellationToken) -> Self {
        Self(Some(token))
    }

    /// Returns the caller's cancellation, to pass to another task or thread.
    pub fn current() -> Self {
        CANCELLATION.try_with(Self::clone).unwrap_or_default()
    }

    pub fn scope<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        CANCELLATION.scope(self, work)
    }

    pub fn scope_blocking<T>(self, work: impl FnOnce() -> T) -> T {
        CANCELLATION.sync_scope(self, work)
    }
}

/// Runs `work` to its end. If this thread belongs to a pool, another takes over its tasks meanwhile.
pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    block_in_place(|| RUNTIME.block_on(work))
}

/// As [`block_on`], for work that changes nothing and so can be dropped midway.
pub fn block_on_cancellable<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let Cancellation(Some(token)) = Cancellation::current() else { return block_on(work) };
    block_on(token.run_until_cancelled(work)).unwrap_or_else(|| Err(Error::cancelled()))
}

/// Waits for blocking work that other statements may want too. A cancel ends the wait, and leaves the work running.
pub fn block_on_shared<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    if Cancellation::current().0.is_none() {
        return block_in_place(work);
    }
    block_on_cancellable(async { RUNTIME.spawn_blocking(work).await.unwrap_or_else(|_| Err(from_join_error())) })
}

/// Starts blocking work that nothing waits for.
pub fn spawn_background(work: impl FnOnce() + Send + 'static) {
    RUNTIME.spawn_blocking(work);
}

/// Does blocking work for many items at once. After a failure no more is begun, but work in progress is awaited, so
/// that nothing happens in the store once this has returned.
pub fn parallel_map_remote<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
    if items.len() < 2 {
        return items.iter().map(work).collect();
    }
    let (next, cancellation) = (AtomicUsize::new(0), Cancellation::current());
    let take_turns = || {
        let mut done = Vec::new();
        loop {
            let index = next.fetch_add(1, Relaxed);
            let Some(item) = items.get(index) else { return Ok(done) };
            done.push((index, work(item).inspect_err(|_| next.store(items.len(), Relaxed))?));
        }
    };
    let shares: Vec<Result<Vec<_>>> = block_in_place(|| {
        std::thread::scope(|scope| {
            let start = |_| scope.spawn(|| cancellation.clone().scope_blocking(take_turns));
            let threads: Vec<_> = (0..items.len().min(PARALLEL_REQUESTS)).map(start).collect();
            threads.into_iter().map(|thread| thread.join().unwrap_or_else(|_| Err(from_join_error()))).collect()
        })
    });
    let mut done: Vec<_> = shares.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
    done.sort_unstable_by_key(|(index, _)| *index);
    Ok(done.into_iter().map(|(_, result)| result).collect())
}

fn from_join_error() -> Error {
    Error::internal("a request to a store panicked")
}
