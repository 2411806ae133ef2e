//! Mathematics. Where a function is undefined Hive mostly returns NULL, not NaN.

use std::f64::consts::{E, LN_2, PI};
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{Float64Type, i256};
use parking_lot::Mutex;
use skep_types::{Error, HiveType, Result, common_type};

use crate::TypedExpr;
use crate::batch::Row;
use crate::call::Call;
use crate::function::Function as F;
use crate::java::random::Random;
use crate::literal::double;

pub const FUNCTIONS: &[F] = &[
    F::scalar("abs(x)", "The absolute value.", "abs(-1.5) => 1.5", bind_abs),
    F::scalar("sign(x)", "-1, 0 or 1: an INT for a DECIMAL, and otherwise a DOUBLE.", "sign(-5) => -1.0", bind_sign),
    F::scalar("sqrt(double x)", "The square root; NULL if x is negative.", "sqrt(9) => 3.0", |call| {
        bind_nullable_double_function(call, |x| (x >= 0.0 || x.is_nan()).then(|| x.sqrt()))
    }),
    F::scalar("cbrt(double x)", "The cube root.", "cbrt(27) => 3.0", |call| bind_double_function(call, f64::cbrt)),
    F::scalar("pow(double x, double y)", "x to the power y.", "pow(2, 10) => 1024.0", |call| {
        // Java, unlike C, has no answer for 1 to the power of NaN or infinity.
        let power = |x: f64, y: f64| if x.abs() == 1.0 && !y.is_finite() { f64::NAN } else { x.powf(y) };
        call.bind_numeric(HiveType::Double, move |row| Some(power(row.double(0), row.double(1))))
    })
    .alias("power"),
    F::scalar("exp(double x)", "e to the power x.", "exp(0) => 1.0", |call| bind_double_function(call, f64::exp)),
    F::scalar("ln(double x)", "The natural logarithm; NULL unless x is positive.", "ln(1) => 0.0", |call| {
        bind_nullable_double_function(call, ln)
    }),
    F::scalar("log2(double x)", "The logarithm to base 2.", "log2(8) => 3.0", |call| {
        bind_nullable_double_function(call, |x| Some(ln(x)? / LN_2))
    }),
    F::scalar("log10(double x)", "The logarithm to base 10.", "log10(100) => 2.0", |call| {
        bind_nullable_double_function(call, |x| ln(x).map(|_| x.log10()))
    }),
    F::scalar(
        "log(double base[, double x])",
        "The logarithm of x to a base above 1. With one argument, its natural logarithm.",
        "log(2, 8) => 3.0",
        |call| match call.args.len() {
            1 => bind_nullable_double_function(call, ln),
            _ => call.bind_numeric(HiveType::Double, |row| {
                Some(ln(row.double(1))? / ln(row.double(0)).filter(|ln| *ln > 0.0 || ln.is_nan())?)
            }),
        },
    ),
    F::scalar("sin(double x)", "The sine of x radians.", "sin(0) => 0.0", |call| bind_double_function(call, f64::sin)),
    F::scalar("cos(double x)", "The cosine.", "cos(0) => 1.0", |call| bind_double_function(call, f64::cos)),
    F::scalar("tan(double x)", "The tangent.", "tan(0) => 0.0", |call| bind_double_function(call, f64::tan)),
    F::scalar("asin(double x)", "The arc sine; NULL outside -1 to 1.", "asin(2) => NULL", |call| {
        bind_nullable_double_function(call, |x| (x.abs() <= 1.0 || x.is_nan()).then(|| x.asin()))
    }),
    F::scalar("acos(double x)", "The arc cosine; NULL outside -1 to 1.", "acos(1) => 0.0", |call| {
        bind_nullable_double_function(call, |x| (x.abs() <= 1.0 || x.is_nan()).then(|| x.acos()))
    }),
    F::scalar("atan(double x)", "The arc tangent.", "atan(0) => 0.0", |call| bind_double_function(call, f64::atan)),
    F::scalar("degrees(double x)", "Radians as degrees.", "degrees(pi()) => 180.0", |call| {
        bind_double_function(call, |x| x * 180.0 / PI)
    }),
    F::scalar("radians(double x)", "Degrees as radians.", "radians(180) => 3.141592653589793", |call| {
        bind_double_function(call, |x| x / 180.0 * PI)
    }),
    F::scalar("pi()", "The constant π.", "pi() => 3.141592653589793", |_| Ok(double(PI))),
    F::scalar("e()", "The constant e.", "e() => 2.718281828459045", |_| Ok(double(E))),
    F::scalar("factorial(int n)", "The factorial of 0 to 20.", "factorial(5) => 120", |call| {
        call.bind_numeric(HiveType::BigInt, |row| {
            (0..=20).contains(&row.int(0)).then(|| (1..=i64::from(row.int(0))).product::<i64>())
        })
    }),
    F::scalar(
        "rand([bigint seed])",
        "A random number from 0 up to 1. A seed gives Hive's sequence, in the order in which rows are reached.",
        "rand(3) => 0.731057369148862",
        bind_rand,
    ),
    F::scalar(
        "width_bucket(x, low, high, int buckets)",
        "Which of so many equal ranges holds x, counting from 1; 0 below them, and one more than `buckets` above.",
        "width_bucket(35, 0, 100, 10) => 4",
        bind_width_bucket,
    ),
];

