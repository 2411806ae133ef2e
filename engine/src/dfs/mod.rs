//! Hadoop's file-system shell, for `dfs` in SQL and `skep fs` in a terminal.
//!
//! Paths mean what they mean in any statement, and whatever changes files is one commit of the warehouse.

mod change;
mod list;
mod print;

use std::sync::Arc;

use arrow::array::{RecordBatch, StringViewArray};
use futures::StreamExt;
use skep_catalog::Catalog;
use skep_execution::operators::cooperative;
use skep_execution::operators::gather::spawn_buffered;
use skep_types::{Column, Error, HiveType, Result, arrow_schema};
use skep_warehouse::{FilePath, Location, MetadataCache, Status, is_internal_directory};

use crate::statement::{Output, Prepared};

/// A command's output, in chunks. Getting the next chunk may block.
pub type OutputChunks = Box<dyn Iterator<Item = Result<Vec<u8>>> + Send>;

/// The longest line that `dfs -cat` returns as one row.
const MAX_LINE_BYTES: usize = 16 << 20;

/// Each command with its flags, and its minimum and maximum argument counts.
const COMMANDS: &[(&str, &str, usize, usize)] = &[
    ("ls", "d h R C t S r q u", 0, usize::MAX),
    ("du", "s h v x", 0, usize::MAX),
    ("count", "h v q", 1, usize::MAX),
    ("stat", "", 1, usize::MAX),
    ("test", "d e f s z", 1, 1),
    ("cat", "ignoreCrc", 1, usize::MAX),
    ("text", "ignoreCrc", 1, usize::MAX),
    ("head", "", 1, 1),
    ("tail", "", 1, 1),
    ("mkdir", "p", 1, usize::MAX),
    ("touchz", "", 1, usize::MAX),
    ("rm", "f r R skipTrash safely", 1, usize::MAX),
    ("rmdir", "-ignore-fail-on-non-empty", 1, usize::MAX),
    ("mv", "", 2, usize::MAX),
    ("cp", "f d", 2, usize::MAX),
    ("put", "f d l", 1, usize::MAX),
    ("get", "f ignoreCrc", 1, usize::MAX),
    ("getmerge", "nl skip-empty-file", 2, usize::MAX),
];

/// Other spellings: the command that each means, and a flag that it implies.
const ALIASES: &[(&str, &str, &str)] = &[
    ("lsr", "ls", "R"),
    ("dus", "du", "s"),
    ("rmr", "rm", "r"),
    ("copyFromLocal", "put", ""),
    ("copyToLocal", "get", ""),
];

struct Command<'a> {
    catalog: &'a Catalog,
    name: &'static str,
    flags: Vec<&'a str>,
    args: &'a [String],
    view: MetadataCache,
}

/// A file or directory, and its name as Hadoop prints it: the way that the user wrote its path.
#[derive(Clone)]
struct Item {
    location: Location,
    shown: String,
    /// `None` if nothing is there.
    status: Option<Status>,
}

pub fn prepare(catalog: Catalog, words: Vec<String>) -> Prepared {
    let columns = vec![Column::new("DFS Output", HiveType::String)];
    let schema = arrow_schema(&columns);
    Prepared::new(Some(columns), async move {
        let batches = split_lines(run_command(&catalog, &words).await?)
            .map(move |lines| Ok(RecordBatch::try_new(schema.clone(), vec![Arc::new(lines?)])?));
        Ok(Output { rows: Some(spawn_buffered(cooperative(batches).boxed(), 2)), modified_rows: None })
    })
}

async fn run_command(catalog: &Catalog, words: &[String]) -> Result<OutputChunks> {
    let command = Command::parse(catalog, words)?;
    let lines = match command.name {
        "cat" | "text" | "head" | "tail" => return print::print_files(&command),
        "ls" => list::run_ls(&command)?,
        "du" => list::run_du(&command)?,
        "count" => list::run_count(&command)?,
        "stat" => list::run_stat(&command)?,
        "test" => list::run_test(&command)?,
        _ => change::run_change(&command).await?,
    };
    Ok(Box::new(std::iter::once(Ok(lines.into_iter().flat_map(|line| (line + "\n").into_bytes()).collect()))))
}

/// Splits output chunks into whole lines.
fn split_lines(mut printed: OutputChunks) -> impl Iterator<Item = Result<StringViewArray>> + Send {
    let mut pending = Vec::new();
    std::iter::from_fn(move || {
        let whole = loop {
            match printed.next() {
                Some(Ok(chunk)) => pending.extend(chunk),
                Some(Err(error)) => return Some(Err(error)),
                None if pending.is_empty() => return None,
                None => break pending.len(),
            }
            match pending.iter().rposition(|byte| *byte == b'\n') {
                Some(last) => break last + 1,
                None if pending.len() > MAX_LINE_BYTES => {
                    return Some(Err(Error::execution("A line is too long to show as a row")));
                }
                None => {}
            }
        };
        let text: Vec<u8> = pending.drain(..whole).collect();
        Some(Ok(StringViewArray::from_iter_values(String::from_utf8_lossy(&text).lines())))
    })
}

