//! Group IDs for one integer key: an array indexed by the key while the range is small, and a hash table otherwise.

use arrow::buffer::NullBuffer;

use super::words::{EMPTY, WordIds};
use crate::operators::integers;

pub struct IntegerIds {
    table: Table,
    null_id: Option<usize>,
    count: usize,
    dense_range: u64,
}

enum Table {
    /// The ID of each key, starting at `low`.
    Dense {
        low: i64,
        ids: Vec<u32>,
    },
    Hashed(WordIds<1>),
}

impl IntegerIds {
    pub fn new(dense_range: u64) -> Self {
        Self { table: Table::Dense { low: 0, ids: Vec::new() }, null_id: None, count: 0, dense_range }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn get_memory_size(&self) -> usize {
        match &self.table {
            Table::Dense { ids, .. } => size_of_val(ids.as_slice()),
            Table::Hashed(table) => table.slot_bytes(),
        }
    }

    pub fn assign_ids(&mut self, values: &[i64], nulls: Option<&NullBuffer>) -> Vec<usize> {
        if matches!(self.table, Table::Dense { .. })
            && let Some((min, max)) = integers::find_min_max(values, nulls)
        {
            self.ensure_key_range(min, max);
        }
        let Self { table, null_id, count, .. } = self;
        let mut if_null = |row: usize, count: &mut usize| {
            nulls
                .is_some_and(|nulls| nulls.is_null(row))
                .then(|| *null_id.get_or_insert_with(|| std::mem::replace(count, *count + 1)))
        };
        match table {
            Table::Hashed(table) => {
                table.assign_all(&values.iter().map(|value| [*value as u64]).collect::<Vec<_>>(), count, if_null)
            }
            Table::Dense { low, ids } => {
                let assign = |(row, value): (usize, &i64)| {
                    if_null(row, count).unwrap_or_else(|| {
                        let id = &mut ids[value.wrapping_sub(*low) as usize];
                        // Branchless, because the branch is unpredictable while most keys are new.
                        let is_new = *id == EMPTY;
                        *id = if is_new { *count as u32 } else { *id };
                        *count += usize::from(is_new);
                        *id as usize
                    })
                };
                values.iter().enumerate().map(assign).collect()
            }
        }
    }

    /// Grows the array by at least half to cover `min..=max`, or switches to a hash table.
    fn ensure_key_range(&mut self, min: i64, max: i64) {
        let Table::Dense { low, ids } = &mut self.table else { return };
        if ids.is_empty() {
            *low = min;
        }
        let (start, end, slack) = (i128::from(*low), i128::from(*low) + ids.len() as i128, ids.len() as i128 / 2);
        let (min, past_max) = (i128::from(min), i128::from(max) + 1);
        if end.max(past_max) - start.min(min) > i128::from(self.dense_range) && (min < start || past_max > end) {
            let mut table = WordIds::default();
            for (offset, id) in ids.iter().enumerate().filter(|(_, id)| **id != EMPTY) {
                table.insert([(*low + offset as i64) as u64], *id as usize);
            }
            self.table = Table::Hashed(table);
            return;
        }
        if min < start {
            let new_start = (min - slack).max(i64::MIN.into());
            ids.splice(0..0, std::iter::repeat_n(EMPTY, (start - new_start) as usize));
            *low = new_start as i64;
        }
        if past_max > end {
            ids.resize((past_max + slack - i128::from(*low)) as usize, EMPTY);
        }
    }
}
