//! Builds string and binary columns one value at a time.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryViewArray, NullBufferBuilder, StringViewArray, make_view};
use arrow::buffer::Buffer;

/// Values up to this length live in the view itself.
const INLINE_BYTES: usize = 12;
/// A block is closed at this size, which keeps offsets within 32 bits.
const BLOCK_BYTES: usize = 1 << 24;

pub struct ViewBuilder {
    views: Vec<u128>,
    nulls: NullBufferBuilder,
    blocks: Vec<Buffer>,
    block: Vec<u8>,
    scratch: Vec<u8>,
    is_text: bool,
}

impl ViewBuilder {
    /// A builder of strings. Bytes that are not UTF-8 become U+FFFD, as when Java decodes them.
    pub fn text(rows: usize) -> Self {
        Self { is_text: true, ..Self::binary(rows) }
    }

    pub fn binary(rows: usize) -> Self {
        let (views, nulls) = (Vec::with_capacity(rows), NullBufferBuilder::new(rows));
        Self { views, nulls, blocks: Vec::new(), block: Vec::new(), scratch: Vec::new(), is_text: false }
    }

    pub fn len(&self) -> usize {
        self.views.len()
    }

    pub fn is_empty(&self) -> bool {
        self.views.is_empty()
    }

    #[inline]
    pub fn push_null(&mut self) {
        self.views.push(0);
        self.nulls.append_null();
    }

    #[inline]
    pub fn push(&mut self, value: &str) {
        self.push_bytes(value.as_bytes());
    }

    /// In a text builder `value` must be UTF-8, which `finish` relies on.
    #[inline]
    fn push_bytes(&mut self, value: &[u8]) {
        assert!(value.len() <= i32::MAX as usize, "a value of {} bytes exceeds the limit of 2 GiB", value.len());
        self.views.push(make_view(value, self.blocks.len() as u32, self.block.len() as u32));
        self.nulls.append_non_null();
        if value.len() > INLINE_BYTES {
            self.block.extend_from_slice(value);
            self.close_full_block();
        }
    }

    #[inline]
    pub fn push_option(&mut self, value: Option<&str>) {
        match value {
            Some(value) => self.push(value),
            None => self.push_null(),
        }
    }

    /// Adds what `write` puts in an empty buffer, or NULL if it returns `None`.
    #[inline]
    pub fn push_with(&mut self, write: impl FnOnce(&mut Vec<u8>) -> Option<()>) {
        // `write` never sees `block`, where it could change values that were already validated.
        let mut value = std::mem::take(&mut self.scratch);
        value.clear();
        match write(&mut value) {
            None => self.push_null(),
            Some(()) if !self.is_text || value.is_ascii() || simdutf8::basic::from_utf8(&value).is_ok() => {
                self.push_bytes(&value)
            }
            Some(()) => self.push(&String::from_utf8_lossy(&value)),
        }
        self.scratch = value;
    }

    #[inline]
    fn close_full_block(&mut self) {
        if self.block.len() >= BLOCK_BYTES {
            self.blocks.push(std::mem::take(&mut self.block).into());
        }
    }

    pub fn finish(mut self) -> ArrayRef {
        if !self.block.is_empty() {
            self.blocks.push(self.block.into());
        }
        let (views, nulls) = (self.views.into(), self.nulls.finish());
        // SAFETY: each view was made from the bytes at its place, and those of a text builder were checked to be UTF-8.
        unsafe {
            if self.is_text {
                Arc::new(StringViewArray::new_unchecked(views, self.blocks.into(), nulls))
            } else {
                Arc::new(BinaryViewArray::new_unchecked(views, self.blocks.into(), nulls))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::AsArray;

    use super::*;

    #[test]
    fn a_writer_cannot_corrupt_earlier_values() {
        let mut builder = ViewBuilder::text(2);
        builder.push("longer than an inline view");
        builder.push_with(|buffer| {
            buffer.fill(0xff);
            buffer.clear();
            buffer.push(0xff);
            Some(())
        });
        let column = builder.finish();
        column.to_data().validate_full().unwrap();
        assert!(column.as_string_view().iter().flatten().eq(["longer than an inline view", "\u{fffd}"]));
    }
}
