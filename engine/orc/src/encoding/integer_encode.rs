//! Encodes integers in version 2 runs.
//!
//! Hive ends a run wherever three values repeat, which leaves columns of few values in runs too short to decode
//! quickly. Here a repeat becomes a run of its own only where that saves space.

use super::bits::{bits_needed, decode_width, pack, width_code};
use super::{write_varint, zigzag};

const MAX_RUN: usize = 512;
/// A run may hold 31 patches, and two may be needed to bridge long gaps.
const MAX_OUTLIERS: usize = 29;

const DIRECT: u8 = 1;
const PATCHED_BASE: u8 = 2;
const DELTA: u8 = 3;

#[derive(Clone, Copy)]
pub struct IntegerEncoder {
    pub signed: bool,
    /// Whether to keep values on byte boundaries, where a compressor can find their patterns.
    pub aligned: bool,
}

#[derive(Clone, Copy)]
enum Plan {
    /// Equal steps, perhaps of zero.
    Steps,
    Direct(u32),
    Delta(u32),
    Patched {
        width: u32,
        base: i64,
        widest: u32,
    },
}

impl IntegerEncoder {
    pub fn encode(self, values: &[i64], output: &mut Vec<u8>) {
        for window in values.chunks(MAX_RUN) {
            let plan = self.choose_encoding(window);
            let (Plan::Direct(width) | Plan::Delta(width) | Plan::Patched { width, .. }) = plan else {
                self.write(window, plan, output);
                continue;
            };
            let shortest_repeat = (96 / width as usize).max(4);
            let mut rest = window;
            while let Some((start, end)) = find_repeat(rest, shortest_repeat) {
                if start > 0 {
                    self.write(&rest[..start], self.choose_encoding(&rest[..start]), output);
                }
                self.write(&rest[start..end], Plan::Steps, output);
                rest = &rest[end..];
            }
            if !rest.is_empty() {
                self.write(rest, if rest.len() == window.len() { plan } else { self.choose_encoding(rest) }, output);
            }
        }
    }

    fn to_stored_value(self, value: i64) -> u64 {
        if self.signed { zigzag(value) } else { value as u64 }
    }

    fn width(self, bits: u32) -> u32 {
        match bits {
            _ if !self.aligned => decode_width(width_code(bits)),
            0..=8 => bits.next_power_of_two(),
            _ => bits.next_multiple_of(8),
        }
    }

    fn choose_encoding(self, values: &[i64]) -> Plan {
        let (min, max) = find_min_max(values.iter().copied());
        let direct = self.width(bits_needed(self.to_stored_value(min) | self.to_stored_value(max)));
        // Differences of larger values could overflow.
        if values.len() < 3 || min.unsigned_abs().max(max.unsigned_abs()) >= 1 << 54 {
            return if values.len() >= 3 && min == max { Plan::Steps } else { Plan::Direct(direct) };
        }
        let (mut plan, mut bits) = (Plan::Direct(direct), direct as usize * values.len());
        let (first, last) = (values[0], values[values.len() - 1]);
        if (first.min(last), first.max(last)) == (min, max) {
            let (min_step, max_step) = find_min_max(values.windows(2).map(|pair| pair[1] - pair[0]));
            if min_step == max_step {
                return Plan::Steps;
            }
            // The first step gives the direction, and a step of zero counts as rising.
            if min_step >= 0 || (max_step <= 0 && values[1] < first) {
                let width = self.width(bits_needed(max_step.max(-min_step) as u64).max(2));
                let delta_bits = width as usize * values.len() + direct as usize;
                if delta_bits < bits {
                    (plan, bits) = (Plan::Delta(width), delta_bits);
                }
            }
        }
        match self.plan_patched_base(values, min, bits_needed((max - min) as u64)) {
            // A base that differs from run to run hides patterns from the compressor, so it is used only if it saves
            // enough.
            (patched, patched_bits) if patched_bits + if self.aligned { bits / 8 } else { 0 } < bits => patched,
            _ => plan,
        }
    }

    /// The cheapest way to store offsets from the minimum, with the high bits of a few outliers stored as patches.
    fn plan_patched_base(self, values: &[i64], base: i64, widest: u32) -> (Plan, usize) {
        let cost = |width: u32, outliers: usize| {
            let patches = outliers * (widest.saturating_sub(width) as usize + 8);
            width as usize * values.len() + patches + 40 + bits_needed(base.unsigned_abs()) as usize
        };
        let mut best = (self.width(widest), cost(self.width(widest), 0));
        for width in (1..widest).rev().filter(|width| self.width(*width) == *width) {
            let outliers = values.iter().filter(|value| (**value - base) >> width != 0).count();
            if outliers > MAX_OUTLIERS {
                break;
            }
            if cost(width, outliers) < best.1 {
                best = (width, cost(width, outliers));
            }
        }
        (Plan::Patched { width: best.0, base, widest }, best.1)
    }

