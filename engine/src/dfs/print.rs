//! The commands that print what is in files.

use std::io::Read;
use std::sync::Arc;

use skep_codec::{Codec, Decoder};
use skep_formats::{Source, SourceReader};
use skep_types::{Error, Result};
use skep_warehouse::FileSystems;

use super::{Command, Item, OutputChunks};

/// How much `-head` and `-tail` show.
const EXCERPT_BYTES: u64 = 1024;
const CHUNK_BYTES: u64 = 1 << 20;

pub fn print_files(command: &Command) -> Result<OutputChunks> {
    let items = command.resolve_existing(command.args, false)?;
    if let Some(directory) = items.iter().find(|item| item.is_directory()) {
        return Err(command.create_error(&directory.shown, "Is a directory"));
    }
    let (name, files) = (command.name, command.catalog.warehouse().files().clone());
    Ok(Box::new(items.into_iter().flat_map(move |item| {
        let chunks = open(&files, name, &item).unwrap_or_else(|error| Box::new(std::iter::once(Err(error))));
        chunks.map(move |chunk| chunk.map_err(|error| error.context(format!("{name}: `{}'", item.shown))))
    })))
}

fn open(files: &Arc<FileSystems>, command: &str, item: &Item) -> Result<OutputChunks> {
    let file = files.open(item.file()?)?;
    let from = |offset| SourceReader::new(file.clone(), offset);
    match (command, Codec::from_file_name(&item.name())) {
        ("head", _) => Ok(read_chunks(from(0).take(EXCERPT_BYTES))),
        ("tail", _) => Ok(read_chunks(from(file.size().saturating_sub(EXCERPT_BYTES)))),
        ("text", Some(codec)) => Ok(Box::new(Decoder::new(codec, from(0))?.map(|chunk| Ok(chunk?)))),
        ("text", None) => reject_container_files(&*file).map(|()| read_chunks(from(0))),
        _ => Ok(read_chunks(from(0))),
    }
}

/// Hadoop's `-text` decodes these by their first bytes. Printing them raw would be a wrong result.
fn reject_container_files(file: &dyn Source) -> Result<()> {
    let kind = match &*file.read(0..file.size().min(4))? {
        b"SEQ\x06" => "a SequenceFile",
        b"Obj\x01" => "an Avro file",
        _ => return Ok(()),
    };
    Err(Error::unsupported(format!("-text of {kind}"))
        .with_hint("Create an external table over its directory, and query that."))
}

fn read_chunks(mut reader: impl Read + Send + 'static) -> OutputChunks {
    Box::new(std::iter::from_fn(move || {
        let mut chunk = Vec::new();
        let read = reader.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk);
        read.map(|length| (length > 0).then_some(chunk)).map_err(Error::from).transpose()
    }))
}
