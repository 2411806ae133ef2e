//! Ben-Haim and Tom-Tov's streaming histogram: when there are too many bins, the nearest two become one.

use arrow::array::{ArrayRef, BooleanArray};

use super::fold::{Fold, for_each_double, read_doubles, write_doubles};
use crate::java::random::Random;

/// Up to this many bins, each value is inserted individually, which produces exactly Hive's bins. That takes time
/// proportional to the number of bins, so larger histograms insert values in bulk.
const MAX_INCREMENTAL_BINS: usize = 500;

/// A centre and a count.
pub type Bin = [f64; 2];

#[derive(Clone)]
pub struct Histogram {
    max_bin_count: usize,
    /// In order, up to `settled`.
    bins: Vec<Bin>,
    merged_bin_count: usize,
    /// Chooses among equally near pairs.
    random: Random,
}

impl Histogram {
    /// With `usize::MAX` bins, it counts each value exactly.
    pub fn new(max_bins: usize) -> Self {
        Self { max_bin_count: max_bins, bins: Vec::new(), merged_bin_count: 0, random: Random::new(31183) }
    }

    pub fn into_bins(mut self) -> Vec<Bin> {
        self.merge_pending_bins();
        self.bins
    }

    #[inline]
    fn insert_bin(&mut self, value: f64) {
        self.bins.push([value, 1.0]);
        if self.max_bin_count <= MAX_INCREMENTAL_BINS || self.bins.len() > 2 * self.merged_bin_count + 1000 {
            self.merge_pending_bins();
        }
    }

    fn merge_pending_bins(&mut self) {
        self.bins.sort_by(|a, b| a[0].total_cmp(&b[0]));
        self.bins.dedup_by(|later, first| (later[0] == first[0]).then(|| first[1] += later[1]).is_some());
        while self.bins.len() > self.max_bin_count {
            if self.max_bin_count <= MAX_INCREMENTAL_BINS {
                self.merge_nearest_bins()
            } else {
                self.merge_bins_in_bulk()
            }
        }
        self.merged_bin_count = self.bins.len();
    }

    fn gaps(bins: &[Bin]) -> impl Iterator<Item = f64> {
        bins.windows(2).map(|pair| pair[1][0] - pair[0][0])
    }

    fn merge_nearest_bins(&mut self) {
        let (mut min_count, mut position, mut ties) = (f64::INFINITY, 0, 1.0);
        for (index, gap) in Self::gaps(&self.bins).enumerate() {
            if gap < min_count {
                (min_count, position, ties) = (gap, index, 1.0);
            } else if gap == min_count {
                ties += 1.0;
                position = if self.random.next_double() <= 1.0 / ties { index } else { position };
            }
        }
        let later = self.bins.remove(position + 1);
        merge_bins(&mut self.bins[position], later);
    }

    /// Joins the pairs with the smallest gaps, as far as they do not overlap.
    fn merge_bins_in_bulk(&mut self) {
        let mut excess = self.bins.len() - self.max_bin_count;
        let widest = *Self::gaps(&self.bins).collect::<Vec<_>>().select_nth_unstable_by(excess - 1, f64::total_cmp).1;
        let mut just_joined = false;
        self.bins.dedup_by(|later, first| {
            just_joined = !just_joined && excess > 0 && (later[0] - first[0]).total_cmp(&widest).is_le();
            if just_joined {
                merge_bins(first, *later);
                excess -= 1;
            }
            just_joined
        });
    }
}

fn merge_bins(first: &mut Bin, later: Bin) {
    let count = first[1] + later[1];
    *first = [first[0] * (first[1] / count) + later[0] / count * later[1], count];
}

impl Fold for Histogram {
    fn add(states: &mut [Self], columns: &[ArrayRef], groups: &[usize], filter: Option<&BooleanArray>) {
        for_each_double(&columns[0], filter, |row, value| states[groups[row]].insert_bin(value));
    }

    fn serialize(&self, out: &mut Vec<u8>) {
        self.bins.iter().for_each(|bin| write_doubles(*bin, out));
    }

    fn merge(&mut self, saved: &[u8]) {
        self.bins.extend(read_doubles::<2>(saved));
        if self.bins.len() > 2 * self.merged_bin_count + 1000 {
            self.merge_pending_bins();
        }
    }

    fn heap_bytes(&self) -> usize {
        self.bins.capacity() * size_of::<Bin>()
    }
}
