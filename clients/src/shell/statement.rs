//! Running one statement in the shell: its log and progress, Ctrl-C, its rows and its timing.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::time::Instant;

use super::output::Printer;
use super::{Shell, terminal};
use crate::{Connection, Error, Operation, Result, Status};

const BAR_WIDTH: usize = 24;
const CLEAR_LINE: &str = "\r\x1b[2K";

/// Standard output, and the file of `!record`.
#[derive(Default)]
pub(super) struct Output {
    pub record_file: Option<File>,
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.record_file.iter_mut().try_for_each(|file| file.write_all(bytes))?;
        io::stdout().write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}

impl Shell {
    /// Starts an operation, and prints its log, progress, rows and elapsed time.
    pub(super) fn run_operation(&mut self, start: impl FnOnce(&mut Connection) -> Result<Operation<'_>>) -> Result<()> {
        let (shared, started) = (self.connection.clone(), Instant::now());
        let mut connection = shared.borrow_mut();
        let connection = connection.as_mut().ok_or_else(|| Error::new("No current connection"))?;
        terminal::catch_interrupt();
        let result = start(connection).and_then(|mut operation| self.print_result(&mut operation));
        if terminal::release_interrupt() && !self.is_interactive {
            (self.has_quit, self.has_failed) = (true, true);
        }
        let summary = result?;
        if !self.silent && !self.has_quit {
            eprintln!("{summary} ({:.3} seconds)", started.elapsed().as_secs_f64());
        }
        Ok(())
    }

    /// Prints the operation's result, and returns a summary of the row count.
    fn print_result(&mut self, operation: &mut Operation) -> Result<String> {
        let status = self.wait_with_progress(operation)?;
        let rows = |count| match count {
            0 => "No rows".into(),
            1 => "1 row".into(),
            _ => format!("{count} rows"),
        };
        if !operation.has_rows() {
            return Ok(format!("{} affected", rows(status.modified_rows.unwrap_or_default())));
        }
        self.style.table.terminal_width = terminal::get_width();
        let (columns, mut next) = operation.columns_and_rows()?;
        let (mut printer, mut count, mut printing) = (Printer::new(self.style, &columns), 0, Ok(()));
        while let Some(page) = next.take() {
            if terminal::is_interrupted() {
                operation.cancel()?;
                return Err(Error { sql_state: "01000".into(), ..Error::new("Query was cancelled") });
            }
            count += page.len() as u64;
            printing = printer.print(&page, &mut self.output);
            if printing.is_ok() {
                next = operation.fetch()?;
            }
        }
        match printing.and_then(|()| printer.finish(&mut self.output)) {
            // The reader of standard output, such as `head`, has closed the pipe.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => (self.has_quit, self.has_failed) = (true, true),
            other => other?,
        }
        self.print_log(operation, "");
        Ok(format!("{} selected", rows(count)))
    }

    fn wait_with_progress(&self, operation: &mut Operation) -> Result<Status> {
        let shows_progress = !self.silent && io::stderr().is_terminal();
        let (mut clear, mut has_cancelled) = ("", false);
        loop {
            let status = operation.poll();
            self.print_log(operation, clear);
            match status {
                Ok(Status { is_finished: false, progress, .. }) => {
                    if let Some((fraction, summary)) = progress.filter(|_| shows_progress) {
                        let bar = "=".repeat((fraction.clamp(0.0, 1.0) * BAR_WIDTH as f64) as usize);
                        eprint!("[{bar:BAR_WIDTH$}] {:3.0}%  {summary}", fraction * 100.0);
                        clear = CLEAR_LINE;
                    }
                }
                terminal => return terminal,
            }
            if terminal::is_interrupted() && !std::mem::replace(&mut has_cancelled, true) {
                operation.cancel()?;
            }
        }
    }

    /// Errors are ignored, because Hive rejects log requests when operation logging is disabled.
    fn print_log(&self, operation: &mut Operation, clear: &str) {
        if !self.silent {
            eprint!("{clear}");
            operation.log().unwrap_or_default().iter().for_each(|line| eprintln!("{line}"));
        }
    }
}
