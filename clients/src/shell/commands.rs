//! Beeline's `!` commands, and the `hive` CLI's `quit`, `exit` and `source`.

use std::fs::File;
use std::path::Path;

use clap::ValueEnum;

use super::output::Format;
use super::{Shell, terminal};
use crate::{Error, Result, Url};

type Action = fn(&mut Shell, &str) -> Result<()>;

/// Each command's name, help text and action. A prefix of a name selects the first command that matches.
const COMMANDS: &[(&str, &str, Action)] = &[
    ("quit", "Leave the shell", quit),
    ("exit", "Leave the shell", quit),
    ("help", "List these commands", print_help),
    ("connect", "URL [USER [PASSWORD]]: connect to a server", connect),
    ("close", "Close the connection", close_connection),
    ("closeall", "Close the connection", close_connection),
    ("reconnect", "Open a new session on the same server", |shell, _| shell.connect(shell.url.clone())),
    ("run", "FILE: run a script", |shell, file| shell.run_file(Path::new(file))),
    ("record", "[FILE]: copy rows to a file, or stop doing so", record_output),
    ("set", "NAME VALUE: outputformat, showheader, nullemptystring, headerinterval, force, silent…", set_option),
    ("outputformat", "FORMAT: how rows are printed", |shell, format| {
        set_option(shell, &format!("outputformat {format}"))
    }),
    ("sql", "STATEMENT: run a statement", |shell, sql| shell.run_operation(|connection| connection.execute(sql))),
    ("tables", "[PATTERN]: list tables", |shell, pattern| shell.run_operation(|connection| connection.tables(pattern))),
    ("columns", "TABLE: list a table's columns", |shell, table| {
        shell.run_operation(|connection| connection.columns(table))
    }),
    ("describe", "TABLE: list a table's columns", |shell, table| {
        shell.run_operation(|connection| connection.columns(table))
    }),
    ("primarykeys", "TABLE: list its primary key", |shell, table| {
        shell.run_operation(|connection| connection.primary_keys(table))
    }),
    ("save", "Keep this server's URL for -r", |shell, _| {
        super::connections::save_url(shell.url.as_ref().ok_or_else(|| Error::new("No server is connected"))?)
    }),
    ("sh", "COMMAND: run a command on this machine", run_program),
];

pub(super) fn list_names() -> impl Iterator<Item = &'static str> {
    COMMANDS.iter().map(|(name, ..)| *name)
}

pub(super) fn is_quit(statement: &str) -> bool {
    ["quit", "exit"].iter().any(|word| statement.eq_ignore_ascii_case(word))
}

/// Runs `statement` if it is a shell command. Returns `None` if it is for the server.
pub(super) fn run_command(shell: &mut Shell, statement: &str) -> Option<Result<()>> {
    let (word, rest) = split_first_word(statement);
    if is_quit(statement) {
        return Some(quit(shell, ""));
    }
    if word.eq_ignore_ascii_case("source") {
        return Some(shell.run_file(Path::new(rest)));
    }
    let name = word.strip_prefix('!')?.to_lowercase();
    // In the hive CLI, `!` runs a program, so a prefix such as `!c` must not match `!connect`.
    let fits = |known: &str| known == name || (!shell.is_hive_cli && !name.is_empty() && known.starts_with(&name));
    Some(match COMMANDS.iter().find(|(known, ..)| fits(known)) {
        Some((_, _, action)) => action(shell, rest),
        None if shell.is_hive_cli => run_program(shell, &statement[1..]),
        None => Err(Error::new(format!("Unknown command: {name}. Try !help"))),
    })
}

fn split_first_word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim()))
}

fn quit(shell: &mut Shell, _: &str) -> Result<()> {
    shell.has_quit = true;
    Ok(())
}

fn close_connection(shell: &mut Shell, _: &str) -> Result<()> {
    shell.connection.take();
    Ok(())
}

fn print_help(_: &mut Shell, _: &str) -> Result<()> {
    COMMANDS.iter().for_each(|(name, help, _)| eprintln!("!{name:14}{help}"));
    Ok(())
}

fn connect(shell: &mut Shell, arguments: &str) -> Result<()> {
    let mut words = arguments.split_whitespace().map(|word| word.trim_matches(['"', '\'']));
    let mut url: Url = words.next().unwrap_or_default().parse()?;
    if let Some(user) = words.next().filter(|user| !user.is_empty()) {
        url.user = user.into();
        url.password = match words.next() {
            None if shell.is_interactive => terminal::read_password("Password: ")?,
            given => given.filter(|password| !password.is_empty()).map_or(url.password, Into::into),
        };
    }
    // A script that uses `!connect` is a Beeline script.
    if std::mem::take(&mut shell.is_hive_cli) && shell.arguments.format.is_none() && shell.style.format == Format::Plain
    {
        (shell.style.format, shell.style.show_header) = (Format::Table, shell.arguments.show_header.unwrap_or(true));
    }
    shell.connect(Some(url))
}

fn record_output(shell: &mut Shell, file: &str) -> Result<()> {
    let create = |file| File::create(file).map_err(|error| Error::new(format!("{file}: {error}")));
    shell.output.record_file = Some(file).filter(|file| !file.is_empty()).map(create).transpose()?;
    Ok(())
}

pub(super) fn set_option(shell: &mut Shell, arguments: &str) -> Result<()> {
    let (name, value) = split_first_word(arguments);
    let invalid = || Error::new(format!("'{value}' is not a value for {name}"));
    let flag = || value.to_lowercase().parse::<bool>().map_err(|_| invalid());
    let number = || value.parse::<usize>().map_err(|_| invalid());
    match name.to_lowercase().as_str() {
        "outputformat" => shell.style.format = Format::from_str(value, true).map_err(|_| invalid())?,
        "showheader" => shell.style.show_header = flag()?,
        "nullemptystring" => shell.style.null_is_empty = flag()?,
        "delimiterfordsv" => shell.style.delimiter = value.parse().map_err(|_| invalid())?,
        "headerinterval" => shell.style.table.header_interval = number()?,
        "maxcolumnwidth" => shell.style.table.max_column_width = number()?,
        "maxwidth" => shell.style.table.max_line_width = shell.style.table.max_line_width.and(Some(number()?)),
        "force" => shell.force = flag()?,
        "silent" => shell.silent = flag()?,
        "verbose" => shell.verbose = flag()?,
        other if super::arguments::IGNORED.contains(&other) => {}
        _ => return Err(Error::new(format!("Unknown option: {name}"))),
    }
    Ok(())
}

fn run_program(_: &mut Shell, command: &str) -> Result<()> {
    let status = std::process::Command::new("sh").arg("-c").arg(command).status()?;
    if status.success() { Ok(()) } else { Err(Error::new(format!("Command failed with {status}"))) }
}
