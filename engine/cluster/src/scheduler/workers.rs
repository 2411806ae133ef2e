//! The scheduler's side of each worker's connection. A worker is registered while its connection is open.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use ballista_core::serde::protobuf::scheduler_grpc_server::SchedulerGrpc;
use ballista_core::serde::protobuf::{
    ExecutorRegistration, ExecutorStoppedParams, PollWorkParams, TaskDefinition, TaskStatus,
};
use ballista_core::serde::scheduler::ExecutorSpecification;
use futures::{Stream, stream};
use tokio::sync::mpsc;
use tonic::{Request, Status, Streaming};

use super::{Scheduler, spawn_response_stream};
use crate::protocol::{CommandKind, CoreCount, Empty, SchedulerCommand, Submission, UpdateKind, WorkerMessage};

/// How long a statement waits for the first worker, for example while the cluster starts.
const FIRST_WORKER_TIMEOUT: Duration = Duration::from_secs(10);
/// Ballista does not signal that a failed worker's tasks are available, and treats each poll as a heartbeat.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

struct WorkerConnection {
    scheduler: Arc<Scheduler>,
    registration: ExecutorRegistration,
    cores: u32,
    /// Tracked from the worker's messages, because Ballista does not count the tasks that it has abandoned.
    free_cores: u32,
    /// The statements whose configuration the worker has received.
    prepared_statements: HashSet<String>,
    commands: mpsc::UnboundedSender<SchedulerCommand>,
}

impl Scheduler {
    pub(super) async fn count_cores(
        self: Arc<Self>,
        _: Request<Streaming<Empty>>,
    ) -> Result<impl Stream<Item = Result<CoreCount, Status>>, Status> {
        let _ =
            tokio::time::timeout(FIRST_WORKER_TIMEOUT, self.core_count.subscribe().wait_for(|cores| *cores > 0)).await;
        Ok(stream::iter([Ok(CoreCount { count: *self.core_count.borrow() })]))
    }

    pub(super) async fn wait_until_no_workers(&self) {
        let _ = self.core_count.subscribe().wait_for(|cores| *cores == 0).await;
    }

    pub(super) async fn register_worker(
        self: Arc<Self>,
        request: Request<Streaming<WorkerMessage>>,
    ) -> Result<impl Stream<Item = Result<SchedulerCommand, Status>>, Status> {
        let (peer, mut messages) = (request.remote_addr(), request.into_inner());
        let registration = messages.message().await?.and_then(|first| first.registration);
        let registration = registration.filter(|it| it.os_info.is_some() && it.specification.is_some());
        let mut registration = registration.ok_or_else(|| Status::invalid_argument("no registration"))?;
        registration.host = registration.host.or(peer.map(|peer| crate::network::format_host(peer.ip())));
        let cores = registration.specification.clone().map_or(0, |it| Into::<ExecutorSpecification>::into(it).vcores);
        Ok(spawn_response_stream(move |commands| async move {
            self.core_count.send_modify(|total| *total += cores);
            let mut connection = WorkerConnection {
                scheduler: self,
                registration,
                cores,
                free_cores: cores,
                prepared_statements: HashSet::new(),
                commands,
            };
            tracing::info!("the worker at {} has joined with {cores} cores", connection.format_address());
            if let Err(status) = connection.serve(messages).await {
                tracing::warn!(
                    "the worker at {}: {}",
                    connection.format_address(),
                    crate::network::format_status(&status)
                );
            }
        }))
    }
}

impl WorkerConnection {
    fn format_address(&self) -> String {
        format!("{}:{}", self.registration.host(), self.registration.port)
    }

    async fn serve(&mut self, mut messages: Streaming<WorkerMessage>) -> Result<(), Status> {
        let (mut changes, mut status) = (self.scheduler.changes.subscribe(), None);
        loop {
            self.release_finished_statements();
            self.poll_tasks(status.take()).await?;
            tokio::select! {
                next = messages.message() => match next? {
                    Some(next) => status = self.handle_worker_message(next),
                    None => return Ok(()),
                },
                _ = changes.changed() => {}
                () = tokio::time::sleep(POLL_INTERVAL) => {}
            }
        }
    }

    /// Forwards a task's metrics to the server, and returns its status if it has finished.
    fn handle_worker_message(&mut self, message: WorkerMessage) -> Option<TaskStatus> {
        self.free_cores = (self.free_cores + message.freed_cores).min(self.cores);
        let statement = self.scheduler.statements.lock().get(&message.statement_id).cloned()?;
        if let Some(metrics) = message.metrics {
            statement.send_update(UpdateKind::Metrics(metrics));
        }
        message.status
    }

    async fn poll_tasks(&mut self, status: Option<TaskStatus>) -> Result<(), Status> {
        let poll = PollWorkParams {
            metadata: Some(self.registration.clone()),
            num_free_vcores: self.free_cores,
            task_status: Vec::from_iter(status),
        };
        let tasks = self.scheduler.ballista.poll_work(Request::new(poll)).await?.into_inner().tasks;
        if !tasks.is_empty() {
            // A poll can start a stage before Ballista signals it, in which case it never signals.
            self.scheduler.changes.send_replace(());
        }
        tasks.into_iter().for_each(|task| self.launch_task(task));
        Ok(())
    }

    fn launch_task(&mut self, task: TaskDefinition) {
        let id = task.session_id.clone();
        let Some(statement) = self.scheduler.statements.lock().get(&id).cloned() else {
            // Ballista ignores the cancellation of a job that it is still planning.
            let (scheduler, job) = (self.scheduler.clone(), task.job_id.into());
            tokio::spawn(async move { scheduler.ballista.cancel_job(job).await });
            return;
        };
        if self.prepared_statements.insert(id.clone()) {
            let Submission { config, compression, .. } = &statement.submission;
            let without_stages =
                Submission { config: config.clone(), compression: compression.clone(), stages: Vec::new() };
            self.send_command(id.clone(), CommandKind::Prepare(without_stages));
        }
        self.free_cores = self.free_cores.saturating_sub(task.vcores_consumed);
        self.send_command(id, CommandKind::Launch(TaskDefinition { props: Vec::new(), ..task }));
    }

    fn release_finished_statements(&mut self) {
        let running = self.scheduler.statements.lock();
        for id in self.prepared_statements.extract_if(|id| !running.contains_key(id)).collect::<Vec<_>>() {
            self.send_command(id, CommandKind::Release(Empty {}));
        }
    }

    fn send_command(&self, statement_id: String, kind: CommandKind) {
        // If the worker has disconnected, this task is about to be aborted.
        let _ = self.commands.send(SchedulerCommand { statement_id, kind: Some(kind) });
    }
}

impl Drop for WorkerConnection {
    fn drop(&mut self) {
        tracing::info!("the worker at {} has left", self.format_address());
        self.scheduler.core_count.send_modify(|total| *total -= self.cores);
        let stopped =
            ExecutorStoppedParams { executor_id: self.registration.id.clone(), reason: "disconnected".into() };
        let scheduler = self.scheduler.clone();
        tokio::spawn(async move { scheduler.ballista.executor_stopped(Request::new(stopped)).await });
    }
}