fn bind_double_function(call: Call, function: fn(f64) -> f64) -> Result<TypedExpr> {
    call.bind_kernel(HiveType::Double, move |batch| {
        Ok(Arc::new(batch.column(0)?.as_primitive::<Float64Type>().unary::<_, Float64Type>(function)))
    })
}

fn bind_nullable_double_function(call: Call, function: fn(f64) -> Option<f64>) -> Result<TypedExpr> {
    call.bind_numeric(HiveType::Double, move |row| function(row.double(0)))
}

fn ln(x: f64) -> Option<f64> {
    (x > 0.0 || x.is_nan()).then(|| x.ln())
}

fn bind_abs(mut call: Call) -> Result<TypedExpr> {
    match call.ty(0).clone() {
        ty @ HiveType::Decimal(..) => call.bind_numeric(ty, |row| Some(row.wide(0).abs())),
        HiveType::BigInt => call.bind_numeric(HiveType::BigInt, |row| Some(row.long(0).wrapping_abs())),
        ty if ty.is_integer() => {
            call.convert(0, &HiveType::Int)?;
            call.bind_numeric(HiveType::Int, |row| Some(row.int(0).wrapping_abs()))
        }
        _ => {
            call.convert(0, &HiveType::Double)?;
            bind_double_function(call, f64::abs)
        }
    }
}

fn bind_sign(mut call: Call) -> Result<TypedExpr> {
    if matches!(call.ty(0), HiveType::Decimal(..)) {
        return call.bind_numeric(HiveType::Int, |row| Some(row.wide(0).signum() as i32));
    }
    call.convert(0, &HiveType::Double)?;
    bind_double_function(call, |x| x.partial_cmp(&0.0).map_or(-1.0, |order| (order as i8).into()))
}

fn bind_rand(mut call: Call) -> Result<TypedExpr> {
    call.volatile = true;
    let sequence = Mutex::new(None);
    call.with_null_rows().bind_kernel(HiveType::Double, move |batch| {
        if batch.width() == 0 {
            let mut random = Random::new(rand::random());
            return batch.map_numbers(|_| Some(random.next_double()));
        }
        let mut sequence = sequence.lock();
        batch.map_numbers(|row| {
            Some(
                sequence
                    .get_or_insert_with(|| Random::new(row.if_not_null(0).map_or(0, |row| row.long(0))))
                    .next_double(),
            )
        })
    })
}

fn bind_width_bucket(mut call: Call) -> Result<TypedExpr> {
    let ty = call.unify(&[0, 1, 2], common_type)?;
    if ty.is_integer() || matches!(ty, HiveType::Decimal(..)) {
        let exact = if ty.is_integer() { HiveType::Decimal(19, 0) } else { ty };
        (0..3).try_for_each(|index| call.cast(index, &exact))?;
        return call.bind_numeric(HiveType::Int, |row| {
            let [x, low, high] = [0, 1, 2].map(|index| i256::from_i128(row.wide(index)));
            compute_bucket(row, [x, low, high], || (i256::from(row.int(3)) * (x - low) / (high - low)).as_i128() as i32)
        });
    }
    (0..3).try_for_each(|index| call.convert(index, &HiveType::Double))?;
    call.bind_numeric(HiveType::Int, |row| {
        let [x, low, high] = [0, 1, 2].map(|index| row.double(index));
        compute_bucket(row, [x, low, high], || (f64::from(row.int(3)) * (x - low) / (high - low)) as i32)
    })
}

fn compute_bucket<T: PartialOrd>(row: Row, [x, low, high]: [T; 3], buckets_before: impl Fn() -> i32) -> Option<i32> {
    if row.int(3) <= 0 || low == high {
        return row.fail(Error::execution("width_bucket needs at least one bucket, and bounds that differ"));
    }
    let (below, above) = if low < high { (x < low, x >= high) } else { (x > low, x <= high) };
    Some(if below { 0 } else { (if above { row.int(3) } else { buckets_before() }).wrapping_add(1) })
}