    fn write(self, values: &[i64], plan: Plan, output: &mut Vec<u8>) {
        let last = values.len() - 1;
        let header = |kind: u8, code: u8| [kind << 6 | code << 1 | (last >> 8) as u8, last as u8];
        match plan {
            Plan::Steps if values.len() <= 10 && values[0] == values[1] => {
                let value = self.to_stored_value(values[0]);
                let bytes = bits_needed(value).div_ceil(8).max(1) as usize;
                output.push(((bytes - 1) << 3 | (values.len() - 3)) as u8);
                output.extend_from_slice(&value.to_be_bytes()[8 - bytes..]);
            }
            Plan::Steps | Plan::Delta(_) => {
                output.extend(header(DELTA, if let Plan::Delta(width) = plan { width_code(width) } else { 0 }));
                write_varint(self.to_stored_value(values[0]), output);
                write_varint(zigzag(values[1] - values[0]), output);
                if let Plan::Delta(width) = plan {
                    pack(values[1..].windows(2).map(|pair| pair[1].abs_diff(pair[0])), width, output);
                }
            }
            Plan::Direct(width) => {
                output.extend(header(DIRECT, width_code(width)));
                pack(values.iter().map(|value| self.to_stored_value(*value)), width, output);
            }
            Plan::Patched { width, base, widest } => {
                output.extend(header(PATCHED_BASE, width_code(width)));
                write_patched(values, base, width, widest, output);
            }
        }
    }
}

fn write_patched(values: &[i64], base: i64, width: u32, widest: u32, output: &mut Vec<u8>) {
    const GAP_WIDTH: u32 = 8;
    let patch_code = width_code(widest.saturating_sub(width));
    let patch_width = decode_width(patch_code);
    let offsets = values.iter().map(|value| (value - base) as u64);
    let (mut entries, mut previous) = (Vec::new(), 0);
    if widest > width {
        for (index, offset) in offsets.clone().enumerate().filter(|(_, offset)| offset >> width != 0) {
            while index - previous > 255 {
                entries.push(255 << patch_width);
                previous += 255;
            }
            entries.push(((index - previous) as u64) << patch_width | offset >> width);
            previous = index;
        }
    } else {
        // Readers expect at least one patch, and this one changes nothing.
        entries.push(0);
    }
    let base_bytes = bits_needed(base.unsigned_abs()) as usize / 8 + 1;
    output.extend([(base_bytes as u8 - 1) << 5 | patch_code, (GAP_WIDTH as u8 - 1) << 5 | entries.len() as u8]);
    let sign = u64::from(base < 0) << (base_bytes * 8 - 1);
    output.extend_from_slice(&(base.unsigned_abs() | sign).to_be_bytes()[8 - base_bytes..]);
    pack(offsets.map(|offset| offset & ((1 << width) - 1)), width, output);
    pack(entries.into_iter(), decode_width(width_code(patch_width + GAP_WIDTH)), output);
}

pub fn find_min_max(values: impl Iterator<Item = i64>) -> (i64, i64) {
    values.fold((i64::MAX, i64::MIN), |(min, max), value| (min.min(value), max.max(value)))
}

/// The start and end of the first run of at least `shortest` equal values.
fn find_repeat(values: &[i64], shortest: usize) -> Option<(usize, usize)> {
    let mut length = 1;
    for index in 1..values.len() {
        length = length * usize::from(values[index] == values[index - 1]) + 1;
        if length == shortest {
            return Some((
                index + 1 - shortest,
                index + values[index..].iter().take_while(|value| **value == values[index]).count(),
            ));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;
    use crate::encoding::integer_decode::decode_run_v2;

    fn decode(mut bytes: &[u8], signed: bool) -> Vec<i64> {
        let mut values = Vec::new();
        while !bytes.is_empty() {
            decode_run_v2(&mut bytes, signed, &mut values).unwrap();
        }
        values
    }

    #[test]
    fn the_specifications_examples_decode() {
        assert_eq!(decode(&[0x0a, 0x27, 0x10], false), [10000; 5]);
        assert_eq!(
            decode(&[0x5e, 3, 0x5c, 0xa1, 0xab, 0x1e, 0xde, 0xad, 0xbe, 0xef], false),
            [23713, 43806, 57005, 48879]
        );
        assert_eq!(decode(&[0xc6, 9, 2, 2, 0x22, 0x42, 0x42, 0x46], false), [2, 3, 5, 7, 11, 13, 17, 19, 23, 29]);
        let patched =
            [0x8e, 9, 0x2b, 0x21, 7, 0xd0, 0x1e, 0, 0x14, 0x70, 0x28, 0x32, 0x3c, 0x46, 0x50, 0x5a, 0xfc, 0xe8];
        assert_eq!(decode(&patched, false), [2030, 2000, 2020, 1_000_000, 2040, 2050, 2060, 2070, 2080, 2090]);
    }

    #[test]
    fn every_shape_of_data_round_trips() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..1500 {
            let (shape, shift) = (random.random_range(0..6), random.random_range(0..64));
            let mut last = random.random::<i64>() >> random.random_range(0..64);
            let base = last;
            let values: Vec<i64> = (0..random.random_range(1..700))
                .map(|_| {
                    let noise = random.random::<i64>() >> shift;
                    last = match shape {
                        0 => noise,
                        1 => last.wrapping_add(noise.wrapping_abs()),
                        2 => last.wrapping_sub(noise.wrapping_abs()),
                        3 if random.random_ratio(9, 10) => last,
                        4 if random.random_ratio(199, 200) => base.wrapping_add(noise & 7),
                        5 => last.wrapping_add(shift),
                        _ => base.wrapping_add(noise.wrapping_abs()),
                    };
                    last
                })
                .collect();
            let encoder = IntegerEncoder { signed: random.random(), aligned: random.random() };
            let mut bytes = Vec::new();
            encoder.encode(&values, &mut bytes);
            assert_eq!(decode(&bytes, encoder.signed), values);
        }
    }
}
