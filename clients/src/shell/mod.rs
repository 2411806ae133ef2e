//! The shell: Beeline's flags, commands, formats and exit codes, and those of the `hive` CLI.

mod arguments;
mod commands;
mod connections;
mod editor;
mod output;
mod script;
mod statement;
mod table;
mod terminal;

use std::cell::RefCell;
use std::io::{self, BufRead, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::rc::Rc;

pub use arguments::{Arguments, key_and_value, normalise_arguments};
pub use connections::log_in_as;
use output::{Format, Style};
pub use script::statements;
use table::TableStyle;
pub use terminal::read_password;

use crate::{Connection, Error, Result, Url};

/// Beeline's exit code for a failed statement or connection. Invalid arguments exit with 1.
const FAILURE: u8 = 2;

const MAX_NESTED_SCRIPTS: usize = 32;

/// Opens a session when no server is named.
pub type LocalConnector = Box<dyn Fn(&Url) -> Result<Connection>>;

struct Shell {
    /// Shared with the completer.
    connection: Rc<RefCell<Option<Connection>>>,
    /// The server; `None` for the engine in this process.
    url: Option<Url>,
    connect_locally: LocalConnector,
    arguments: Arguments,
    prompt: String,
    style: Style,
    output: statement::Output,
    force: bool,
    silent: bool,
    verbose: bool,
    is_interactive: bool,
    /// Whether the shell emulates `hive -e` or `hive -f` rather than Beeline.
    is_hive_cli: bool,
    has_quit: bool,
    has_failed: bool,
    nested_scripts: usize,
}

/// Runs the shell until it exits.
pub fn run(arguments: Arguments, connect_locally: LocalConnector) -> ExitCode {
    let mut shell = Shell::new(arguments, connect_locally);
    if let Err(error) = shell.run_all() {
        shell.report_error(&error);
    }
    if shell.has_failed { FAILURE.into() } else { ExitCode::SUCCESS }
}

impl Shell {
    fn new(arguments: Arguments, connect_locally: LocalConnector) -> Self {
        let is_interactive = arguments.statements.is_empty() && arguments.file.is_none() && io::stdin().is_terminal();
        let is_hive_cli = !arguments.specifies_server() && !is_interactive;
        let is_piped_hive_cli = is_hive_cli && !io::stdout().is_terminal();
        let format = arguments.format.unwrap_or(if is_piped_hive_cli { Format::Plain } else { Format::Table });
        let has_header_setting = arguments.hiveconf.iter().any(|(key, value)| key == PRINT_HEADER && value == "true");
        let style = Style {
            format,
            show_header: arguments.show_header.unwrap_or(format != Format::Plain || has_header_setting),
            null_is_empty: arguments.null_is_empty.unwrap_or_default(),
            delimiter: arguments.delimiter,
            quote_values: arguments.quote_values,
            table: TableStyle {
                header_interval: arguments.header_interval,
                max_column_width: arguments.max_column_width,
                max_line_width: arguments
                    .truncate_table
                    .filter(|truncate| *truncate)
                    .map(|_| arguments.max_width.unwrap_or(80)),
                terminal_width: None,
            },
        };
        Self {
            connection: Rc::default(),
            url: None,
            connect_locally,
            prompt: String::new(),
            style,
            output: statement::Output::default(),
            force: arguments.force.unwrap_or_default(),
            silent: arguments.silent.unwrap_or_default(),
            verbose: arguments.verbose.unwrap_or_default(),
            arguments,
            is_interactive,
            is_hive_cli,
            has_quit: false,
            has_failed: false,
            nested_scripts: 0,
        }
    }

    fn run_all(&mut self) -> Result<()> {
        let arguments = self.arguments.clone();
        self.connect(connections::resolve_server_url(&arguments)?)?;
        if self.url.is_none() && arguments.init.is_empty() {
            self.run_startup_files(&arguments.startup_files)?;
        }
        arguments.init.iter().try_for_each(|file| self.run_file(file))?;
        if self.is_interactive {
            editor::run_interactive_loop(self)?;
            self.has_failed = false;
        } else if let Some(file) = &arguments.file {
            self.run_file(file)?;
        } else if arguments.statements.is_empty() {
            self.run_input()?;
        }
        arguments.statements.iter().for_each(|text| self.run_script(text));
        Ok(())
    }

    /// Opens a session on a server, or without one on the engine in this process.
    fn connect(&mut self, server: Option<Url>) -> Result<()> {
        let arguments = &self.arguments;
        let user = arguments.user.clone().filter(|user| !user.is_empty()).unwrap_or_else(local_user);
        let mut url = server.clone().unwrap_or_else(|| Url { user, ..Url::default() });
        url.database = arguments.database.clone().unwrap_or(url.database);
        let definitions = arguments.definitions.iter().filter_map(|text| key_and_value(text).ok());
        let variables =
            definitions.chain(arguments.hivevar.clone()).map(|(key, value)| (format!("set:hivevar:{key}"), value));
        let settings = arguments.hiveconf.iter().map(|(key, value)| (format!("set:hiveconf:{key}"), value.clone()));
        url.configuration.extend(variables.chain(settings));

        self.connection.take();
        let connection = if server.is_some() { Connection::open(&url) } else { (self.connect_locally)(&url) };
        self.connection.replace(Some(connection?));
        self.prompt = server.as_ref().map_or("skep> ".into(), |url| format!("0: {}> ", url.address()));
        self.url = server;
        Ok(())
    }

    /// A `.hiverc` is shared with Hive and often adds jars, so errors in it are reported but not fatal.
    fn run_startup_files(&mut self, files: &[PathBuf]) -> Result<()> {
        let original = (self.force, self.silent);
        (self.force, self.silent) = (true, true);
        files.iter().try_for_each(|file| self.run_file(file))?;
        ((self.force, self.silent), self.has_failed) = (original, false);
        Ok(())
    }

    fn run_file(&mut self, file: &Path) -> Result<()> {
        if self.nested_scripts == MAX_NESTED_SCRIPTS {
            return Err(Error::new(format!("Scripts may run each other at most {MAX_NESTED_SCRIPTS} deep")));
        }
        let text = read_text(file)?;
        self.nested_scripts += 1;
        self.run_script(&text);
        self.nested_scripts -= 1;
        Ok(())
    }

    /// Runs each statement of standard input as soon as it is complete.
    fn run_input(&mut self) -> Result<()> {
        let mut pending = String::new();
        for line in io::stdin().lock().lines() {
            let line = line?;
            pending = pending + &line + "\n";
            let may_be_complete = line.contains(';') || line.starts_with('!');
            if may_be_complete && script::split_statements(&pending).1.is_empty() && !script::ends_in_comment(&pending)
            {
                self.run_script(&std::mem::take(&mut pending));
            }
            if self.must_stop() {
                return Ok(());
            }
        }
        self.run_script(&pending);
        Ok(())
    }

    /// Runs statements until one fails. The last needs no semicolon.
    fn run_script(&mut self, text: &str) {
        if self.is_interactive && self.nested_scripts == 0 {
            self.has_failed = false;
        }
        for statement in &statements(text) {
            if self.must_stop() {
                return;
            }
            if let Err(error) = commands::run_command(self, statement).unwrap_or_else(|| self.run_statement(statement))
            {
                self.report_error(&error);
            }
        }
    }

    fn run_statement(&mut self, sql: &str) -> Result<()> {
        if self.verbose {
            eprintln!("{sql}");
        }
        self.run_operation(|connection| connection.execute(sql))?;
        // The hive CLI reads this from the session, so scripts change it with SET.
        let assignment =
            sql.get(..4).filter(|set| set.eq_ignore_ascii_case("set ")).and_then(|_| sql[4..].split_once('='));
        if let Some((_, value)) =
            assignment.filter(|(key, _)| key.trim() == PRINT_HEADER && self.style.format == Format::Plain)
        {
            self.style.show_header = value.trim().eq_ignore_ascii_case("true");
        }
        Ok(())
    }

    fn must_stop(&self) -> bool {
        self.has_quit || (self.has_failed && !self.force)
    }

    fn report_error(&mut self, error: &Error) {
        self.has_failed = true;
        eprintln!("Error: {error}");
    }
}

const PRINT_HEADER: &str = "hive.cli.print.header";

/// Returns the name of the operating system user.
pub fn local_user() -> String {
    std::env::var("USER").ok().filter(|user| !user.is_empty()).unwrap_or_else(|| "hive".into())
}

fn read_text(file: &Path) -> Result<String> {
    std::fs::read_to_string(file).map_err(|error| Error::new(format!("{}: {error}", file.display())))
}
