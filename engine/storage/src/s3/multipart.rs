//! Uploading and copying objects, the large ones in concurrent parts.

use std::fs::File;
use std::ops::Range;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;
use object_store::multipart::{MultipartStore, PartId};
use skep_types::{Error, Result};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::request::{RequestError, escape_key, parse_child_text};
use super::{Bucket, object_path};
use crate::FilePath;
use crate::local::read_range;
use crate::network::block_on;

const MAX_PARTS: u64 = 10_000;
const PARALLEL_PARTS: usize = 8;
/// How much of all the files that are being uploaded may be in memory.
const BUFFERED_BYTES: u64 = 128 << 20;

impl Bucket {
    pub(super) fn put(&self, path: &FilePath, bytes: Bytes) -> Result<()> {
        let object = object_path(path)?;
        block_on(
            self.run_with_retries(path.key(), || async { Ok(self.creator.put(&object, bytes.clone().into()).await?) }),
        )
        .map(drop)
    }

    pub(super) fn put_file(&self, path: &FilePath, file: &File) -> Result<()> {
        let (size, object) = (file.metadata()?.len(), &object_path(path)?);
        if size <= self.config.part_bytes {
            let (bytes, _permit) = block_on(read_part(file, 0..size))?;
            return self.put(path, bytes);
        }
        self.create_multipart_object(path, size, self.config.part_bytes, async |id, index, range| {
            let (bytes, _permit) = read_part(file, range).await?;
            let put = || async { Ok(self.objects.put_part(object, id, index, bytes.clone().into()).await?) };
            self.run_with_retries(path.key(), put).await
        })
    }

    /// object_store's own copy can neither require the source's `version` nor copy a range, which objects over 5 GB need.
    pub(super) fn copy_object(&self, from: &FilePath, to: &FilePath, size: u64, version: &str) -> Result<()> {
        let source = format!("{}/{}", self.config.bucket, escape_key(from.key()));
        let copy = async |query: &[(&str, &str)], range: Option<&str>| {
            let mut headers = vec![("x-amz-copy-source", source.as_str()), ("x-amz-copy-source-if-match", version)];
            headers.extend(range.map(|range| ("x-amz-copy-source-range", range)));
            let send = || async {
                // The status is sent before the copy is made, so a failure can follow a 200.
                let response = self.send("PUT", to.key(), query, &headers).await?;
                let etag = parse_child_text(str::from_utf8(&response).unwrap_or_default(), "ETag");
                let content_id =
                    etag.ok_or_else(|| RequestError::Transient("The store did not finish the copy".into()))?;
                Ok(PartId { content_id })
            };
            self.run_with_retries(to.key(), send).await.map_err(|error| error.context(format!("Cannot copy {from}")))
        };
        if size <= self.config.copied_bytes {
            return block_on(copy(&[], None)).map(drop);
        }
        self.create_multipart_object(to, size, self.config.copied_bytes / 2, async |id, index, range| {
            let (number, bytes) = ((index + 1).to_string(), format!("bytes={}-{}", range.start, range.end - 1));
            copy(&[("partNumber", &number), ("uploadId", id)], Some(&bytes)).await
        })
    }

    /// Makes an object from the parts that `send` sends, given the upload's id and a part's number and bytes.
    fn create_multipart_object(
        &self,
        path: &FilePath,
        size: u64,
        part_bytes: u64,
        send: impl AsyncFn(&String, usize, Range<u64>) -> Result<PartId>,
    ) -> Result<()> {
        let (key, object) = (path.key(), object_path(path)?);
        let before = self.find_status(path)?;
        let part_bytes = part_bytes.max(self.config.part_bytes).max(size.div_ceil(MAX_PARTS));
        let id = block_on(self.run_with_retries(key, || async { Ok(self.creator.create_multipart(&object).await?) }))?;
        let starts = (0..size).step_by(part_bytes as usize).enumerate();
        let parts = stream::iter(starts).map(|(index, start)| send(&id, index, start..size.min(start + part_bytes)));
        let sent = block_on(parts.buffered(PARALLEL_PARTS).try_collect::<Vec<_>>());
        let outcome = sent.and_then(|parts| {
            let complete = || async { Ok(self.objects.complete_multipart(&object, &id, parts.clone()).await?) };
            match block_on(self.run_with_retries(key, complete)) {
                // If only the response was lost, the store no longer knows the upload when the request is retried.
                Err(error) if self.find_status(path)?.is_none_or(|now| now.size != size || Some(now) == before) => {
                    Err(error)
                }
                _ => Ok(()),
            }
        });
        if outcome.is_err() && block_on(self.objects.abort_multipart(&object, &id)).is_err() {
            tracing::warn!("leaving the unfinished upload of {path} in its bucket");
        }
        outcome
    }
}

/// Reads a part once the memory budget allows it.
async fn read_part(file: &File, range: Range<u64>) -> Result<(Bytes, SemaphorePermit<'static>)> {
    static BUFFER_BUDGET: Semaphore = Semaphore::const_new(BUFFERED_BYTES as usize);
    let permit = BUFFER_BUDGET.acquire_many((range.end - range.start).min(BUFFERED_BYTES) as u32).await;
    Ok((read_range(file, range)?, permit.map_err(|error| Error::internal(error.to_string()))?))
}
