//! SHOW STORAGE: files, bytes, rows, format and codec by table or partition, and the statement that would merge small files.

use std::collections::BTreeSet;

use skep_catalog::{Catalog, has_manifests, is_archived};
use skep_hiveql::ast::PartitionSpec;
use skep_metastore::ddl::{quote_identifier, quote_literal};
use skep_metastore::{Table, TableKind};
use skep_settings::keys;
use skep_types::{Column, HiveType, Result};

use super::{DataDirectory, concatenate, format_qualified_name};

/// Past this many files in a directory, only these are opened: the rows are then not counted, and a codec may be missed.
const MAX_OPENED_FILES: usize = 1000;

pub fn get_result_columns() -> Vec<Column> {
    let names = ["table_name", "partition", "files", "bytes", "rows", "format", "codec", "small_files", "advice"];
    let is_number = |name| matches!(name, "files" | "bytes" | "rows" | "small_files");
    names.map(|name| Column::new(name, if is_number(name) { HiveType::BigInt } else { HiveType::String })).to_vec()
}

struct Summary {
    files: usize,
    bytes: u64,
    /// Known from footers, or from an ANALYZE of the same files.
    rows: Option<u64>,
    formats: BTreeSet<String>,
    codecs: BTreeSet<String>,
    small_files: usize,
    needs_merging: bool,
}

/// A row for each partition of `table`, or without one, for each table of the current database.
pub async fn show_storage(
    catalog: &Catalog,
    table: Option<Table>,
    spec: &PartitionSpec,
) -> Result<Vec<Vec<Option<String>>>> {
    let mut rows = Vec::new();
    if let Some(table) = table {
        for directory in DataDirectory::list(catalog, &table, spec).await? {
            rows.push(
                summarize_directories(catalog, &table, std::slice::from_ref(&directory))?
                    .into_row(&table, Some(&directory)),
            );
        }
        return Ok(rows);
    }
    for table in catalog.list_tables(&catalog.database).await?.iter().filter(|table| table.kind != TableKind::View) {
        match DataDirectory::list(catalog, table, spec)
            .await
            .and_then(|directories| summarize_directories(catalog, table, &directories))
        {
            Ok(summary) => rows.push(summary.into_row(table, None)),
            // One table that cannot be read must not hide the others.
            Err(error) if !catalog.job.is_cancelled() => {
                rows.push(
                    [vec![Some(table.key.name.clone())], vec![None; 7], vec![Some(format!("-- {}", error.message))]]
                        .concat(),
                );
            }
            Err(error) => return Err(error),
        }
    }
    Ok(rows)
}

fn summarize_directories(catalog: &Catalog, table: &Table, directories: &[DataDirectory]) -> Result<Summary> {
    let small = catalog.settings.get_size(&keys::SMALL_FILE_SIZE);
    let (formats, codecs) = Default::default();
    let mut all = Summary { files: 0, bytes: 0, rows: Some(0), formats, codecs, small_files: 0, needs_merging: false };
    if has_manifests(&table.storage) {
        all.formats.insert("SYMLINK".into());
        (all.files, all.bytes) = directories
            .iter()
            .fold((0, 0), |sum, directory| (sum.0 + directory.files.len(), sum.1 + directory.bytes()));
        return Ok(Summary { rows: None, ..all });
    }
    if directories.is_empty() {
        all.formats.insert(catalog.open_format(table, &table.storage)?.name().into());
    }
    for directory in directories {
        catalog.job.check_cancelled()?;
        let (storage, mut counted) =
            (directory.storage(table), (directory.files.len() <= MAX_OPENED_FILES).then_some(0));
        let format = catalog.open_format(table, storage)?;
        for file in directory.files.iter().take(MAX_OPENED_FILES).filter(|file| file.size() > 0) {
            let source = file.open()?;
            all.codecs.insert(format.detect_compression(&source)?.to_uppercase());
            counted = counted.zip(format.read_statistics(&source)?).map(|(rows, statistics)| rows + statistics.rows);
        }
        let analysed = directory.partition.as_ref().map_or(table.statistics, |partition| partition.statistics);
        let analysed = analysed
            .filter(|statistics| statistics.fingerprint == directory.fingerprint())
            .and_then(|statistics| statistics.rows);
        let small_files = directory.files.iter().filter(|file| file.size() < small).count();
        let min_file_count = storage.buckets.as_ref().map_or(1, |buckets| buckets.count as usize);
        all.rows = all.rows.zip(counted.or(analysed)).map(|(before, own)| before + own);
        all.files += directory.files.len();
        all.bytes += directory.bytes();
        all.formats.insert(format.name().into());
        all.small_files += small_files;
        if !all.needs_merging && small_files > min_file_count && !directory.partition.as_ref().is_some_and(is_archived)
        {
            let candidates = directory.files.iter().filter(|file| file.size() < small).take(MAX_OPENED_FILES);
            all.needs_merging = !concatenate::group_files(catalog, table, storage, candidates)?.is_empty();
        }
    }
    Ok(all)
}

impl Summary {
    fn into_row(self, table: &Table, directory: Option<&DataDirectory>) -> Vec<Option<String>> {
        let partition = directory.and_then(|directory| directory.partition.as_ref());
        let clause = partition.map_or(String::new(), |partition| {
            let pairs = table.partition_keys.iter().zip(partition.values());
            let pairs: Vec<_> = pairs
                .map(|(key, value)| format!("{}={}", quote_identifier(&key.name), quote_literal(&value)))
                .collect();
            format!(" PARTITION ({})", pairs.join(", "))
        });
        let list = |names: BTreeSet<String>| (!names.is_empty()).then(|| Vec::from_iter(names).join(", "));
        vec![
            Some(table.key.name.clone()),
            partition.map(|partition| partition.name.clone()),
            Some(self.files.to_string()),
            Some(self.bytes.to_string()),
            self.rows.map(|rows| rows.to_string()),
            list(self.formats),
            list(self.codecs),
            Some(self.small_files.to_string()),
            self.needs_merging.then(|| format!("ALTER TABLE {}{clause} CONCATENATE", format_qualified_name(table))),
        ]
    }
}
