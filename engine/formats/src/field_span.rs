//! The position of a field in a buffer of records.

use std::ops::Range;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FieldSpan {
    start: u32,
    end: u32,
}

impl Default for FieldSpan {
    fn default() -> Self {
        Self::NULL
    }
}

impl FieldSpan {
    pub const NULL: Self = Self { start: u32::MAX, end: 0 };

    #[inline]
    pub fn new(range: Range<usize>) -> Self {
        Self { start: range.start as u32, end: range.end as u32 }
    }

    /// The span of `part`, which is a slice of `bytes`.
    pub fn from_subslice(bytes: &[u8], part: &[u8]) -> Self {
        let start = part.as_ptr() as usize - bytes.as_ptr() as usize;
        Self::new(start..start + part.len())
    }

    #[inline]
    pub fn is_null(self) -> bool {
        self.start == u32::MAX
    }

    /// Empty for NULL.
    #[inline]
    pub fn range(self) -> Range<usize> {
        self.start.min(self.end) as usize..self.end as usize
    }

    #[inline]
    pub fn get(self, bytes: &[u8]) -> Option<&[u8]> {
        bytes.get(self.start as usize..self.end as usize)
    }
}
