//! Merges SequenceFiles, RCFiles or Avro files with equal headers by copying their blocks without decoding them.
//!
//! Blocks cannot be sorted, so the files of a sorted bucket are decoded, and merged only if that loses nothing.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::sync::Arc;

use bytes::Bytes;
use skep_types::Result;

use super::header::{corrupt_data_error, read_count, read_size};
use crate::merge::{read_all_rows, write_in_order};
use crate::scan::add_file_context;
use crate::source::SourceReader;
use crate::table::{Table, fingerprint};
use crate::write_behind::WriteBehind;
use crate::{Format, MergeInput, Source, varint};

const SYNC_BYTES: usize = 16;
/// The record length that announces a sync marker in Hadoop's formats.
const SYNC_ESCAPE: [u8; 4] = [0xff; 4];

#[derive(Clone, Copy, PartialEq)]
pub enum Framing {
    Avro,
    RcFile,
    SequenceRecords,
    SequenceBlocks,
}

/// Returns a file's framing and the length of its header, which ends with the sync marker.
pub type InspectHeader = fn(&Arc<dyn Source>) -> Result<(Framing, u64)>;

/// Equal for files with the same schema, codec and metadata.
pub fn get_merge_key(
    format: &dyn Format,
    source: &Arc<dyn Source>,
    is_sorted: bool,
    inspect_header: InspectHeader,
) -> Result<Option<u64>> {
    if is_sorted {
        return Ok(format.is_rewrite_lossless(source)?.then_some(0));
    }
    let header = inspect_header(source).and_then(|(_, length)| source.read(0..length - SYNC_BYTES as u64));
    Ok(Some(fingerprint(&header.map_err(|error| add_file_context(error, source.name()))?)))
}

pub fn merge_files(
    format: &dyn Format,
    table: &Table,
    input: MergeInput,
    output: File,
    inspect_header: InspectHeader,
) -> Result<()> {
    if let Some(row_order) = input.row_order {
        let mut batches = Vec::new();
        for source in input.sources {
            for batch in read_all_rows(format, table, &source?)? {
                batches.push(batch?);
            }
        }
        let writer = format.create_writer(output)?;
        let mut thread_writer = writer.clone().create_thread_writer()?;
        write_in_order(&batches, row_order, &mut *thread_writer)?;
        thread_writer.flush()?;
        return writer.finish();
    }
    let (mut output, mut output_sync) = (BufWriter::with_capacity(1 << 18, WriteBehind::new(output)), None);
    for source in input.sources {
        let source = source?;
        copy_blocks(&source, inspect_header, &mut output_sync, &mut output)
            .map_err(|error| error.context(format_args!("Cannot merge {}", source.name())))?;
    }
    Ok(output.flush()?)
}

/// The first file also supplies the header, and sets `output_sync`.
fn copy_blocks(
    source: &Arc<dyn Source>,
    inspect_header: InspectHeader,
    output_sync: &mut Option<Bytes>,
    output: &mut impl Write,
) -> Result<()> {
    let (framing, header_length) = inspect_header(source)?;
    let mut reader = SourceReader::new(source.clone(), 0);
    let header = reader.bytes(header_length as usize)?;
    let input_sync = header.slice(header.len() - SYNC_BYTES..);
    if output_sync.is_none() {
        output.write_all(&header)?;
    }
    let output_sync = &*output_sync.get_or_insert_with(|| input_sync.clone());
    let skip_sync = |reader: &mut SourceReader| match reader.bytes(SYNC_BYTES)? == input_sync {
        true => Ok(()),
        false => Err(corrupt_data_error("a sync marker is wrong")),
    };
    // Hadoop accepts at most one marker before a record, so it is written only with that record.
    let (mut needs_sync, mut block) = (true, Vec::new());
    while !reader.is_at_end() {
        if framing != Framing::Avro && reader.peek(SYNC_ESCAPE.len())? == SYNC_ESCAPE {
            reader.skip(SYNC_ESCAPE.len())?;
            skip_sync(&mut reader)?;
            needs_sync = true;
            continue;
        }
        block.clear();
        read_block(framing, &mut reader, &mut block)?;
        if framing == Framing::Avro {
            skip_sync(&mut reader)?;
            block.extend_from_slice(output_sync);
        } else if std::mem::take(&mut needs_sync) {
            output.write_all(&[&SYNC_ESCAPE, &output_sync[..]].concat())?;
        }
        output.write_all(&block)?;
    }
    Ok(())
}

/// Appends the next block or record to `block`, without a sync marker.
fn read_block(framing: Framing, reader: &mut SourceReader, block: &mut Vec<u8>) -> Result<()> {
    let mut copy_size = |reader: &mut SourceReader| -> Result<usize> {
        let size = read_size(reader)?;
        block.extend((size as u32).to_be_bytes());
        Ok(size)
    };
    let payload_length = match framing {
        Framing::Avro => {
            let (row_count, length) = (read_avro_long(reader)?, read_avro_long(reader)?);
            varint::write_signed(row_count, block);
            varint::write_signed(length, block);
            length as usize
        }
        Framing::SequenceRecords => [copy_size(reader)?, copy_size(reader)?][0],
        Framing::RcFile => {
            let (record_length, key_length, stored_key_length) =
                (copy_size(reader)?, copy_size(reader)?, copy_size(reader)?);
            stored_key_length
                + record_length.checked_sub(key_length).ok_or_else(|| corrupt_data_error("a key is too long"))?
        }
        Framing::SequenceBlocks => {
            varint::write_hadoop(read_count(reader)? as i64, block);
            // The key lengths, keys, value lengths and values.
            for _ in 0..4 {
                let length = read_count(reader)?;
                varint::write_hadoop_bytes(&reader.bytes(length)?, block);
            }
            return Ok(());
        }
    };
    block.extend_from_slice(&reader.bytes(payload_length)?);
    Ok(())
}

fn read_avro_long(reader: &mut SourceReader) -> Result<i64> {
    // A sync marker follows every number, so this many bytes remain.
    const MAX_BYTES: usize = 10;
    let mut rest = &reader.peek(MAX_BYTES)?[..MAX_BYTES];
    let value = varint::read_signed(&mut rest).ok_or_else(|| corrupt_data_error("a number is too long"))?;
    let length = MAX_BYTES - rest.len();
    reader.skip(length).map(|()| value)
}

/// Returns the length of an Avro file's header, and the text of its schema.
pub fn read_avro_header(source: &Arc<dyn Source>) -> Result<(u64, Bytes)> {
    let (mut reader, mut schema) = (SourceReader::new(source.clone(), 0).with_read_size(16 << 10), Bytes::new());
    if reader.bytes(4)? != b"Obj\x01"[..] {
        return Err(skep_types::Error::execution("it is not an Avro file"));
    }
    loop {
        let entry_count = read_avro_long(&mut reader)?;
        match entry_count {
            0 => return Ok((reader.position() + SYNC_BYTES as u64, schema)),
            // A negative count is followed by the entries' size in bytes.
            ..0 => read_avro_long(&mut reader).map(drop)?,
            _ => {}
        }
        let mut read_field = || read_avro_long(&mut reader).and_then(|length| reader.bytes(length as usize));
        for _ in 0..entry_count.unsigned_abs() {
            let (key, value) = (read_field()?, read_field()?);
            if key == b"avro.schema"[..] {
                schema = value;
            }
        }
    }
}

pub fn inspect_avro_header(source: &Arc<dyn Source>) -> Result<(Framing, u64)> {
    Ok((Framing::Avro, read_avro_header(source)?.0))
}
