//! The rows in each row's window frame.
//!
//! RANGE follows Hive where it differs from the standard. A frame that starts `n FOLLOWING` or ends `n PRECEDING`
//! excludes the rows at exactly that distance, and NULL keys are peers only at distance 0.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use datafusion_common::ScalarValue;
use datafusion_expr::{WindowFrame, WindowFrameBound};

/// Returns the ROWS frame of each row of `partitions`.
pub fn compute_row_frames(frame: &WindowFrame, partitions: &[Range<usize>]) -> Vec<Range<usize>> {
    let (start, end) = (get_row_offset(&frame.start_bound), get_row_offset(&frame.end_bound).saturating_add(1));
    let frames = partitions.iter().flat_map(|partition| {
        let find_row =
            move |row: usize, offset| row.saturating_add_signed(offset).clamp(partition.start, partition.end);
        partition.clone().map(move |row| find_row(row, start)..find_row(row, end))
    });
    frames.collect()
}

fn get_row_offset(bound: &WindowFrameBound) -> isize {
    let amount =
        |value: &ScalarValue| if let ScalarValue::UInt64(Some(rows)) = value { *rows as isize } else { isize::MAX };
    match bound {
        WindowFrameBound::Preceding(value) => -amount(value),
        WindowFrameBound::CurrentRow => 0,
        WindowFrameBound::Following(value) => amount(value),
    }
}

/// Returns the RANGE frame of each row, by `key`. `peers` are the ranges of rows with equal keys within a partition.
pub fn compute_range_frames(
    frame: &WindowFrame,
    key: &ArrayRef,
    partitions: &[Range<usize>],
    peers: &[Range<usize>],
) -> Vec<Range<usize>> {
    let (mut frames, mut rest) = (Vec::with_capacity(key.len()), peers);
    let [start, end] = [(&frame.start_bound, true), (&frame.end_bound, false)]
        .map(|(bound, is_start)| Edge::new(bound, is_start, key));
    for partition in partitions {
        let peers;
        (peers, rest) = rest.split_at(rest.iter().take_while(|run| run.start < partition.end).count());
        let (mut start_cursor, mut end_cursor) = (0, 0);
        for (index, run) in peers.iter().enumerate() {
            let (first, last) =
                (start.find_row(peers, index, &mut start_cursor), end.find_row(peers, index, &mut end_cursor));
            frames.extend(std::iter::repeat_n(first..last.max(first), run.len()));
        }
    }
    frames
}

/// Whether two rows' keys are further apart than a bound's distance.
type IsFar<'a> = Box<dyn Fn(usize, usize) -> bool + 'a>;

struct Edge<'a> {
    bound: &'a WindowFrameBound,
    is_start: bool,
    key: &'a ArrayRef,
    is_far: IsFar<'a>,
}

impl<'a> Edge<'a> {
    fn new(bound: &'a WindowFrameBound, is_start: bool, key: &'a ArrayRef) -> Self {
        let (WindowFrameBound::Preceding(distance) | WindowFrameBound::Following(distance)) = bound else {
            return Self { bound, is_start, key, is_far: Box::new(|_, _| true) };
        };
        let is_far: IsFar = match (key.data_type(), distance) {
            (DataType::Int64, ScalarValue::Int64(Some(distance))) => {
                let values = key.as_primitive::<Int64Type>().values();
                Box::new(move |a, b| values[a].abs_diff(values[b]) > distance.unsigned_abs())
            }
            (DataType::Decimal128(..), ScalarValue::Decimal128(Some(distance), ..)) => {
                let values = key.as_primitive::<Decimal128Type>().values();
                Box::new(move |a, b| values[a].abs_diff(values[b]) > distance.unsigned_abs())
            }
            (DataType::Float64, ScalarValue::Float64(Some(distance))) => {
                let values = key.as_primitive::<Float64Type>().values();
                Box::new(move |a, b| (values[a] - values[b]).abs().total_cmp(distance).is_gt())
            }
            // Strings and booleans have no distance, so any that differ are too far apart.
            _ => Box::new(|_, _| true),
        };
        Self { bound, is_start, key, is_far }
    }

    /// Returns the row at which the frame of peer group `index` starts or ends. `cursor` is where the previous search
    /// ended.
    fn find_row(&self, runs: &[Range<usize>], index: usize, cursor: &mut usize) -> usize {
        let (peers, whole) = (&runs[index], runs[0].start..runs[runs.len() - 1].end);
        let is_far = |other: usize| {
            let other = runs[other].start;
            self.key.is_null(peers.start) || self.key.is_null(other) || (self.is_far)(peers.start, other)
        };
        match self.bound {
            WindowFrameBound::CurrentRow => {
                if self.is_start {
                    peers.start
                } else {
                    peers.end
                }
            }
            WindowFrameBound::Preceding(distance) if distance.is_null() => whole.start,
            WindowFrameBound::Following(distance) if distance.is_null() => whole.end,
            // NULLs that sort last are, for Hive, before every distance as well.
            WindowFrameBound::Preceding(_) if !self.is_start && index > 0 && self.key.is_null(peers.start) => whole.end,
            WindowFrameBound::Preceding(_) => {
                *cursor = (*cursor..index).find(|other| !is_far(*other)).unwrap_or(index);
                runs[*cursor].start
            }
            WindowFrameBound::Following(_) => {
                *cursor = ((*cursor).max(index + 1)..runs.len()).find(|other| is_far(*other)).unwrap_or(runs.len());
                runs.get(*cursor).map_or(whole.end, |run| run.start)
            }
        }
    }
}
