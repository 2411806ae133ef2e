//! HDFS files that another program still has open for writing.
//!
//! A listing counts part of the block that is being written, but the client can read only completed blocks.

use skep_catalog::Catalog;
use skep_codec::Codec;
use skep_formats::Format;
use skep_storage::network::parallel_map_remote;
use skep_types::Result;
use skep_warehouse::DataFile;

use crate::scan::{InputFile, ScanPartition};

/// How much is read at a time in the search for the last line break.
const SEARCH_BYTES: u64 = 64 << 10;

/// Reduces each open file of `partitions` to its complete rows, and logs a warning for it. This blocks.
pub fn truncate_open_files(catalog: &Catalog, partitions: &mut [ScanPartition]) -> Result<()> {
    let mut candidates = Vec::new();
    for ScanPartition { format, files, .. } in partitions {
        let is_candidate =
            |input: &&mut InputFile| input.member.is_none() && input.size() > 0 && input.file.is_in_hdfs();
        candidates.extend(files.iter_mut().filter(is_candidate).map(|input| (&**format, &mut input.file)));
    }
    let sizes = parallel_map_remote(&candidates, |(format, file)| find_complete_size(*format, file))?;
    for ((_, file), size) in candidates.into_iter().zip(sizes).filter(|((_, file), size)| *size < file.size()) {
        catalog.job.warn(format!("{} is open for writing, so only its first {size} bytes are read", file.path()));
        *file = file.with_size(size);
    }
    Ok(())
}

/// Returns the size of the longest prefix of `file` that is readable and valid. Only uncompressed text has one
/// before the file is closed.
fn find_complete_size(format: &dyn Format, file: &DataFile) -> Result<u64> {
    let mut end = file.get_readable_size()?;
    if end == file.size() {
        return Ok(end);
    }
    if !["TEXTFILE", "JSONFILE"].contains(&format.name()) || Codec::from_file_name(&file.name()).is_some() {
        return Ok(0);
    }
    let source = file.with_size(end).open()?;
    while end > 0 {
        let start = end.saturating_sub(SEARCH_BYTES);
        if let Some(offset) = source.read(start..end)?.iter().rposition(|byte| *byte == b'\n') {
            return Ok(start + offset as u64 + 1);
        }
        end = start;
    }
    Ok(0)
}
