//! `skep migrate`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use skep_client::shell::{self, key_and_value};
use skep_client::{Connection, Url};
use skep_migrate::Options;
use skep_types::{Error, Result};

use crate::DataDirectory;
use crate::embedded::EmbeddedEngine;

/// The same exit code as for a failed statement in the shell.
const INCOMPLETE: u8 = 2;

#[derive(Args)]
pub struct Arguments {
    /// The JDBC URL of the HiveServer2 to copy from, on which nothing is changed
    #[arg(long, value_name = "URL")]
    from: String,
    /// The user name on the source
    #[arg(short = 'n', long, value_name = "USER")]
    user: Option<String>,
    /// The password on the source; prompted for when no value follows
    #[arg(short = 'p', long, value_name = "PASSWORD", num_args = 0..=1)]
    password: Option<Option<String>>,
    /// A file that holds that password
    #[arg(short = 'w', long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// The JDBC URL of a running Skep to copy to [default: the data directory, or the server running on it]
    #[arg(long, short = 'u', value_name = "URL", env = "SKEP_MIGRATE_TO", hide_env_values = true)]
    to: Option<String>,
    /// Migrate only this database or table, such as sales or 'sales.fact_*' (repeatable)
    #[arg(long, value_name = "PATTERN")]
    only: Vec<String>,
    /// Replace a prefix of the source's locations, such as hdfs://nn:8020=file:/mnt/hdfs (repeatable)
    #[arg(long, value_name = "SOURCE=TARGET", value_parser = key_and_value)]
    map_location: Vec<(String, String)>,
    /// Report what would change and what cannot be migrated, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Then compare each table's row count and checksum, for which both servers read all of its files
    #[arg(long)]
    verify: bool,
    /// How many tables to work on at a time
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..))]
    jobs: u8,
    #[command(flatten, next_help_heading = "Without --to")]
    directory: DataDirectory,
    /// A setting, such as the keys of a store (repeatable)
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    hiveconf: Vec<(String, String)>,
}

pub fn run_migration(arguments: Arguments) -> Result<ExitCode> {
    let Arguments { mut directory, dry_run, verify, .. } = arguments;
    let convert_error = |error: skep_client::Error| Error::execution(error.message);
    let mut from: Url = arguments.from.parse().map_err(convert_error)?;
    shell::log_in_as(&mut from, arguments.user, arguments.password, arguments.password_file).map_err(convert_error)?;
    let to: Option<Url> = arguments.to.as_deref().map(str::parse).transpose().map_err(convert_error)?;

    // A dry run must not even create the data directory.
    let temporary_directory = (dry_run && to.is_none() && directory.is_new()?).then(tempfile::tempdir).transpose()?;
    if let Some(temporary_directory) = &temporary_directory {
        directory.data_dir = Some(temporary_directory.path().into());
    }
    let is_embedded = to.is_none() && directory.find_running_server()?.is_none();
    let local = EmbeddedEngine::new(directory, arguments.hiveconf);
    let connect = |_| {
        let source = Connection::open(&from)?;
        let embedded_url = Url { user: shell::local_user(), ..Url::default() };
        Ok((source, to.as_ref().map_or_else(|| local.connect(&embedded_url, true), Connection::open)?))
    };
    let sessions = (0..arguments.jobs).map(connect).collect::<Result<_, _>>().map_err(convert_error)?;
    let (only, mapped_locations) = (arguments.only, arguments.map_location);
    let options = Options { origin: from.address(), only, mapped_locations, dry_run, verify };
    let summary = skep_migrate::migrate(sessions, &options).map_err(Error::execution)?;

    if is_embedded && !dry_run && !summary.local_directories.is_empty() {
        let flags: String =
            summary.local_directories.iter().map(|path| format!(" --allow-local {}", path.display())).collect();
        eprintln!("\nTo let a server reach these files, start it with{flags}");
    }
    Ok(if summary.is_complete { ExitCode::SUCCESS } else { INCOMPLETE.into() })
}
