//! HDFS, through hdfs-native, which itself fails over between NameNodes and between replicas.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use hdfs_native::client::FileStatus;
use hdfs_native::{Client, ClientBuilder, HdfsError, WriteOptions};
use skep_types::{Error, Result};

use crate::local::read_range;
use crate::network::{RUNTIME, block_on, block_on_cancellable, parallel_map_remote};
use crate::store_name::{DEFAULT_HDFS_PORT, normalize_store_name};
use crate::{FilePath, FileSystem, Kind, Listing, Ranges, Status};

/// The prefixes of the settings that locate NameNodes and authenticate to them.
pub(crate) const NAMING_KEYS: &[&str] =
    &["dfs.nameservices", "dfs.ha.namenodes.", "dfs.namenode.rpc-address", "hadoop.security.", OTHER_SERVERS];
const OTHER_SERVERS: &str = "mapreduce.job.hdfs-servers";
const WRITTEN_BYTES: u64 = 1 << 20;
const RETRIES: u32 = 5;

pub(crate) struct Hdfs {
    client: Client,
}

impl Hdfs {
    pub fn new(store: &str, settings: &BTreeMap<String, String>) -> Result<Self> {
        let values = |key: &str| settings.get(key).into_iter().flat_map(|list| list.split(',')).map(str::trim);
        let uris = ["fs.defaultFS", "hive.metastore.warehouse.dir", OTHER_SERVERS].into_iter().flat_map(values);
        let hosts = uris.filter_map(|uri| uri.strip_prefix("hdfs://")?.split('/').next());
        let mut named = hosts.chain(values("dfs.nameservices")).chain(values("dfs.namenode.rpc-address"));
        let Some(host) = named.find(|host| normalize_store_name("hdfs", host).is_ok_and(|name| name == store)) else {
            let hint = format!("Name it in fs.defaultFS, dfs.nameservices or {OTHER_SERVERS} when the server starts.");
            return Err(Error::semantic(format!("The server's configuration does not name {store}")).with_hint(hint));
        };
        // To hdfs-native, a host without a port is a name service.
        let is_complete = host.contains(':') || values("dfs.nameservices").any(|service| service == host);
        let url = if is_complete { format!("hdfs://{host}") } else { format!("hdfs://{host}:{DEFAULT_HDFS_PORT}") };
        let builder =
            ClientBuilder::new().with_url(url).with_config(settings).with_io_runtime(RUNTIME.handle().clone());
        Ok(Self { client: builder.build().map_err(|error| Error::execution(format!("{store}: {error}")))? })
    }

    fn create(&self, path: &FilePath, size: u64, chunk: impl Fn(u64) -> std::io::Result<Bytes>) -> Result<()> {
        let creating = run_with_retries(path, || async {
            let mut writer = self.client.create(&name(path), WriteOptions::default().overwrite(true)).await?;
            let mut position = 0;
            while position < size {
                position += writer.write_bytes(chunk(position)?).await? as u64;
            }
            writer.close().await
        });
        block_on(creating)?.ok_or_else(|| Error::execution(format!("{path} was removed while it was being written")))
    }
}

impl FileSystem for Hdfs {
    fn get_status(&self, path: &FilePath) -> Result<Option<Status>> {
        let found = run_with_retries(path, || async { self.client.get_file_info(&name(path)).await });
        Ok(block_on_cancellable(found)?.as_ref().map(convert_status))
    }

    fn list(&self, directory: &FilePath) -> Result<Option<Listing>> {
        let found = run_with_retries(directory, || async { self.client.list_status(&name(directory), false).await });
        // A file is listed as itself.
        let found = block_on_cancellable(found)?
            .filter(|found| found.first().is_none_or(|first| first.path != name(directory)));
        let entry = |found: &FileStatus| {
            (directory.join(found.path.rsplit('/').next().unwrap_or_default()), convert_status(found))
        };
        Ok(found.map(|found| Listing { entries: found.iter().map(entry).collect(), has_marker: false }))
    }

    /// The reader holds the file's blocks, and so reads on after a rename.
    fn open(&self, path: &FilePath, version: &str) -> Result<Option<Ranges>> {
        let opening = run_with_retries(path, || async { self.client.read(&name(path)).await });
        let Some(reader) = block_on(opening)? else { return Ok(None) };
        if self.get_status(path)?.is_none_or(|status| status.version != version) {
            return Ok(None);
        }
        let path = path.clone();
        Ok(Some(Arc::new(move |range| {
            if range.end > reader.file_length() as u64 {
                return Ok(None);
            }
            block_on(run_with_retries(&path, || {
                reader.read_range(range.start as usize, (range.end - range.start) as usize)
            }))
        })))
    }

