//! Aggregates. The commonest are DataFusion's, or scalar functions of them: `avg` divides a sum by a count. The rest
//! keep a [state](fold::Fold) for each group, or [collect] its values.

mod adapter;
mod basic;
mod collect;
mod fold;
mod histogram;
mod moments;
mod ngrams;
mod percentile;
mod sets;

use std::sync::Arc;

use datafusion_expr::expr::AggregateFunction;
use datafusion_expr::{AggregateUDF, Expr};
use skep_types::{HiveType, Result};

pub use self::adapter::Aggregate;
use crate::TypedExpr;
use crate::call::Call;
use crate::function::Function;

pub const FUNCTIONS: &[&[Function]] =
    &[basic::FUNCTIONS, collect::FUNCTIONS, moments::FUNCTIONS, percentile::FUNCTIONS, ngrams::FUNCTIONS];

fn apply(function: Arc<AggregateUDF>, args: Vec<TypedExpr>, distinct: bool, ty: HiveType) -> TypedExpr {
    let args = args.into_iter().map(|arg| arg.expr).collect();
    TypedExpr::new(
        Expr::AggregateFunction(AggregateFunction::new_udf(function, args, distinct, None, vec![], None)),
        ty,
    )
}

/// Numeric aggregates also accept strings, and timestamps as seconds.
fn to_double(call: &mut Call, index: usize) -> Result<()> {
    match call.ty(index) {
        HiveType::Timestamp => call.cast(index, &HiveType::Double),
        _ => call.convert(index, &HiveType::Double),
    }
}
