//! `skep scheduler`: Ballista's scheduler, behind our own service. It keeps nothing on disk.

mod statements;
mod workers;

use std::collections::HashMap;
use std::sync::Arc;

use ballista_core::config::TaskSchedulingPolicy;
use ballista_core::utils::{default_config_producer, default_session_builder};
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::create_scheduler;
use ballista_scheduler::scheduler_server::SchedulerServer;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use futures::{Stream, StreamExt, stream};
use parking_lot::Mutex;
use skep_types::Result;
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;

use crate::internal_error;
use crate::network::Listener;
use crate::protocol::{self, create_handler};
use crate::stage_plan::StageCodec;

/// How long Ballista retains the state of a finished job.
const JOB_RETENTION_SECONDS: u64 = 10;

struct Scheduler {
    ballista: SchedulerServer<LogicalPlanNode, PhysicalPlanNode>,
    /// The running statements, by ID.
    statements: Mutex<HashMap<String, Arc<statements::Statement>>>,
    /// Signals that there may be tasks to assign, or statements to release.
    changes: watch::Sender<()>,
    /// The total of all workers.
    core_count: watch::Sender<u32>,
}

/// Serves servers and workers until the future is dropped.
pub async fn serve(listener: Listener) -> Result<()> {
    let changes = watch::Sender::new(());
    let waker = changes.clone();
    let config = SchedulerConfig {
        // Each worker's connection handler polls in this process, so no task waits for a network round trip.
        scheduling_policy: TaskSchedulingPolicy::PullStaged,
        on_work_available: Some(Arc::new(move |_| waker.send_replace(()))),
        override_physical_codec: Some(Arc::new(StageCodec::default())),
        // Workers delete a statement's shuffle files when it is released.
        finished_job_data_clean_up_interval_seconds: 0,
        finished_job_state_clean_up_interval_seconds: JOB_RETENTION_SECONDS,
        ..SchedulerConfig::default()
    };
    let state =
        BallistaCluster::new_memory("skep", Arc::new(default_session_builder), Arc::new(default_config_producer));
    let ballista = create_scheduler(state, Arc::new(config)).await.map_err(internal_error)?;
    let scheduler =
        Arc::new(Scheduler { ballista, statements: Mutex::default(), changes, core_count: watch::Sender::new(0) });
    let [counter, runner] = [scheduler.clone(), scheduler.clone()];
    let routes = axum::Router::new()
        .route(protocol::COUNT_CORES, create_handler(move |request| counter.clone().count_cores(request)))
        .route(protocol::RUN, create_handler(move |request| runner.clone().run_statement(request)))
        .route(protocol::JOIN, create_handler(move |request| scheduler.clone().register_worker(request)));
    listener.serve(routes.into()).await
}

/// Returns the responses that `work` sends. It is aborted when the caller disconnects.
fn spawn_response_stream<T: Send + 'static, Work: Future<Output = ()> + Send + 'static>(
    work: impl FnOnce(mpsc::UnboundedSender<T>) -> Work,
) -> impl Stream<Item = Result<T, Status>> + Send {
    let (sender, mut receiver) = mpsc::unbounded_channel();
    let task = AbortOnDropHandle::new(tokio::spawn(work(sender)));
    stream::poll_fn(move |waker| {
        let _abort_on_drop = &task;
        receiver.poll_recv(waker)
    })
    .map(Ok)
}
