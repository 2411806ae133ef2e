//! What all running statements share: the thread pool, the memory pool, the column cache and the admission queue.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use datafusion_execution::TaskContext;
use datafusion_execution::config::SessionConfig;
use datafusion_execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion_execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use skep_formats::ColumnCache;
use skep_functions::errors::DataFusionResultExt;
use skep_types::{Error, Result};
use tokio::runtime::{Handle, Runtime};

use crate::admission::Admission;
use crate::memory::SkepMemoryPool;

/// The parser, binder and optimiser recurse as deep as a statement nests. Only the pages that are touched cost memory.
const STACK_BYTES: usize = 256 << 20;
/// The fraction of the machine's memory that is the default limit.
const DEFAULT_MEMORY_FRACTION: f64 = 0.75;
/// The fractions of the limit that operators may reserve, and that decoded columns may take. The rest is for batches in flight.
const OPERATOR_MEMORY_FRACTION: f64 = 0.55;
const CACHE_MEMORY_FRACTION: f64 = 0.25;
/// How many spill files are merged at a time. Without a limit, one merge takes all the memory that is free.
const MERGED_SPILL_FILES: usize = 8;

pub struct Resources {
    pub thread_pool: Handle,
    pub memory_limit: u64,
    pub column_cache: Arc<ColumnCache>,
    pub admission: Admission,
    /// For spill files and other temporary files.
    pub scratch_directory: PathBuf,
    runtime_env: Arc<RuntimeEnv>,
}

impl Resources {
    /// Without `memory_limit`, the limit is a fraction of the machine's or the cgroup's memory.
    pub fn new(memory_limit: Option<u64>, scratch_directory: PathBuf) -> Result<Self> {
        let memory_limit =
            memory_limit.unwrap_or_else(|| (get_available_memory() as f64 * DEFAULT_MEMORY_FRACTION) as u64);
        let disk_manager = DiskManagerBuilder::default()
            .with_mode(DiskManagerMode::Directories(vec![scratch_directory.clone()]))
            .with_max_temp_directory_size(u64::MAX)
            .with_max_spill_merge_fan_in(MERGED_SPILL_FILES);
        let runtime_env = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(SkepMemoryPool::new((memory_limit as f64 * OPERATOR_MEMORY_FRACTION) as usize)))
            .with_disk_manager_builder(disk_manager)
            .build_arc()
            .map_datafusion_error()?;
        let column_cache = Arc::new(ColumnCache::new((memory_limit as f64 * CACHE_MEMORY_FRACTION) as usize));
        let thread_pool = get_thread_pool()?;
        let admission = Admission::new(memory_limit, thread_pool.metrics().num_workers());
        Ok(Self { thread_pool, memory_limit, column_cache, admission, scratch_directory, runtime_env })
    }

    pub fn create_task_context(&self, config: SessionConfig) -> Arc<TaskContext> {
        // Expressions carry their functions with them, so the task needs none by name.
        let (scalar, higher_order, aggregate, window) =
            (HashMap::new(), HashMap::new(), HashMap::new(), HashMap::new());
        let runtime_env = self.runtime_env.clone();
        Arc::new(TaskContext::new(None, String::new(), config, scalar, higher_order, aggregate, window, runtime_env))
    }

    /// The bytes that running statements have reserved.
    pub fn reserved_memory(&self) -> u64 {
        self.runtime_env.memory_pool.reserved() as u64
    }
}

/// Statements run on a separate thread pool, so that the network threads stay responsive.
fn get_thread_pool() -> Result<Handle> {
    static POOL: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
        tokio::runtime::Builder::new_multi_thread()
            .thread_name("query")
            .thread_stack_size(STACK_BYTES)
            .enable_all()
            .build()
    });
    POOL.as_ref()
        .map(|pool| pool.handle().clone())
        .map_err(|error| Error::execution(format!("Cannot start threads: {error}")))
}

/// The machine's memory, or the cgroup's limit if that is lower.
fn get_available_memory() -> u64 {
    let system = rustix::system::sysinfo();
    let machine = system.totalram * u64::from(system.mem_unit);
    let cgroups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let process_cgroup = cgroups.lines().find_map(|line| line.strip_prefix("0::")).unwrap_or_default();
    let groups = std::path::Path::new(process_cgroup)
        .ancestors()
        .map(|group| format!("/sys/fs/cgroup{}/memory.max", group.display()));
    let limits = groups.chain(["/sys/fs/cgroup/memory/memory.limit_in_bytes".into()]);
    limits.filter_map(|file| std::fs::read_to_string(file).ok()?.trim().parse().ok()).fold(machine, u64::min)
}
