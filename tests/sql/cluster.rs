//! A scheduler and two workers of the `skep` binary, on loopback.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use skep_cluster::{Client, Network};
use skep_engine::Config;
use tokio::runtime::Handle;

use crate::Result;
use crate::database::Database;

const WORKER_COUNT: usize = 2;
const STARTUP_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct LocalCluster {
    scheduler_address: String,
    processes: Vec<ClusterProcess>,
}

impl LocalCluster {
    /// Starts the processes and waits until they accept queries. The workers can access `root_directory`.
    pub fn start(root_directory: &Path, runtime: &Handle) -> Result<Self> {
        let root = root_directory.to_string_lossy();
        let mut scheduler = ClusterProcess::spawn(root_directory.join("scheduler.log"), &["scheduler", "--port", "0"])?;
        let scheduler_address = format!("127.0.0.1:{}", scheduler.read_port()?);
        let mut processes = vec![scheduler];
        for worker_index in 0..WORKER_COUNT {
            let work_directory = format!("{root}/worker-{worker_index}");
            let arguments =
                ["worker", "--scheduler", &scheduler_address, "--work-dir", &work_directory, "--allow-local", &root];
            let mut worker = ClusterProcess::spawn(format!("{work_directory}.log").into(), &arguments)?;
            worker.read_port()?;
            processes.push(worker);
        }
        let cluster = Self { scheduler_address, processes };
        cluster.wait_until_ready(root_directory, runtime)?;
        Ok(cluster)
    }

    /// Makes the engine submit every statement that reads a file to this cluster.
    pub fn configure_engine(&self, config: &mut Config, runtime: &Handle) -> Result<()> {
        let _runtime_context = runtime.enter();
        config.cluster = Some(Arc::new(Client::new(&self.scheduler_address, &Network::new(None)?)?));
        Ok(config.settings.assign("hive.exec.mode.local.auto", "false")?)
    }

    /// Also checks that queries are planned for the cluster, since the scripts would pass in a single process too.
    fn wait_until_ready(&self, root_directory: &Path, runtime: &Handle) -> Result<()> {
        let mut config = Config { data_dir: root_directory.join("probe"), ..Config::default() };
        self.configure_engine(&mut config, runtime)?;
        let database = Database::open(config, runtime)?;
        database.execute_sql("create table probe as select 1 n")?;
        let deadline = Instant::now() + STARTUP_TIMEOUT;
        loop {
            match database.execute_sql("explain select sum(n) from probe") {
                Ok(plan) if plan.iter().any(|line| line.contains("cluster")) => return Ok(()),
                result if Instant::now() > deadline => {
                    return Err(format!("no cluster plan after {STARTUP_TIMEOUT:?}: {result:?}").into());
                }
                _ => std::thread::sleep(POLL_INTERVAL),
            }
        }
    }

    /// Fails if a process has exited or panicked, which task retries would otherwise hide.
    pub fn stop(mut self) -> Result<()> {
        for process in &mut self.processes {
            let log = std::fs::read_to_string(&process.log_path)?;
            if process.child.try_wait()?.is_some() || log.contains("panicked") {
                return Err(format!("a cluster process exited or panicked: {log}").into());
            }
        }
        Ok(())
    }
}

/// A child process that is killed on drop.
struct ClusterProcess {
    child: Child,
    log_path: PathBuf,
}

impl ClusterProcess {
    fn spawn(log_path: PathBuf, arguments: &[&str]) -> Result<Self> {
        let binary = std::env::var_os("SKEP_BINARY").unwrap_or_else(|| env!("CARGO_BIN_EXE_skep").into());
        let child =
            Command::new(binary).args(arguments).stdout(Stdio::piped()).stderr(File::create(&log_path)?).spawn()?;
        Ok(Self { child, log_path })
    }

    /// Reads the port from the first line of standard output, which ends with the listening address.
    fn read_port(&mut self) -> Result<u16> {
        let mut line = String::new();
        BufReader::new(self.child.stdout.as_mut().ok_or("standard output is not piped")?).read_line(&mut line)?;
        match line.trim_end().rsplit_once(':').and_then(|(_, port)| port.parse().ok()) {
            Some(port) => Ok(port),
            None => Err(format!("no port in {line:?}: {}", std::fs::read_to_string(&self.log_path)?).into()),
        }
    }
}

impl Drop for ClusterProcess {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
