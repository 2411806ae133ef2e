//! Variance, covariance and regression, from running sums of the values and of their squared deviations.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Float64Array};
use arrow::datatypes::Float64Type;
use skep_types::{HiveType, Result};

use super::fold::{Fold, for_each_double, read_doubles, write_doubles};
use super::to_double;
use crate::call::Call;
use crate::function::Function as F;
use crate::{TypedExpr, null};

pub const FUNCTIONS: &[F] = &[
    F::aggregate("variance(value)", "The population variance.", "variance(x) => 2.25", |call| {
        bind_statistic(call, |m| Some(m.yy / m.count))
    })
    .alias("var_pop"),
    F::aggregate("var_samp(value)", "The sample variance; NULL for one value.", "var_samp(x) => 3.0", |call| {
        bind_statistic(call, |m| ratio(m.yy, m.count - 1.0))
    }),
    F::aggregate("stddev(value)", "The population standard deviation.", "stddev(x) => 1.5", |call| {
        bind_statistic(call, |m| Some((m.yy / m.count).sqrt()))
    })
    .alias("std stddev_pop"),
    F::aggregate("stddev_samp(value)", "The sample standard deviation.", "round(stddev_samp(x), 3) => 1.732", |call| {
        bind_statistic(call, |m| ratio(m.yy, m.count - 1.0).map(f64::sqrt))
    }),
    F::aggregate(
        "covar_pop(y, x)",
        "The population covariance of the pairs without a NULL.",
        "round(covar_pop(y, x), 3) => 27.5",
        |call| bind_statistic(call, |m| Some(m.xy / m.count)),
    ),
    F::aggregate("covar_samp(y, x)", "The sample covariance.", "round(covar_samp(y, x), 3) => 36.667", |call| {
        bind_statistic(call, |m| ratio(m.xy, m.count - 1.0))
    }),
    F::aggregate("corr(y, x)", "Pearson's correlation.", "round(corr(y, x), 3) => 0.98", |call| {
        bind_statistic(call, |m| ratio(ratio(m.xy, m.yy.sqrt())?, m.xx.sqrt()))
    }),
    F::aggregate(
        "regr_slope(y, x)",
        "The slope of the least-squares line.",
        "round(regr_slope(y, x), 3) => 12.222",
        |call| bind_statistic(call, |m| ratio(m.xy, m.xx)),
    ),
    F::aggregate("regr_intercept(y, x)", "Its value at zero.", "round(regr_intercept(y, x), 3) => -0.556", |call| {
        bind_statistic(call, |m| Some((m.sum_y - ratio(m.xy, m.xx)? * m.sum_x) / m.count))
    }),
    F::aggregate("regr_r2(y, x)", "Its coefficient of determination.", "round(regr_r2(y, x), 3) => 0.96", |call| {
        bind_statistic(call, |m| Some(ratio(ratio(m.xy * m.xy, m.xx)?, m.yy).unwrap_or(1.0)))
    }),
    F::aggregate(
        "regr_sxx(y, x)",
        "The sum of the squared deviations of x.",
        "round(regr_sxx(y, x), 3) => 9.0",
        |call| bind_statistic(call, |m| Some(m.xx)),
    ),
    F::aggregate(
        "regr_syy(y, x)",
        "The sum of the squared deviations of y.",
        "round(regr_syy(y, x), 3) => 1400.0",
        |call| bind_statistic(call, |m| Some(m.yy)),
    ),
    F::aggregate(
        "regr_sxy(y, x)",
        "The sum of the products of their deviations.",
        "round(regr_sxy(y, x), 3) => 110.0",
        |call| bind_statistic(call, |m| Some(m.xy)),
    ),
    F::aggregate("regr_avgx(y, x)", "The mean of x.", "regr_avgx(y, x) => 2.5", |call| {
        bind_pair_statistic(call, "avg", 1)
    }),
    F::aggregate("regr_avgy(y, x)", "The mean of y.", "regr_avgy(y, x) => 30.0", |call| {
        bind_pair_statistic(call, "avg", 0)
    }),
    F::aggregate("regr_count(y, x)", "The number of pairs.", "regr_count(y, x) => 4", |call| {
        bind_pair_statistic(call, "count", 0)
    }),
];

pub fn bind_sum(call: Call) -> Result<TypedExpr> {
    bind_statistic(Call { name: "sum_of_moments".into(), ..call }, |m| Some(m.sum_y))
}

fn ratio(dividend: f64, divisor: f64) -> Option<f64> {
    (divisor != 0.0).then(|| dividend / divisor)
}

/// A statistic is NULL for a group without values.
fn bind_statistic(mut call: Call, read: fn(&Moments) -> Option<f64>) -> Result<TypedExpr> {
    (0..call.args.len()).try_for_each(|index| to_double(&mut call, index))?;
    call.bind_fold(HiveType::Double, Moments::default(), move |groups| {
        Ok(Arc::new(
            groups.iter().map(|moments| read(moments).filter(|_| moments.count > 0.0)).collect::<Float64Array>(),
        ))
    })
}

/// An aggregate of one argument, over the rows in which the other is not NULL.
fn bind_pair_statistic(mut call: Call, aggregate: &str, index: usize) -> Result<TypedExpr> {
    let (value, other) = (call.args.remove(index), call.args.remove(0));
    let paired = crate::call("if", vec![crate::call("isnull", vec![other], call.cx)?, null(), value], call.cx)?;
    crate::aggregate(aggregate, vec![paired], call.distinct, call.cx)
}

/// A statistic of one value keeps it as both `y` and `x`.
#[derive(Clone, Default)]
struct Moments {
    count: f64,
    sum_y: f64,
    sum_x: f64,
    yy: f64,
    xx: f64,
    xy: f64,
}

impl Moments {
    /// Chan's formula for pooling two samples.
    #[inline]
    fn merge_moments(&mut self, other: Self) {
        if self.count == 0.0 {
            return *self = other;
        }
        let dy = self.count * other.sum_y - other.count * self.sum_y;
        let dx = self.count * other.sum_x - other.count * self.sum_x;
        let divisor = self.count * other.count * (self.count + other.count);
        self.yy += other.yy + dy * dy / divisor;
        self.xx += other.xx + dx * dx / divisor;
        self.xy += other.xy + dx * dy / divisor;
        self.sum_y += other.sum_y;
        self.sum_x += other.sum_x;
        self.count += other.count;
    }
}

impl Fold for Moments {
    fn add(states: &mut [Self], columns: &[ArrayRef], groups: &[usize], filter: Option<&BooleanArray>) {
        let xs = columns[columns.len() - 1].as_primitive::<Float64Type>();
        for_each_double(&columns[0], filter, |row, y| {
            if xs.is_valid(row) {
                states[groups[row]].merge_moments(Self {
                    count: 1.0,
                    sum_y: y,
                    sum_x: xs.value(row),
                    ..Self::default()
                });
            }
        });
    }

    fn serialize(&self, out: &mut Vec<u8>) {
        write_doubles([self.count, self.sum_y, self.sum_x, self.yy, self.xx, self.xy], out);
    }

    fn merge(&mut self, saved: &[u8]) {
        for [count, sum_y, sum_x, yy, xx, xy] in read_doubles::<6>(saved).filter(|[count, ..]| *count > 0.0) {
            self.merge_moments(Self { count, sum_y, sum_x, yy, xx, xy });
        }
    }
}
