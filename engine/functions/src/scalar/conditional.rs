//! CASE and its relatives. The branches are converted to their common type.

use arrow::array::Array;
use arrow::compute::is_not_null;
use arrow::compute::kernels::zip::zip;
use datafusion_expr::{Case, Expr};
use skep_types::{Error, HiveType, Result, common_type, comparison_type};

use super::nested::interleave_rows;
use crate::call::Call;
use crate::function::Function as F;
use crate::operators::comparison::make_comparable;
use crate::operators::logic::convert_to_boolean;
use crate::{TypedExpr, null};

pub const FUNCTIONS: &[F] = &[
    F::scalar(
        "CASE WHEN a THEN b ... [ELSE c] END",
        "The value of the first condition that is true.",
        "case when 1 > 2 then 'a' else 'b' end => b",
        bind_searched_case,
    )
    .named("when"),
    F::scalar(
        "CASE a WHEN b THEN c ... [ELSE d] END",
        "The value of the first branch that equals a.",
        "case 2 when 1 then 'a' when 2 then 'b' end => b",
        bind_simple_case,
    )
    .named("case"),
    F::scalar(
        "if(condition, a, b)",
        "a if the condition is true; b if it is false or NULL.",
        "if(null, 1, 2) => 2",
        bind_searched_case,
    ),
    F::scalar("coalesce(a, ...)", "The first value that is not NULL.", "coalesce(null, 2, 3) => 2", bind_coalesce)
        .alias("nvl"),
    F::scalar(
        "nullif(a, b)",
        "NULL if a equals b, and otherwise a.",
        "nullif(1, 1), nullif(1, 2) => NULL, 1",
        |call| call.bind_expansion(expand_nullif),
    ),
    F::scalar("greatest(a, b, ...)", "The largest value.", "greatest(1, 3, 2) => 3", |call| {
        bind_greatest_or_least(call, true)
    }),
    F::scalar("least(a, b, ...)", "The smallest value.", "least(1, 3, null) => NULL", |call| {
        bind_greatest_or_least(call, false)
    }),
    F::scalar(
        "assert_true(boolean condition)",
        "Fails the query unless the condition is true, and otherwise gives NULL.",
        "assert_true(1 < 2) => NULL",
        bind_assert_true,
    ),
];

fn bind_searched_case(mut call: Call) -> Result<TypedExpr> {
    call.check_argument_count(2, usize::MAX)?;
    (0..call.args.len() - 1).step_by(2).try_for_each(|index| convert_to_boolean(&mut call, index))?;
    bind_case_branches(call, None)
}

fn bind_simple_case(mut call: Call) -> Result<TypedExpr> {
    call.check_argument_count(3, usize::MAX)?;
    let indices: Vec<_> = std::iter::once(0).chain((1..call.args.len() - 1).step_by(2)).collect();
    let mut keys = Call::new("case", indices.iter().map(|index| call.args[*index].clone()).collect(), call.cx);
    make_comparable(&mut keys)?;
    indices.into_iter().zip(keys.args).for_each(|(index, key)| call.args[index] = key);
    let subject = call.args.remove(0);
    bind_case_branches(call, Some(Box::new(subject.expr)))
}

/// The arguments are tests and values in turn, and perhaps one last value.
fn bind_case_branches(mut call: Call, subject: Option<Box<Expr>>) -> Result<TypedExpr> {
    if call.args.len().is_multiple_of(2) {
        call.args.push(null());
    }
    let last = call.args.len() - 1;
    let ty = call.unify(&(1..last).step_by(2).chain([last]).collect::<Vec<_>>(), common_type)?;
    let mut parts = call.args.into_iter().map(|arg| Box::new(arg.expr));
    let otherwise = parts.next_back();
    let tested = std::iter::from_fn(|| parts.next().zip(parts.next())).collect();
    Ok(TypedExpr::new(Expr::Case(Case::new(subject, tested, otherwise)), ty))
}

fn expand_nullif(call: Call) -> Result<TypedExpr> {
    let (value, is_equal) = (call.args[0].clone(), crate::call("=", call.args, call.cx)?);
    crate::call("if", vec![is_equal, null(), value], call.cx)
}

fn bind_coalesce(mut call: Call) -> Result<TypedExpr> {
    let ty = call.unify(&(0..call.args.len()).collect::<Vec<_>>(), common_type)?;
    call.bind_kernel(ty, |batch| {
        (1..batch.width()).try_fold(batch.column(0)?, |found, index| match found.null_count() {
            0 => Ok(found),
            _ => Ok(zip(&is_not_null(&found)?, &found, batch.input(index))?),
        })
    })
}

fn bind_greatest_or_least(mut call: Call, descending: bool) -> Result<TypedExpr> {
    let ty = call.unify(&(0..call.args.len()).collect::<Vec<_>>(), comparison_type)?;
    call.bind_kernel(ty.clone(), move |batch| {
        (1..batch.width()).try_fold(batch.column(0)?, |best, index| {
            let other = batch.input(index).array;
            let order = crate::ordering::create_comparator(&best, other, &ty, descending)?;
            let choices = batch.iter_rows().map(|row| {
                row.map(|row| {
                    if order(row.index, row.argument_index(index)).is_le() {
                        (0, row.index)
                    } else {
                        (1, row.argument_index(index))
                    }
                })
            });
            interleave_rows(&[&best, other], choices)
        })
    })
}

fn bind_assert_true(mut call: Call) -> Result<TypedExpr> {
    call.volatile = true;
    call.bind_kernel(HiveType::Void, |batch| {
        if arrow::array::as_boolean_array(&batch.column(0)?).true_count() < batch.rows {
            return Err(Error::execution("ASSERT_TRUE(): assertion failed."));
        }
        Ok(arrow::array::new_null_array(&batch.ty.arrow_type(), batch.rows))
    })
}
