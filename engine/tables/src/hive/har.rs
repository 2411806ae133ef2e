//! Hadoop archives: a directory with the files' bytes concatenated in `part-N`, an `_index` of them, and a
//! `_masterindex`.
//!
//! [`skep_formats::har`] reads the index. Its lines are sorted by the hash of their path, and the master index says
//! where each range of hashes is.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write;
use std::path::Path;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use skep_catalog::Catalog;
use skep_metastore::Partition;
use skep_types::{Error, Result};
use skep_warehouse::{DataFile, FilePath, Staging, is_hidden};

use crate::scan::{InputFile, PREFETCHED_FILES};

/// The archive's directory inside its partition's.
pub const NAME: &str = "data.har";

const VERSION: u32 = 3;
const LINES_PER_RANGE: usize = 1000;
const MAX_INDEX_BYTES: u64 = 256 << 20;
const COPIED_BYTES: u64 = 8 << 20;
/// What Java's `URLEncoder` escapes.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'*');

/// The files of an archived partition, whose directory was listed as `listed`: those in the archive, and any beside it.
pub fn list_members(catalog: &Catalog, partition: &Partition, listed: Vec<DataFile>) -> Result<Vec<InputFile>> {
    let archive = catalog.warehouse().resolve_child(&catalog.warehouse().locate(&partition.location)?, NAME)?;
    let index = catalog.warehouse().files().open(catalog.warehouse().resolve_child(&archive, "_index")?.path())?;
    let (parts, beside): (Vec<_>, Vec<_>) =
        listed.into_iter().partition(|file| file.path().parent().as_ref() == Some(archive.path()));
    let corrupt_archive_error =
        |why: &str| Error::execution(format!("The archive {} is damaged: {why}", archive.path()));
    if index.size() > MAX_INDEX_BYTES {
        return Err(corrupt_archive_error("its index is too large"));
    }
    let find_part = |name: &str| parts.iter().find(|file| file.name() == name).map(|file| (file, file.size()));
    let members =
        skep_formats::har::parse_index(&index.read(0..index.size())?, find_part).map_err(corrupt_archive_error)?;
    // This also keeps `..` out of the names.
    let visible = members.into_iter().filter(|member| !member.name.split('/').any(is_hidden));
    let mut files: Vec<_> = visible
        .map(|member| InputFile { file: member.part.clone(), member: Some((member.name, member.range)) })
        .collect();
    files.sort_by_cached_key(InputFile::name);
    Ok(files.into_iter().chain(beside.into_iter().map(|file| InputFile { file, member: None })).collect())
}

/// Packs files, each under its path in the archive, and returns the archive's own files.
pub fn write_archive(
    catalog: &Catalog,
    staging: &Staging,
    files: &[(String, &InputFile)],
    part_bytes: u64,
) -> Result<Vec<FilePath>> {
    let mut written = Vec::new();
    let properties =
        |millis: i128, mode: u32| url_encode(&format!("{millis} {mode} {0} {0}", url_encode(&catalog.user)));
    let (mut part, mut part_number, mut offset) = (staging.create("part-0")?, 0, 0);
    let mut lines = Vec::new();
    let mut directories = BTreeMap::from([("/".to_string(), BTreeSet::new())]);
    for (index, (name, file)) in files.iter().enumerate() {
        files[index..].iter().take(PREFETCHED_FILES).for_each(|(_, next)| next.file.prefetch(0));
        if offset > 0 && offset + file.size() > part_bytes {
            part_number += 1;
            written.push(part.finish()?);
            (part, offset) = (staging.create(&format!("part-{part_number}"))?, 0);
        }
        copy_file(catalog, file, &mut part.file)?;
        let (path, modified) = (format!("/{name}"), file.file.identity().modified_nanos / 1_000_000);
        lines.push((
            hash_path(&path),
            format!(
                "{} file part-{part_number} {offset} {} {} \n",
                url_encode(&path),
                file.size(),
                properties(modified, 0o644)
            ),
        ));
        offset += file.size();
        for inner in Path::new(&path).ancestors() {
            if let (Some(directory), Some(child)) = (inner.parent(), inner.file_name()) {
                directories
                    .entry(directory.display().to_string())
                    .or_default()
                    .insert(format!("{} ", url_encode(&child.to_string_lossy())));
            }
        }
    }
    let made = properties(i128::from(skep_metastore::now()) * 1000, 0o755);
    lines.extend(directories.into_iter().map(|(path, children)| {
        (hash_path(&path), format!("{} dir {made} 0 0 {}\n", url_encode(&path), String::from_iter(children)))
    }));
    lines.sort();

    let (mut index, mut master, mut first_hash) = (String::new(), format!("{VERSION} \n"), 0);
    for range in lines.chunks(LINES_PER_RANGE) {
        let (start, last_hash) = (index.len(), range[range.len() - 1].0);
        index.extend(range.iter().map(|(_, line)| line.as_str()));
        master += &format!("{first_hash} {last_hash} {start} {} \n", index.len());
        first_hash = last_hash;
    }
    written.push(part.finish()?);
    for (name, text) in [("_index", index), ("_masterindex", master)] {
        written.push(staging.write(name, |file| Ok(file.write_all(text.as_bytes())?))?);
    }
    Ok(written)
}

pub fn copy_file(catalog: &Catalog, file: &InputFile, to: &mut File) -> Result<()> {
    let source = file.open()?;
    (0..file.size()).step_by(COPIED_BYTES as usize).try_for_each(|start| {
        catalog.job.check_cancelled()?;
        Ok(to.write_all(&source.read(start..file.size().min(start + COPIED_BYTES))?)?)
    })
}

/// Java's hash of the path, without its sign.
fn hash_path(path: &str) -> i32 {
    path.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into())) & i32::MAX
}

fn url_encode(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string().replace("%20", "+")
}
