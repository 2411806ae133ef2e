//! The checks on the target of INSERT OVERWRITE DIRECTORY, which replaces everything in that directory.

use std::path::Path;

use skep_codec::Codec;
use skep_types::{Error, Result};

use crate::{INTERNAL_PREFIX, Location, Warehouse, list_children};

/// The extensions, besides those of codecs, that formats and `hive.output.file.extension` add to query output.
const DATA_EXTENSIONS: &[&str] = &["avro", "csv", "dat", "json", "orc", "parquet", "psv", "tsv", "txt"];
const MAX_REPORTED_NAMES: usize = 5;

impl Warehouse {
    /// Rejects a `directory` that is a root, a home directory or the data directory, or that has tables under it.
    /// A table's own directory may be overwritten, which is how scripts fill external tables.
    ///
    /// Any other directory on the server's disk, and every one if `is_local`, may contain only query output.
    pub async fn check_export_target(&self, directory: &Location, is_local: bool) -> Result<()> {
        self.files.check_deletion(directory.path())?;
        let stored = directory.stored();
        let make_error = |reason: &str| Error::semantic(format!("Refusing to overwrite {stored}: {reason}"));
        if Path::new(directory.without_store()).ancestors().take(2).any(|path| path == "/user") {
            return Err(make_error("it is or contains a home directory"));
        }
        let owners = self.metastore.list_location_owners(stored).await?;
        if let Some(owner) = owners.iter().find(|owner| owner.location != stored) {
            return Err(make_error(&format!("it contains the files of table {}", owner.table.key)));
        }
        let is_user_directory = is_local || stored.starts_with("file:") && owners.is_empty();
        let Some(path) = directory.path().local().filter(|_| is_user_directory) else { return Ok(()) };
        let names = list_unrelated_names(path)?;
        if names.is_empty() {
            return Ok(());
        }
        let mut listed = names[..names.len().min(MAX_REPORTED_NAMES)].join(", ");
        if names.len() > MAX_REPORTED_NAMES {
            listed += &format!(" and {} more", names.len() - MAX_REPORTED_NAMES);
        }
        Err(make_error(&format!("it contains files that are not query output: {listed}"))
            .with_hint("Choose a new or empty directory, or move those files away."))
    }
}

/// Returns the names in `directory` that neither Skep nor Hive would have written there.
fn list_unrelated_names(directory: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for path in list_children(directory)? {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_output = if path.is_symlink() {
            false
        } else if path.is_dir() {
            // Hive on Tez writes each branch of a UNION ALL into a subdirectory.
            let is_union_branch = name.strip_prefix("HIVE_UNION_SUBDIR_").is_some_and(is_number);
            name.starts_with(INTERNAL_PREFIX)
                || name.starts_with(".hive-staging_hive_")
                || is_union_branch && list_unrelated_names(&path)?.is_empty()
        } else {
            path.is_file() && is_output_file_name(&name)
        };
        names.extend((!is_output).then(|| name.into_owned()));
    }
    Ok(names)
}

/// Matches `000000_0[_copy_N][.extension]`, `_SUCCESS`, and the checksum files of Hadoop's local file system.
fn is_output_file_name(name: &str) -> bool {
    let name = name.strip_prefix('.').and_then(|name| name.strip_suffix(".crc")).unwrap_or(name);
    let mut parts = name.split('.');
    let mut numbers = parts.next().unwrap_or_default().split("_copy_");
    // The leading zero excludes names such as `202405_1.csv`.
    let is_task_attempt = numbers.next().and_then(|stem| stem.split_once('_')).is_some_and(|(task, attempt)| {
        task.len() == 6 && task.starts_with('0') && is_number(task) && is_number(attempt)
    });
    let is_output_extension = |extension: &str| {
        DATA_EXTENSIONS.contains(&extension) || Codec::ALL.iter().any(|codec| codec.extension()[1..] == *extension)
    };
    name == "_SUCCESS" || is_task_attempt && numbers.all(is_number) && parts.all(is_output_extension)
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_of_query_output_match() {
        for name in ["000000_0", "000012_1000.gz", "000000_0_copy_2.csv.bz2", ".000000_0.crc", "._SUCCESS.crc"] {
            assert!(is_output_file_name(name), "{name}");
        }
        for name in [".env", "notes.txt", ".notes.crc", "202405_1.csv", "000001_1.jpg", "000000_0.bak", "000000_0_old"]
        {
            assert!(!is_output_file_name(name), "{name}");
        }
    }
}