    /// The block that a writer has open is excluded, since hdfs-native cannot read it.
    fn get_readable_size(&self, path: &FilePath) -> Result<Option<u64>> {
        let opening = run_with_retries(path, || async { self.client.read(&name(path)).await });
        Ok(block_on_cancellable(opening)?.map(|reader| reader.file_length() as u64))
    }

    fn write(&self, path: &FilePath, bytes: Bytes) -> Result<()> {
        self.create(path, bytes.len() as u64, |position| Ok(bytes.slice(position as usize..)))
    }

    fn upload(&self, path: &FilePath, contents: &File) -> Result<()> {
        let size = contents.metadata()?.len();
        self.create(path, size, |position| read_range(contents, position..size.min(position + WRITTEN_BYTES)))
    }

    fn create_directory(&self, directory: &FilePath) -> Result<()> {
        block_on(run_with_retries(directory, || async { self.client.mkdirs(&name(directory), 0o777, true).await }))
            .map(drop)
    }

    fn create_private_directory(&self, directory: &FilePath) -> Result<()> {
        // The NameNode would give missing ancestors, such as the warehouse directory, the same permissions.
        let create = || {
            block_on(run_with_retries(directory, || async { self.client.mkdirs(&name(directory), 0o700, false).await }))
        };
        if create()?.is_none() {
            directory.parent().iter().try_for_each(|parent| self.create_directory(parent))?;
            create()?.ok_or_else(|| Error::execution(format!("The parent directory of {directory} does not exist")))?;
        }
        Ok(())
    }

    fn remove_directory(&self, directory: &FilePath) -> Result<()> {
        let removing = run_with_retries(directory, || async {
            match self.client.delete(&name(directory), false).await {
                Err(HdfsError::RPCError(class, _)) if class.ends_with("PathIsNotEmptyDirectoryException") => Ok(false),
                other => other,
            }
        });
        block_on(removing).map(drop)
    }

    fn remove_files(&self, files: &[FilePath]) -> Result<()> {
        parallel_map_remote(files, |file| {
            block_on(run_with_retries(file, || async { self.client.delete(&name(file), false).await }))
        })
        .map(drop)
    }

    fn remove_tree(&self, directory: &FilePath) -> Result<()> {
        block_on(run_with_retries(directory, || async { self.client.delete(&name(directory), true).await })).map(drop)
    }

    /// Not retried, since the first attempt may have succeeded. A rollback determines whether it did.
    fn rename(&self, from: &FilePath, to: &FilePath) -> Result<()> {
        let renaming = block_on(self.client.rename(&name(from), &name(to), false));
        renaming.map_err(|error| convert_error(&error).context(format!("Cannot move {from} to {to}")))
    }
}

fn name(path: &FilePath) -> String {
    format!("/{}", path.key())
}

fn convert_status(found: &FileStatus) -> Status {
    Status {
        kind: if found.isdir { Kind::Directory } else { Kind::File },
        is_link: false,
        size: found.length as u64,
        modified: UNIX_EPOCH + Duration::from_millis(found.modification_time),
        mode: u32::from(found.permission) & 0o777,
        version: found.modification_time.to_string(),
    }
}

/// Retries after a lost connection. `None` means that the file does not exist.
async fn run_with_retries<T, F>(path: &FilePath, call: impl Fn() -> F) -> Result<Option<T>>
where
    F: Future<Output = Result<T, HdfsError>>,
{
    let mut retries = 0;
    loop {
        match call().await {
            Ok(value) => return Ok(Some(value)),
            Err(HdfsError::FileNotFound(_)) => return Ok(None),
            Err(HdfsError::IOError(_) | HdfsError::DataTransferError(_)) if retries < RETRIES => {
                tokio::time::sleep(Duration::from_millis(100 << retries)).await;
                retries += 1;
            }
            Err(error) => return Err(convert_error(&error).context(path)),
        }
    }
}

/// The NameNode's errors end with a Java stack trace.
fn convert_error(error: &HdfsError) -> Error {
    Error::execution(error.to_string().lines().next().unwrap_or_default())
}
