//! The server's Prometheus metrics.

use std::fmt;
use std::time::Duration;

use prometheus_client::encoding::text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::{Service, State};

const TERMINAL_STATES: [&str; 4] = ["finished", "failed", "cancelled", "timed_out"];
const BUCKET_SECONDS: [f64; 7] = [0.001, 0.01, 0.1, 1.0, 10.0, 60.0, 600.0];

#[derive(Debug)]
pub struct Metrics {
    pub failed_logins: Counter,
    statements: Family<[(&'static str, &'static str); 1], Counter>,
    statement_seconds: Histogram,
}

impl Default for Metrics {
    fn default() -> Self {
        let statements = Family::default();
        // Each series must exist from the start, or `rate()` would miss its first increment.
        for state in TERMINAL_STATES {
            let _: Counter = statements.get_or_create_owned(&[("state", state)]);
        }
        Self { failed_logins: Counter::default(), statements, statement_seconds: Histogram::new(BUCKET_SECONDS) }
    }
}

impl Metrics {
    pub(super) fn record_statement(&self, state: &State, elapsed: Duration) {
        self.statements.get_or_create(&[("state", state.name())]).inc();
        self.statement_seconds.observe(elapsed.as_secs_f64());
    }
}

impl Service {
    /// Encodes the current metrics in the OpenMetrics text format.
    pub fn encode_metrics(&self) -> Result<String, fmt::Error> {
        let (operations, resources) = (self.list_open_operations(), self.engine.resources());
        let connection_count = self.policy.max_connections - self.connections.available_permits();
        let session_count = self.sessions.lock().len();
        let active_count = operations.iter().filter(|operation| operation.is_active()).count();
        let mut registry = Registry::with_prefix("skep");
        for (name, help, value) in [
            ("connections", "Open connections, on both ports", connection_count as u64),
            ("sessions", "Open sessions", session_count as u64),
            ("open_operations", "Operations that have not been closed", operations.len() as u64),
            ("active_operations", "Operations that are running or streaming rows", active_count as u64),
            ("memory_reserved_bytes", "Memory reserved by running statements", resources.reserved_memory()),
            ("memory_limit_bytes", "The memory limit", resources.memory_limit),
        ] {
            registry.register(name, help, ConstGauge::new(value));
        }
        let Metrics { failed_logins, statements, statement_seconds } = &self.metrics;
        registry.register("failed_logins", "Failed authentication attempts", failed_logins.clone());
        registry.register("statements", "Statements, by terminal state", statements.clone());
        let help = "Time until a statement ended or produced its first rows";
        registry.register("statement_seconds", help, statement_seconds.clone());
        let mut output = String::new();
        text::encode(&mut output, &registry)?;
        Ok(output)
    }
}
