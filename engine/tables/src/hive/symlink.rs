//! SymlinkTextInputFormat: each file of the table is a manifest, whose lines name the data files.

use skep_catalog::{Catalog, has_manifests};
use skep_metastore::Storage;
use skep_storage::network::parallel_map_remote;
use skep_types::{Error, Result};
use skep_warehouse::{Location, is_hidden};

use crate::scan::InputFile;

const MAX_MANIFEST_BYTES: u64 = 256 << 20;

/// Rejects `statement`, which would write rows or merge files, where the files are manifests.
pub fn reject_manifests(storage: &Storage, statement: &str) -> Result<()> {
    if has_manifests(storage) {
        return Err(Error::unsupported(format!("{statement} on a table or partition with SymlinkTextInputFormat")));
    }
    Ok(())
}

/// Returns the files that `manifests` name. As in Hive, a line is a file, a directory or a glob pattern, it must
/// match something, and a file that is named twice is read twice. This blocks.
pub fn resolve_targets(catalog: &Catalog, manifests: &[InputFile]) -> Result<Vec<InputFile>> {
    let mut files = Vec::new();
    for manifest in manifests {
        let add_context = |error: Error| error.context(format!("In the manifest {}", manifest.uri()));
        files.extend(resolve_manifest(catalog, manifest).map_err(add_context)?);
    }
    Ok(files)
}

fn resolve_manifest(catalog: &Catalog, manifest: &InputFile) -> Result<Vec<InputFile>> {
    if manifest.size() > MAX_MANIFEST_BYTES {
        return Err(Error::execution(format!("The size exceeds {MAX_MANIFEST_BYTES} bytes")));
    }
    let bytes = manifest.open()?.read(0..manifest.size())?;
    let text = str::from_utf8(&bytes).map_err(|_| Error::execution("The paths are not UTF-8 text"))?;
    let make_missing_error =
        |target: &Location| Error::execution(format!("Input path does not exist: {}", target.uri()));
    let (warehouse, mut targets) = (catalog.warehouse(), Vec::new());
    for line in text.split(['\r', '\n']).filter(|line| !line.trim().is_empty()) {
        catalog.job.check_cancelled()?;
        let pattern = catalog.resolve_path(line)?;
        let is_glob = line.contains(['*', '?', '[', '{']);
        let mut matches = if is_glob { warehouse.glob(&pattern)? } else { vec![pattern.clone()] };
        matches.retain(|target| !is_hidden(&target.path().name()));
        if matches.is_empty() {
            return Err(make_missing_error(&pattern));
        }
        targets.extend(matches);
    }
    let listings = warehouse.list_files_of_each(&targets)?;
    let empty_targets: Vec<_> = targets.iter().zip(&listings).filter(|(_, files)| files.is_empty()).collect();
    let view = warehouse.files().create_metadata_cache();
    parallel_map_remote(&empty_targets, |(target, _)| {
        view.get_status(target.path())?.ok_or_else(|| make_missing_error(target))
    })?;
    Ok(listings.into_iter().flatten().map(|file| InputFile { file, member: None }).collect())
}
