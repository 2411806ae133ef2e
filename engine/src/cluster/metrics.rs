//! The metrics that tasks report to the server, and their totals.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use datafusion_common::{human_readable_duration, human_readable_size};
use datafusion_physical_plan::display::DisplayableExecutionPlan;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use skep_execution::operators::{Exec, get_partition_count, scan};
use skep_execution::physical::stages::Stage;
use skep_formats::MalformedReport;
use skep_job::{Job, PlanMetrics};

/// The metrics of the tasks that share one copy of a stage's operators.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct TaskMetrics {
    stage: usize,
    first_partition: usize,
    scans: ScanMetrics,
    /// For each operator of the stage, parents first.
    operators: Vec<OperatorMetrics>,
}

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct ScanMetrics {
    pub bytes: u64,
    pub rows: u64,
    pub malformed: MalformedReport,
}

#[derive(Debug, Default, Clone, Copy, Serialize, Deserialize)]
pub struct OperatorMetrics {
    rows: usize,
    nanos: usize,
    spilled_bytes: usize,
}

impl TaskMetrics {
    pub fn new(stage: usize, first_partition: usize, plan: &Exec) -> Self {
        let operators = || list_operators(plan).into_iter().map(|(_, operator)| operator);
        let scans = operators()
            .filter_map(scan::get_scan_job)
            .map(ScanMetrics::from_job)
            .fold(ScanMetrics::default(), ScanMetrics::merge);
        Self { stage, first_partition, scans, operators: operators().map(OperatorMetrics::from_operator).collect() }
    }

    fn get_progress(&self) -> (usize, u64) {
        (self.operators.iter().map(|metrics| metrics.rows).sum(), self.scans.bytes)
    }
}

/// Returns each operator of `plan` with its depth, in pre-order.
fn list_operators(plan: &Exec) -> Vec<(usize, &Exec)> {
    let (mut operators, mut stack) = (Vec::new(), vec![(0, plan)]);
    while let Some((depth, operator)) = stack.pop() {
        operators.push((depth, operator));
        stack.extend(operator.children().into_iter().rev().map(|input| (depth + 1, input)));
    }
    operators
}

/// The stages of one attempt, and the latest metrics of each copy of their operators.
#[derive(Debug)]
pub struct JobMetrics {
    pub stages: Vec<Stage>,
    reports: Mutex<BTreeMap<(usize, usize), TaskMetrics>>,
}

impl PlanMetrics for JobMetrics {
    fn format_metrics(&self) -> String {
        self.format_stages()
    }
}

impl JobMetrics {
    pub fn new(stages: Vec<Stage>) -> Self {
        Self { stages, reports: Mutex::default() }
    }

    pub fn update(&self, report: TaskMetrics) {
        let mut reports = self.reports.lock();
        let existing = reports.entry((report.stage, report.first_partition)).or_default();
        // The reports of two tasks can arrive out of order.
        if report.get_progress() >= existing.get_progress() {
            *existing = report;
        }
    }

    /// Copies the current totals to `job`.
    pub fn publish(self: &Arc<Self>, job: &Job) {
        let ScanMetrics { bytes, rows, malformed } = self.sum_scan_metrics();
        job.set_progress(bytes, rows, malformed);
        job.set_plan(self.clone());
    }

    fn sum_scan_metrics(&self) -> ScanMetrics {
        self.reports.lock().values().map(|report| report.scans.clone()).fold(ScanMetrics::default(), ScanMetrics::merge)
    }

    /// Formats every stage's operators, with the total metrics of the tasks that have reported.
    pub fn format_stages(&self) -> String {
        let (reports, mut text) = (self.reports.lock(), String::new());
        for (number, Stage { plan, exchange_kind }) in self.stages.iter().enumerate() {
            let stage_reports: Vec<_> = reports.range((number, 0)..(number + 1, 0)).map(|(_, report)| report).collect();
            let _ = writeln!(
                text,
                "  Stage: Stage-{number}\n    Partitions: {}, sent {exchange_kind}",
                get_partition_count(plan)
            );
            for (index, (depth, operator)) in list_operators(plan).into_iter().enumerate() {
                let line = DisplayableExecutionPlan::new(operator.as_ref()).one_line().to_string();
                let _ = write!(text, "      {}{}", "  ".repeat(depth), line.trim_end());
                let metrics = stage_reports.iter().filter_map(|report| report.operators.get(index).copied());
                text.extend(metrics.reduce(OperatorMetrics::merge).map(OperatorMetrics::format));
                text.push('\n');
            }
        }
        text
    }
}

impl ScanMetrics {
    fn from_job(job: &Job) -> Self {
        let progress = job.progress();
        Self { bytes: progress.bytes_read, rows: progress.rows_read, malformed: job.malformed.lock().clone() }
    }

    fn merge(mut self, other: Self) -> Self {
        self.malformed.merge(other.malformed);
        Self { bytes: self.bytes + other.bytes, rows: self.rows + other.rows, malformed: self.malformed }
    }
}

impl OperatorMetrics {
    fn from_operator(operator: &Exec) -> Self {
        let metrics = operator.metrics().unwrap_or_default();
        Self {
            rows: metrics.output_rows().unwrap_or(0),
            nanos: metrics.elapsed_compute().unwrap_or(0),
            spilled_bytes: metrics.spilled_bytes().unwrap_or(0),
        }
    }

    fn merge(self, other: Self) -> Self {
        Self {
            rows: self.rows + other.rows,
            nanos: self.nanos + other.nanos,
            spilled_bytes: self.spilled_bytes + other.spilled_bytes,
        }
    }

    fn format(self) -> String {
        let time =
            (self.nanos > 0).then(|| format!(", elapsed_compute={}", human_readable_duration(self.nanos as u64)));
        let spilled =
            (self.spilled_bytes > 0).then(|| format!(", spilled_bytes={}", human_readable_size(self.spilled_bytes)));
        format!(", metrics=[output_rows={}{}{}]", self.rows, time.unwrap_or_default(), spilled.unwrap_or_default())
    }
}
