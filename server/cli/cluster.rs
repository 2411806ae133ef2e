//! `skep scheduler` and `skep worker`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use clap::Args;
use skep_client::shell::key_and_value;
use skep_cluster::Network;
use skep_cluster::worker::Worker;
use skep_engine::{Config, Engine};
use skep_types::{Error, Result};

use crate::configuration::Configuration;
use crate::service::Service;

#[derive(Args)]
pub struct Secret {
    /// A file of 32 or more random bytes, the same on the scheduler, the workers and the server. It turns on TLS between them
    #[arg(long, value_name = "FILE")]
    pub cluster_secret: Option<PathBuf>,
}

#[derive(Args)]
pub struct SchedulerArguments {
    /// The address to listen on. Beyond loopback, --cluster-secret is required
    #[arg(long, visible_alias = "host", value_name = "ADDRESS", default_value_t = Ipv4Addr::LOCALHOST.into())]
    bind: IpAddr,
    /// The port for servers and workers; 0 selects a free port
    #[arg(long, default_value_t = 10010)]
    port: u16,
    #[command(flatten)]
    secret: Secret,
}

#[derive(Args)]
pub struct WorkerArguments {
    /// The scheduler to work for
    #[arg(long, value_name = "HOST:PORT")]
    scheduler: String,
    /// The address to listen on. Beyond loopback, --cluster-secret is required
    #[arg(long, visible_alias = "host", value_name = "ADDRESS", default_value_t = Ipv4Addr::LOCALHOST.into())]
    bind: IpAddr,
    /// The port on which other workers and the server fetch rows; 0 selects a free port
    #[arg(long, default_value_t = 0)]
    port: u16,
    /// The name by which they reach this machine [default: the address that the scheduler sees]
    #[arg(long, value_name = "HOST")]
    advertise: Option<String>,
    /// A local directory that statements may read and write, such as a shared data directory (repeatable)
    #[arg(long, value_name = "DIR")]
    allow_local: Vec<PathBuf>,
    /// Where exchanged and spilled rows are kept [default: skep-worker in the user's cache directory]
    #[arg(long, value_name = "DIR")]
    work_dir: Option<PathBuf>,
    /// The memory that all tasks share, such as 8GB [default: 75% of the machine's or cgroup's]
    #[arg(long, value_name = "SIZE", value_parser = crate::data_directory::parse_memory_limit)]
    memory_limit: Option<u64>,
    #[command(flatten)]
    secret: Secret,
    /// A key of an object store or of HDFS (repeatable). All other settings come with each statement
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    hiveconf: Vec<(String, String)>,
    #[command(flatten)]
    configuration: Configuration,
}

impl Secret {
    pub fn network(&self) -> Result<Network> {
        Network::new(self.cluster_secret.as_deref())
    }
}

pub async fn run_scheduler(arguments: SchedulerArguments) -> Result<()> {
    let mut service = Service::start()?;
    let listener = arguments.secret.network()?.listen(SocketAddr::new(arguments.bind, arguments.port))?;
    println!("Skep {} is scheduling on {}", env!("CARGO_PKG_VERSION"), listener.address);
    tokio::select! {
        failed = skep_cluster::scheduler::serve(listener) => failed,
        () = service.wait_for_shutdown_signal() => Ok(()),
    }
}

pub async fn run_worker(arguments: WorkerArguments) -> Result<()> {
    let (mut service, network) = (Service::start()?, arguments.secret.network()?);
    let listener = network.listen(SocketAddr::new(arguments.bind, arguments.port))?;
    let mut config = Config {
        // A worker's data directory has no tables. As on a server, files of terminated processes are deleted from it.
        data_dir: arguments.work_dir.map_or_else(get_default_work_directory, Ok)?,
        allow_local: arguments.allow_local,
        memory_limit: arguments.memory_limit,
        ..arguments.configuration.load(&arguments.hiveconf)?
    };
    config.protected.extend(arguments.secret.cluster_secret);
    let engine = Engine::open(config).await?;
    println!("Skep {} is working on {}", env!("CARGO_PKG_VERSION"), listener.address);
    let worker = Worker {
        engine: engine.clone(),
        network,
        scheduler: arguments.scheduler,
        advertised_host: arguments.advertise,
    };
    tokio::select! {
        failed = worker.serve(listener) => failed?,
        () = service.wait_for_shutdown_signal() => {}
    }
    engine.warehouse().close().await
}

fn get_default_work_directory() -> Result<PathBuf> {
    let directory = dirs::cache_dir().map(|directory| directory.join("skep-worker"));
    directory.ok_or_else(|| Error::execution("No home directory was found: specify --work-dir"))
}
