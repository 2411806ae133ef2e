//! The combined command-line options of Beeline and the `hive` CLI.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{ArgAction, Args, Command};

use super::output::Format;

#[derive(Debug, Clone, Args)]
pub struct Arguments {
    /// The server's JDBC URL, such as jdbc:hive2://localhost:10000. Without it the engine runs in this process
    #[arg(short = 'u', value_name = "URL")]
    pub url: Option<String>,
    /// Connect to the server that !save recorded, here or in Beeline
    #[arg(short = 'r', long)]
    pub reconnect: bool,
    /// Connect to the URL of this name in beeline-site.xml
    #[arg(short = 'c', value_name = "NAME")]
    pub connection_name: Option<String>,
    /// A Java properties file with the url, user and password
    #[arg(long, value_name = "FILE")]
    pub property_file: Option<PathBuf>,
    /// The user name
    #[arg(short = 'n', value_name = "USER")]
    pub user: Option<String>,
    /// The password; prompted for when no value follows
    #[arg(short = 'p', value_name = "PASSWORD", num_args = 0..=1)]
    pub password: Option<Option<String>>,
    /// A file that holds the password
    #[arg(short = 'w', long, value_name = "FILE")]
    pub password_file: Option<PathBuf>,
    /// Statements to run, after which the shell exits (repeatable)
    #[arg(short = 'e', value_name = "SQL", allow_hyphen_values = true, conflicts_with = "file")]
    pub statements: Vec<String>,
    /// A script to run, after which the shell exits
    #[arg(short = 'f', value_name = "FILE")]
    pub file: Option<PathBuf>,
    /// A script to run first (repeatable)
    #[arg(short = 'i', value_name = "FILE")]
    pub init: Vec<PathBuf>,
    /// The `.hiverc` files, which replace `-i` when no server is specified.
    #[arg(skip)]
    pub startup_files: Vec<PathBuf>,
    /// The database to start in
    #[arg(long)]
    pub database: Option<String>,
    /// A setting for the session (repeatable)
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    pub hiveconf: Vec<(String, String)>,
    /// A variable for ${…} (repeatable)
    #[arg(long, visible_alias = "define", value_name = "NAME=VALUE", value_parser = key_and_value)]
    pub hivevar: Vec<(String, String)>,
    /// A variable, as in the hive CLI. Beeline's driver class is accepted here and ignored
    #[arg(short = 'd', value_name = "NAME=VALUE")]
    pub definitions: Vec<String>,
    /// How rows are printed [default: table, or plain for a script run without -u]
    #[arg(long = "outputformat", value_name = "FORMAT", ignore_case = true)]
    pub format: Option<Format>,
    /// Print the columns' names
    #[arg(long = "showHeader", value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub show_header: Option<bool>,
    /// Repeat a table's header after this many rows
    #[arg(long = "headerInterval", value_name = "ROWS", default_value_t = 100)]
    pub header_interval: usize,
    /// The separator of the dsv format
    #[arg(long = "delimiterForDSV", value_name = "CHAR", default_value_t = '|')]
    pub delimiter: char,
    /// In csv2, tsv2 and dsv, put double quotes around values that need them, where Beeline puts NUL characters
    #[arg(long = "quoteValues")]
    pub quote_values: bool,
    /// Truncate a table's lines to this many characters, with --truncateTable
    #[arg(long = "maxWidth", value_name = "WIDTH")]
    pub max_width: Option<usize>,
    /// Pad a table's columns to at most this width
    #[arg(long = "maxColumnWidth", value_name = "WIDTH", default_value_t = 50)]
    pub max_column_width: usize,
    /// Truncate a table's lines to --maxWidth
    #[arg(long = "truncateTable", value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub truncate_table: Option<bool>,
    /// Print NULL as an empty string
    #[arg(long = "nullemptystring", value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub null_is_empty: Option<bool>,
    /// Continue after a statement fails
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub force: Option<bool>,
    /// Print no log, progress, row counts or timing
    #[arg(short = 'S', long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub silent: Option<bool>,
    /// Print each statement before running it
    #[arg(short = 'v', long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub verbose: Option<bool>,
    /// Beeline's authentication type, which is ignored.
    #[arg(short = 'a', hide = true, action = ArgAction::Set)]
    authentication: Option<String>,
}

impl Arguments {
    pub(super) fn specifies_server(&self) -> bool {
        self.url.is_some() || self.reconnect || self.connection_name.is_some() || self.property_file.is_some()
    }
}

/// Beeline options that are accepted and ignored.
pub(super) const IGNORED: [&str; 12] = [
    "autocommit",
    "autosave",
    "color",
    "fastconnect",
    "incremental",
    "incrementalbufferrows",
    "isolation",
    "maxhistoryrows",
    "showdbinprompt",
    "showelapsedtime",
    "shownestederrs",
    "showwarnings",
];

pub fn key_and_value(text: &str) -> Result<(String, String), String> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or_else(|| "expected KEY=VALUE".into())
}

/// Rewrites long options for `command`. Beeline accepts them in any case, and after a single dash.
pub fn normalise_arguments(command: &Command, arguments: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let normalise = |argument: OsString| {
        let Some(text) = argument.to_str().filter(|text| text.starts_with('-')) else { return Some(argument) };
        let (name, value) = text.split_at(text.find('=').unwrap_or(text.len()));
        let name = name.trim_start_matches('-').to_lowercase();
        match command.get_arguments().filter_map(|known| known.get_long()).find(|known| known.to_lowercase() == name) {
            Some(known) => Some(format!("--{known}{value}").into()),
            None => (!IGNORED.contains(&name.as_str())).then_some(argument),
        }
    };
    let mut arguments = arguments.into_iter().peekable();
    let program = arguments.next();
    match arguments.peek().and_then(|first| command.find_subcommand(first)) {
        Some(_) => program.into_iter().chain(arguments).collect(),
        None => program.into_iter().chain(arguments.filter_map(normalise)).collect(),
    }
}
