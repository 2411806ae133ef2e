//! `skep user`, `skep trash` and `skep checknative`.

use std::io::IsTerminal;
use std::path::PathBuf;

use chrono::{DateTime, Local};
use clap::{Args, Subcommand};
use skep_client::shell::{key_and_value, read_password};
use skep_codec::Codec;
use skep_engine::Engine;
use skep_server::auth::password_file;
use skep_types::{Error, Result};
use skep_warehouse::with_path_context;

use crate::DataDirectory;

/// The password file's name in the data directory.
pub const PASSWORD_FILE: &str = "passwords";

#[derive(Args)]
pub struct UserArguments {
    #[command(subcommand)]
    action: UserAction,
    #[command(flatten)]
    directory: DataDirectory,
    /// [default: passwords in the data directory]
    #[arg(long, value_name = "FILE", global = true)]
    password_file: Option<PathBuf>,
}

#[derive(Subcommand)]
enum UserAction {
    /// Add a user or change a password, which is read from standard input
    #[command(visible_alias = "passwd")]
    Add { name: String },
    /// Remove a user
    Remove { name: String },
    /// List the users
    List,
}

pub fn run_user_command(arguments: UserArguments) -> Result<()> {
    let file = match arguments.password_file {
        Some(file) => file,
        None => {
            let directory = arguments.directory.path()?;
            std::fs::create_dir_all(&directory).map_err(with_path_context(&directory))?;
            directory.join(PASSWORD_FILE)
        }
    };
    match arguments.action {
        UserAction::Add { name } => {
            let password = read_password("Password: ")?;
            if std::io::stdin().is_terminal() && read_password("Again: ")? != password {
                return Err(Error::execution("The passwords differ"));
            }
            password_file::set_password(&file, &name, &password)
        }
        UserAction::Remove { name } => password_file::remove_user(&file, &name),
        UserAction::List => {
            password_file::list_users(&file).map(|users| users.iter().for_each(|user| println!("{user}")))
        }
    }
}

#[derive(Args)]
pub struct TrashArguments {
    #[command(subcommand)]
    action: TrashAction,
    /// A setting, such as the keys of a store (repeatable)
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value, global = true)]
    hiveconf: Vec<(String, String)>,
    #[command(flatten)]
    directory: DataDirectory,
}

#[derive(Subcommand)]
enum TrashAction {
    /// List what can be restored, oldest first
    List,
    /// Restore what one statement dropped or overwrote. The files that it wrote are moved to the trash
    Restore { id: String },
}

/// Safe to run concurrently with a server, because both use the same locks.
pub async fn run_trash_command(arguments: TrashArguments) -> Result<()> {
    let engine = Engine::open(arguments.directory.load_unrestricted_config(&arguments.hiveconf)?).await?;
    match arguments.action {
        TrashAction::Restore { id } => engine.warehouse().restore(&id).await?,
        TrashAction::List => {
            for entry in engine.warehouse().list_trash_entries()? {
                let time = DateTime::<Local>::from(entry.time).format("%Y-%m-%d %H:%M:%S");
                println!("{}  {time}  {}", entry.id, entry.description);
            }
        }
    }
    Ok(())
}

/// Every codec is compiled in, so unlike `hadoop checknative` this always prints true.
pub fn print_codecs() {
    println!("Native library checking:");
    for codec in Codec::ALL {
        println!(
            "{:9} true  {:13} {}",
            format!("{}:", codec.name().to_lowercase()),
            codec.extension(),
            codec.class_name()
        );
    }
}
