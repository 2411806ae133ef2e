//! Percentiles, exact and approximate, and the histogram that they are read from.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::Float64Type;
use datafusion_common::ScalarValue;
use skep_types::{Column, HiveType, Result};

use super::histogram::{Bin, Histogram};
use super::to_double;
use crate::TypedExpr;
use crate::batch::ListOffsets;
use crate::call::Call;
use crate::function::Function as F;
use crate::generator::build_struct_array;
use crate::literal::int;

pub const FUNCTIONS: &[F] = &[
    F::aggregate(
        "percentile(value, fraction)",
        "The exact percentile, interpolated, for a constant from 0 to 1 or an array of them.",
        "percentile(y, 0.5), percentile(y, array(0, 1)) => 25.0, [10.0,60.0]",
        |call| bind_percentile(call, usize::MAX, compute_exact_percentile),
    ),
    F::aggregate(
        "percentile_approx(value, fraction[, bins])",
        "A percentile read from a histogram of so many bins, 10000 unless given.",
        "percentile_approx(y, 0.5) => 20.0",
        |mut call| {
            call.set_default_argument(2, int(10_000));
            let bins = get_bin_count(&mut call, 2)?;
            bind_percentile(call, bins, estimate_percentile)
        },
    ),
    F::aggregate(
        "histogram_numeric(value, bins)",
        "A histogram with uneven bins, as their centres and counts.",
        r#"histogram_numeric(y, 2) => [{"x":20.0,"y":3.0},{"x":60.0,"y":1.0}]"#,
        bind_histogram,
    ),
];

fn get_bin_count(call: &mut Call, index: usize) -> Result<usize> {
    match call.get_constant_int(index)? {
        bins @ 2.. => Ok(bins as usize),
        bins => {
            Err(call.wrong_arguments_error(format!("{} needs at least 2 bins, but you supplied {bins}", call.name)))
        }
    }
}

/// A list for each group, NULL where it would be empty.
pub fn lists_or_null(lengths: Vec<usize>, elements: ArrayRef) -> Result<ArrayRef> {
    let nulls: NullBuffer = lengths.iter().map(|length| *length > 0).collect();
    ListOffsets(OffsetBuffer::from_lengths(lengths), Some(nulls)).with(elements)
}

fn bind_percentile(mut call: Call, bins: usize, read: fn(&[Bin], f64) -> f64) -> Result<TypedExpr> {
    let is_array = matches!(call.ty(1), HiveType::Array(_));
    let ty = if is_array { HiveType::array(HiveType::Double) } else { HiveType::Double };
    let fractions: Vec<_> = match call.get_constant(1, &ty)? {
        ScalarValue::List(list) if list.is_valid(0) => list.value(0).as_primitive::<Float64Type>().iter().collect(),
        ScalarValue::Float64(Some(fraction)) => vec![Some(fraction)],
        _ => Vec::new(),
    };
    let fractions: Option<Vec<_>> = fractions.into_iter().map(|f| f.filter(|f| (0.0..=1.0).contains(f))).collect();
    let fractions =
        fractions.ok_or_else(|| call.wrong_arguments_error("Percentile value must be within the range of 0 to 1"))?;
    to_double(&mut call, 0)?;
    call.args.truncate(1);
    call.name =
        format!("{}{fractions:?}{}", call.name, if bins == usize::MAX { String::new() } else { bins.to_string() });
    call.bind_fold(ty, Histogram::new(bins), move |groups| {
        let groups = groups.into_iter().map(Histogram::into_bins);
        let found: Vec<Vec<_>> = groups
            .map(|bins| fractions.iter().filter(|_| !bins.is_empty()).map(|f| read(&bins, *f)).collect())
            .collect();
        if !is_array {
            return Ok(Arc::new(found.iter().map(|values| values.first().copied()).collect::<Float64Array>()));
        }
        lists_or_null(found.iter().map(Vec::len).collect(), Arc::new(Float64Array::from(found.concat())))
    })
}

/// Each bin with the count of the values up to and in it.
fn accumulate_counts(bins: &[Bin]) -> impl Iterator<Item = (usize, f64)> {
    bins.iter().enumerate().scan(0.0, |total, (index, [_, count])| {
        *total += count;
        Some((index, *total))
    })
}

fn compute_exact_percentile(bins: &[Bin], fraction: f64) -> f64 {
    let position = (bins.iter().map(|[_, count]| count).sum::<f64>() - 1.0) * fraction;
    let value_at =
        |rank: f64| bins[accumulate_counts(bins).find(|(_, total)| *total > rank).map_or(0, |(index, _)| index)][0];
    let (low, high) = (value_at(position.floor()), value_at(position.ceil()));
    if low == high { low } else { (position.ceil() - position) * low + (position - position.floor()) * high }
}

fn estimate_percentile(bins: &[Bin], fraction: f64) -> f64 {
    let all: f64 = bins.iter().map(|[_, count]| count).sum();
    match accumulate_counts(bins).find(|(_, total)| total / all >= fraction) {
        Some((index @ 1.., total)) => {
            let ([before, _], [centre, count]) = (bins[index - 1], bins[index]);
            before + (fraction * all - (total - count)) * (centre - before) / count
        }
        _ => bins[0][0],
    }
}

fn bind_histogram(mut call: Call) -> Result<TypedExpr> {
    let bins = get_bin_count(&mut call, 1)?;
    to_double(&mut call, 0)?;
    call.args.truncate(1);
    call.name = format!("{}{bins}", call.name);
    let bin = HiveType::Struct(vec![Column::new("x", HiveType::Double), Column::new("y", HiveType::Double)]);
    call.bind_fold(HiveType::array(bin), Histogram::new(bins), |groups| {
        let groups: Vec<_> = groups.into_iter().map(Histogram::into_bins).collect();
        let field = |index: usize| {
            Arc::new(Float64Array::from_iter_values(groups.iter().flatten().map(|bin| bin[index]))) as ArrayRef
        };
        lists_or_null(
            groups.iter().map(Vec::len).collect(),
            build_struct_array(["x", "y"], vec![field(0), field(1)], None)?,
        )
    })
}
