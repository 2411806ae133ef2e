//! INSERT OVERWRITE DIRECTORY: a write whose destination is not a table.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use skep_catalog::Catalog;
use skep_formats::Format;
use skep_metastore::{Storage, Table};
use skep_types::Result;
use skep_warehouse::{Commit, Staging, Step};

use crate::format::{StagedFiles, TableWrite};
use crate::format_spec::{FormatSpec, OutputFormats};

/// An output directory as the server resolved it.
#[derive(Clone)]
pub struct OutputDirectory {
    /// In the form in which the metastore stores locations.
    pub location: String,
    pub uri: String,
    pub is_local: bool,
}

struct DirectoryWrite {
    catalog: Catalog,
    directory: OutputDirectory,
    format: Arc<dyn Format>,
    format_spec: FormatSpec,
}

impl OutputDirectory {
    /// Begins to replace the directory's files with files stored as `storage`.
    pub fn begin_write(&self, catalog: &Catalog, storage: &Storage) -> Result<Arc<dyn TableWrite>> {
        crate::hive::reject_manifests(storage, "INSERT")?;
        let format_spec = FormatSpec::for_write(catalog, &Table::default(), storage)?;
        let format = format_spec.open(&catalog.get_format_options())?;
        Ok(Arc::new(DirectoryWrite { catalog: catalog.clone(), directory: self.clone(), format, format_spec }))
    }
}

impl TableWrite for DirectoryWrite {
    fn create_staging(&self) -> Result<Staging> {
        let warehouse = self.catalog.warehouse();
        warehouse.create_staging(&warehouse.locate(&self.directory.location)?)
    }

    fn get_file_format(&self, _: &str) -> Result<Arc<dyn Format>> {
        Ok(self.format.clone())
    }

    fn describe_file_formats(&self) -> BoxFuture<'_, Result<OutputFormats>> {
        async { Ok(OutputFormats { default: self.format_spec.clone(), partitions: Default::default() }) }.boxed()
    }

    fn add_to_commit<'a>(&'a self, commit: &'a mut Commit, mut files: StagedFiles) -> BoxFuture<'a, Result<()>> {
        async move {
            let warehouse = self.catalog.warehouse();
            let location = warehouse.locate(&self.directory.location)?;
            warehouse.check_export_target(&location, self.directory.is_local).await?;
            commit
                .steps
                .push(Step::Replace { files: files.partitions.remove("").unwrap_or_default(), directory: location });
            commit.staging.push(files.staging);
            Ok(())
        }
        .boxed()
    }
}
