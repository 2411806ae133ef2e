//! Simple operators: constant rows, projection, union, unnest and discard.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array, UInt32Builder};
use arrow::compute::{take, take_arrays};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use skep_planner::plan::constant::{Compiled, evaluate, evaluate_all};
use skep_types::{Result, create_batch};

use super::{Exec, Operator, PartitionContext, cooperative, execute, get_partition_count};
use crate::operators::BatchStream;

/// Slices `rows` into batches of at most `batch_rows`.
pub fn slice_into_batches(rows: RecordBatch, batch_rows: usize) -> BatchStream {
    let starts = (0..rows.num_rows()).step_by(batch_rows);
    cooperative(starts.map(move |start| Ok(rows.slice(start, batch_rows.min(rows.num_rows() - start)))))
}

/// Constant rows.
pub struct Rows(pub Vec<ArrayRef>, pub usize);

impl Operator for Rows {
    fn describe(&self) -> String {
        format!("Rows: {}", self.1)
    }

    fn run(self: Arc<Self>, context: PartitionContext) -> Result<BatchStream> {
        let rows = (self.1 > 0).then(|| create_batch(context.schema, self.0.clone(), self.1));
        Ok(stream::iter(rows).boxed())
    }
}

/// Evaluates each of several lists of expressions on every batch. With one list it is a projection.
pub struct Project(pub Vec<Vec<Compiled>>);

impl Operator for Project {
    fn describe(&self) -> String {
        match self.0.as_slice() {
            [columns] => format!("Project: {}", columns.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")),
            variants => format!("Expand: {} variants", variants.len()),
        }
    }

    fn run(self: Arc<Self>, context: PartitionContext) -> Result<BatchStream> {
        let variants = context.execute_input()?.map_ok(move |input| {
            let (this, schema) = (self.clone(), context.schema.clone());
            let variant = move |index: usize| {
                create_batch(schema.clone(), evaluate_all(&this.0[index], &input)?, input.num_rows())
            };
            stream::iter((0..self.0.len()).map(variant))
        });
        Ok(variants.try_flatten().boxed())
    }
}

/// UNION ALL.
#[derive(Clone, Serialize, Deserialize)]
pub struct Concatenate {
    /// For each input, the positions of the output's columns.
    pub columns: Vec<Vec<usize>>,
    /// Whether output partition N concatenates partition N of every input. Otherwise each input partition is an output
    /// partition.
    pub is_aligned: bool,
}

impl Operator for Concatenate {
    fn describe(&self) -> String {
        "Union".into()
    }

    fn run(self: Arc<Self>, context: PartitionContext) -> Result<BatchStream> {
        let (mut first, mut sources) = (0, Vec::new());
        for (input, columns) in context.inputs.iter().zip(&self.columns) {
            let own = context.partition.checked_sub(first).filter(|own| *own < get_partition_count(input));
            sources.extend(own.map(|own| (input.clone(), own, columns.clone())));
            first += if self.is_aligned { 0 } else { get_partition_count(input) };
        }
        let read = move |(input, partition, columns): (Exec, usize, Vec<usize>)| -> Result<_> {
            let schema = context.schema.clone();
            let pick = move |rows: RecordBatch| {
                create_batch(
                    schema.clone(),
                    columns.iter().map(|index| rows.column(*index).clone()).collect(),
                    rows.num_rows(),
                )
            };
            Ok(execute(&input, partition, &context.task)?.map(move |rows| pick(rows?)))
        };
        Ok(stream::iter(sources).map(read).try_flatten().boxed())
    }
}

/// Repeats the `retained` columns of a row for each struct in its list, and appends that struct's `fields`.
pub struct Unnest {
    pub lists: Compiled,
    pub retained: Vec<usize>,
    pub fields: Vec<usize>,
    /// Whether an empty list produces one row of NULLs rather than no row.
    pub outer: bool,
}

impl Operator for Unnest {
    fn describe(&self) -> String {
        format!("Unnest{}: {}", if self.outer { " outer" } else { "" }, self.lists)
    }

    fn run(self: Arc<Self>, context: PartitionContext) -> Result<BatchStream> {
        let batch_rows = context.task.session_config().batch_size();
        let chunks = context.execute_input()?.map(move |input| -> Result<BatchStream> {
            let input = input?;
            let lists = evaluate(&self.lists, &input)?;
            let (parents, elements) = self.compute_indices(&lists);
            let structs = lists.as_list::<i32>().values().as_struct().clone();
            let (retained, fields, schema) =
                (input.project(&self.retained)?, self.fields.clone(), context.schema.clone());
            let is_all_in_order = elements.len() == structs.len() && elements.null_count() == 0;
            Ok(cooperative((0..parents.len()).step_by(batch_rows).map(move |start| {
                let rows = batch_rows.min(parents.len() - start);
                let mut columns = take_arrays(retained.columns(), &parents.slice(start, rows), None)?;
                for field in &fields {
                    let values = structs.column(*field);
                    let values = if is_all_in_order {
                        values.slice(start, rows)
                    } else {
                        take(values, &elements.slice(start, rows), None)?
                    };
                    columns.push(values);
                }
                create_batch(schema.clone(), columns, rows)
            })))
        });
        Ok(chunks.try_flatten().boxed())
    }
}

impl Unnest {
    /// Returns the input row index and the struct index of each output row.
    fn compute_indices(&self, lists: &ArrayRef) -> (UInt32Array, UInt32Array) {
        let lists = lists.as_list::<i32>();
        let capacity = lists.values().len();
        let (mut parents, mut elements) = (Vec::with_capacity(capacity), UInt32Builder::with_capacity(capacity));
        let structs = lists.values();
        for (row, bounds) in lists.value_offsets().windows(2).enumerate() {
            let range = if lists.is_valid(row) { bounds[0] as u32..bounds[1] as u32 } else { 0..0 };
            if range.is_empty() && self.outer {
                parents.push(row as u32);
                elements.append_null();
            }
            parents.extend(std::iter::repeat_n(row as u32, range.len()));
            match structs.nulls() {
                None => range.for_each(|element| elements.append_value(element)),
                Some(nulls) => range
                    .for_each(|element| elements.append_option(nulls.is_valid(element as usize).then_some(element))),
            }
        }
        (parents.into(), elements.finish())
    }
}

/// Runs its input for its metrics, and returns no rows.
pub struct Discard;

impl Operator for Discard {
    fn describe(&self) -> String {
        "Discard".into()
    }

    fn run(self: Arc<Self>, context: PartitionContext) -> Result<BatchStream> {
        Ok(context.execute_input()?.try_filter(|_| std::future::ready(false)).boxed())
    }
}
