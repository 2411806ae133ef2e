//! Arithmetic: which type an operation works in, and the operations on integers and floating-point numbers.

use arrow::array::Datum;
use arrow::compute::kernels::numeric;
use datafusion_expr::Operator;
use skep_types::{HiveType, Result, common_type};

use super::{build_binary_expr, decimal, temporal};
use crate::call::Call;
use crate::function::Function as F;
use crate::{TypedExpr, cast};

pub const FUNCTIONS: &[F] = &[
    F::scalar(
        "a + b",
        "Sum of numbers, or of a date, timestamp or interval and an interval. Integers wrap around, and a decimal that overflows is NULL.",
        "1 + '2', date '2020-01-31' + interval 1 month => 3.0, 2020-02-29",
        |call| bind_arithmetic(call, Operation::Add),
    )
    .named("+"),
    F::scalar(
        "a - b",
        "Difference. That of two dates or timestamps is an interval.",
        "1.5 - 2, date '2020-03-01' - date '2020-02-01' => -0.5, 29 00:00:00.000000000",
        |call| bind_arithmetic(call, Operation::Subtract),
    )
    .named("-"),
    F::scalar("a * b", "Product.", "1.5 * 1.5 => 2.25", |call| bind_arithmetic(call, Operation::Multiply)).named("*"),
    F::scalar("a / b", "Quotient: a DOUBLE, or a DECIMAL if an operand is. NULL if b is zero.", "7 / 2, 1 / 0 => 3.5, NULL", |call| {
        bind_arithmetic(call, Operation::Divide)
    })
    .named("/"),
    F::scalar("a % b", "Remainder, with the sign of a. NULL if b is zero.", "-7 % 3 => -1", |call| {
        bind_arithmetic(call, Operation::Remainder)
    })
    .named("%")
    .alias("mod"),
    F::scalar("pmod(a, b)", "Remainder, with the sign of b.", "pmod(-7, 3) => 2", |call| bind_arithmetic(call, Operation::Modulus)),
    F::scalar("a DIV b", "Quotient without its fraction, as a BIGINT. NULL if b is zero.", "7 div 2 => 3", bind_integer_division)
        .named("div"),
    F::scalar("negative(a)", "-a, of a number or an interval.", "negative(3) => -3", bind_negation),
    F::scalar("positive(a)", "+a: a itself.", "positive(3) => 3", |mut call| Ok(call.args.remove(0))),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Modulus,
}

fn bind_arithmetic(mut call: Call, operation: Operation) -> Result<TypedExpr> {
    call.check_argument_count(2, 2)?;
    if call.args.iter().any(|arg| arg.ty.is_datetime() || arg.ty.is_interval()) {
        return temporal::bind_arithmetic(call, operation);
    }
    // Hive counts a string as a DOUBLE, and a bare NULL as inexact.
    let operand = |ty: &HiveType| match ty {
        _ if ty.is_text() => Some(HiveType::Double),
        _ => (ty.is_numeric() || *ty == HiveType::Void).then(|| ty.clone()),
    };
    let common = operand(call.ty(0)).zip(operand(call.ty(1))).and_then(|(a, b)| common_type(&a, &b));
    let has_void = call.args.iter().any(|arg| arg.ty == HiveType::Void);
    let ty = match common.ok_or_else(|| call.no_matching_method_error())? {
        HiveType::Decimal(..) if !has_void => return decimal::bind_arithmetic(call, operation),
        HiveType::Decimal(..) | HiveType::Void => HiveType::Double,
        _ if operation == Operation::Divide => HiveType::Double,
        ty => ty,
    };
    call.convert_all(&ty)?;
    let (operator, compute): (_, fn(&dyn Datum, &dyn Datum) -> _) = match operation {
        Operation::Add => (Operator::Plus, numeric::add_wrapping),
        Operation::Subtract => (Operator::Minus, numeric::sub_wrapping),
        Operation::Multiply => (Operator::Multiply, numeric::mul_wrapping),
        Operation::Divide => return call.bind_numeric(ty, |row| Some(row.double(0) / nonzero(row.double(1))?)),
        Operation::Remainder | Operation::Modulus => return bind_remainder(call, ty, operation == Operation::Modulus),
    };
    // A kernel also gives the NaN of `inf - inf` the sign with which it is the largest value.
    if !ty.is_integer() || call.args.iter().all(|arg| arg.constant().is_some()) {
        return call.bind_kernel(ty, move |batch| Ok(compute(batch.input(0), batch.input(1))?));
    }
    let [left, right] = call.take_operands()?;
    Ok(TypedExpr::new(build_binary_expr(left.expr, operator, right.expr), ty))
}

#[inline]
fn nonzero<T: Default + PartialEq>(divisor: T) -> Option<T> {
    (divisor != T::default()).then_some(divisor)
}

fn bind_remainder(mut call: Call, ty: HiveType, signed_as_divisor: bool) -> Result<TypedExpr> {
    let cx = call.cx;
    let result = match ty {
        HiveType::BigInt => call.bind_numeric(HiveType::BigInt, move |row| {
            let divisor = nonzero(row.long(1))?;
            let rest = row.long(0).wrapping_rem(divisor);
            Some(if signed_as_divisor { rest.wrapping_add(divisor).wrapping_rem(divisor) } else { rest })
        }),
        HiveType::Float | HiveType::Double => {
            call.convert_all(&HiveType::Double)?;
            let is_float = ty == HiveType::Float;
            call.name.push_str(if is_float { "_float" } else { "" });
            call.bind_numeric(HiveType::Double, move |row| {
                let divisor = nonzero(row.double(1))?;
                let rest = row.double(0) % divisor;
                let shifted = if is_float { f64::from((rest + divisor) as f32) } else { rest + divisor };
                Some(if signed_as_divisor { shifted % divisor } else { rest })
            })
        }
        _ => {
            call.convert_all(&HiveType::Int)?;
            call.bind_numeric(HiveType::Int, move |row| {
                let divisor = nonzero(row.int(1))?;
                let rest = row.int(0).wrapping_rem(divisor);
                Some(if signed_as_divisor { rest.wrapping_add(divisor).wrapping_rem(divisor) } else { rest })
            })
        }
    };
    cast(result?, &ty, cx)
}

fn bind_integer_division(mut call: Call) -> Result<TypedExpr> {
    call.check_argument_count(2, 2)?;
    if !call.args.iter().all(|arg| arg.ty.is_integer()) {
        let cx = call.cx;
        return cast(crate::call("/", call.args, cx)?, &HiveType::BigInt, cx);
    }
    call.convert_all(&HiveType::BigInt)?;
    call.bind_numeric(HiveType::BigInt, |row| Some(row.long(0).wrapping_div(nonzero(row.long(1))?)))
}

fn bind_negation(mut call: Call) -> Result<TypedExpr> {
    if !call.ty(0).is_numeric() && !call.ty(0).is_interval() {
        call.convert(0, &HiveType::Double)?;
    }
    let ty = call.ty(0).clone();
    call.bind_kernel(ty, |batch| Ok(numeric::neg_wrapping(&batch.column(0)?)?))
}
