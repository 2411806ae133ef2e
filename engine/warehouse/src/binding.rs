//! Binds an external metastore to one data directory.
//!
//! The data directory holds the locks and the staged files. Two directories on one metastore would therefore overwrite
//! each other's commits, and one would roll back an interrupted commit over what the other has written since.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use skep_metastore::{DirectoryBinding, Metastore};
use skep_storage::local::{self, ignore_not_found, with_path_context};
use skep_types::{Error, Result};

use crate::generate_unique_name;

/// Exists in a data directory whose metastore is external, and holds its [`Identity`]. Version 0.1 left it empty.
const IDENTITY_FILE: &str = "metastore.elsewhere";
/// The database takes a moment to notice that a process has ended.
const DISCONNECT_ATTEMPTS: u32 = 20;
const DISCONNECT_BACKOFF: Duration = Duration::from_millis(100);

#[derive(Serialize, Deserialize)]
struct Identity {
    id: String,
    /// Incremented by every process that opens the directory, so that an outdated copy has a lower count.
    open_count: i64,
}

/// Opens the metastore at `url`, or else the SQLite one in `data_dir`. The caller excludes other processes on `data_dir`.
pub(crate) async fn open_metastore(data_dir: &Path, url: Option<&str>) -> Result<Metastore> {
    let sqlite_file = data_dir.join("metastore.db");
    match url {
        Some(url) => {
            let metastore = Metastore::open(url).await?;
            while !try_bind(&metastore, data_dir).await? {}
            Ok(metastore)
        }
        // A new, empty catalog must not take over tables and unfinished commits that another one records.
        None if data_dir.join(IDENTITY_FILE).exists() && !sqlite_file.exists() => {
            let message = format!("The metastore of {} is not in the data directory", data_dir.display());
            Err(Error::execution(message).with_hint("Give its URL with --metastore or SKEP_METASTORE."))
        }
        None => Ok(Metastore::open_sqlite(&sqlite_file).await?),
    }
}

/// Returns false if another process changed the binding meanwhile.
async fn try_bind(metastore: &Metastore, data_dir: &Path) -> Result<bool> {
    let identity_path = data_dir.join(IDENTITY_FILE);
    let text = ignore_not_found(fs::read(&identity_path), &identity_path)?;
    let identity: Option<Identity> = text.as_ref().and_then(|text| serde_json::from_slice(text).ok());
    let (existing, fingerprint) = (metastore.get_directory_binding().await?, compute_fingerprint(data_dir)?);
    if let Some(binding) = &existing {
        let conflict = match &identity {
            _ if binding.id.is_empty() => check_unrecorded_binding(metastore, data_dir, text.is_some()).await?,
            Some(identity) if identity.id == binding.id && fingerprint == binding.fingerprint => None,
            Some(identity) if identity.id == binding.id => check_move(metastore, identity, binding).await?,
            _ => Some("it is a different directory"),
        };
        if let Some(reason) = conflict {
            return Err(make_conflict_error(data_dir, binding, reason));
        }
    }
    let mut identity = identity.unwrap_or_else(|| Identity { id: generate_unique_name(), open_count: 0 });
    identity.open_count = identity.open_count.max(existing.as_ref().map_or(0, |binding| binding.open_count)) + 1;
    // The file is written first, so that a crash cannot leave it behind the metastore.
    let temporary_path = identity_path.with_extension("new");
    let text = serde_json::to_vec(&identity).map_err(|error| Error::internal(error.to_string()))?;
    fs::write(&temporary_path, text).map_err(with_path_context(&temporary_path))?;
    local::sync_paths([temporary_path.clone()])?;
    fs::rename(&temporary_path, &identity_path).map_err(with_path_context(&identity_path))?;
    local::sync_paths([data_dir.into()])?;
    let Identity { id, open_count } = identity;
    let binding = DirectoryBinding { id, open_count, fingerprint, path: data_dir.display().to_string() };
    Ok(metastore.replace_directory_binding(existing.as_ref(), &binding).await?)
}

/// Returns the reason why a moved or copied `identity` cannot take over `binding`, if there is one.
async fn check_move(
    metastore: &Metastore,
    identity: &Identity,
    binding: &DirectoryBinding,
) -> Result<Option<&'static str>> {
    if identity.open_count < binding.open_count {
        return Ok(Some("it is an outdated copy of that directory"));
    }
    for _ in 0..DISCONNECT_ATTEMPTS {
        if !metastore.has_other_processes().await? {
            return Ok(None);
        }
        tokio::time::sleep(DISCONNECT_BACKOFF).await;
    }
    Ok(Some("it is a copy of that directory, which a running process still uses"))
}

/// The same for a catalog of version 0.1, which did not record its data directory.
async fn check_unrecorded_binding(
    metastore: &Metastore,
    data_dir: &Path,
    has_identity_file: bool,
) -> Result<Option<&'static str>> {
    if !has_identity_file {
        return Ok(Some("it has never been used with this metastore"));
    }
    let intents = metastore.list_intents().await?;
    let has_foreign_intent = intents.iter().any(|(_, process)| !data_dir.join("run").join(process).exists());
    Ok(has_foreign_intent.then_some("it lacks the staged files of an unfinished commit"))
}

/// Returns a value that is the same after a rename of `data_dir` or a new mount of it, and differs for a copy.
fn compute_fingerprint(data_dir: &Path) -> Result<String> {
    let metadata = data_dir.metadata().map_err(with_path_context(data_dir))?;
    let created = metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
    Ok(format!("{}-{}", metadata.ino(), created.as_nanos()))
}

fn make_conflict_error(data_dir: &Path, binding: &DirectoryBinding, reason: &str) -> Error {
    let bound_directory = match binding.path.as_str() {
        "" => "another data directory".into(),
        path => format!("the data directory {path}"),
    };
    let message =
        format!("The metastore belongs to {bound_directory}, and cannot be used with {}: {reason}", data_dir.display());
    Error::execution(message).with_hint(
        "Every server and shell on one metastore needs the same --data-dir, which holds the locks. If that directory \
         is permanently lost, stop them all and run DELETE FROM data_directory in the metastore's database.",
    )
}
