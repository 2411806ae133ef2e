//! LOAD DATA: files are checked, and then moved into the table, or copied if they are LOCAL.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use skep_catalog::ddl::{reject_view, skips_trash, update_ddl_time};
use skep_catalog::{has_manifests, reject_archived};
use skep_hiveql::ast::{Ident, PartitionKey, PartitionSpec, TableDestination, TableName};
use skep_job::{Job, from_join_error};
use skep_metastore::{Change, Partition, Storage, Table};
use skep_planner::binder::{LoadFiles, WriteStatement, bind_write, define_source_table};
use skep_settings::keys;
use skep_types::{Error, Result};
use skep_warehouse::{Commit, DataFile, FilePath, Location, LockMode, Step, is_hidden, run_blocking};

use crate::context::StatementContext;
use crate::session::Session;
use crate::statement::Prepared;
use crate::{privileges, write};

pub(super) struct Load {
    /// A file, a directory or a glob pattern.
    pub source: Location,
    /// Whether to copy the files and not move them.
    pub local: bool,
    pub overwrite: bool,
    pub table: TableName,
    pub partition: PartitionSpec,
}

impl Session {
    /// Prepares what LOAD DATA does for a file that a client has uploaded, where no statement could name it.
    /// `partition` holds keys and their values.
    pub fn prepare_upload(
        self: &Arc<Self>,
        file: Location,
        [database, table]: [&str; 2],
        partition: Vec<(String, String)>,
        overwrite: bool,
        job: Arc<Job>,
    ) -> Result<Prepared> {
        let cx = StatementContext::new(self, self.settings(), job)?;
        let table = TableName { database: Some(Ident::new(database, 0)), table: Ident::new(table, 0) };
        cx.catalog().authorize(&privileges::get_load_accesses(cx.catalog(), &table, overwrite))?;
        let key = |(key, value)| PartitionKey { column: Ident::new(key, 0), value: Some(value) };
        let upload =
            Load { source: file, local: false, overwrite, table, partition: partition.into_iter().map(key).collect() };
        Ok(Prepared::from_action(async move {
            cx.execution
                .resources
                .thread_pool
                .clone()
                .spawn(async move { load_data(&cx, upload).await })
                .await
                .map_err(from_join_error)?
        }))
    }
}

pub(super) async fn load_data(cx: &StatementContext, load: Load) -> Result<()> {
    let mode = if load.overwrite { LockMode::Exclusive } else { LockMode::Shared };
    let (table, lock) = cx.catalog().lock_table(&load.table, mode).await?;
    reject_view(&table, "LOAD or INSERT")?;
    let values = cx.catalog().resolve_partition_values(&table, &load.partition)?;
    let files = list_source_files(cx, &load).await?;
    let has_bucket_name = |file: &DataFile| file.name().split('_').next().is_some_and(|n| n.parse::<u32>().is_ok());
    if values.contains(&None) || (table.storage.buckets.is_some() && !files.iter().all(has_bucket_name)) {
        drop(lock);
        return insert_from_files(cx, load, &table, &values, files).await;
    }

    let mut commit = Commit::new(format!("LOAD DATA {}", table.key), &lock);
    commit.purge = skips_trash(&table);
    let (mut location, mut storage) = (table.location.clone(), table.storage.clone());
    if table.is_partitioned() {
        let name = cx.catalog().resolve_partition_name(&table, &load.partition)?;
        let existing = cx.catalog().get_partitions(&table, std::slice::from_ref(&name)).await?.pop();
        commit.restoring_changes.push(Change::PutPartitions(table.key.clone(), existing.iter().cloned().collect()));
        let mut partition = existing.unwrap_or_else(|| Partition::new(&table, name));
        reject_archived(&partition)?;
        // An overwritten partition takes the table's current format. Files added to one must be in its own.
        if load.overwrite {
            partition.storage = Arc::new(table.storage.clone());
        }
        update_ddl_time(&mut partition.properties);
        (location, storage) = (partition.location.clone(), Storage::clone(&partition.storage));
        commit.changes.push(Change::PutPartitions(table.key.clone(), vec![partition]));
    }
    let directory = cx.catalog().warehouse().locate(&location)?;
    check_files(cx, &table, &storage, &files).await?;
    let files = stage_source_files(cx, files, &directory, load.local, &mut commit).await?;
    commit.steps.push(if load.overwrite { Step::Replace { files, directory } } else { Step::Add { files, directory } });
    cx.catalog().warehouse().commit(commit).await
}

