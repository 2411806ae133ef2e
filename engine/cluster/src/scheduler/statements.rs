//! Runs a server's statement as one or more of Ballista's jobs.

use std::collections::BTreeMap;
use std::sync::Arc;

use ballista_core::JobId;
use ballista_core::extension::SessionConfigExt;
use ballista_core::serde::protobuf::PartitionLocation;
use ballista_core::serde::protobuf::job_status::Status as JobStatus;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::Stream;
use skep_engine::cluster::retryable_error;
use skep_types::Result;
use tokio::sync::mpsc;
use tonic::{Request, Status, Streaming};

use super::{Scheduler, spawn_response_stream};
use crate::protocol::{
    ExchangeKind, JobUpdate, StageOutput, StageOutputs, Submission, UpdateKind, decode_error, encode_error,
};
use crate::{internal_error, stage_plan};

pub struct Statement {
    pub submission: Submission,
    server: mpsc::UnboundedSender<JobUpdate>,
}

impl Statement {
    pub fn send_update(&self, update: UpdateKind) {
        // If the server has disconnected, the statement is about to be cancelled.
        let _ = self.server.send(JobUpdate { kind: Some(update) });
    }
}

/// Dropping this cancels the statement on every worker.
struct StatementGuard {
    scheduler: Arc<Scheduler>,
    id: String,
    job: Option<JobId>,
}

impl Scheduler {
    pub(super) async fn run_statement(
        self: Arc<Self>,
        request: Request<Streaming<Submission>>,
    ) -> Result<impl Stream<Item = Result<JobUpdate, Status>>, Status> {
        let submission = request
            .into_inner()
            .message()
            .await?
            .ok_or_else(|| Status::invalid_argument("the call has no submission"))?;
        Ok(spawn_response_stream(move |server| async move {
            let (id, statement) =
                (uuid::Uuid::new_v4().simple().to_string(), Arc::new(Statement { submission, server }));
            self.statements.lock().insert(id.clone(), statement.clone());
            let mut guard = StatementGuard { scheduler: self, id, job: None };
            match guard.run_jobs(&statement.submission).await {
                Ok(outputs) => statement.send_update(UpdateKind::Finished(StageOutputs { outputs })),
                Err(error) => return statement.send_update(UpdateKind::Failed(encode_error(&error))),
            }
            // The server is now reading the rows.
            statement.server.closed().await;
        }))
    }
}

impl StatementGuard {
    /// Runs a job for each materialized stage and each result stage, and returns the outputs of the result stages.
    async fn run_jobs(&mut self, submission: &Submission) -> Result<Vec<StageOutput>> {
        // The adaptive planner would change partitioning that the serialized stages depend on.
        let config = SessionConfig::new_with_ballista().with_ballista_adaptive_query_planner(false);
        let state = SessionStateBuilder::new().with_config(config);
        // Every task carries its session ID, which therefore identifies its statement.
        let session = Arc::new(SessionContext::new_with_state(state.with_session_id(self.id.clone()).build()));
        let (mut materialized, mut results) = (BTreeMap::new(), Vec::new());
        for (number, stage) in (0..).zip(&submission.stages) {
            if matches!(stage.exchange_kind(), ExchangeKind::Materialized | ExchangeKind::Result) {
                let plan = stage_plan::build_plan(&submission.stages, number, &materialized).map_err(internal_error)?;
                let locations = self.run_job(&session, plan).await?;
                let output = StageOutput {
                    stage: number,
                    schema: stage.schema.clone(),
                    partition_count: stage.partition_splits.len() as u32,
                    locations,
                };
                if stage.exchange_kind() == ExchangeKind::Materialized {
                    materialized.insert(number, output);
                } else {
                    results.push(output);
                }
            }
        }
        Ok(results)
    }

    async fn run_job(
        &mut self,
        session: &Arc<SessionContext>,
        plan: stage_plan::Exec,
    ) -> Result<Vec<PartitionLocation>> {
        let (subscriber, mut statuses) = mpsc::channel(16);
        let submitted = self.scheduler.ballista.submit_physical_plan(&self.id, session.clone(), plan, Some(subscriber));
        self.job = Some(submitted.await.map_err(internal_error)?);
        let result = loop {
            let status = tokio::select! {
                status = statuses.recv() => status.ok_or_else(|| internal_error("a job finished without a status"))?,
                () = self.scheduler.wait_until_no_workers() => return Err(retryable_error("no worker is left")),
            };
            match status.status {
                Some(JobStatus::Successful(job)) => break Ok(retain_latest_attempts(job.partition_location)),
                Some(JobStatus::Failed(job)) => break Err(decode_error(&job.error)),
                _ => {}
            }
        };
        self.job = None;
        result
    }
}

/// Ballista reruns a failed worker's tasks of the final stage, but lists the output of both attempts.
fn retain_latest_attempts(locations: Vec<PartitionLocation>) -> Vec<PartitionLocation> {
    let keyed =
        locations.into_iter().map(|location| (location.partition_id.as_ref().map(|id| id.partition_id), location));
    keyed.collect::<BTreeMap<_, _>>().into_values().collect()
}

impl Drop for StatementGuard {
    fn drop(&mut self) {
        self.scheduler.statements.lock().remove(&self.id);
        self.scheduler.changes.send_replace(());
        if let Some(job) = self.job.take() {
            let scheduler = self.scheduler.clone();
            tokio::spawn(async move { scheduler.ballista.cancel_job(job).await });
        }
    }
}
