//! Comparisons. They become native operators, with a literal converted rather than the column wherever that has the
//! same result, so that partitions and stripes can be skipped and joins recognized.

use arrow::row::{RowConverter, SortField};
use datafusion_expr::{Expr, Operator};
use skep_types::{HiveType, Result, comparison_type};

use super::{build_binary_expr, logic};
use crate::batch::append_bytes;
use crate::call::Call;
use crate::function::Function as F;
use crate::literal::decimal_literal;
use crate::ordering::{get_comparable_type, to_comparable};
use crate::{Context, TypedExpr, cast, string_literal};

pub const FUNCTIONS: &[F] = &[
    F::scalar("a = b", "Equal. A string and a number are compared as DOUBLE.", "'1.0' = 1 => true", |call| {
        bind_comparison(call, Operator::Eq)
    })
    .named("=")
    .alias("=="),
    F::scalar(
        "a <=> b",
        "Equal, and never NULL: two NULLs are equal.",
        "null <=> null, 1 <=> null => true, false",
        |call| bind_comparison(call, Operator::IsNotDistinctFrom),
    )
    .named("<=>"),
    F::scalar("a <> b", "Not equal.", "1 <> 2 => true", |call| bind_comparison(call, Operator::NotEq))
        .named("<>")
        .alias("!="),
    F::scalar("a < b", "Less than.", "'10' < '9' => true", |call| bind_comparison(call, Operator::Lt)).named("<"),
    F::scalar("a <= b", "At most.", "1 <= 1 => true", |call| bind_comparison(call, Operator::LtEq)).named("<="),
    F::scalar("a > b", "Greater than.", "'10' > 9 => true", |call| bind_comparison(call, Operator::Gt)).named(">"),
    F::scalar("a >= b", "At least.", "1 >= 2 => false", |call| bind_comparison(call, Operator::GtEq)).named(">="),
    F::scalar("a BETWEEN low AND high", "At least low and at most high.", "2 between 1 and 2 => true", |call| {
        call.bind_expansion(expand_between)
    })
    .named("between"),
    F::scalar(
        "a IN (b, ...)",
        "Whether a equals one of the values; NULL if it does not and one of them is NULL.",
        "1 in (1, 2), 3 in (1, null) => true, NULL",
        bind_in_list,
    )
    .named("in"),
];

fn bind_comparison(mut call: Call, operator: Operator) -> Result<TypedExpr> {
    call.check_argument_count(2, 2)?;
    let subject = usize::from(call.args[0].constant().is_some());
    call.args.swap(0, subject);
    make_comparable(&mut call)?;
    call.args.swap(0, subject);
    let [left, right] = call.take_operands()?;
    Ok(TypedExpr::new(build_binary_expr(left.expr, operator, right.expr), HiveType::Boolean))
}

/// Converts the arguments to one type, in which the first can be compared with each of the others.
pub fn make_comparable(call: &mut Call) -> Result<()> {
    let cx = call.cx;
    if let Some((subject, others)) = call.args.split_first_mut()
        && subject.constant().is_none()
    {
        others.iter_mut().for_each(|other| adapt_literal(other, subject, cx));
    }
    let ty = call.args.iter().try_fold(HiveType::Void, |ty, arg| comparison_type(&ty, &arg.ty));
    let ty = match ty.ok_or_else(|| call.no_matching_method_error())? {
        HiveType::Void => HiveType::Boolean,
        ty => ty,
    };
    for index in 0..call.args.len() {
        call.cast(index, &ty)?;
        let (ty, comparable_type) = (ty.clone(), get_comparable_type(&ty));
        if comparable_type != ty {
            call.args[index] = Call::new("comparable", vec![call.args[index].clone()], cx)
                .bind_kernel(comparable_type, move |batch| to_comparable(&batch.column(0)?, &ty))?;
        }
    }
    Ok(())
}

