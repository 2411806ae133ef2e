//! Aggregates that gather a group's values into an array, in the order in which they come.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt32Array, new_empty_array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{concat, take};
use arrow::datatypes::DataType;
use datafusion_common::Result;
use datafusion_expr::{EmitTo, GroupsAccumulator};
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::nulls::filtered_null_mask;
use skep_types::HiveType;

use super::sets::{PairSet, ValueInterner};
use crate::TypedExpr;
use crate::batch::{ListOffsets, list_offset, trim_list_values};
use crate::call::Call;
use crate::errors::to_datafusion;
use crate::function::Function as F;

pub const FUNCTIONS: &[F] = &[
    F::aggregate("collect_list(value)", "The values that are not NULL.", "collect_list(x) => [1,2,2,5]", |call| {
        bind_collector(call, false)
    }),
    F::aggregate("collect_set(value)", "The distinct values that are not NULL.", "collect_set(x) => [1,2,5]", |call| {
        bind_collector(call, true)
    }),
];

fn bind_collector(call: Call, as_set: bool) -> skep_types::Result<TypedExpr> {
    let (element, as_set) = (call.ty(0).arrow_type(), as_set || call.distinct);
    let ty = HiveType::array(call.ty(0).clone());
    let call = Call::new(if as_set { "collect_set" } else { "collect_list" }, vec![call.args[0].clone()], call.cx);
    call.accumulate(ty.clone(), ty, Arc::new(move || Box::new(Collector::new(element.clone(), as_set))))
}

/// Keeps the values as they arrive, beside their groups, and sorts them into lists at the end.
pub struct Collector {
    element: DataType,
    chunks: Vec<ArrayRef>,
    chunk_bytes: usize,
    chunk_rows: usize,
    /// Each member of a list: its group, and its index among the values in `chunks`.
    members: Vec<(u32, u32)>,
    group_count: usize,
    /// A set holds each value once, however many groups have it.
    set: Option<(ValueInterner, PairSet)>,
}

impl Collector {
    pub fn new(element: DataType, as_set: bool) -> Self {
        let set = as_set.then(Default::default);
        Self { element, chunks: Vec::new(), chunk_bytes: 0, chunk_rows: 0, members: Vec::new(), group_count: 0, set }
    }

    fn add(&mut self, values: &ArrayRef, groups: &[usize], selected: Option<NullBuffer>) -> Result<()> {
        list_offset(self.members.len() + values.len()).map_err(to_datafusion)?;
        let mut rows: Vec<u32> = match selected {
            Some(selected) => selected.valid_indices().map(|row| row as u32).collect(),
            None => (0..values.len() as u32).collect(),
        };
        let owners: Vec<_> = rows.iter().map(|row| groups[*row as usize] as u32).collect();
        match &mut self.set {
            Some((numbering, pairs)) => {
                let numbers = numbering.assign_ids(values, &mut rows)?;
                pairs.add_new(&owners.into_iter().zip(numbers).collect::<Vec<_>>(), &mut self.members);
            }
            None => self.members.extend(owners.into_iter().zip(self.chunk_rows as u32..)),
        }
        if rows.is_empty() {
            return Ok(());
        }
        let mut retained = take(values, &UInt32Array::from(rows), None)?;
        // A few strings must not keep alive the whole buffers that they came in.
        if let Some(strings) = retained.as_string_view_opt() {
            retained = Arc::new(strings.gc());
        }
        self.chunk_bytes += retained.get_array_memory_size();
        self.chunk_rows += retained.len();
        self.chunks.push(retained);
        Ok(())
    }
}

fn get_valid_rows(values: &ArrayRef, filter: Option<&BooleanArray>) -> Option<NullBuffer> {
    NullBuffer::union(filtered_null_mask(filter, values).as_ref(), values.logical_nulls().as_ref())
}

impl GroupsAccumulator for Collector {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        self.group_count = total;
        self.add(&values[0], groups, get_valid_rows(&values[0], filter))
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.group_count = total;
        let lists = trim_list_values(&states[0]);
        let lists = lists.as_list::<i32>();
        let owners = lists.offsets().lengths().zip(groups).flat_map(|(size, group)| std::iter::repeat_n(*group, size));
        self.add(lists.values(), &owners.collect::<Vec<_>>(), None)
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let emitted = match emit {
            EmitTo::All => self.group_count,
            EmitTo::First(groups) => groups,
        };
        let values = match self.chunks.as_slice() {
            [] => new_empty_array(&self.element),
            chunks => concat(&chunks.iter().map(AsRef::as_ref).collect::<Vec<_>>())?,
        };
        let mut sizes = vec![0; self.group_count];
        self.members.iter().for_each(|(group, _)| sizes[*group as usize] += 1);
        let offsets = OffsetBuffer::<i32>::from_lengths(sizes.iter().copied());
        let (mut next, mut order) = (offsets.to_vec(), vec![0; self.members.len()]);
        for (group, index) in &self.members {
            order[next[*group as usize] as usize] = *index;
            next[*group as usize] += 1;
        }
        let lists =
            ListOffsets(offsets, None).with(take(&values, &UInt32Array::from(order), None)?).map_err(to_datafusion)?;

        // The groups that stay are numbered from zero again.
        let staying = self.group_count - emitted;
        *self = Self::new(self.element.clone(), self.set.is_some());
        self.merge_batch(&[lists.slice(emitted, staying)], &(0..staying).collect::<Vec<_>>(), staying)?;
        Ok(lists.slice(0, emitted))
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.evaluate(emit)?])
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let (mut singles, rows) = (Self::new(self.element.clone(), false), values[0].len());
        singles.update_batch(values, &(0..rows).collect::<Vec<_>>(), filter, rows)?;
        singles.state(EmitTo::All)
    }

    fn size(&self) -> usize {
        let set = self.set.as_ref().map_or(0, |(numbering, pairs)| numbering.size() + pairs.size());
        // Making the lists, and then merging or copying them, holds the values twice more.
        3 * self.chunk_bytes + self.members.capacity() * size_of::<(u32, u32)>() + set
    }
}
