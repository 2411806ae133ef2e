//! Builds string and binary columns that point into a buffer read from a file, without copying it.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryViewArray, StringViewArray, make_view};
use arrow::buffer::{Buffer, NullBuffer};

use crate::{HiveType, ViewBuilder, text};

#[derive(Clone, Copy, PartialEq)]
enum Content {
    Ascii,
    Utf8,
    Other,
}

/// A buffer of less than 2 GiB, checked for UTF-8 at most once however many columns are sliced from it.
pub struct SpanBuffer {
    bytes: Buffer,
    content: OnceCell<Content>,
}

impl SpanBuffer {
    pub fn new(bytes: impl Into<Buffer>) -> Self {
        let bytes = bytes.into();
        assert!(bytes.len() <= i32::MAX as usize, "a buffer of {} bytes exceeds the limit of 2 GiB", bytes.len());
        Self { bytes, content: OnceCell::new() }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// A BINARY or text column of the values at `spans`, which has a span for NULL rows too. CHAR and VARCHAR are
    /// truncated to their length, and bytes that are not UTF-8 become U+FFFD.
    pub fn build_column(
        &self,
        spans: impl ExactSizeIterator<Item = Range<usize>> + Clone,
        nulls: Option<NullBuffer>,
        ty: &HiveType,
    ) -> ArrayRef {
        let bytes = self.bytes();
        let is_char_boundary = |offset: usize| bytes.get(offset).is_none_or(|byte| *byte as i8 >= -0x40);
        // Each view is built from the very span that was validated: a second pass over `spans` could yield others.
        let mut is_valid = true;
        let views: Vec<_> = match (ty, *ty == HiveType::Binary || self.classify_content() == Content::Ascii) {
            (HiveType::Binary | HiveType::String, true) => spans.clone().map(|span| build_view(bytes, span)).collect(),
            (HiveType::String, false) if self.classify_content() == Content::Utf8 => {
                let checked_view = |span: Range<usize>| {
                    is_valid &= is_char_boundary(span.start) & is_char_boundary(span.end);
                    build_view(bytes, span)
                };
                spans.clone().map(checked_view).collect()
            }
            _ => {
                let truncated_view = |span: Range<usize>| {
                    let value = simdutf8::basic::from_utf8(&bytes[span.clone()]);
                    is_valid &= value.is_ok();
                    build_view(
                        bytes,
                        span.start..span.start + value.map_or(0, |value| truncate_to_type(value, ty).len()),
                    )
                };
                spans.clone().map(truncated_view).collect()
            }
        };
        assert!(nulls.as_ref().is_none_or(|nulls| nulls.len() == views.len()), "nulls and spans differ in length");
        if !is_valid {
            let mut repaired = ViewBuilder::text(spans.len());
            for (row, span) in spans.enumerate() {
                let value = String::from_utf8_lossy(&bytes[span]);
                repaired.push_option(
                    nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| truncate_to_type(&value, ty)),
                );
            }
            return repaired.finish();
        }
        let buffers = vec![self.bytes.clone()];
        // SAFETY: `view` checks each span's bounds, `nulls` has the right length, and text was validated above.
        unsafe {
            if *ty == HiveType::Binary {
                Arc::new(BinaryViewArray::new_unchecked(views.into(), buffers.into(), nulls))
            } else {
                Arc::new(StringViewArray::new_unchecked(views.into(), buffers.into(), nulls))
            }
        }
    }

    fn classify_content(&self) -> Content {
        *self.content.get_or_init(|| match self.bytes() {
            bytes if bytes.is_ascii() => Content::Ascii,
            bytes if simdutf8::basic::from_utf8(bytes).is_ok() => Content::Utf8,
            _ => Content::Other,
        })
    }
}

#[inline]
fn truncate_to_type<'a>(value: &'a str, ty: &HiveType) -> &'a str {
    match *ty {
        HiveType::Char(length) => text::stored_char(value, length.into()),
        HiveType::Varchar(length) => text::truncate_chars(value, length.into()),
        _ => value,
    }
}

/// Loads a whole word and masks it, since a branch on the length is mispredicted on most real columns.
#[inline]
fn build_view(bytes: &[u8], span: Range<usize>) -> u128 {
    const MASKS: [u128; 14] = {
        let (mut masks, mut length) = ([(1 << 32) - 1; 14], 0);
        while length <= 12 {
            masks[length] = (1 << (8 * length)) - 1;
            length += 1;
        }
        masks
    };
    let length = bytes[span.clone()].len();
    let Some(word) = bytes[span.start..].first_chunk() else {
        return make_view(&bytes[span.clone()], 0, span.start as u32);
    };
    let offset = std::hint::select_unpredictable(length > 12, span.start as u128, 0);
    offset << 96 | (u128::from_le_bytes(*word) & MASKS[length.min(13)]) << 32 | length as u128
}

#[cfg(test)]
mod tests {
    use arrow::array::AsArray;

    use super::*;

    fn cut(bytes: &[u8], spans: &[Range<usize>], ty: HiveType) -> Vec<String> {
        let column = SpanBuffer::new(bytes.to_vec()).build_column(spans.iter().cloned(), None, &ty);
        column.to_data().validate_full().unwrap();
        column.as_string_view().iter().flatten().map(String::from).collect()
    }

    #[test]
    fn values_of_every_length_are_viewed() {
        let text = "abcdefghijklmnopqrstuvwxyz";
        let spans: Vec<_> = (0..26).flat_map(|start| (start..=26).map(move |end| start..end)).collect();
        let expected: Vec<_> = spans.iter().map(|span| &text[span.clone()]).collect();
        assert_eq!(cut(text.as_bytes(), &spans, HiveType::String), expected);
    }

    #[test]
    fn text_is_cut_and_repaired() {
        assert_eq!(cut("é b  é".as_bytes(), &[0..8, 3..8], HiveType::Char(3)), ["é b", "b"]);
        assert_eq!(cut("aé".as_bytes(), &[0..2, 2..3], HiveType::String), ["a\u{fffd}", "\u{fffd}"]);
    }
}
