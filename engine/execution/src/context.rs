//! Everything that one statement's operators run with.

use std::sync::Arc;

use skep_catalog::PartitionCodec;
use skep_formats::ColumnCache;
use skep_job::Job;
use skep_settings::{Settings, keys};
use skep_types::TimeZone;

use crate::resources::Resources;

#[derive(Clone)]
pub struct ExecutionContext {
    pub resources: Arc<Resources>,
    pub job: Arc<Job>,
    pub settings: Settings,
    pub zone: TimeZone,
}

impl ExecutionContext {
    /// How many threads the statement may use.
    pub fn thread_count(&self) -> usize {
        let pool_size = self.resources.thread_pool.metrics().num_workers();
        let limit = usize::try_from(self.settings.get_integer(&keys::THREADS)).ok().filter(|limit| *limit > 0);
        limit.map_or(pool_size, |limit| limit.min(pool_size))
    }

    pub fn column_cache(&self) -> Option<Arc<ColumnCache>> {
        self.settings.get_flag(&keys::COLUMN_CACHE).then(|| self.resources.column_cache.clone())
    }

    pub fn partition_codec(&self) -> PartitionCodec<'_> {
        PartitionCodec { settings: &self.settings, zone: self.zone }
    }
}
