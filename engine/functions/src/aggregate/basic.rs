//! count, sum, avg, min and max: DataFusion's own wherever they agree with Hive.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Decimal128Array};
use arrow::datatypes::{Decimal128Type, Float64Type, Int64Type};
use datafusion_expr::AggregateUDF;
use datafusion_functions_aggregate::count::count_udaf;
use datafusion_functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion_functions_aggregate::sum::sum_udaf;
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::accumulate::accumulate;
use skep_types::decimal::{MAX_PRECISION, check_precision};
use skep_types::{HiveType, Result, text};

use super::fold::Fold;
use super::{apply, to_double};
use crate::batch::append_bytes;
use crate::call::Call;
use crate::function::Function as F;
use crate::literal::literal;
use crate::operators::{comparison, decimal};
use crate::ordering::OrderedEncoding;
use crate::{TypedExpr, cast};

pub const FUNCTIONS: &[F] = &[
    F::aggregate(
        "count([value, ...])",
        "The number of rows, with `*`, or of those in which no value is NULL.",
        "count(*), count(distinct x) => 4, 3",
        bind_count,
    ),
    F::aggregate(
        "sum(value)",
        "The total: a BIGINT for integers, ten more digits for a DECIMAL, and otherwise a DOUBLE.",
        "sum(x) => 10",
        bind_sum,
    ),
    F::aggregate(
        "avg(value)",
        "The mean: the sum divided by the count. Over a window, a DECIMAL gains just four places.",
        "avg(x) => 2.5",
        bind_avg,
    ),
    F::aggregate("min(value)", "The smallest value.", "min(x) => 1", |call| bind_min_max(call, min_udaf())),
    F::aggregate("max(value)", "The largest value.", "max(x) => 5", |call| bind_min_max(call, max_udaf())),
];

fn bind_count(mut call: Call) -> Result<TypedExpr> {
    let counts_rows = |arg: &TypedExpr| !call.distinct && arg.constant().is_some_and(|value| !value.is_null());
    let counted = match call.args.as_slice() {
        args if args.iter().all(counts_rows) => literal(1i64.into(), HiveType::BigInt),
        [only] if only.ty == HiveType::Void => cast(call.args.remove(0), &HiveType::Boolean, call.cx)?,
        [only] if !(only.ty.is_nested() && call.distinct) => call.args.remove(0),
        _ => comparison::bind_row_key(call.args, call.cx)?,
    };
    Ok(apply(count_udaf(), vec![counted], call.distinct, HiveType::BigInt))
}

fn bind_sum(mut call: Call) -> Result<TypedExpr> {
    // Over a frame that slides, DataFusion sums distinct values only if they are integers.
    let needs_custom_sum = call.distinct && call.is_windowed;
    let ty = match *call.ty(0) {
        // Ten more digits hold the sum of ten billion rows. If the precision cannot grow by that much, it may really
        // overflow.
        HiveType::Decimal(precision, scale) if precision + 10 > MAX_PRECISION || needs_custom_sum => {
            let ty = HiveType::Decimal(MAX_PRECISION.min(precision + 10), scale);
            call.name = "checked_sum".into();
            return call.bind_fold(ty.clone(), CheckedSum::default(), move |sums| {
                let totals: Decimal128Array = sums.iter().map(CheckedSum::total).collect();
                Ok(Arc::new(totals.with_data_type(ty.arrow_type())))
            });
        }
        HiveType::Decimal(precision, scale) => HiveType::Decimal(precision + 10, scale),
        ref ty if ty.is_integer() => call.cast(0, &HiveType::BigInt).map(|()| HiveType::BigInt)?,
        // A string that is not numeric counts as zero.
        ref ty if ty.is_text() => {
            call = Call { args: vec![bind_number_or_zero(Call::new("number_or_zero", call.args, call.cx))?], ..call };
            HiveType::Double
        }
        _ => to_double(&mut call, 0).map(|()| HiveType::Double)?,
    };
    if needs_custom_sum && ty == HiveType::Double {
        return super::moments::bind_sum(call);
    }
    let total = apply(sum_udaf(), call.args, call.distinct, ty.clone());
    if ty != HiveType::Double {
        return Ok(total);
    }
    // Infinities of both signs sum to a NaN, which only a kernel's result has in canonical form.
    Call::new("canonical_nan", vec![total], call.cx).bind_kernel(ty, |batch| batch.column(0))
}

fn bind_number_or_zero(call: Call) -> Result<TypedExpr> {
    call.bind_numeric(HiveType::Double, |row| Some(text::parse_double(row.bytes(0)).unwrap_or(0.0)))
}

/// A sum in 192 bits, which is `low + wraps * 2^128`.
#[derive(Clone, Default)]
struct CheckedSum {
    low: i128,
    wraps: i64,
    has_values: bool,
}

