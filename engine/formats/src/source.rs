//! Where a file's bytes come from.

use std::fs::{File, Metadata};
use std::io::{self, BufRead, Read};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use skep_types::{Error, Result};

/// An open file, which stays readable even if it is replaced or removed.
pub trait Source: Send + Sync {
    /// The path that errors name. Its extension selects the codec of a text file.
    fn name(&self) -> &str;
    fn size(&self) -> u64;
    fn identity(&self) -> FileIdentity;
    /// Exactly the bytes of `range`, or an error.
    fn read(&self, range: Range<u64>) -> Result<Bytes>;
}

/// Uniquely identifies a file's contents. It survives a rename, and is the key of every cache.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FileIdentity {
    pub device: u64,
    pub inode: u64,
    pub size: u64,
    pub modified_nanos: i128,
    /// Where a member of an archive starts.
    pub offset: u64,
}

impl FileIdentity {
    pub fn from_metadata(metadata: &Metadata) -> Self {
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            size: metadata.len(),
            modified_nanos: i128::from(metadata.mtime()) * 1_000_000_000 + i128::from(metadata.mtime_nsec()),
            offset: 0,
        }
    }
}

/// A file on the server's disk, or a part of one.
#[derive(Debug, Clone)]
pub struct LocalFile {
    name: String,
    file: Arc<File>,
    identity: FileIdentity,
}

impl LocalFile {
    pub fn new(name: String, file: File) -> Result<Self> {
        let metadata = file.metadata().map_err(|error| Error::from(error).context(&name))?;
        Ok(Self { name, file: Arc::new(file), identity: FileIdentity::from_metadata(&metadata) })
    }

    /// A member of an archive. If it lies past the archive's end, reading it fails.
    pub fn slice(&self, name: String, range: Range<u64>) -> Self {
        let offset = self.identity.offset.saturating_add(range.start);
        let identity = FileIdentity { offset, size: range.end.saturating_sub(range.start), ..self.identity };
        Self { name, file: self.file.clone(), identity }
    }
}

impl Source for LocalFile {
    fn name(&self) -> &str {
        &self.name
    }

    fn size(&self) -> u64 {
        self.identity.size
    }

    fn identity(&self) -> FileIdentity {
        self.identity
    }

    fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let truncated = || Error::execution(format!("the file ends before byte {}", range.end));
        if range.start > range.end || range.end > self.size() {
            return Err(truncated());
        }
        let (length, start) = ((range.end - range.start) as usize, self.identity.offset.saturating_add(range.start));
        let mut bytes = Vec::with_capacity(length);
        // The standard library reads only into cleared memory, and clearing it would cost a scan of text 5%.
        while bytes.len() < length {
            let offset = start.saturating_add(bytes.len() as u64);
            match rustix::io::pread(&self.file, rustix::buffer::spare_capacity(&mut bytes), offset) {
                Ok(0) => return Err(truncated()),
                Ok(_) | Err(rustix::io::Errno::INTR) => {}
                Err(error) => return Err(io::Error::from(error).into()),
            }
        }
        bytes.truncate(length);
        Ok(bytes.into())
    }
}

/// Reads a source in order, from an offset to its end.
pub struct SourceReader {
    source: Arc<dyn Source>,
    buffer: Bytes,
    /// The offset of the byte after `buffer`.
    next: u64,
    read_size: u64,
}

impl SourceReader {
    pub fn new(source: Arc<dyn Source>, offset: u64) -> Self {
        Self { source, buffer: Bytes::new(), next: offset, read_size: 256 << 10 }
    }

    pub fn with_read_size(self, read_size: u64) -> Self {
        Self { read_size, ..self }
    }

    pub fn position(&self) -> u64 {
        self.next - self.buffer.len() as u64
    }

    pub fn is_at_end(&self) -> bool {
        self.position() >= self.source.size()
    }

    /// Exactly `length` bytes. A length past the file's end fails before anything is allocated.
    pub fn bytes(&mut self, length: usize) -> Result<Bytes> {
        self.peek(length)?;
        Ok(self.buffer.split_to(length))
    }

    pub fn skip(&mut self, length: usize) -> Result<()> {
        if length > self.buffer.len() {
            self.next = self.position() + self.available(length)?;
            self.buffer.clear();
        } else {
            self.consume(length);
        }
        Ok(())
    }

    fn available(&self, length: usize) -> Result<u64> {
        let fits = length as u64 <= self.source.size().saturating_sub(self.position());
        fits.then_some(length as u64).ok_or_else(|| Error::execution("the file is truncated"))
    }

    pub fn peek(&mut self, length: usize) -> Result<&[u8]> {
        if self.buffer.len() < length {
            let (start, size) = (self.position(), self.source.size());

            self.next = size.min(start + self.read_size.max(self.available(length)?));
            self.buffer = self.source.read(start..self.next)?;
        }
        Ok(&self.buffer[..length])
    }

    /// Moves to the next offset where `marker` starts, or to the end.
    pub fn find(&mut self, marker: &[u8]) -> Result<()> {
        loop {
            let (start, size) = (self.position().min(self.source.size()), self.source.size());
            self.next = size.min(start + self.read_size);
            self.buffer = self.source.read(start..self.next)?;
            let found = memchr::memmem::find(&self.buffer, marker);
            let overlap = if self.next == size { 0 } else { marker.len() };
            self.consume(found.unwrap_or(self.buffer.len() - overlap));
            if found.is_some() || self.next == size {
                return Ok(());
            }
        }
    }
}

impl Read for SourceReader {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(output)?;
        self.consume(length);
        Ok(length)
    }
}

impl BufRead for SourceReader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.buffer.is_empty() && !self.is_at_end() {
            let end = self.source.size().min(self.next + self.read_size);
            self.buffer = self.source.read(self.next..end).map_err(|error| io::Error::other(error.message))?;
            self.next = end;
        }
        Ok(&self.buffer)
    }

    fn consume(&mut self, length: usize) {
        bytes::Buf::advance(&mut self.buffer, length);
    }
}

/// Makes the first read of a small file fetch all of it, which saves a columnar format dozens of tiny reads.
pub(crate) fn buffer_if_small(source: &Arc<dyn Source>) -> Arc<dyn Source> {
    const SMALL_BYTES: u64 = 64 << 10;
    if source.size() <= SMALL_BYTES {
        Arc::new(BufferedSource(source.clone(), OnceLock::new()))
    } else {
        source.clone()
    }
}

struct BufferedSource(Arc<dyn Source>, OnceLock<Result<Bytes>>);

impl Source for BufferedSource {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn size(&self) -> u64 {
        self.0.size()
    }

    fn identity(&self) -> FileIdentity {
        self.0.identity()
    }

    fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let whole = self.1.get_or_init(|| self.0.read(0..self.size())).as_ref().map_err(Error::clone)?;
        whole
            .get(range.start as usize..range.end as usize)
            .map_or_else(|| self.0.read(range), |part| Ok(whole.slice_ref(part)))
    }
}
