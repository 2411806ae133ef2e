//! The shell and `skep fs`. They use an embedded engine, unless a server is specified or is using the data directory.

use std::cell::OnceCell;
use std::io::Write;
use std::process::ExitCode;
use std::rc::Rc;
use std::time::Duration;

use clap::Args;
use skep_client::{Connection, Url, shell};
use skep_engine::Engine;
use skep_server::{Policy, Server};
use skep_types::{Error, Result};
use tokio::runtime::Runtime;

use crate::DataDirectory;

pub fn run_shell(mut arguments: shell::Arguments, directory: DataDirectory) -> ExitCode {
    arguments.startup_files = directory.configuration.find_files(".hiverc");
    arguments.startup_files.extend(dirs::home_dir().map(|home| home.join(".hiverc")).filter(|file| file.exists()));
    let local = Rc::new(EmbeddedEngine::new(directory, arguments.hiveconf.clone()));
    let is_silent = arguments.silent.unwrap_or_default();
    shell::run(arguments, Box::new(move |url| local.connect(url, is_silent)))
}

/// The engine of a data directory, started on first use.
pub struct EmbeddedEngine {
    directory: DataDirectory,
    hiveconf: Vec<(String, String)>,
    started: OnceCell<(Runtime, Server)>,
}

impl EmbeddedEngine {
    pub fn new(directory: DataDirectory, hiveconf: Vec<(String, String)>) -> Self {
        Self { directory, hiveconf, started: OnceCell::new() }
    }

    pub fn connect(&self, url: &Url, is_silent: bool) -> skep_client::Result<Connection> {
        let convert_error = |error: Error| skep_client::Error {
            message: [error.message].into_iter().chain(error.hint).collect::<Vec<_>>().join("\n"),
            sql_state: "08001".into(),
            code: 0,
        };
        let Some(address) = self.directory.find_running_server().map_err(convert_error)? else {
            return Connection::over(self.open_stream().map_err(convert_error)?, url);
        };
        if !is_silent {
            eprintln!("Using the server that is running on this data directory, at {address}");
        }
        let Url { host, port, tls, .. } = address.parse()?;
        Connection::open(&Url { host, port, tls, ..url.clone() }).map_err(|error| skep_client::Error {
            message: format!(
                "{}\nA server is running on this data directory. Connect with -u '{address}' -n USER -p",
                error.message
            ),
            ..error
        })
    }

    fn open_stream(&self) -> Result<std::os::unix::net::UnixStream> {
        let (runtime, server) = match self.started.get() {
            Some(started) => started,
            None => {
                let runtime = crate::create_runtime()?;
                let engine =
                    runtime.block_on(Engine::open(self.directory.load_unrestricted_config(&self.hiveconf)?))?;
                let server = Server::new(engine, Policy::default())?;
                self.started.get_or_init(|| (runtime, server))
            }
        };
        runtime.block_on(async { server.connect_in_process() })
    }
}

impl Drop for EmbeddedEngine {
    fn drop(&mut self) {
        if let Some((runtime, server)) = self.started.get() {
            runtime.block_on(server.shut_down(Duration::ZERO));
        }
    }
}

#[derive(Args)]
pub struct FsArguments {
    /// The server's JDBC URL. Local paths are then the server's
    #[arg(short = 'u', value_name = "URL")]
    url: Option<String>,
    #[command(flatten)]
    directory: DataDirectory,
    /// A setting, such as the keys of a store (repeatable)
    #[arg(long, value_name = "KEY=VALUE", value_parser = shell::key_and_value)]
    hiveconf: Vec<(String, String)>,
    /// A command and its arguments, such as -ls /user/hive/warehouse
    #[arg(required = true, allow_hyphen_values = true, trailing_var_arg = true)]
    words: Vec<String>,
}

/// Exits with 1 when the command fails, as `hadoop fs` does, and so also when `-test` is false.
pub fn run_fs_command(FsArguments { url, directory, hiveconf, words }: FsArguments) -> Result<ExitCode> {
    let local = EmbeddedEngine::new(directory, hiveconf);
    let quote = |word: &String| if word.contains('\'') { format!("\"{word}\"") } else { format!("'{word}'") };
    let statement = format!("dfs {}", words.iter().map(quote).collect::<Vec<_>>().join(" "));
    let run = || {
        let mut target = url
            .as_deref()
            .map(str::parse)
            .transpose()?
            .unwrap_or_else(|| Url { user: shell::local_user(), ..Url::default() });
        target.configuration.insert("hive.variable.substitute".into(), "false".into());
        let mut connection = if url.is_some() { Connection::open(&target)? } else { local.connect(&target, true)? };
        let mut operation = connection.execute(&statement)?;
        operation.wait()?;
        while let Some(rows) = operation.fetch()? {
            let mut text = Vec::new();
            for row in 0..rows.len() {
                rows.get(row, 0).write(&mut text);
                text.push(b'\n');
            }
            std::io::stdout().write_all(&text)?;
        }
        Ok(ExitCode::SUCCESS)
    };
    run().map_err(|error: skep_client::Error| Error::execution(error.message))
}
