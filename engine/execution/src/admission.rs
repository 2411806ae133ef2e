//! Admission control: limits how many large statements run at once, so that each has enough memory and CPU.

use std::sync::Arc;

use skep_job::Job;
use skep_types::{Error, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A statement that reads less than this never waits.
const SMALL_INPUT_BYTES: u64 = 16 << 20;
/// The part of the memory limit that each large statement is assumed to need.
const BYTES_PER_STATEMENT: u64 = 512 << 20;
const STATEMENTS_PER_CORE: usize = 4;

pub struct Admission(Arc<Semaphore>);

impl Admission {
    pub fn new(memory_limit: u64, cores: usize) -> Self {
        Self(Arc::new(Semaphore::new(
            ((memory_limit / BYTES_PER_STATEMENT) as usize).clamp(1, cores * STATEMENTS_PER_CORE),
        )))
    }

    /// Waits for a permit, in order of arrival. A query releases its permit at its first row, when its hash tables
    /// are built, so that a client that reads slowly blocks no other statement.
    pub async fn acquire_permit(&self, job: &Job, input_bytes: u64) -> Result<Option<OwnedSemaphorePermit>> {
        if input_bytes < SMALL_INPUT_BYTES {
            return Ok(None);
        }
        if self.0.available_permits() == 0 {
            job.info("Waiting for other large statements to finish");
        }
        self.0.clone().acquire_owned().await.map(Some).map_err(|closed| Error::internal(closed.to_string()))
    }
}