impl CheckedSum {
    #[inline]
    fn add_value(&mut self, value: i128) {
        let (low, wrapped) = self.low.overflowing_add(value);
        (self.low, self.has_values) = (low, true);
        if wrapped {
            self.wraps += value.signum() as i64;
        }
    }

    fn total(&self) -> Option<i128> {
        check_precision(self.low, MAX_PRECISION).filter(|_| self.has_values && self.wraps == 0)
    }
}

impl Fold for CheckedSum {
    fn add(sums: &mut [Self], columns: &[ArrayRef], groups: &[usize], filter: Option<&BooleanArray>) {
        accumulate(groups, columns[0].as_primitive::<Decimal128Type>(), filter, |group, value| {
            sums[group].add_value(value)
        });
    }

    fn serialize(&self, out: &mut Vec<u8>) {
        if self.has_values {
            out.extend_from_slice(&self.low.to_le_bytes());
            out.extend_from_slice(&self.wraps.to_le_bytes());
        }
    }

    fn merge(&mut self, saved: &[u8]) {
        if let (Some(low), Some(wraps)) = (saved.first_chunk(), saved.last_chunk()) {
            self.add_value(i128::from_le_bytes(*low));
            self.wraps += i64::from_le_bytes(*wraps);
        }
    }
}

fn bind_avg(mut call: Call) -> Result<TypedExpr> {
    let (cx, distinct, ty) = (call.cx, call.distinct, call.ty(0).clone());
    // Outside windows, Hive's optimizer rewrites avg as a division, whose type it then has. A decimal constant keeps
    // avg's own type.
    let is_decimal_constant = matches!(ty, HiveType::Decimal(..)) && call.args[0].constant().is_some();
    let is_rewritten = !call.is_windowed && !is_decimal_constant && cx.flag("hive.cbo.enable", true);
    // A sum of BIGINTs could wrap around. Hive's own avg skips a string that is not a number, where the division counts it.
    if ty == HiveType::BigInt || (ty.is_text() && !is_rewritten) {
        to_double(&mut call, 0)?;
    }
    let part = |name| crate::aggregate(name, call.args.clone(), distinct, cx);
    let parts = vec![part("sum")?, part("count")?];
    let (HiveType::Decimal(precision, scale), false) = (ty, is_rewritten) else { return crate::call("/", parts, cx) };
    let added = 4.min(MAX_PRECISION - precision);
    let result = (precision + added, scale + added);
    Call::new("avg", parts, cx).bind_numeric(HiveType::Decimal(result.0, result.1), move |row| {
        decimal::divide(row.wide(0), scale, row.long(1).into(), 0, result)
    })
}

/// DataFusion loses values that follow a NaN, and cannot compare all nested values. So those go through it as
/// integers or bytes that have the same order.
fn bind_min_max(call: Call, function: Arc<AggregateUDF>) -> Result<TypedExpr> {
    let (cx, ty, function_name) = (call.cx, call.ty(0).clone(), function.name().to_string());
    let best = |value: TypedExpr| {
        let value_type = value.ty.clone();
        apply(function, vec![value], false, value_type)
    };
    let mut call = Call::new("sortable", call.args, cx);
    match ty {
        HiveType::Float | HiveType::Double => {
            let flip = |bits: i64| bits ^ ((bits >> 63) as u64 >> 1) as i64;
            call.cast(0, &HiveType::Double)?;
            let sortable = call.bind_kernel(HiveType::BigInt, move |batch| {
                let rank = |x: f64| flip((if x.is_nan() { f64::NAN } else { x }).to_bits() as i64);
                Ok(Arc::new(batch.column(0)?.as_primitive::<Float64Type>().unary::<_, Int64Type>(rank)))
            });
            let restore = Call::new("from_sortable", vec![best(sortable?)], cx);
            cast(
                restore.bind_numeric(HiveType::Double, move |row| Some(f64::from_bits(flip(row.long(0)) as u64)))?,
                &ty,
                cx,
            )
        }
        _ if ty.is_nested() => {
            // In Hive a NULL member is larger than any value for min, and smaller for max.
            let nulls_first = function_name == "max";
            let encoding = Arc::new(OrderedEncoding::new(&ty, nulls_first)?);
            call.name = format!("{function_name}_key");
            let encoder = encoding.clone();
            let key = call.bind_kernel(HiveType::Binary, move |batch| {
                let rows = encoder.encode(&batch.column(0)?)?;
                batch.map_bytes(|row, out| append_bytes(out, rows.row(row.index).data()))
            })?;
            Call::new(format!("from_{function_name}_key"), vec![best(key)], cx)
                .bind_kernel(ty, move |batch| encoding.decode(batch.iter_rows().map(|row| Some(row?.bytes(0)))))
        }
        HiveType::Void => cast(best(cast(call.args.remove(0), &HiveType::Boolean, cx)?), &ty, cx),
        _ => Ok(best(call.args.remove(0))),
    }
}
