//! Process setup and shutdown signals, shared by the server, the scheduler and workers.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use skep_types::Result;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct Service {
    terminate: Signal,
    interrupt: Signal,
}

impl Service {
    pub fn start() -> Result<Self> {
        raise_open_file_limit();
        Ok(Self { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? })
    }

    /// Waits for the next SIGTERM or Ctrl-C.
    pub async fn wait_for_shutdown_signal(&mut self) {
        tokio::select! { _ = self.terminate.recv() => (), _ = self.interrupt.recv() => () }
    }
}

/// Raises the soft limit, whose usual value of 1,024 is below the default of `--max-connections`.
fn raise_open_file_limit() {
    // `None` means unlimited.
    let Rlimit { current: Some(current), maximum } = getrlimit(Resource::Nofile) else { return };
    let raised = current.max(maximum.unwrap_or(u64::MAX).min(65_536));
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: Some(raised), maximum }) {
        tracing::warn!("cannot raise the limit on open files from {current} to {raised}: {error}");
    }
}
