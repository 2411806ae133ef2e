//! The commands that change files. Each checks all of its arguments first, and then applies them atomically.

use std::io::Write;

use skep_metastore::TableKey;
use skep_types::Result;
use skep_warehouse::{Commit, FilePath, LockMode, Staging, Step};

use super::{Command, Item};

/// The steps of a command, and what it prints when they are done.
#[derive(Default)]
struct Changes {
    commit: Commit,
    printed: Vec<String>,
}

pub async fn run_change(command: &Command<'_>) -> Result<Vec<String>> {
    let mut changes = Changes::default();
    tokio::task::block_in_place(|| match command.name {
        "mkdir" => changes.run_mkdir(command),
        "touchz" => changes.run_touchz(command),
        "rm" | "rmdir" => changes.run_rm(command),
        "getmerge" => changes.run_getmerge(command),
        _ => changes.transfer_files(command),
    })?;
    let Changes { mut commit, printed } = changes;
    if commit.steps.is_empty() {
        return Ok(printed);
    }
    // A commit normally excludes the directories of tables and partitions, but here the user has named them.
    let mut tables: Vec<TableKey> = Vec::new();
    for step in &commit.steps {
        if let Step::Trash(location) | Step::Move { from: location, .. } = step
            && command.view.is_directory(location.path())?
        {
            tables.extend(command.catalog.list_tables_under(location).await?);
        }
    }
    tables.sort();
    tables.dedup();
    commit.lock = command.catalog.lock(&tables, LockMode::Exclusive).await?;
    commit.affected_tables = tables;
    commit.description = format!("dfs -{} {}", command.name, command.args.join(" "));
    command.catalog.warehouse().commit(commit).await?;
    Ok(printed)
}

impl Changes {
    fn run_mkdir(&mut self, command: &Command) -> Result<()> {
        for path in command.args {
            let item = command.resolve_item(path, false)?;
            if item.exists() && !(command.has_flag("p") && item.is_directory()) {
                return Err(command.create_error(path, "File exists"));
            }
            let is_being_made = |parent: &FilePath| {
                self.commit
                    .steps
                    .iter()
                    .any(|step| matches!(step, Step::CreateDirectory(made) if made.path() == parent))
            };
            if !command.has_flag("p")
                && !has_parent(command, &item)?
                && !item.path().parent().is_some_and(|parent| is_being_made(&parent))
            {
                return Err(command.create_error(path, "No such file or directory"));
            }
            self.commit.steps.push(Step::CreateDirectory(item.location));
        }
        Ok(())
    }

    fn run_touchz(&mut self, command: &Command) -> Result<()> {
        for path in command.args {
            let item = command.resolve_item(path, false)?;
            if item.exists() && (item.is_directory() || item.size() > 0) {
                return Err(command.create_error(
                    path,
                    if item.is_directory() { "Is a directory" } else { "Not a zero-length file" },
                ));
            }
            self.create_file(command, &item, |staging, name| staging.write(name, |_| Ok(())))?;
        }
        Ok(())
    }

    fn run_rm(&mut self, command: &Command) -> Result<()> {
        self.commit.purge = command.has_flag("skipTrash");
        for pattern in command.args {
            let items = if command.has_flag("f") {
                command.expand_glob(pattern, false)?
            } else {
                command.resolve_existing(std::slice::from_ref(pattern), false)?
            };
            for item in items {
                match command.name {
                    "rm" if item.is_directory() && !command.has_flag("r") && !command.has_flag("R") => {
                        return Err(command.create_error(&item.shown, "Is a directory"));
                    }
                    "rm" => self.printed.push(format!("Deleted {}", item.shown)),
                    _ if !item.is_directory() => return Err(command.create_error(&item.shown, "Is not a directory")),
                    _ if command.view.list_children(item.path())?.is_empty() => {}
                    _ if command.has_flag("-ignore-fail-on-non-empty") => continue,
                    _ => return Err(command.create_error(&item.shown, "Directory is not empty")),
                }
                self.commit.steps.push(Step::Trash(item.location));
            }
        }
        Ok(())
    }

