//! CAST, which also converts the arguments of calls.

use datafusion_expr::{Cast, Expr};
use skep_types::{Error, HiveType, Result, can_cast, get_precision_and_scale};

use crate::binding::EntryPoint;
use crate::call::Call;
use crate::{Context, TypedExpr};

/// Converts by Hive's rules, under which a value that does not fit becomes NULL.
pub fn cast(value: TypedExpr, to: &HiveType, cx: &Context) -> Result<TypedExpr> {
    let from = value.ty.clone();
    if !can_cast(&from, to) {
        return Err(Error::coded(10014, format!("Wrong arguments 'cast': Cannot convert {from} to {to}")));
    }
    if is_relabelling(&from, to) {
        return Ok(TypedExpr::new(value.expr, to.clone()));
    }
    if value.constant().is_none() && is_widening(&from, to) {
        return Ok(TypedExpr::new(Expr::Cast(Cast::new(Box::new(value.expr), to.arrow_type())), to.clone()));
    }
    let counts_millis = *to == HiveType::Timestamp && (from.is_integer() || from == HiveType::Boolean);
    if counts_millis && cx.flag("hive.int.timestamp.conversion.in.seconds", false) {
        return cast(cast(value, &HiveType::Decimal(19, 0), cx)?, to, cx);
    }
    let zone = cx.zone;
    let cx = &*cx.enter_call(|| EntryPoint::Cast(to.clone()), std::slice::from_ref(&value));
    Call::new(format!("cast_as_{to}"), vec![value], cx)
        .bind_kernel(to.clone(), move |batch| skep_types::cast(&batch.column(0)?, &from, batch.ty, zone))
}

/// Whether the values stay exactly as they are.
fn is_relabelling(from: &HiveType, to: &HiveType) -> bool {
    use HiveType::*;
    match (from, to) {
        (Char(from), Char(to)) | (Char(from) | Varchar(from), Varchar(to)) => from <= to,
        _ => from == to || from.is_text() && *to == String,
    }
}

/// Whether Arrow's own cast agrees with Hive and cannot fail. The optimizer can simplify and prune through those.
fn is_widening(from: &HiveType, to: &HiveType) -> bool {
    match to {
        HiveType::Double => from.is_integer() || *from == HiveType::Float,
        HiveType::Decimal(precision, scale) if from.is_integer() || matches!(from, HiveType::Decimal(..)) => {
            let (from_precision, from_scale) = get_precision_and_scale(from);
            *scale >= from_scale && precision - scale >= from_precision - from_scale
        }
        _ => from.is_integer() && to.is_integer() && from < to,
    }
}
