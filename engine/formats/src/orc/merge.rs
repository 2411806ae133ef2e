//! Merges ORC files of one schema by that schema, whatever the table declares.

use std::fs::File;
use std::sync::Arc;

use skep_orc::ColumnReader;
use skep_types::{Error, Result, TimeZone};

use super::read::{OpenFile, RowGroups};
use super::write::OrcFile;
use crate::merge::{BATCH_ROWS, MergeInput, is_valid_text, text_as_binary, write_in_order};
use crate::scan::{add_file_context, scan_file};
use crate::table::Table;
use crate::{FileWriter, ReadRequest};

/// Smaller stripes are encoded again, since copying them would keep their overhead.
const MIN_COPIED_STRIPE_BYTES: u64 = 1 << 20;

pub fn merge_files(table: &Arc<Table>, input: MergeInput, output_file: File) -> Result<()> {
    let (mut output, mut unsorted) = (None, Vec::new());
    for source in input.sources {
        let source = source?;
        let add_context = |error| add_file_context(error, source.name());
        let open = OpenFile::new(table.clone(), &source).map_err(add_context)?.with_file_schema();
        let (writer, thread_writer) = match &mut output {
            Some(output) => output,
            None => {
                let writer = Arc::new(OrcFile::new(open.table.clone(), output_file.try_clone()?)?);
                writer.writer.lock().inherit_footer(&open.file);
                output.insert((writer.clone(), writer.create_thread_writer()?))
            }
        };
        writer.writer.lock().retain_common_metadata(&open.file);
        if input.row_order.is_none()
            && source.size() >= MIN_COPIED_STRIPE_BYTES * open.file.stripes.len() as u64
            && let Some(stripes) = open.file.read_raw_stripes(&open.input, &open.file.columns, &writer.options)?
        {
            thread_writer.flush()?;
            for stripe in stripes {
                writer.append(Some(stripe.map_err(add_context)?))?;
            }
            continue;
        }
        if !has_valid_text(&open).map_err(add_context)? {
            let cause =
                "it has strings that are not UTF-8 or exceed their length, and encoding them again would alter them";
            let error = Error::execution(format!("Cannot merge {}: {cause}", source.name()));
            return Err(error.with_hint("To accept that, use INSERT OVERWRITE … SELECT * instead."));
        }
        let (file_table, request) =
            (open.table.clone(), ReadRequest::for_columns((0..open.file.columns.len()).collect()));
        let open_chunks = || Ok(Box::new(RowGroups::new(open, 0..source.size(), &request)) as _);
        for batch in scan_file(&file_table, &source, &request, open_chunks)? {
            if input.row_order.is_some() { unsorted.push(batch?) } else { thread_writer.write(&batch?)? }
        }
    }
    let Some((writer, mut thread_writer)) = output else { return Ok(()) };
    if let Some(row_order) = input.row_order {
        write_in_order(&unsorted, row_order, &mut *thread_writer)?;
    }
    thread_writer.flush()?;
    writer.finish()
}

/// Whether reading the file's strings leaves their bytes unchanged.
pub fn has_valid_text(open: &OpenFile) -> Result<bool> {
    if open.file.is_from_skep() {
        return Ok(true);
    }
    let mut file = skep_orc::File::clone(&open.file);
    file.columns = text_as_binary(&file.columns);
    let file = Arc::new(file);
    for (index, info) in file.stripes.iter().enumerate() {
        let stripe = Arc::new(file.open_stripe(&open.input, index)?);
        let text_columns =
            open.file.columns.iter().enumerate().filter(|(index, column)| **column != file.columns[*index]);
        for (column_index, column) in text_columns {
            let mut reader = ColumnReader::new(stripe.clone(), open.input.clone(), column_index, TimeZone::UTC)?;
            for start in (0..info.rows).step_by(BATCH_ROWS) {
                if !is_valid_text(&reader.read(start..info.rows.min(start + BATCH_ROWS as u64))?, &column.ty) {
                    return Ok(false);
                }
            }
        }
    }
    Ok(true)
}
