//! Binds table functions to the kernels that generate their rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, StructArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::Field;
use skep_types::{Column, HiveType, Result, ViewBuilder};

use crate::TableCall;
use crate::batch::{Batch, ListOffsets, Row};
use crate::call::Call;

/// Binds a table function to a closure that returns the offsets of each input row's output rows, and their columns.
pub fn bind_row_generator(
    call: Call,
    columns: Vec<Column>,
    compute: impl Fn(&Batch) -> Result<(ListOffsets, Vec<ArrayRef>)> + Send + Sync + 'static,
) -> Result<TableCall> {
    let names: Vec<_> = columns.iter().map(|column| column.name.clone()).collect();
    let rows = call.bind_kernel(HiveType::array(HiveType::Struct(columns.clone())), move |batch| {
        let (shape, columns) = compute(batch)?;
        shape.with(build_struct_array(names.iter().map(String::as_str), columns, None)?)
    })?;
    Ok(TableCall { rows: rows.expr, columns })
}

/// Binds a function that returns one row for each input row, with a string for each argument after the first. `fill`
/// adds a value to every column, or else to none, which makes them all NULL.
pub fn bind_tuple(call: Call, fill: fn(Row, &mut [ViewBuilder]) -> Option<()>) -> Result<TableCall> {
    let columns = (1..call.args.len()).map(|index| Column::new(format!("c{}", index - 1), HiveType::String)).collect();
    bind_row_generator(call.with_null_rows(), columns, move |batch| {
        let mut columns: Vec<_> = (1..batch.width()).map(|_| ViewBuilder::text(batch.rows)).collect();
        let shape = batch.build_list_offsets(|row| {
            if row.if_not_null(0).and_then(|row| fill(row, &mut columns)).is_none() {
                columns.iter_mut().for_each(ViewBuilder::push_null);
            }
            Some(row.index + 1)
        })?;
        Ok((shape, columns.into_iter().map(ViewBuilder::finish).collect()))
    })
}

pub fn build_struct_array<'a>(
    names: impl IntoIterator<Item = &'a str>,
    columns: Vec<ArrayRef>,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    let fields =
        names.into_iter().zip(&columns).map(|(name, column)| Field::new(name, column.data_type().clone(), true));
    Ok(Arc::new(StructArray::try_new(fields.collect(), columns, nulls)?))
}
