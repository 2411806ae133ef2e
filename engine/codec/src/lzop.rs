//! The file format of `lzop`: a header, blocks with their lengths and checksums, and a zero length to end.

use std::io::{self, BufRead};

use crate::algorithm::{Algorithm, Effort};
use crate::frames::{Frame, Frames, Input, block_too_large_error, read_bytes, read_u32};
use crate::{MAX_BLOCK, corrupt_data_error};

const MAGIC: [u8; 9] = [0x89, b'L', b'Z', b'O', 0, b'\r', b'\n', 0x1a, b'\n'];
const BLOCK_BYTES: usize = 192 << 10;

const UNCOMPRESSED_ADLER: u32 = 0x1;
const COMPRESSED_ADLER: u32 = 0x2;
const EXTRA_FIELD: u32 = 0x40;
const UNCOMPRESSED_CRC: u32 = 0x100;
const COMPRESSED_CRC: u32 = 0x200;
const MULTIPART: u32 = 0x400;
const FILTER: u32 = 0x800;

/// The header that Hadoop writes, which asks for no checksums: some Java readers accept no other.
pub fn build_header() -> Vec<u8> {
    // The program's, library's and needed versions, then method and level.
    let mut fields = vec![0x10, 0x10, 0x20, 0x50, 0x09, 0x40, 1, 5];
    // Flags, file mode, two words of time, and an empty name.
    fields.extend([0, 0o100_644, 0, 0].into_iter().flat_map(u32::to_be_bytes));
    fields.push(0);
    [&MAGIC[..], &fields, &libdeflater::adler32(&fields).to_be_bytes()].concat()
}

pub fn write_blocks(uncompressed: &[u8], output: &mut Vec<u8>) -> io::Result<()> {
    let mut compressed = Vec::new();
    for block in uncompressed.chunks(BLOCK_BYTES) {
        compressed.clear();
        Algorithm::Lzo.compress(block, Effort::Default, &mut compressed)?;
        let stored = if compressed.len() < block.len() { &compressed } else { block };
        output.extend([block.len() as u32, stored.len() as u32].into_iter().flat_map(u32::to_be_bytes));
        output.extend_from_slice(stored);
    }
    Ok(())
}

pub struct Blocks<'a> {
    input: Input<'a>,
    /// The flags of the file being read; none between concatenated files.
    flags: Option<u32>,
}

impl<'a> Blocks<'a> {
    pub fn new(input: Input<'a>) -> Self {
        Self { input, flags: None }
    }

    fn read_header(&mut self) -> io::Result<u32> {
        let input = &mut self.input;
        if read_bytes(input, MAGIC.len())? != MAGIC {
            return Err(corrupt_data_error("it is not an lzop file"));
        }
        // Version 0.94 added the needed version, the level and a second word of time.
        let is_recent = read_u32(input)? >> 16 >= 0x0940;
        read_bytes(input, if is_recent { 4 } else { 1 })?;
        let flags = read_u32(input)?;
        if flags & (MULTIPART | FILTER) != 0 {
            return Err(io::Error::other("lzop's filters and multipart files are not supported"));
        }
        read_bytes(input, if is_recent { 12 } else { 8 })?;
        let name_length = read_bytes(input, 1)?[0];
        read_bytes(input, usize::from(name_length) + 4)?;
        if flags & EXTRA_FIELD != 0 {
            let length = read_u32(input)?;
            read_bytes(input, length as usize + 4)?;
        }
        Ok(flags)
    }

    fn read_sum_if(&mut self, present: bool) -> io::Result<Option<u32>> {
        present.then(|| read_u32(&mut self.input)).transpose()
    }
}

impl Frames for Blocks<'_> {
    fn next_frame(&mut self) -> io::Result<Option<Frame>> {
        let (flags, length) = loop {
            let flags = match self.flags.take() {
                Some(flags) => flags,
                None if self.input.fill_buf()?.is_empty() => return Ok(None),
                None => self.read_header()?,
            };
            match read_u32(&mut self.input)? as usize {
                0 => {}
                length if length > MAX_BLOCK => return Err(block_too_large_error()),
                length => break (flags, length),
            }
        };
        self.flags = Some(flags);
        let stored_length = read_u32(&mut self.input)? as usize;
        let is_compressed = stored_length < length;
        let adler = self.read_sum_if(flags & UNCOMPRESSED_ADLER != 0)?;
        let crc = self.read_sum_if(flags & UNCOMPRESSED_CRC != 0)?;
        self.read_sum_if(is_compressed && flags & COMPRESSED_ADLER != 0)?;
        self.read_sum_if(is_compressed && flags & COMPRESSED_CRC != 0)?;
        let stored = read_bytes(&mut self.input, stored_length)?;
        Ok(Some(Frame::Compressed(Box::new(move || {
            let mut uncompressed = Vec::new();
            if is_compressed {
                Algorithm::Lzo.decompress(&stored, length, &mut uncompressed)?;
            } else {
                uncompressed = stored;
            }
            let is_sound = uncompressed.len() == length
                && adler.is_none_or(|sum| sum == libdeflater::adler32(&uncompressed))
                && crc.is_none_or(|sum| sum == crc32fast::hash(&uncompressed));
            if is_sound { Ok(uncompressed) } else { Err(corrupt_data_error("a block fails its checksum")) }
        }))))
    }
}
