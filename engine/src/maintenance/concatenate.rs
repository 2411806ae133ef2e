//! ALTER TABLE … CONCATENATE: merges each directory's small files into few.
//!
//! Files are merged by their own schemas and never through the table's columns, which may omit or narrow values.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::{SortColumn, SortOptions, concat_batches, lexsort_to_indices};
use futures::{StreamExt, TryStreamExt, stream};
use skep_catalog::{Catalog, is_archived, parse_columns, reject_archived};
use skep_codec::Codec;
use skep_formats::{Format, MergeInput, Options, ReadRequest, Source};
use skep_hiveql::ast::{PartitionSpec, TableName};
use skep_metastore::{Storage, Table};
use skep_settings::keys;
use skep_tables::{InputFile, PREFETCHED_FILES};
use skep_types::Result;
use skep_warehouse::{Commit, LockMode, NewFile, Step, run_blocking};

use super::DataDirectory;

/// The files of a sorted bucket are sorted again in memory, so no more than this much of them is merged at once.
const MAX_SORTED_BYTES: u64 = 64 << 20;

/// The total size of some files, and the files.
type Bin = (u64, Vec<InputFile>);

/// Some files, and the one that is to replace them.
struct Merge {
    files: Vec<InputFile>,
    format: Arc<dyn Format>,
    /// The columns by which the bucket is sorted, each with whether it ascends.
    sort_keys: Vec<(usize, bool)>,
    /// Which of the commit's staging directories receives the new file, and its name there.
    target: (usize, String),
}

pub async fn concatenate_files(
    catalog: &Catalog,
    name: &TableName,
    spec: &PartitionSpec,
    thread_count: usize,
) -> Result<()> {
    let (table, lock) = catalog.lock_table(name, LockMode::Exclusive).await?;
    let mut commit = Commit::new(format!("CONCATENATE {}", table.key), &lock);
    let mut merges = Vec::new();
    for directory in DataDirectory::list(catalog, &table, spec).await? {
        if let Some(partition) = directory.partition.as_ref().filter(|partition| is_archived(partition)) {
            if spec.is_empty() {
                continue;
            }
            reject_archived(partition)?;
        }
        skep_tables::hive::reject_manifests(directory.storage(&table), "CONCATENATE")?;
        let groups = tokio::task::block_in_place(|| {
            group_files(catalog, &table, directory.storage(&table), directory.files.iter())
        })?;
        if groups.is_empty() {
            continue;
        }
        let location = catalog.warehouse().locate(directory.location(&table))?;
        if !commit.staging.last().is_some_and(|staging| staging.is_on_same_file_system(&location)) {
            commit.staging.push(catalog.warehouse().create_staging(&location)?);
        }
        let (staging, first) = (commit.staging.len() - 1, merges.len());
        for (number, files) in groups {
            let target = (staging, format!("{}/{number:06}_0", merges.len()));
            merges.push(Merge::new(catalog, &table, directory.storage(&table), files, target)?);
        }
        let merged = merges[first..].iter().flat_map(|merge| &merge.files);
        commit.steps.push(Step::TrashFiles(merged.map(|file| file.file.path().clone()).collect()));
        commit.steps.push(Step::Add {
            files: merges[first..].iter().map(|merge| commit.staging[staging].path().join(&merge.target.1)).collect(),
            directory: location,
        });
    }
    let (before, after) = (merges.iter().map(|merge| merge.files.len()).sum::<usize>(), merges.len());
    let runs = merges.into_iter().map(|merge| {
        let (catalog, staging) = (catalog.clone(), &commit.staging[merge.target.0]);
        async move {
            let target = staging.create(&merge.target.1)?;
            run_blocking(move || merge.run(&catalog, target)).await
        }
    });
    stream::iter(runs.collect::<Vec<_>>()).buffer_unordered(thread_count).try_collect::<()>().await?;
    catalog.job.info(format!("Merged {before} files into {after}"));
    if after == 0 { Ok(()) } else { catalog.warehouse().commit(commit).await }
}

