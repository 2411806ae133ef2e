//! The `skep` program: arguments and wiring.

mod admin;
mod cluster;
mod configuration;
mod data_directory;
mod embedded;
mod migrate;
mod serve;
mod service;
mod site_security;
mod site_server;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use data_directory::DataDirectory;
use skep_client::shell;
use skep_types::Result;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// HiveServer2 in one binary. Without a command, this is the shell.
#[derive(Parser)]
#[command(name = "skep", version, args_conflicts_with_subcommands = true, args_override_self = true)]
#[group(skip)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    shell: shell::Arguments,
    #[command(flatten, next_help_heading = "Without -u")]
    directory: DataDirectory,
}

#[derive(Subcommand)]
enum Command {
    /// Run the server
    Serve(Box<serve::Arguments>),
    /// Run the scheduler of a cluster
    Scheduler(cluster::SchedulerArguments),
    /// Run a worker of a cluster
    Worker(cluster::WorkerArguments),
    /// Copy databases, tables and views from a HiveServer2, leaving their files in place
    Migrate(Box<migrate::Arguments>),
    /// Work with the warehouse's files, as `hadoop fs` does
    Fs(embedded::FsArguments),
    /// Manage the users in the password file
    User(admin::UserArguments),
    /// List or restore dropped and overwritten data
    Trash(admin::TrashArguments),
    /// List the compression codecs
    Checknative,
    /// Print the script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

/// Makes the allocator retain freed memory for ten seconds. If it were released immediately, the kernel would zero it
/// again for every query.
fn set_allocator_purge_delay() {
    unsafe extern "C" {
        fn mi_option_set(option: std::ffi::c_int, value: std::ffi::c_long);
    }
    /// `mi_option_purge_delay`, in milliseconds.
    const PURGE_DELAY: std::ffi::c_int = 15;
    // SAFETY: this sets a number, before any other thread exists.
    unsafe { mi_option_set(PURGE_DELAY, 10_000) }
}

fn main() -> ExitCode {
    set_allocator_purge_delay();
    let arguments =
        match Arguments::try_parse_from(shell::normalise_arguments(&Arguments::command(), std::env::args_os())) {
            Ok(arguments) => arguments,
            Err(error) => {
                // Beeline exits with 1 for invalid arguments, and with 2 for a failed statement.
                let _ = error.print();
                return u8::from(error.use_stderr()).into();
            }
        };
    let is_service = matches!(arguments.command, Some(Command::Serve(_) | Command::Scheduler(_) | Command::Worker(_)));
    let level = if is_service { tracing::Level::INFO } else { tracing::Level::WARN };
    tracing_subscriber::fmt().with_max_level(level).with_target(false).with_writer(std::io::stderr).init();
    run_command(arguments).unwrap_or_else(|error| {
        eprintln!("skep: {}", error.message);
        error.hint.inspect(|hint| eprintln!("{hint}"));
        ExitCode::FAILURE
    })
}

fn run_command(arguments: Arguments) -> Result<ExitCode> {
    match arguments.command {
        None => return Ok(embedded::run_shell(arguments.shell, arguments.directory)),
        Some(Command::Fs(arguments)) => return embedded::run_fs_command(arguments),
        Some(Command::Migrate(arguments)) => return migrate::run_migration(*arguments),
        Some(Command::Serve(arguments)) => create_runtime()?.block_on(serve::run_server(*arguments))?,
        Some(Command::Scheduler(arguments)) => create_runtime()?.block_on(cluster::run_scheduler(arguments))?,
        Some(Command::Worker(arguments)) => create_runtime()?.block_on(cluster::run_worker(arguments))?,
        Some(Command::User(arguments)) => admin::run_user_command(arguments)?,
        Some(Command::Trash(arguments)) => create_runtime()?.block_on(admin::run_trash_command(arguments))?,
        Some(Command::Checknative) => admin::print_codecs(),
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "skep", &mut script);
            std::io::stdout().write_all(&script)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Creates the runtime for network I/O. Statements run on the engine's threads.
fn create_runtime() -> Result<tokio::runtime::Runtime> {
    Ok(tokio::runtime::Builder::new_multi_thread().thread_name("network").enable_all().build()?)
}

#[test]
fn the_arguments_are_consistent() {
    Arguments::command().debug_assert();
}
