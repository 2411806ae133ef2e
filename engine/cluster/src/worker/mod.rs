//! `skep worker`: runs the scheduler's commands, and serves the shuffle files of its tasks.

mod task;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arrow_flight::flight_service_server::FlightServiceServer;
use ballista_core::BALLISTA_PROTOCOL_VERSION;
use ballista_core::serde::protobuf::executor_resource::Resource;
use ballista_core::serde::protobuf::{ExecutorRegistration, ExecutorResource, ExecutorSpecification};
use ballista_executor::flight_service::BallistaFlightService;
use futures::stream;
use skep_engine::Engine;
use skep_types::Result;
use skep_warehouse::with_path_context;
use tokio::sync::mpsc;
use tonic::Status;
use tonic::service::Routes;
use tonic::transport::Channel;

use self::task::StatementHandle;
use crate::Network;
use crate::network::{Listener, format_host, format_status};
use crate::protocol::{self, CommandKind, MAX_MESSAGE_BYTES, SchedulerCommand, WorkerMessage};

const RECONNECT_DELAY: Duration = Duration::from_millis(250);

pub struct Worker {
    pub engine: Arc<Engine>,
    pub network: Network,
    /// `HOST:PORT`.
    pub scheduler: String,
    /// The name by which other machines reach this one, if not the address that it listens on or connects from.
    pub advertised_host: Option<String>,
}

/// State of one registration with the scheduler. Reconnecting creates a new executor ID, with no shuffle files.
struct Registration {
    engine: Arc<Engine>,
    network: Network,
    executor_id: String,
    shuffle_directory: String,
    sender: mpsc::UnboundedSender<WorkerMessage>,
}

impl Worker {
    /// Runs until the future is dropped, and reconnects whenever the scheduler is unreachable.
    pub async fn serve(self, listener: Listener) -> Result<()> {
        let shuffle_directory = self.engine.warehouse().scratch_directory().join("shuffle");
        std::fs::create_dir_all(&shuffle_directory).map_err(with_path_context(&shuffle_directory))?;
        let shuffle_directory = shuffle_directory.to_string_lossy().into_owned();
        let flight = FlightServiceServer::new(BallistaFlightService::new(shuffle_directory.clone()));
        let (channel, address) = (self.network.create_channel(&self.scheduler)?, listener.address);
        let bound_host = (!address.ip().is_unspecified()).then(|| format_host(address.ip()));
        let cores = Resource::Vcores(self.engine.resources().thread_pool.metrics().num_workers() as u32);
        let registration = ExecutorRegistration {
            host: self.advertised_host.clone().or(bound_host),
            port: address.port().into(),
            grpc_port: address.port().into(),
            specification: Some(ExecutorSpecification { resources: vec![ExecutorResource { resource: Some(cores) }] }),
            os_info: Some(Default::default()),
            ballista_protocol_version: BALLISTA_PROTOCOL_VERSION,
            ..Default::default()
        };
        let reconnect_loop = async {
            let mut last_error_message = String::new();
            loop {
                let id = uuid::Uuid::new_v4().simple().to_string();
                let result = self
                    .run_registration(&channel, ExecutorRegistration { id, ..registration.clone() }, &shuffle_directory)
                    .await;
                let error_message =
                    result.err().map_or("it has closed the connection".into(), |status| format_status(&status));
                if error_message != last_error_message {
                    tracing::warn!("waiting for the scheduler at {}: {error_message}", self.scheduler);
                }
                last_error_message = error_message;
                tokio::time::sleep(RECONNECT_DELAY).await;
            }
        };
        tokio::select! {
            result = listener.serve(Routes::new(flight.max_encoding_message_size(MAX_MESSAGE_BYTES))) => result,
            never = reconnect_loop => never,
        }
    }

    async fn run_registration(
        &self,
        scheduler: &Channel,
        registration: ExecutorRegistration,
        shuffle_directory: &str,
    ) -> Result<(), Status> {
        let (sender, mut outbox) = mpsc::unbounded_channel();
        let (engine, network, executor_id) = (self.engine.clone(), self.network.clone(), registration.id.clone());
        let state = Arc::new(Registration {
            engine,
            network,
            executor_id,
            shuffle_directory: shuffle_directory.into(),
            sender,
        });
        state.send_message(WorkerMessage { registration: Some(registration), ..WorkerMessage::default() });
        let outbox = stream::poll_fn(move |waker| outbox.poll_recv(waker));
        let mut commands = protocol::start_call::<_, SchedulerCommand>(scheduler, protocol::JOIN, outbox).await?;
        tracing::info!("joined the scheduler at {}", self.scheduler);

        let mut statements = HashMap::new();
        while let Some(SchedulerCommand { statement_id: id, kind }) = commands.message().await? {
            match kind.ok_or_else(|| Status::invalid_argument("the command is empty"))? {
                CommandKind::Prepare(submission) => {
                    statements.insert(id, StatementHandle::new(&state, submission));
                }
                CommandKind::Launch(task) => {
                    statements
                        .get(&id)
                        .ok_or_else(|| Status::invalid_argument("the task has an unknown statement ID"))?
                        .launch_task(task);
                }
                CommandKind::Release(_) => drop(statements.remove(&id)),
            }
        }
        Ok(())
    }
}

impl Registration {
    fn send_message(&self, message: WorkerMessage) {
        // If the scheduler has disconnected, every statement is about to be dropped.
        let _ = self.sender.send(message);
    }
}
