//! Finds every separator and line feed of a block of text in one pass, 64 bytes at a time.

use super::FieldSpan;

pub struct DelimiterIndex {
    /// One past each separator and line feed, after a leading 0: where each field starts.
    starts: Vec<u32>,
    /// The index in `starts` of each line's first field, and then of the end.
    lines: Vec<u32>,
}

impl DelimiterIndex {
    /// `text` is whole lines, and `separator` is not the line feed.
    pub fn build(text: &[u8], separator: u8) -> Self {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi1") && is_x86_feature_detected!("popcnt") {
            // SAFETY: the CPU has the features that the function is compiled for.
            return unsafe { Self::find_with_avx2(text, separator) };
        }
        Self::find_with(text, separator, build_portable_mask)
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,bmi1,popcnt")]
    fn find_with_avx2(text: &[u8], separator: u8) -> Self {
        use std::arch::x86_64::{_mm256_cmpeq_epi8, _mm256_loadu_si256, _mm256_movemask_epi8, _mm256_set1_epi8};
        Self::find_with(text, separator, |block, byte| {
            let half = |half: &[u8]| {
                // SAFETY: each half is 32 bytes, and the load needs no alignment.
                let loaded = unsafe { _mm256_loadu_si256(half.as_ptr().cast()) };
                u64::from(_mm256_movemask_epi8(_mm256_cmpeq_epi8(loaded, _mm256_set1_epi8(byte as i8))) as u32)
            };
            half(&block[..32]) | half(&block[32..]) << 32
        })
    }

    #[inline(always)]
    fn find_with(text: &[u8], separator: u8, mask: impl Fn(&[u8; 64], u8) -> u64) -> Self {
        let (blocks, rest) = text.as_chunks::<64>();
        let mut last = [if separator == b' ' { b'-' } else { b' ' }; 64];
        last[..rest.len()].copy_from_slice(rest);
        let (mut starts, mut lines, mut count) = (vec![0; text.len() / 16 + 128], vec![0], 1);
        for index in 0..=blocks.len() {
            let block = blocks.get(index).unwrap_or(&last);
            let mut line_feeds = mask(block, b'\n');
            let mut delimiter_index = mask(block, separator) | line_feeds;
            while line_feeds != 0 {
                lines.push(count as u32 + (delimiter_index & (line_feeds - 1) & !line_feeds).count_ones());
                line_feeds &= line_feeds - 1;
            }
            if starts.len() < count + 64 {
                starts.resize(count * 2 + 64, 0);
            }
            // Writing eight at a time, whether or not there are that many, keeps the branch predictable.
            let found = delimiter_index.count_ones() as usize;
            for eight in starts[count..count + 64].as_chunks_mut::<8>().0 {
                for start in eight {
                    *start = index as u32 * 64 + delimiter_index.trailing_zeros() + 1;
                    delimiter_index &= delimiter_index.wrapping_sub(1);
                }
                if delimiter_index == 0 {
                    break;
                }
            }
            count += found;
        }
        starts.truncate(count);
        Self { starts, lines }
    }

    pub fn row_count(&self) -> usize {
        self.lines.len() - 1
    }

    /// One field of each line, or everything from that field on; NULL in a line that has too few.
    pub fn get_field_spans(&self, field: usize, takes_rest: bool) -> Vec<FieldSpan> {
        let span = |line: &[u32]| match (line[0] as usize + field, line[1] as usize) {
            (index, next_line) if index < next_line => {
                let next = if takes_rest { next_line } else { index + 1 };
                FieldSpan::new(self.starts[index] as usize..self.starts[next] as usize - 1)
            }
            _ => FieldSpan::NULL,
        };
        self.lines.windows(2).map(span).collect()
    }
}

/// A bit for each byte of the block that equals `byte`.
fn build_portable_mask(block: &[u8; 64], byte: u8) -> u64 {
    const LOW_SEVEN: u64 = 0x7f7f_7f7f_7f7f_7f7f;
    block.as_chunks().0.iter().rfold(0, |mask, word| {
        let differences = u64::from_le_bytes(*word) ^ u64::from_le_bytes([byte; 8]);
        let equal = !(((differences & LOW_SEVEN) + LOW_SEVEN) | differences | LOW_SEVEN);
        mask << 8 | (equal >> 7).wrapping_mul(0x0102_0408_1020_4080) >> 56
    })
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn fields_are_those_of_a_plain_split() {
        let mut random = StdRng::seed_from_u64(1);
        for alphabet in [&b",\n"[..], b",,,,,,,,,,,,,,,,,,\n", b"abcdefgh\x8a\xac,,\n"] {
            let text: Vec<u8> = (0..3000).map(|_| *alphabet.choose(&mut random).unwrap()).chain(*b"\n").collect();
            let lines: Vec<_> = text[..text.len() - 1].split(|byte| *byte == b'\n').collect();
            for delimiter_index in
                [DelimiterIndex::build(&text, b','), DelimiterIndex::find_with(&text, b',', build_portable_mask)]
            {
                for (field, takes_rest) in [(0, false), (2, false), (2, true)] {
                    let parts = if takes_rest { field + 1 } else { usize::MAX };
                    let expected = lines.iter().map(|line| line.splitn(parts, |byte| *byte == b',').nth(field));
                    assert!(
                        delimiter_index
                            .get_field_spans(field, takes_rest)
                            .iter()
                            .map(|span| span.get(&text))
                            .eq(expected)
                    );
                }
            }
        }
    }
}
