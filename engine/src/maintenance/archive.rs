//! ALTER TABLE … ARCHIVE and UNARCHIVE PARTITION. Each partition gets an archive of its own, inside its directory.

use skep_catalog::{ARCHIVED_PROPERTY, Catalog, is_archived};
use skep_hiveql::ast::{PartitionSpec, TableName};
use skep_metastore::{Change, Partition, Table};
use skep_settings::keys;
use skep_tables::InputFile;
use skep_tables::hive::har;
use skep_types::{Error, Result};
use skep_warehouse::{Commit, Location, LockMode, Step};

use super::DataDirectory;

pub async fn archive_partitions(catalog: &Catalog, name: &TableName, spec: &PartitionSpec) -> Result<()> {
    let (table, directories, mut commit) = lock_and_list_partitions(catalog, name, spec, "ARCHIVE").await?;
    let mut changed = Vec::new();
    for (mut partition, files, directory) in directories {
        if is_archived(&partition) {
            return Err(Error::execution(format!("Partition {} is already archived", partition.name)));
        }
        let path = |file: &InputFile| file.file.path().relative_to(directory.path()).to_string();
        let members: Vec<_> = files.iter().map(|file| (path(file), file)).collect();
        let staging = catalog.warehouse().create_staging(&directory)?;
        let part_bytes = catalog.settings.get_size(&keys::HAR_PART_SIZE);
        let archive = tokio::task::block_in_place(|| har::write_archive(catalog, &staging, &members, part_bytes))?;
        // Only the archived files are removed, so that a file that another program has just added is not lost.
        commit.steps.push(Step::TrashFiles(files.iter().map(|file| file.file.path().clone()).collect()));
        commit
            .steps
            .push(Step::Add { files: archive, directory: catalog.warehouse().resolve_child(&directory, har::NAME)? });
        commit.staging.push(staging);
        partition.properties.insert(ARCHIVED_PROPERTY.into(), "true".into());
        changed.push(partition);
    }
    commit.changes.push(Change::PutPartitions(table.key, changed));
    catalog.warehouse().commit(commit).await
}

pub async fn unarchive_partitions(catalog: &Catalog, name: &TableName, spec: &PartitionSpec) -> Result<()> {
    let (table, directories, mut commit) = lock_and_list_partitions(catalog, name, spec, "UNARCHIVE").await?;
    let mut changed = Vec::new();
    for (mut partition, files, directory) in directories {
        if partition.properties.remove(ARCHIVED_PROPERTY).is_none() {
            return Err(Error::execution(format!("Partition {} is not archived", partition.name)));
        }
        let staging = catalog.warehouse().create_staging(&directory)?;
        commit.steps.push(Step::Trash(catalog.warehouse().resolve_child(&directory, har::NAME)?));
        for file in files.iter().filter(|file| file.member.is_some()) {
            let name = file.name();
            let inner = name.rsplit_once('/').map_or("", |(inner, _)| inner);
            let target =
                tokio::task::block_in_place(|| staging.write(&name, |copy| har::copy_file(catalog, file, copy)))?;
            let directory = if inner.is_empty() {
                directory.clone()
            } else {
                catalog.warehouse().resolve_child(&directory, inner)?
            };
            commit.steps.push(Step::Add { files: vec![target], directory });
        }
        commit.staging.push(staging);
        changed.push(partition);
    }
    commit.changes.push(Change::PutPartitions(table.key, changed));
    catalog.warehouse().commit(commit).await
}

type Partitions = Vec<(Partition, Vec<InputFile>, Location)>;

async fn lock_and_list_partitions(
    catalog: &Catalog,
    name: &TableName,
    spec: &PartitionSpec,
    verb: &str,
) -> Result<(Table, Partitions, Commit)> {
    if !catalog.settings.get_flag(&keys::ARCHIVE_ENABLED) {
        return Err(
            Error::coded(10107, "Archiving methods are currently disabled").with_hint("SET hive.archive.enabled=true.")
        );
    }
    if spec.is_empty() {
        return Err(Error::coded(10110, format!("{verb} can only be run on partitions")));
    }
    let (table, lock) = catalog.lock_table(name, LockMode::Exclusive).await?;
    let mut partitions = Vec::new();
    for directory in DataDirectory::list(catalog, &table, spec).await? {
        let location = catalog.warehouse().locate(directory.location(&table))?;
        partitions.extend(directory.partition.map(|partition| (partition, directory.files, location)));
    }
    let commit = Commit::new(format!("{verb} {}", table.key), &lock);
    Ok((table, partitions, commit))
}
