//! Aggregates that fold the rows of each group into a state.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray};
use arrow::datatypes::Float64Type;
use datafusion_common::Result;
use datafusion_expr::{EmitTo, GroupsAccumulator};
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::nulls::filtered_null_mask;
use skep_types::{HiveType, ViewBuilder};

use crate::TypedExpr;
use crate::call::Call;

/// A running state. Partial states travel as bytes.
pub trait Fold: Clone + Send + Sync + 'static {
    /// Adds each row of the columns that `filter` selects to the state of its group.
    fn add(states: &mut [Self], columns: &[ArrayRef], groups: &[usize], filter: Option<&BooleanArray>);
    fn serialize(&self, out: &mut Vec<u8>);
    /// Adds a state that [`Fold::serialize`] wrote.
    fn merge(&mut self, saved: &[u8]);
    /// The memory that it may hold beyond its own size.
    fn heap_bytes(&self) -> usize {
        0
    }
}

type Finish<S> = Arc<dyn Fn(Vec<S>) -> skep_types::Result<ArrayRef> + Send + Sync>;

impl Call<'_> {
    /// Binds the call to an aggregate that starts from `empty`, and whose results `finish` computes from the states.
    pub fn bind_fold<S: Fold>(
        self,
        ty: HiveType,
        empty: S,
        finish: impl Fn(Vec<S>) -> skep_types::Result<ArrayRef> + Send + Sync + 'static,
    ) -> skep_types::Result<TypedExpr> {
        let finish: Finish<S> = Arc::new(finish);
        let start = move || -> Box<dyn GroupsAccumulator> {
            Box::new(FoldAccumulator { states: Vec::new(), empty: empty.clone(), finish: finish.clone() })
        };
        self.accumulate(ty, HiveType::Binary, Arc::new(start))
    }
}

struct FoldAccumulator<S> {
    states: Vec<S>,
    empty: S,
    finish: Finish<S>,
}

fn serialize_states<S: Fold>(states: &[S]) -> Vec<ArrayRef> {
    let mut column = ViewBuilder::binary(states.len());
    for state in states {
        column.push_with(|out| {
            state.serialize(out);
            Some(())
        });
    }
    vec![column.finish()]
}

impl<S: Fold> GroupsAccumulator for FoldAccumulator<S> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        self.states.resize(total, self.empty.clone());
        S::add(&mut self.states, values, groups, filter);
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.states.resize(total, self.empty.clone());
        states[0].as_binary_view().bytes_iter().zip(groups).for_each(|(saved, group)| self.states[*group].merge(saved));
        Ok(())
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(serialize_states(&emit.take_needed(&mut self.states)))
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let mut states = vec![self.empty.clone(); values[0].len()];
        S::add(&mut states, values, &(0..values[0].len()).collect::<Vec<_>>(), filter);
        Ok(serialize_states(&states))
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        (self.finish)(emit.take_needed(&mut self.states))
            .map(crate::kernel::canonicalize_nans)
            .map_err(crate::errors::to_datafusion)
    }

    fn size(&self) -> usize {
        // One state's size is used for all, since this is called after every batch.
        self.states.capacity() * size_of::<S>() + self.states.len() * self.states.last().map_or(0, S::heap_bytes)
    }
}

/// Visits the rows of a DOUBLE column that are neither NULL nor filtered out.
#[inline]
pub fn for_each_double(column: &ArrayRef, filter: Option<&BooleanArray>, mut visit: impl FnMut(usize, f64)) {
    let values = column.as_primitive::<Float64Type>().values();
    match filtered_null_mask(filter, column) {
        Some(selected) => selected.valid_indices().for_each(|row| visit(row, values[row])),
        None => values.iter().enumerate().for_each(|(row, value)| visit(row, *value)),
    }
}

pub fn write_doubles<const N: usize>(record: [f64; N], out: &mut Vec<u8>) {
    out.extend_from_slice(record.map(f64::to_le_bytes).as_flattened());
}

/// The records that calls of [`write_doubles`] wrote.
pub fn read_doubles<const N: usize>(saved: &[u8]) -> impl Iterator<Item = [f64; N]> {
    saved.as_chunks().0.as_chunks().0.iter().map(|record: &[[u8; 8]; N]| record.map(f64::from_le_bytes))
}
