//! Table functions. Each returns a list of rows for every input row.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, UInt32Array};
use arrow::compute::take_arrays;
use skep_types::{Column, HiveType, Result, common_type};

use crate::batch::ListOffsets;
use crate::call::Call;
use crate::function::Function as F;
use crate::generator::bind_row_generator;
use crate::scalar::nested::{gather_arguments, get_element_type, get_struct_member};
use crate::{TableCall, null};

pub const FUNCTIONS: &[F] = &[
    F::table(
        "explode(collection)",
        "A row for each element of an array, in `col`, or each entry of a map, in `key` and `value`.",
        "explode(array(5, 6)) => 5; 6",
        |call| bind_explode(call, false),
    ),
    F::table(
        "posexplode(collection)",
        "As explode, after a column `pos` that counts from 0.",
        "posexplode(array(5, 6)) => 0, 5; 1, 6",
        |call| bind_explode(call, true),
    ),
    F::table(
        "inline(array)",
        "A row for each struct in an array, with a column for each field.",
        "inline(array(struct(1, 'a'), struct(2, 'b'))) => 1, a; 2, b",
        bind_inline,
    ),
    F::table(
        "stack(rows, value, ...)",
        "Lays the values out in so many rows.",
        "stack(2, 1, 'a', 2) => 1, a; 2, NULL",
        bind_stack,
    ),
    F::table(
        "replicate_rows(times, value, ...)",
        "The row of all the arguments, repeated.",
        "replicate_rows(2, 'a') => 2, a; 2, a",
        bind_replicate_rows,
    ),
];

fn bind_explode(call: Call, numbered: bool) -> Result<TableCall> {
    let mut columns = match call.ty(0).clone() {
        HiveType::Array(element) => vec![Column::new(if numbered { "val" } else { "col" }, *element)],
        HiveType::Map(key, value) => vec![Column::new("key", *key), Column::new("value", *value)],
        _ => return Err(call.wrong_type_error(0, "an array or a map")),
    };
    let is_map = columns.len() == 2;
    if numbered {
        columns.insert(0, Column::new("pos", HiveType::Int));
    }
    bind_row_generator(call, columns, move |batch| {
        let list = batch.column(0)?;
        let (list, mut columns) = (list.as_list::<i32>(), Vec::<ArrayRef>::new());
        if numbered {
            let mut indices = vec![0; list.values().len()];
            for ends in list.value_offsets().windows(2) {
                indices[ends[0] as usize..ends[1] as usize].iter_mut().zip(0..).for_each(|(index, n)| *index = n);
            }
            columns.push(Arc::new(Int32Array::from(indices)));
        }
        columns.extend_from_slice(if is_map {
            list.values().as_struct().columns()
        } else {
            std::slice::from_ref(list.values())
        });
        Ok((ListOffsets::of(list), columns))
    })
}

fn bind_inline(call: Call) -> Result<TableCall> {
    let HiveType::Struct(columns) = get_element_type(&call, 0)? else {
        return Err(call.wrong_type_error(0, "an array of structs"));
    };
    let width = columns.len();
    bind_row_generator(call, columns, move |batch| {
        let list = batch.column(0)?;
        let list = list.as_list::<i32>();
        Ok((
            ListOffsets::of(list),
            (0..width).map(|index| get_struct_member(list.values(), index)).collect::<Result<_>>()?,
        ))
    })
}

fn bind_stack(mut call: Call) -> Result<TableCall> {
    const MAX_ROWS: usize = 1_000_000;
    let height = usize::try_from(call.get_constant_int(0)?).ok().filter(|height| (1..=MAX_ROWS).contains(height));
    let height = height.ok_or_else(|| call.wrong_arguments_error(format!("STACK() expects 1 to {MAX_ROWS} rows")))?;
    let width = (call.args.len() - 1).div_ceil(height);
    call.args.resize(1 + height * width, null());
    let indices: Vec<Vec<usize>> = (1..=width).map(|first| (first..call.args.len()).step_by(width).collect()).collect();
    let column = |(index, indices): (usize, &Vec<usize>)| {
        Ok(Column::new(format!("col{index}"), call.unify(indices, common_type)?))
    };
    let columns = indices.iter().enumerate().map(column).collect::<Result<Vec<_>>>()?;
    bind_row_generator(call.with_null_rows(), columns.clone(), move |batch| {
        let shape = batch.build_list_offsets(|row| Some((row.index + 1) * height))?;
        let stacked = indices.iter().zip(&columns).map(|(indices, column)| {
            let rows = batch.iter_rows().flatten();
            let choices = rows.flat_map(|row| {
                indices.iter().enumerate().map(move |(level, index)| (level, row.argument_index(*index)))
            });
            gather_arguments(batch, &column.ty, indices, &choices.collect::<Vec<_>>())
        });
        Ok((shape, stacked.collect::<Result<_>>()?))
    })
}

fn bind_replicate_rows(mut call: Call) -> Result<TableCall> {
    call.convert(0, &HiveType::BigInt)?;
    let columns =
        call.args.iter().enumerate().map(|(index, arg)| Column::new(format!("col{index}"), arg.ty.clone())).collect();
    bind_row_generator(call.with_null_rows(), columns, |batch| {
        let mut indices = Vec::new();
        let shape = batch.build_list_offsets(|row| {
            let times = row.if_not_null(0)?.long(0).max(0) as usize;
            row.reserve(times.saturating_mul(16 * batch.width()))?;
            indices.extend(std::iter::repeat_n(row.index as u32, times));
            Some(indices.len())
        })?;
        Ok((shape, take_arrays(&batch.columns()?, &UInt32Array::from(indices), None)?))
    })
}