impl<'a> Command<'a> {
    fn parse(catalog: &'a Catalog, words: &'a [String]) -> Result<Self> {
        let written = words.first().map_or("", |word| word.trim_start_matches('-'));
        let (name, implied) =
            ALIASES.iter().find(|alias| alias.0 == written).map_or((written, ""), |alias| (alias.1, alias.2));
        let Some(&(name, allowed_flags, min_count, max_count)) = COMMANDS.iter().find(|command| command.0 == name)
        else {
            let names: Vec<_> = COMMANDS.iter().map(|command| format!("-{}", command.0)).collect();
            return Err(Error::unsupported(format!("dfs -{written}"))
                .with_hint(format!("The commands are {}.", names.join(" "))));
        };
        let given = words[1..].iter().map_while(|word| word.strip_prefix('-').filter(|flag| !flag.is_empty()));
        let mut flags: Vec<_> = given.collect();
        let args = &words[1 + flags.len()..];
        if let Some(unknown) =
            flags.iter().find(|flag| !allowed_flags.split(' ').any(|allowed_flags| allowed_flags == **flag))
        {
            return Err(Error::execution(format!("-{name}: Illegal option -{unknown}")));
        }
        if !(min_count..=max_count).contains(&args.len()) {
            let problem = if args.len() < min_count { "Not enough" } else { "Too many" };
            return Err(Error::execution(format!("-{name}: {problem} arguments: got {}", args.len())));
        }
        flags.push(implied);
        Ok(Self { catalog, name, flags, args, view: catalog.warehouse().files().create_metadata_cache() })
    }

    fn has_flag(&self, flag: &str) -> bool {
        self.flags.contains(&flag)
    }

    /// Creates an error about one path, in Hadoop's format.
    fn create_error(&self, shown: &str, problem: &str) -> Error {
        Error::execution(format!("{}: `{shown}': {problem}", self.name))
    }

    /// A path that need not exist, on the server's own disk if `local`.
    fn resolve_item(&self, path: &str, local: bool) -> Result<Item> {
        let location =
            if local { self.catalog.warehouse().resolve_local(path)? } else { self.catalog.resolve_path(path)? };
        let trimmed = path.trim_end_matches('/');
        self.stat_item(location, if trimmed.is_empty() { path } else { trimmed }.into())
    }

    fn stat_item(&self, location: Location, shown: String) -> Result<Item> {
        Ok(Item { status: self.view.get_status(location.path())?, location, shown })
    }

    /// What a path or pattern matches, which may be nothing.
    fn expand_glob(&self, pattern: &str, local: bool) -> Result<Vec<Item>> {
        let written = self.resolve_item(pattern, local)?;
        let show = |location: Location| {
            let shown = match location == written.location {
                true => written.shown.clone(),
                false if pattern.contains(":/") => location.uri(),
                false => location.without_store().into(),
            };
            self.stat_item(location, shown)
        };
        let found = if written.exists() {
            vec![written.location.clone()]
        } else {
            self.catalog.warehouse().glob(&written.location)?
        };
        self.view.load_statuses(found.iter().map(Location::path))?;
        found.into_iter().filter(|location| !is_internal_directory(location.path())).map(show).collect()
    }

    /// What the patterns match, of which each must match something.
    fn resolve_existing(&self, patterns: &[String], local: bool) -> Result<Vec<Item>> {
        let mut items = Vec::new();
        for pattern in patterns {
            let found = self.expand_glob(pattern, local)?;
            if found.is_empty() {
                return Err(self.create_error(pattern, "No such file or directory"));
            }
            items.extend(found);
        }
        Ok(items)
    }

    /// The arguments, or the user's home directory if there are none.
    fn resolve_existing_or_home(&self) -> Result<Vec<Item>> {
        if self.args.is_empty() {
            self.resolve_existing(&[".".into()], false)
        } else {
            self.resolve_existing(self.args, false)
        }
    }

    /// Lists a directory. A link to a path that is not allowed is omitted, and one to a directory is not followed.
    fn list_children(&self, directory: &Item) -> Result<Vec<Item>> {
        self.catalog.job.check_cancelled()?;
        let children = self.view.list_children(directory.path())?.into_iter();
        let visible =
            children.filter(|(path, status)| !is_internal_directory(path) && (!status.is_link || status.is_file()));
        let child = |(path, status): (FilePath, Status)| {
            let shown = format!("{}/{}", directory.shown.trim_end_matches('/'), path.name());
            Some(Item { location: self.catalog.warehouse().to_location(&path).ok()?, shown, status: Some(status) })
        };
        Ok(visible.filter_map(child).collect())
    }

    /// The item and all under it, each directory before its contents.
    fn list_tree(&self, item: &Item) -> Result<Vec<Item>> {
        self.view.load_trees(item.is_directory().then(|| item.path()))?;
        let (mut all, mut unvisited) = (Vec::new(), vec![item.clone()]);
        while let Some(next) = unvisited.pop() {
            if next.is_directory() {
                unvisited.extend(self.list_children(&next)?.into_iter().rev());
            }
            all.push(next);
        }
        Ok(all)
    }
}

impl Item {
    fn path(&self) -> &FilePath {
        self.location.path()
    }

    fn name(&self) -> String {
        self.path().name().into_owned()
    }

    fn exists(&self) -> bool {
        self.status.is_some()
    }

    fn is_directory(&self) -> bool {
        self.status.as_ref().is_some_and(Status::is_directory)
    }

    fn status(&self) -> Result<&Status> {
        self.status.as_ref().ok_or_else(|| Error::execution(format!("`{}': No such file or directory", self.shown)))
    }

    fn size(&self) -> u64 {
        self.status.as_ref().map_or(0, |status| status.size)
    }

    /// Rejects pipes and devices, on which a read could block indefinitely.
    fn file(&self) -> Result<&FilePath> {
        if !self.status()?.is_file() {
            return Err(Error::execution(format!("`{}': Is not a file", self.shown)));
        }
        Ok(self.path())
    }
}
