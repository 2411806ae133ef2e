//! The interactive line editor: history, multi-line statements, highlighting and completion.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::hint::Hinter;
use rustyline::history::FileHistory;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{CompletionType, Config, Context, Editor, Helper};

use super::script::{self, Token};
use super::{Shell, commands};
use crate::{Connection, Error, Result};

const KEYWORDS: &str = "add all alter analyze and archive array as asc between bigint boolean buckets by cascade case \
    cast change cluster clustered columns comment compute concatenate create cross cube data database databases date \
    decimal delimited desc describe directory distinct distribute double drop else end except exists explain extended \
    external false fields format formatted from full function functions group grouping having if in inner inpath \
    insert int intersect into is join lateral left like limit load local location map msck not null on or orc order \
    outer over overwrite parquet partition partitioned partitions rename repair replace right rlike rollup row rows \
    select semi set show sort statistics storage stored string struct table tables tablesample tblproperties temporary \
    terminated textfile then timestamp true truncate union use using values varchar view when where window with";

/// The keywords that precede a table name.
const BEFORE_TABLE: [&str; 8] = ["from", "join", "table", "into", "describe", "desc", "formatted", "partitions"];

/// Reads and runs statements until the user exits.
pub(super) fn run_interactive_loop(shell: &mut Shell) -> Result<()> {
    let config = Config::builder().completion_type(CompletionType::List).max_history_size(5000).map_err(Error::new)?;
    let mut editor = Editor::<SqlHelper, FileHistory>::with_config(config.build()).map_err(Error::new)?;
    editor.set_helper(Some(SqlHelper { connection: shell.connection.clone() }));
    let history = dirs::home_dir().map(|home| home.join(".skep_history"));
    // There is no history the first time.
    history.iter().for_each(|file| drop(editor.load_history(file)));
    while !shell.has_quit {
        let text = match editor.readline(&shell.prompt) {
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => break,
            other => other.map_err(Error::new)?,
        };
        if !text.starts_with("!connect") && !text.to_lowercase().contains("password") {
            let _ = editor.add_history_entry(&text);
            history.iter().for_each(|file| drop(editor.append_history(file)));
        }
        shell.run_script(&text);
    }
    Ok(())
}

struct SqlHelper {
    connection: Rc<RefCell<Option<Connection>>>,
}

impl Helper for SqlHelper {}

impl Hinter for SqlHelper {
    type Hint = String;
}

impl Validator for SqlHelper {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let (_, unfinished) = script::split_statements(context.input());
        let is_finished = unfinished.is_empty() || commands::is_quit(&unfinished);
        Ok(if is_finished { ValidationResult::Valid(None) } else { ValidationResult::Incomplete })
    }
}

impl Highlighter for SqlHelper {
    fn highlight<'l>(&self, line: &'l str, _: usize) -> Cow<'l, str> {
        let coloured = script::tokenize(line).map(|(token, text)| {
            let colour = match token {
                Token::Word if KEYWORDS.split(' ').any(|keyword| keyword.eq_ignore_ascii_case(text)) => "1;34",
                Token::Word if text.starts_with(|c: char| c.is_ascii_digit()) => "35",
                Token::Quoted => "32",
                Token::Comment => "2",
                Token::Command => "36",
                _ => return text.to_string(),
            };
            format!("\x1b[{colour}m{text}\x1b[0m")
        });
        coloured.collect::<String>().into()
    }

    fn highlight_char(&self, _: &str, _: usize, kind: CmdKind) -> bool {
        kind != CmdKind::MoveCursor
    }
}

impl Completer for SqlHelper {
    type Candidate = String;

    fn complete(&self, line: &str, offset: usize, _: &Context<'_>) -> rustyline::Result<(usize, Vec<String>)> {
        let before = line[..offset].trim_end_matches(script::is_word);
        let typed = &line[before.len()..offset];
        let prefix = typed.to_lowercase();
        let previous = before.split_whitespace().next_back().unwrap_or_default().to_lowercase();
        let mut names = BTreeSet::new();
        if before == "!" {
            names.extend(commands::list_names().map(String::from));
        } else if previous == "use" {
            names.extend(self.query_names("SHOW DATABASES"));
        } else if BEFORE_TABLE.contains(&previous.as_str()) {
            names.extend(self.query_names("SHOW TABLES"));
        } else {
            let words: Vec<_> =
                line.split(|c| !script::is_word(c) && c != '.').filter(|word| !word.is_empty()).collect();
            for pair in words.windows(2).filter(|pair| BEFORE_TABLE.contains(&pair[0].to_lowercase().as_str())) {
                names.extend(self.query_names(&format!("SHOW COLUMNS FROM {}", pair[1])));
            }
            let in_case = |keyword: &str| if typed == prefix { keyword.into() } else { keyword.to_uppercase() };
            names.extend(KEYWORDS.split(' ').map(in_case));
        }
        Ok((before.len(), names.into_iter().filter(|name| name.to_lowercase().starts_with(&prefix)).collect()))
    }
}

impl SqlHelper {
    /// Returns the first column of `sql`'s result, or nothing if it fails, as it can for an incomplete name.
    fn query_names(&self, sql: &str) -> Vec<String> {
        let rows = self.connection.borrow_mut().as_mut().and_then(|connection| connection.query(sql).ok());
        rows.into_iter().flatten().filter_map(|row| Some(row.first()?.trim().into())).collect()
    }
}
