//! A bucket of Amazon S3, or of any store that speaks its protocol, through object_store.

mod config;
mod listing;
mod multipart;
mod request;

use std::collections::HashMap;
use std::fs::File;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::aws::{AmazonS3, AmazonS3Builder, AwsCredential};
use object_store::client::{HttpClient, HttpConnector, ReqwestConnector};
use object_store::{
    ClientOptions, GetOptions, HeaderMap, HeaderValue, ObjectStore, RetryConfig, StaticCredentialProvider,
};
use skep_types::{Error, Result};

pub(crate) use self::config::Config;
use self::listing::{into_listings, to_key_prefix};
use crate::network::{block_on, parallel_map_remote};
use crate::{FilePath, FileSystem, Listing, Ranges, Status};

/// How many objects S3 deletes in one request.
const DELETED_AT_ONCE: usize = 1000;
const ACL_HEADER: &str = "x-amz-acl";

#[derive(Clone)]
pub(crate) struct Bucket {
    config: Arc<Config>,
    objects: AmazonS3,
    /// For the requests that create an object. Only they may have an ACL header.
    creator: AmazonS3,
    /// The connections of `objects`, for requests of our own.
    http: HttpClient,
}

#[derive(Debug)]
struct SharedConnections(HttpClient);

impl HttpConnector for SharedConnections {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(self.0.clone())
    }
}

impl Bucket {
    pub fn new(config: Config) -> Result<Self> {
        let failed = |error: object_store::Error| Error::execution(format!("{}: {error}", config.store));
        let options =
            ClientOptions::new().with_allow_http(config.url.starts_with("http:")).with_timeout(config.timeout);
        let http = ReqwestConnector::default().connect(&options).map_err(failed)?;
        // Without a provider, even an empty one, object_store would ask the instance's metadata for keys.
        let keys = config.credential.as_ref();
        let credential = AwsCredential {
            key_id: keys.map(|keys| keys.key_id.clone()).unwrap_or_default(),
            secret_key: keys.map(|keys| keys.secret_key.clone()).unwrap_or_default(),
            token: keys.and_then(|keys| keys.token.clone()),
        };
        let builder = AmazonS3Builder::new()
            .with_credentials(Arc::new(StaticCredentialProvider::new(credential)))
            .with_skip_signature(keys.is_none())
            .with_bucket_name(&config.bucket)
            .with_region(&config.region)
            // This has it take the URL as it is, whichever its style.
            .with_virtual_hosted_style_request(true)
            .with_endpoint(&config.url)
            .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() })
            .with_request_payer(config.is_requester_pays)
            .with_http_connector(SharedConnections(http.clone()));
        let mut headers = HeaderMap::new();
        if let Some(acl) = config.acl {
            headers.insert(ACL_HEADER, HeaderValue::from_static(acl));
        }
        let creator =
            builder.clone().with_client_options(options.with_default_headers(headers)).build().map_err(failed)?;
        let objects = builder.build().map_err(failed)?;
        Ok(Self { config: Arc::new(config), objects, creator, http })
    }

    fn send_marker_request(&self, method: &str, key: &str) -> Result<()> {
        if key.is_empty() {
            Ok(())
        } else {
            block_on(self.run_with_retries(key, || self.send(method, key, &[], &[]))).map(drop)
        }
    }
}

impl FileSystem for Bucket {
    fn is_object_store(&self) -> bool {
        true
    }

    fn get_status(&self, path: &FilePath) -> Result<Option<Status>> {
        self.find_status(path)
    }

    fn list(&self, directory: &FilePath) -> Result<Option<Listing>> {
        let objects = self.list_objects(&to_key_prefix(directory), &[("delimiter", "/")])?;
        let listing = into_listings(std::slice::from_ref(directory), objects)?.remove(directory);
        Ok(listing.or_else(|| directory.is_root().then(Listing::default)))
    }

    fn list_trees(&self, roots: &[FilePath]) -> Result<HashMap<FilePath, Listing>> {
        into_listings(roots, self.list_objects_under(roots)?)
    }

    /// Every request names the version, so no read mixes two files.
    fn open(&self, path: &FilePath, version: &str) -> Result<Option<Ranges>> {
        let (bucket, object, version) = (self.clone(), object_path(path)?, version.to_string());
        Ok(Some(Arc::new(move |range| {
            if range.is_empty() {
                return Ok(Some(Bytes::new()));
            }
            let options = GetOptions::new().with_if_match(Some(&version)).with_range(Some(range));
            block_on(bucket.run_with_retries(object.as_ref(), || async {
                match bucket.objects.get_opts(&object, options.clone()).await {
                    Err(object_store::Error::NotFound { .. } | object_store::Error::Precondition { .. }) => Ok(None),
                    found => Ok(Some(found?.bytes().await?)),
                }
            }))
        })))
    }

    fn write(&self, path: &FilePath, bytes: Bytes) -> Result<()> {
        self.put(path, bytes)
    }

    fn upload(&self, path: &FilePath, contents: &File) -> Result<()> {
        self.put_file(path, contents)
    }

    fn create_directory(&self, directory: &FilePath) -> Result<()> {
        self.send_marker_request("PUT", &to_key_prefix(directory))
    }

    /// Whatever is in the directory keeps it there without its marker.
    fn remove_directory(&self, directory: &FilePath) -> Result<()> {
        self.send_marker_request("DELETE", &to_key_prefix(directory))
    }

    fn remove_files(&self, files: &[FilePath]) -> Result<()> {
        let remove = |files: &&[FilePath]| {
            let objects = files.iter().map(object_path).collect::<Result<Vec<_>>>()?;
            block_on(self.run_with_retries(files[0].key(), || async {
                let removals = self.objects.delete_stream(stream::iter(objects.clone()).map(Ok).boxed());
                Ok(removals.try_collect::<Vec<_>>().await?)
            }))
        };
        parallel_map_remote(&files.chunks(DELETED_AT_ONCE).collect::<Vec<_>>(), remove).map(drop)
    }

    fn remove_tree(&self, directory: &FilePath) -> Result<()> {
        let keys = self.list_objects(&to_key_prefix(directory), &[])?.into_iter().map(|(key, _)| key);
        let (markers, files): (Vec<_>, Vec<_>) = keys.partition(|key| key.ends_with('/'));
        self.remove_files(&files.iter().map(|key| FilePath::in_store(&self.config.store, key)).collect::<Vec<_>>())?;
        parallel_map_remote(&markers, |key| self.send_marker_request("DELETE", key)).map(drop)
    }

    fn copy(&self, from: &FilePath, to: &FilePath, size: u64, version: &str) -> Result<()> {
        self.copy_object(from, to, size, version)
    }
}

fn object_path(path: &FilePath) -> Result<object_store::path::Path> {
    object_store::path::Path::parse(path.key()).map_err(|error| Error::execution(format!("{path}: {error}")))
}
