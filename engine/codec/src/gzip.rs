//! Gzip files of any number of members. Ours state each member's size in an extra field, as `mgzip` and `bgzip` do, so
//! that members can be found without decompressing them. Other readers ignore the field.

use std::io::{self, BufRead, Cursor, Read};

use crate::algorithm::{Algorithm, Effort, append_with, with_inflater};
use crate::frames::{Frame, Frames, Input, Sequential, block_too_large_error, read_bytes};
use crate::{MAX_BLOCK, corrupt_data_error};

const HEADER_BYTES: usize = 20;

pub fn write_member(uncompressed: &[u8], output: &mut Vec<u8>) -> io::Result<()> {
    let start = output.len();
    output.extend_from_slice(&[0x1f, 0x8b, 8, 4, 0, 0, 0, 0, 0, 255, 8, 0, b'I', b'G', 4, 0, 0, 0, 0, 0]);
    Algorithm::Deflate.compress(uncompressed, Effort::Default, output)?;
    output.extend_from_slice(&crc32fast::hash(uncompressed).to_le_bytes());
    output.extend_from_slice(&(uncompressed.len() as u32).to_le_bytes());
    let size = (output.len() - start) as u32;
    output[start + HEADER_BYTES - 4..start + HEADER_BYTES].copy_from_slice(&size.to_le_bytes());
    Ok(())
}

fn parse_member_size(header: &[u8]) -> Option<usize> {
    let size = match *header {
        [0x1f, 0x8b, 8, 4, _, _, _, _, _, _, 8, 0, b'I', b'G', 4, 0, a, b, c, d] => u32::from_le_bytes([a, b, c, d]),
        [0x1f, 0x8b, 8, 4, _, _, _, _, _, _, 6, 0, b'B', b'C', 2, 0, a, b, _, _] => {
            u32::from_le_bytes([a, b, 0, 0]) + 1
        }
        _ => return None,
    };
    (size as usize > HEADER_BYTES).then_some(size as usize)
}

pub struct Members<'a> {
    input: Input<'a>,
    /// Takes over from the first member that does not state its size.
    rest: Option<Box<dyn Frames + 'a>>,
}

impl<'a> Members<'a> {
    pub fn new(input: Input<'a>) -> Self {
        Self { input, rest: None }
    }
}

impl Frames for Members<'_> {
    fn next_frame(&mut self) -> io::Result<Option<Frame>> {
        if let Some(rest) = &mut self.rest {
            return rest.next_frame();
        }
        if self.input.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let mut member = Vec::new();
        self.input.by_ref().take(HEADER_BYTES as u64).read_to_end(&mut member)?;
        let Some(size) = parse_member_size(&member) else {
            let input = Cursor::new(member).chain(std::mem::replace(&mut self.input, Box::new(io::empty())));
            return self.rest.insert(Box::new(Sequential(flate2::bufread::MultiGzDecoder::new(input)))).next_frame();
        };
        member.append(&mut read_bytes(&mut self.input, size - HEADER_BYTES)?);
        Ok(Some(Frame::Compressed(Box::new(move || decompress_member(&member)))))
    }
}

fn decompress_member(member: &[u8]) -> io::Result<Vec<u8>> {
    let length = member.last_chunk().map_or(0, |length| u32::from_le_bytes(*length) as usize);
    if length > MAX_BLOCK {
        return Err(block_too_large_error());
    }
    let mut uncompressed = Vec::new();
    append_with(&mut uncompressed, length.min(member.len() * 1032), |buffer| {
        with_inflater(|inflater| inflater.gzip_decompress(member, buffer)).map_err(corrupt_data_error)
    })?;
    Ok(uncompressed)
}
