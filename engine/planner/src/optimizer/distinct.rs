//! Turns DISTINCT aggregates into two plain aggregations, which run in parallel however few the groups are.

use datafusion_expr::expr::AggregateFunction;
use datafusion_expr::{Expr, lit};
use datafusion_functions_aggregate::first_last::first_value_udaf;
use datafusion_functions_aggregate::min_max::max_udaf;
use skep_types::{HiveType, Result};

use crate::plan::{Definition, Op, Plan, Var, Vars, constant, expr};

/// An aggregate for a group of one row, which returns that row's `var`.
pub fn build_single_value_aggregate(var: &Var) -> Expr {
    // `max` works on whole columns, but only for flat types.
    let is_flat = !var.data_type.is_nested() && !var.data_type.is_null();
    (if is_flat { max_udaf() } else { first_value_udaf() }).call(vec![var.expr()])
}

/// The first aggregation groups by the keys and the DISTINCT arguments, and the second by the keys.
///
/// With several lists of arguments, or plain aggregates beside them, each row is repeated once for each list, and once
/// for the plain aggregates. Those are finished by the first aggregation, and passed through the second.
pub fn rewrite_distinct_aggregates(node: &mut Plan, vars: &Vars) -> Result<()> {
    let Op::Aggregate { keys, calls } = &mut node.op else { return Ok(()) };
    let (mut distinct, mut plain) = (Vec::new(), Vec::new());
    if !calls.iter_mut().any(|(_, call)| as_aggregate_function(call).is_some_and(|function| function.params.distinct)) {
        return Ok(());
    }
    // The arguments of each list, with the variables that carry them to the second aggregation.
    let mut lists: Vec<Vec<Definition>> = Vec::new();
    for (var, mut call) in std::mem::take(calls) {
        let Some(function) = as_aggregate_function(&mut call).filter(|function| function.params.distinct) else {
            plain.push((var, call));
            continue;
        };
        function.params.distinct = false;
        let inputs = function.params.args.iter_mut().chain(function.params.filter.as_deref_mut());
        let inputs: Vec<_> = inputs.filter(|input| expr::as_literal(input).is_none()).collect();
        let existing =
            lists.iter().position(|list| list.iter().map(|(_, value)| value).eq(inputs.iter().map(|input| &**input)));
        if existing.is_none() {
            let carry =
                |input: &&mut Expr| Ok((vars.create_for_call("distinct", input, HiveType::Void)?, (**input).clone()));
            lists.push(inputs.iter().map(carry).collect::<Result<_>>()?);
        }
        let list = existing.unwrap_or(lists.len() - 1);
        inputs.into_iter().zip(&lists[list]).for_each(|(input, (carrier, _))| *input = carrier.expr());
        distinct.push((list, (var, call)));
    }

    let (keys, input) = (std::mem::take(keys), node.inputs.remove(0));
    let mut carriers: Vec<Var> = lists.iter().flatten().map(|(var, _)| var.clone()).collect();
    if lists.len() == 1 && plain.is_empty() && !carriers.is_empty() {
        let first = input.compute(lists.remove(0)).distinct([keys.clone(), carriers].concat());
        *node = first.then(Op::Aggregate { keys, calls: distinct.into_iter().map(|(_, call)| call).collect() });
        return Ok(());
    }

    let purpose = vars.create("purpose", HiveType::Int);
    let is_for = |index: usize| purpose.expr().eq(lit(index as i32));
    let variant = |variant_index: usize| {
        let cells = lists.iter().enumerate().flat_map(|(index, list)| {
            list.iter().map(
                move |(var, value)| {
                    if index == variant_index { Ok(value.clone()) } else { expr::null_literal_for(var) }
                },
            )
        });
        cells.chain([Ok(lit(variant_index as i32))]).collect()
    };
    let variants = (0..lists.len() + usize::from(!plain.is_empty())).map(variant).collect::<Result<_>>()?;
    carriers.push(purpose.clone());

    let mut second: Vec<_> =
        distinct.into_iter().map(|(list, (var, call))| (var, add_aggregate_filter(call, is_for(list)))).collect();
    let (mut first, mut results) = (Vec::new(), Vec::new());
    for definition in plain {
        let of_no_rows = constant::evaluate_on_empty_input(&definition, &vars.get_input_schema([&definition.1]))?;
        let (var, call) = definition;
        let (early, late) = (vars.copy(&var), vars.copy(&var));
        second.push((late.clone(), add_aggregate_filter(build_single_value_aggregate(&early), is_for(lists.len()))));
        first.push((early, add_aggregate_filter(call, is_for(lists.len()))));
        let is_nullable = of_no_rows.is_null() || !keys.is_empty();
        results.push((
            var,
            if is_nullable { late.expr() } else { expr::if_else(late.expr().is_null(), lit(of_no_rows), late.expr()) },
        ));
    }
    *node = input
        .then(Op::Expand { vars: carriers.clone(), variants })
        .then(Op::Aggregate { keys: [keys.clone(), carriers].concat(), calls: first })
        .then(Op::Aggregate { keys, calls: second })
        .compute(results);
    Ok(())
}

fn as_aggregate_function(call: &mut Expr) -> Option<&mut AggregateFunction> {
    if let Expr::AggregateFunction(function) = call { Some(function) } else { None }
}

fn add_aggregate_filter(mut call: Expr, condition: Expr) -> Expr {
    if let Some(function) = as_aggregate_function(&mut call) {
        let earlier = function.params.filter.take();
        function.params.filter = Some(Box::new(earlier.map_or(condition.clone(), |earlier| earlier.and(condition))));
    }
    call
}
