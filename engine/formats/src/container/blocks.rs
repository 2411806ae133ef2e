//! Writes the formats that are a header and then self-contained blocks: SequenceFile, RCFile and Avro.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use skep_types::Result;

use crate::{FileWriter, ThreadWriter};

/// How many rows are added between checks of a block's size.
const STEP_ROWS: usize = 512;

/// The rows of one block.
pub trait Block: Send {
    fn push(&mut self, batch: &RecordBatch) -> Result<()>;
    fn size(&self) -> usize;
    /// The block's bytes in the file.
    fn encode(self: Box<Self>, rows: usize) -> Result<Vec<u8>>;
}

struct BlockFile {
    file: Mutex<File>,
    block_bytes: usize,
    new_block: Box<dyn Fn() -> Box<dyn Block> + Send + Sync>,
}

pub fn create(
    mut file: File,
    header: &[u8],
    block_bytes: usize,
    new_block: impl Fn() -> Box<dyn Block> + Send + Sync + 'static,
) -> Result<Arc<dyn FileWriter>> {
    file.write_all(header)?;
    Ok(Arc::new(BlockFile { file: Mutex::new(file), block_bytes, new_block: Box::new(new_block) }))
}

impl FileWriter for BlockFile {
    fn create_thread_writer(self: Arc<Self>) -> Result<Box<dyn ThreadWriter>> {
        Ok(Box::new(BlockThreadWriter { block: (self.new_block)(), file: self, rows: 0 }))
    }

    fn finish(&self) -> Result<()> {
        Ok(())
    }
}

struct BlockThreadWriter {
    file: Arc<BlockFile>,
    block: Box<dyn Block>,
    rows: usize,
}

impl ThreadWriter for BlockThreadWriter {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        for start in (0..batch.num_rows()).step_by(STEP_ROWS) {
            let rows = STEP_ROWS.min(batch.num_rows() - start);
            self.block.push(&batch.slice(start, rows))?;
            self.rows += rows;
            // Rows of NULLs may occupy no bytes.
            if self.block.size().max(self.rows * 4) >= self.file.block_bytes {
                self.flush()?;
            }
        }
        Ok(())
    }

    fn buffered_bytes(&self) -> usize {
        self.block.size()
    }

    fn flush(&mut self) -> Result<()> {
        if self.rows > 0 {
            let block = std::mem::replace(&mut self.block, (self.file.new_block)());
            let bytes = block.encode(std::mem::take(&mut self.rows))?;
            self.file.file.lock().write_all(&bytes)?;
        }
        Ok(())
    }
}