    fn run_getmerge(&mut self, command: &Command) -> Result<()> {
        let (sources, target) = command.args.split_at(command.args.len() - 1);
        let (mut files, target) = (Vec::new(), command.resolve_item(&target[0], true)?);
        for source in command.resolve_existing(sources, false)? {
            files.extend(if source.is_directory() { command.list_children(&source)? } else { vec![source] });
        }
        if target.is_directory() {
            return Err(command.create_error(&target.shown, "Is a directory"));
        }
        let merge = |merged: &mut std::fs::File| {
            for file in files.iter().filter(|file| !file.is_directory()) {
                let copied = command.catalog.warehouse().files().copy(file.file()?, merged)?;
                if command.has_flag("nl") && (copied > 0 || !command.has_flag("skip-empty-file")) {
                    merged.write_all(b"\n")?;
                }
            }
            Ok(())
        };
        self.create_file(command, &target, |staging, name| staging.write(name, merge))
    }

    /// `-mv`, `-cp`, `-put` and `-get`. The last argument is the target directory, or the new name of a single source.
    fn transfer_files(&mut self, command: &Command) -> Result<()> {
        let (sources, written) = match command.args {
            [sources @ .., last] if !sources.is_empty() => (sources, last.as_str()),
            sources => (sources, "."),
        };
        let (sources, target) = (
            command.resolve_existing(sources, command.name == "put")?,
            command.resolve_item(written, command.name == "get")?,
        );
        if !target.is_directory() && (sources.len() > 1 || written.ends_with('/') || !has_parent(command, &target)?) {
            return Err(command.create_error(
                written,
                if target.exists() { "Is not a directory" } else { "No such file or directory" },
            ));
        }
        let mut taken = Vec::new();
        for source in sources {
            let to =
                if target.is_directory() { resolve_child(command, &target, &source.name())? } else { target.clone() };
            if to.path().starts_with(source.path()) {
                return Err(
                    command.create_error(&source.shown, &format!("is, or holds, the destination `{}'", to.shown))
                );
            }
            if taken.contains(&to.location)
                || (to.exists() && !(command.has_flag("f") && to.is_directory() == source.is_directory()))
            {
                return Err(command.create_error(&to.shown, "File exists"));
            }
            taken.push(to.location.clone());
            if command.name == "mv" {
                self.commit.steps.push(Step::Move { from: source.location, to: to.location });
                continue;
            }
            command.view.load_trees(source.is_directory().then(|| to.path()))?;
            for item in command.list_tree(&source)? {
                let relative = &item.shown[source.shown.len()..];
                let to = if relative.is_empty() {
                    to.clone()
                } else {
                    resolve_child(command, &to, relative.trim_start_matches('/'))?
                };
                if item.is_directory() {
                    self.commit.steps.push(Step::CreateDirectory(to.location));
                } else {
                    self.create_file(command, &to, |staging, name| staging.copy(name, item.file()?))?;
                }
            }
        }
        Ok(())
    }

    /// Stages a file that will replace `target`.
    fn create_file(
        &mut self,
        command: &Command,
        target: &Item,
        stage: impl FnOnce(&Staging, &str) -> Result<FilePath>,
    ) -> Result<()> {
        command.catalog.job.check_cancelled()?;
        let directory = command
            .catalog
            .warehouse()
            .to_location(&target.path().parent().unwrap_or_else(|| target.path().clone()))?;
        let staging = &mut self.commit.staging;
        if !staging.last().is_some_and(|staging| staging.is_on_same_file_system(&directory)) {
            staging.push(command.catalog.warehouse().create_staging(&directory)?);
        }
        let staged = stage(&staging[staging.len() - 1], &format!("{}/{}", self.commit.steps.len(), target.name()))?;
        self.commit.steps.push(Step::TrashFiles(vec![target.path().clone()]));
        self.commit.steps.push(Step::Add { files: vec![staged], directory });
        Ok(())
    }
}

fn has_parent(command: &Command, item: &Item) -> Result<bool> {
    item.path().parent().map_or(Ok(false), |parent| command.view.is_directory(&parent))
}

fn resolve_child(command: &Command, directory: &Item, name: &str) -> Result<Item> {
    let shown = format!("{}/{name}", directory.shown.trim_end_matches('/'));
    command.stat_item(command.catalog.warehouse().resolve_child(&directory.location, name)?, shown)
}
