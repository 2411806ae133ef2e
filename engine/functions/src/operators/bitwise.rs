//! Operators on the bits of integers.

use skep_types::{HiveType, Result, common_type};

use crate::call::Call;
use crate::function::Function as F;
use crate::{TypedExpr, cast};

pub const FUNCTIONS: &[F] = &[
    F::scalar("a & b", "Bitwise and.", "6 & 3 => 2", |call| bind_bitwise(call, 2, |a, b| a & b)).named("&"),
    F::scalar("a | b", "Bitwise or.", "6 | 3 => 7", |call| bind_bitwise(call, 2, |a, b| a | b)).named("|"),
    F::scalar("a ^ b", "Bitwise exclusive or.", "6 ^ 3 => 5", |call| bind_bitwise(call, 2, |a, b| a ^ b)).named("^"),
    F::scalar("~a", "Bitwise not.", "~6 => -7", |call| bind_bitwise(call, 1, |a, _| !a)).named("~"),
    F::scalar("shiftleft(a, int bits)", "Shifts an INT or a BIGINT left.", "shiftleft(3, 2) => 12", |call| {
        bind_shift(call, i32::wrapping_shl, i64::wrapping_shl)
    }),
    F::scalar("shiftright(a, int bits)", "Shifts right, keeping the sign.", "shiftright(-8, 1) => -4", |call| {
        bind_shift(call, i32::wrapping_shr, i64::wrapping_shr)
    }),
    F::scalar(
        "shiftrightunsigned(a, int bits)",
        "Shifts right, bringing in zeros.",
        "shiftrightunsigned(-8, 28) => 15",
        |call| bind_shift(call, |a, n| (a as u32).wrapping_shr(n) as i32, |a, n| (a as u64).wrapping_shr(n) as i64),
    ),
];

fn bind_bitwise(
    mut call: Call,
    operands: usize,
    operation: impl Fn(i64, i64) -> i64 + Send + Sync + 'static,
) -> Result<TypedExpr> {
    call.check_argument_count(operands, operands)?;
    let (cx, last) = (call.cx, operands - 1);
    let ty = match common_type(call.ty(0), call.ty(last)) {
        Some(HiveType::Void) => HiveType::Int,
        Some(ty) if ty.is_integer() => ty,
        _ => return Err(call.no_matching_method_error()),
    };
    call.convert_all(&HiveType::BigInt)?;
    cast(call.bind_numeric(HiveType::BigInt, move |row| Some(operation(row.long(0), row.long(last))))?, &ty, cx)
}

fn bind_shift(mut call: Call, int: fn(i32, u32) -> i32, long: fn(i64, u32) -> i64) -> Result<TypedExpr> {
    match call.ty(0) {
        HiveType::BigInt => call.bind_numeric(HiveType::BigInt, move |row| Some(long(row.long(0), row.int(1) as u32))),
        ty if ty.is_integer() || *ty == HiveType::Void => {
            call.convert(0, &HiveType::Int)?;
            call.bind_numeric(HiveType::Int, move |row| Some(int(row.int(0), row.int(1) as u32)))
        }
        _ => Err(call.no_matching_method_error()),
    }
}