/// Casts a literal to the type of the expression that it is compared with, if the result stays Hive's.
fn adapt_literal(literal: &mut TypedExpr, subject: &TypedExpr, cx: &Context) {
    let Some(value) = literal.constant().filter(|_| literal.ty != subject.ty) else { return };
    let is_number = literal.ty.is_numeric() || literal.ty.is_text();
    let is_column = matches!(subject.expr, Expr::Column(_) | Expr::OuterReferenceColumn(..));
    let convert = |value: &TypedExpr, ty: &HiveType| cast(value.clone(), ty, cx).ok();
    let exactly = |literal: &TypedExpr| {
        let (common, narrow) = (comparison_type(&subject.ty, &literal.ty)?, convert(literal, &subject.ty)?);
        (convert(&narrow, &common)?.expr == convert(literal, &common)?.expr).then_some(narrow)
    };
    let adapted = match subject.ty {
        HiveType::Char(_) => value.try_as_str().flatten().map(|text| string_literal(text.trim_end_matches(' '))),
        // Hive reads a constant beside a FLOAT or DECIMAL column as one, so that 1.1 finds 1.1.
        HiveType::Float if is_number && is_column => convert(literal, &HiveType::Float),
        HiveType::Decimal(..) if is_column && (literal.ty.is_text() || literal.ty == HiveType::Double) => {
            let text = convert(literal, &HiveType::String);
            let decimal = text.and_then(|text| decimal_literal(text.constant()?.try_as_str()??));
            decimal.map(|decimal| exactly(&decimal).unwrap_or(decimal))
        }
        HiveType::Decimal(..) if literal.ty.is_integer() || matches!(literal.ty, HiveType::Decimal(..)) => {
            exactly(literal)
        }
        HiveType::Date if literal.ty == HiveType::Timestamp => exactly(literal),
        _ if subject.ty.is_integer() && is_number && literal.ty != HiveType::Float => exactly(literal),
        _ => None,
    };
    if let Some(adapted) = adapted {
        *literal = adapted;
    }
}

fn expand_between(mut call: Call) -> Result<TypedExpr> {
    call.check_argument_count(3, 3)?;
    let [value, low, high] = call.take_operands()?;
    let at_least = crate::call(">=", vec![value.clone(), low], call.cx)?;
    crate::call("and", vec![at_least, crate::call("<=", vec![value, high], call.cx)?], call.cx)
}

fn bind_in_list(mut call: Call) -> Result<TypedExpr> {
    call.check_argument_count(2, usize::MAX)?;
    let cx = call.cx;
    if call.args.len() == 2 {
        return crate::call("=", call.args, cx);
    }
    if call.args[1..].iter().any(|arg| arg.constant().is_none()) {
        return call.bind_expansion(|mut call| {
            let subject = call.args.remove(0);
            let tests =
                call.args.into_iter().map(|value| Ok(crate::call("=", vec![subject.clone(), value], call.cx)?.expr));
            Ok(logic::build_balanced_tree(tests.collect::<Result<_>>()?, Operator::Or))
        });
    }
    // The first value decides between comparing as strings and as numbers.
    if call.ty(0).is_text() && call.ty(1).is_text() && call.args.iter().any(|arg| arg.ty.is_numeric()) {
        call.convert_all(&HiveType::String)?;
    }
    make_comparable(&mut call)?;
    let needs_key = call.ty(0).is_nested();
    // A native list finds floating-point numbers by their bits, and would miss -0.0.
    if matches!(call.ty(0), HiveType::Float | HiveType::Double) {
        let is_zero =
            |value: &TypedExpr| value.constant().is_some_and(|value| matches!(value.to_string().as_str(), "0" | "-0"));
        if let Some(zero) = call.args[1..].iter().find(|value| is_zero(value)) {
            call.args.push(crate::call("negative", vec![zero.clone()], cx)?);
        }
    }
    let values = call.args.into_iter().map(|arg| Ok(if needs_key { bind_row_key(vec![arg], cx)? } else { arg }.expr));
    let mut values = values.collect::<Result<Vec<_>>>()?;
    Ok(TypedExpr::new(values.remove(0).in_list(values, false), HiveType::Boolean))
}

/// Bytes that are equal exactly when all the values are; NULL if any of them is.
pub fn bind_row_key(values: Vec<TypedExpr>, cx: &Context) -> Result<TypedExpr> {
    let fields = values.iter().map(|value| SortField::new(value.ty.arrow_type())).collect();
    let converter = RowConverter::new(fields)?;
    Call::new("key", values, cx).bind_kernel(HiveType::Binary, move |batch| {
        let rows = converter.convert_columns(&batch.columns()?)?;
        batch.map_bytes(|row, out| append_bytes(out, rows.row(row.index).data()))
    })
}