/// Returns the sets of files to merge, each with the number in its new name. The files of a set are in one bucket
/// and have one merge key.
pub(super) fn group_files<'a>(
    catalog: &Catalog,
    table: &Table,
    storage: &Storage,
    files: impl Iterator<Item = &'a InputFile>,
) -> Result<Vec<(u32, Vec<InputFile>)>> {
    // The files that a manifest lists belong to another directory.
    if skep_catalog::has_manifests(storage) {
        return Ok(Vec::new());
    }
    let is_sorted = storage.buckets.as_ref().is_some_and(|buckets| !buckets.sorted_by.is_empty());
    let max_bytes =
        catalog.settings.get_size(&keys::MERGE_SIZE).min(if is_sorted { MAX_SORTED_BYTES } else { u64::MAX });
    let mut files: Vec<_> = files.filter(|file| file.size() <= max_bytes / 2).collect();
    if files.len() < 2 {
        return Ok(Vec::new());
    }
    // Empty files come last, and join any set of their bucket.
    files.sort_by_key(|file| file.size() == 0);
    let format = catalog.open_format(table, storage)?;
    let mut groups: BTreeMap<(u32, u64), Vec<Bin>> = BTreeMap::new();
    for (index, file) in files.iter().copied().enumerate() {
        catalog.job.check_cancelled()?;
        files[index..].iter().take(PREFETCHED_FILES).for_each(|next| next.prefetch(&*format));
        let bucket = match storage.buckets {
            Some(_) => file.name().split('_').next().and_then(|number| number.parse().ok()),
            None => Some(0),
        };
        let Some(bucket) = bucket else { continue };
        let key = match file.size() {
            0 => Some(groups.range((bucket, 0)..=(bucket, u64::MAX)).next().map_or(0, |((_, key), _)| *key)),
            _ => format.get_merge_key(&file.open()?, is_sorted)?,
        };
        let Some(key) = key else { continue };
        let bins = groups.entry((bucket, key)).or_default();
        match bins.last_mut().filter(|(bytes, _)| bytes + file.size() <= max_bytes) {
            Some((bytes, bin)) => {
                *bytes += file.size();
                bin.push(file.clone());
            }
            None => bins.push((file.size(), vec![file.clone()])),
        }
    }
    let bins = groups.into_iter().flat_map(|((bucket, _), bins)| bins.into_iter().map(move |(_, bin)| (bucket, bin)));
    let numbered = bins.filter(|(_, bin)| bin.len() > 1).zip(0..);
    Ok(numbered.map(|((bucket, bin), index)| (if storage.buckets.is_some() { bucket } else { index }, bin)).collect())
}

impl Merge {
    /// A file that is encoded again is compressed as the largest input is, unless the session or the table says how.
    fn new(
        catalog: &Catalog,
        table: &Table,
        storage: &Storage,
        files: Vec<InputFile>,
        mut target: (usize, String),
    ) -> Result<Self> {
        let (descriptor, mut options) = (catalog.get_descriptor(table, storage)?, catalog.get_format_options());
        let columns = parse_columns(&storage.columns)?;
        let open = |options: &Options| skep_formats::open(&descriptor, &columns, options);
        if let Some(largest) =
            files.iter().max_by_key(|file| file.size()).filter(|file| options.output_codec.is_none() && file.size() > 0)
        {
            let used = open(&options)?.detect_compression(&largest.open()?)?;
            options.output_codec = Codec::ALL.into_iter().find(|codec| codec.name().eq_ignore_ascii_case(&used));
            options.block_compression = true;
        }
        let format = open(&options)?;
        let position = |name: &String| storage.columns.iter().position(|column| column.name == *name);
        let sorted_by = storage.buckets.iter().flat_map(|buckets| &buckets.sorted_by);
        let sort_keys = sorted_by.filter_map(|key| Some((position(&key.name)?, key.ascending))).collect();
        target.1 += format.extension();
        Ok(Self { files, format, sort_keys, target })
    }

    fn open_files<'a>(&'a self, catalog: &'a Catalog) -> impl Iterator<Item = Result<Arc<dyn Source>>> + 'a {
        self.files.iter().enumerate().filter(|(_, file)| file.size() > 0).map(move |(index, file)| {
            catalog.job.check_cancelled()?;
            self.files[index..].iter().take(PREFETCHED_FILES).for_each(|next| next.prefetch(&*self.format));
            file.open()
        })
    }

    fn run(&self, catalog: &Catalog, target: NewFile) -> Result<()> {
        let output = target.file.try_clone()?;
        if self.files.iter().all(|file| file.size() == 0) {
            self.format.create_writer(output)?.finish()?;
        } else {
            let row_order = self.compute_row_order(catalog)?;
            let input = MergeInput { sources: &mut self.open_files(catalog), row_order: row_order.as_deref() };
            self.format.merge_files(input, output)?;
        }
        target.finish().map(drop)
    }

    /// Sorts the rows of all files by `sort_keys`, and returns their indexes.
    fn compute_row_order(&self, catalog: &Catalog) -> Result<Option<Vec<u32>>> {
        if self.sort_keys.is_empty() {
            return Ok(None);
        }
        let projection: BTreeSet<_> = self.sort_keys.iter().map(|(column, _)| *column).collect();
        let (request, mut batches) =
            (ReadRequest::for_columns(projection.into_iter().collect()), Vec::<RecordBatch>::new());
        for source in self.open_files(catalog) {
            let source = source?;
            for batch in self.format.read(source.clone(), 0..source.size(), &request)? {
                batches.push(batch?);
            }
        }
        let Some(first) = batches.first() else { return Ok(None) };
        let rows = concat_batches(&first.schema(), &batches)?;
        let create_key = |(column, ascending): &(usize, bool)| SortColumn {
            values: rows.column(request.projection.partition_point(|other| other < column)).clone(),
            options: Some(SortOptions { descending: !ascending, nulls_first: *ascending }),
        };
        let keys: Vec<_> = self.sort_keys.iter().map(create_key).collect();
        Ok(Some(lexsort_to_indices(&keys, None)?.values().to_vec()))
    }
}