async fn list_source_files(cx: &StatementContext, load: &Load) -> Result<Vec<DataFile>> {
    let warehouse = cx.catalog().warehouse().clone();
    let pattern = load.source.clone();
    run_blocking(move || {
        let is_visible = |found: &Location| *found == pattern || !is_hidden(&found.path().name());
        let found: Vec<_> = warehouse.glob(&pattern)?.into_iter().filter(is_visible).collect();
        if found.is_empty() {
            let message = format!("Invalid path: No files matching path {}", pattern.uri());
            return Err(Error::coded(10028, message));
        }
        let files = warehouse.list_files_of_each(&found)?.concat();
        match files.iter().find(|file| is_hidden(&file.name())) {
            Some(file) => Err(Error::semantic(format!("{} would be hidden in a table", file.name()))
                .with_hint("Rename it: files whose names begin with _ or . are never read.")),
            None => Ok(files),
        }
    })
    .await
}

async fn check_files(cx: &StatementContext, table: &Table, storage: &Storage, files: &[DataFile]) -> Result<()> {
    if !cx.settings().get_flag(&keys::CHECK_FILE_FORMAT) || has_manifests(storage) {
        return Ok(());
    }
    let (format, files) = (
        cx.catalog().open_format(table, storage)?,
        Vec::from_iter(files.iter().filter(|file| !file.is_lzo_index()).cloned()),
    );
    // Finding warnings parses a block of each file, and the files of one load are usually alike.
    const MAX_FILES_WITH_WARNINGS: usize = 20;
    let (job, file_count) = (cx.job.clone(), AtomicUsize::new(0));
    let check = move |file: &DataFile| {
        job.check_cancelled()?;
        let source = file.open()?;
        format.validate_file(&source)?;
        if file_count.fetch_add(1, Relaxed) < MAX_FILES_WITH_WARNINGS {
            format.find_load_warnings(&source)?.iter().for_each(|warning| job.warn(warning));
        }
        Ok(())
    };
    run_blocking(move || match files.iter().any(DataFile::is_remote) {
        true => skep_storage::network::parallel_map_remote(&files, check).map(drop),
        false => files.iter().try_for_each(check),
    })
    .await
}

/// The paths from which a commit can move the files into `directory`: their own, or those of staged copies.
async fn stage_source_files(
    cx: &StatementContext,
    files: Vec<DataFile>,
    directory: &Location,
    keeps_source: bool,
    commit: &mut Commit,
) -> Result<Vec<FilePath>> {
    let (cx, staging) = (cx.clone(), cx.catalog().warehouse().create_staging(directory)?);
    let (staging, paths, originals) = run_blocking(move || {
        let (mut paths, mut originals, mut names) = (Vec::new(), Vec::new(), HashSet::new());
        for file in files {
            if cx.job.is_cancelled() {
                return Err(Error::cancelled());
            }
            let path = file.path();
            if !keeps_source && !path.local().is_some_and(Path::is_symlink) && staging.can_rename_from(path) {
                skep_storage::local::sync_paths(path.local().map(Into::into))?;
                paths.push(path.clone());
                continue;
            }
            // A copy keeps its name, in a numbered subdirectory if that is taken.
            let is_repeated = !names.insert(file.name().to_string());
            let name = if is_repeated { format!(".{}/{}", paths.len(), file.name()) } else { file.name().into() };
            paths.push(staging.copy(&name, path)?);
            originals.extend((!keeps_source).then(|| file.clone()));
        }
        Ok((staging, paths, originals))
    })
    .await?;
    commit.staging.push(staging);
    commit.steps.push(Step::TrashLoadedFiles(originals));
    Ok(paths)
}

/// As in Hive 3, rows that must be distributed into partitions or buckets are inserted from the files.
async fn insert_from_files(
    cx: &StatementContext,
    load: Load,
    table: &Table,
    values: &[Option<String>],
    files: Vec<DataFile>,
) -> Result<()> {
    let source = define_source_table(table, values);
    check_files(cx, &source, &source.storage, &files).await?;
    let Load { table: name, partition, overwrite, local, .. } = load;
    let destination = TableDestination { name, partition, columns: Vec::new(), overwrite, if_not_exists: false };
    let statement = WriteStatement::Load(Box::new(LoadFiles { destination, files, removes_files: !local }));
    let cx = cx.with_planning_setting(&keys::DYNAMIC_PARTITION_MODE, "nonstrict")?;
    write::run_write(&cx, &statement, bind_write(&cx.planning, &statement)?).await.map(drop)
}
