//! The migration report: a line for each change, a progress bar at a terminal, and a final list of failures.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{IsTerminal, Write, stderr, stdout};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::Result;

const BAR_WIDTH: usize = 20;
/// The bar is truncated to fit an 80-column terminal, because a wrapped line cannot be redrawn.
const LINE_WIDTH: usize = 79;
const REDRAW_INTERVAL: Duration = Duration::from_millis(80);
const CLEAR_LINE: &str = "\r\x1b[2K";

/// What happened to a database, table or view. The numbers count new partitions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Added(usize),
    Updated(usize),
    Dropped,
    Unchanged,
}

#[derive(Debug, Default)]
pub struct Summary {
    /// Whether everything was migrated and, if verified, matched.
    pub is_complete: bool,
    /// For each top-level local directory that contains tables, the deepest common ancestor of those tables.
    pub local_directories: Vec<PathBuf>,
}

pub struct Report {
    dry_run: bool,
    shows_bar: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    title: String,
    completed: usize,
    total: usize,
    step: String,
    last_draw_time: Option<Instant>,
    counts: BTreeMap<&'static str, usize>,
    partitions: usize,
    record_verification: Option<(usize, u64)>,
    failures: Vec<String>,
    differences: Vec<String>,
    local_directories: Vec<PathBuf>,
}

impl Report {
    pub fn new(dry_run: bool) -> Self {
        Self { dry_run, shows_bar: stderr().is_terminal(), state: Mutex::default() }
    }

    /// Resets the progress bar.
    pub fn start_phase(&self, title: &str, total: usize) {
        self.update(|state| {
            (state.title, state.completed, state.total, state.step) = (title.into(), 0, total, String::new())
        });
    }

    pub fn set_step(&self, step: String) {
        self.update(|state| state.step = step);
    }

    pub fn advance(&self) {
        self.update(|state| state.completed += 1);
    }

    pub fn record(&self, kind: &str, name: impl Display, outcome: Result<Outcome>) {
        self.update(|state| {
            let (word, partitions) = match outcome {
                Ok(Outcome::Added(partitions)) => ("added", partitions),
                Ok(Outcome::Updated(partitions)) => ("updated", partitions),
                Ok(Outcome::Dropped) => ("dropped", 0),
                Ok(Outcome::Unchanged) => return *state.counts.entry("unchanged").or_default() += 1,
                Err(reason) => return state.failures.push(format!("{kind} {name}: {reason}")),
            };
            *state.counts.entry(word).or_default() += 1;
            state.partitions += partitions;
            let detail = if partitions == 0 { String::new() } else { format!(" (+{partitions} partitions)") };
            self.print(state, format!("{word:9}{kind} {name}{detail}"));
        });
    }

    pub fn record_verification(&self, name: impl Display, rows: Result<u64>) {
        self.update(|state| {
            let (tables, all_rows) = state.record_verification.get_or_insert_default();
            match rows {
                Ok(rows) => {
                    (*tables, *all_rows) = (*tables + 1, *all_rows + rows);
                    self.print(state, format!("same     table {name} ({rows} rows)"));
                }
                Err(difference) => state.differences.push(format!("table {name}: {difference}")),
            }
        });
    }

    /// Records the local directories among `locations`.
    pub fn record_locations<'a>(&self, locations: impl Iterator<Item = &'a String>) {
        let directories = &mut self.state.lock().local_directories;
        for path in locations.filter_map(|location| location.strip_prefix("file:")).map(Path::new) {
            match directories.iter_mut().find(|directory| directory.components().take(2).eq(path.components().take(2)))
            {
                Some(directory) => while !path.starts_with(&*directory) && directory.pop() {},
                None => directories.push(path.components().collect()),
            }
        }
    }

    pub fn finish(self) -> Summary {
        let state = &mut *self.state.lock();
        let count = |word| format!("{} {word}", state.counts.get(word).unwrap_or(&0));
        let counts = ["added", "updated", "dropped", "unchanged"].map(count).join(", ");
        let mut text = format!("\n{counts}, {} not taken; {} new partitions.", state.failures.len(), state.partitions);
        if let Some((tables, rows)) = state.record_verification {
            text +=
                &format!("\n{tables} tables with {rows} rows are the same, and {} are not.", state.differences.len());
        }
        for (title, lines) in [("Not taken", &mut state.failures), ("Not the same", &mut state.differences)] {
            lines.sort();
            text.extend(lines.first().map(|_| format!("\n\n{title}:\n  {}", lines.join("\n  "))));
        }
        text.extend(self.dry_run.then_some("\n\nThis was a dry run: nothing has changed."));
        self.print(state, text);
        let is_complete = state.failures.is_empty() && state.differences.is_empty();
        Summary { is_complete, local_directories: std::mem::take(&mut state.local_directories) }
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        let state = &mut *self.state.lock();
        change(state);
        if self.shows_bar
            && state.total > 0
            && state.last_draw_time.is_none_or(|drawn| drawn.elapsed() > REDRAW_INTERVAL)
        {
            let State { title, completed: done, total, step, .. } = &state;
            let line = format!("{title} [{:BAR_WIDTH$}] {done}/{total}  {step}", "=".repeat(BAR_WIDTH * done / total));
            eprint!("{CLEAR_LINE}{line:.LINE_WIDTH$}");
            state.last_draw_time = Some(Instant::now());
        }
    }

    fn print(&self, state: &mut State, line: String) {
        if state.last_draw_time.take().is_some() {
            eprint!("{CLEAR_LINE}");
        }
        // A closed pipe, as with `head`, must not interrupt the migration.
        let _ = writeln!(stdout(), "{line}");
    }
}
