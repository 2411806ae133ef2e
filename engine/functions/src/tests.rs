//! Calls every function with arguments of every type, chosen at random from edge values.

use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow::array::ArrayRef;
use arrow::datatypes::Field;
use datafusion_common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_expr::{ColumnarValue, ScalarFunctionArgs};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use skep_types::ErrorKind;

use super::*;

const ROWS: usize = 2;

fn context() -> Context {
    let zone = TimeZone::parse("US/Pacific").unwrap();
    let (user, database) = ("tester".into(), "default".into());
    Context { zone, now_nanos: 0, user, database, settings: Arc::default(), recording: BindRecording::Enabled }
}

fn edge_values(cx: &Context) -> Vec<TypedExpr> {
    let texts = [
        (
            "string",
            &["", "añ中", "-1", "%s(", "2020-02-29", "yyyy", "$.a", r#"{"a":[1]}"#, "<a/>", "UTF-16", "day"][..],
        ),
        ("char(3)", &["a"]),
        ("varchar(2)", &["12"]),
        ("binary", &["0123456789abcdef"]),
        ("boolean", &["true"]),
        ("tinyint", &["-128"]),
        ("smallint", &["3"]),
        ("int", &["0", "1", "2", "-1", "2147483647", "-2147483648", "NULL"]),
        ("bigint", &["9223372036854775807", "-9223372036854775808"]),
        ("float", &["NaN"]),
        ("double", &["0.5", "-Infinity", "1.7976931348623157E308", "4.9E-324"]),
        ("decimal(38,0)", &["-99999999999999999999999999999999999999"]),
        ("decimal(38,38)", &["0.99999999999999999999999999999999999999"]),
        ("decimal(3,1)", &["0", "2.5"]),
        ("date", &["0000-01-01", "5000000-12-31"]),
        ("timestamp", &["-9999999-01-01 00:00:00.1", "9999-12-31 23:59:59"]),
        ("timestamplocaltz", &["1970-01-01"]),
        ("interval_year_month", &["-178956970-8"]),
        ("interval_day_time", &["2147483647 0:0:0"]),
    ];
    let typed = |ty: &str, text| cast(string_literal(text), &ty.parse().unwrap(), cx).unwrap();
    let mut values: Vec<_> = texts.iter().flat_map(|(ty, texts)| texts.iter().map(|text| typed(ty, text))).collect();
    let (one, word) = (typed("int", "1"), string_literal("a"));
    let pair = call("struct", vec![one.clone(), null()], cx).unwrap();
    for (name, args) in [
        ("array", vec![]),
        ("array", vec![word.clone(), null()]),
        ("array", vec![pair.clone(), null()]),
        ("map", vec![one.clone(), word.clone()]),
        ("create_union", vec![one.clone(), word, one]),
    ] {
        values.push(call(name, args, cx).unwrap());
    }
    values.extend([pair, null(), null(), null(), cast(null(), &"array<void>".parse().unwrap(), cx).unwrap()]);
    values
}

/// Evaluates kernels over columns, each named by its index in `columns`. `None` for a native expression or a failure.
fn evaluate(expr: &Expr, columns: &[ArrayRef]) -> Option<ColumnarValue> {
    match expr {
        Expr::Literal(value, _) => Some(ColumnarValue::Scalar(value.clone())),
        Expr::Column(column) => Some(columns[column.name.parse::<usize>().unwrap()].clone().into()),
        Expr::Cast(cast) => evaluate(&cast.expr, columns)?.cast_to(cast.field.data_type(), None).ok(),
        Expr::ScalarFunction(call) => {
            let ty = call.func.return_type(&[]).unwrap();
            let result = call.func.inner().invoke_with_args(ScalarFunctionArgs {
                args: call.args.iter().map(|arg| evaluate(arg, columns)).collect::<Option<_>>()?,
                arg_fields: Vec::new(),
                number_rows: ROWS,
                return_field: Arc::new(Field::new("", ty.clone(), true)),
                config_options: Arc::default(),
            });
            let result =
                result.inspect_err(|error| assert!(!error.to_string().contains("Invalid argument"), "{error}")).ok()?;
            assert_eq!(result.data_type(), ty);
            assert_eq!(result.to_array(ROWS).unwrap().len(), ROWS);
            Some(result)
        }
        _ => None,
    }
}

fn assert_functions_rebind(expr: &Expr, cx: &Context) {
    let check_node = |node: &Expr| {
        if let Expr::ScalarFunction(call) = node {
            let binding = rebind::get_scalar_binding(&call.func).unwrap();
            assert_eq!(rebind::rebind_scalar(binding, cx).unwrap(), call.func);
        } else if let Expr::AggregateFunction(call) = node {
            let function = match rebind::get_aggregate_binding(&call.func) {
                Some(binding) => rebind::rebind_aggregate(binding, cx),
                None => rebind::find_builtin_aggregate(call.func.name()),
            };
            assert_eq!(function.unwrap(), call.func);
        }
        Ok(TreeNodeRecursion::Continue)
    };
    expr.apply(check_node).unwrap();
}

#[test]
fn any_call_gives_its_declared_type_or_an_error() {
    let (cx, mut random) = (context(), StdRng::seed_from_u64(1));
    let values = edge_values(&cx);
    let columns: Vec<_> =
        values.iter().map(|value| value.constant().unwrap().to_array_of_size(ROWS).unwrap()).collect();
    let mut choices = values.clone();
    choices.extend(
        values
            .iter()
            .enumerate()
            .map(|(index, value)| TypedExpr::new(datafusion_expr::ident(index.to_string()), value.ty.clone())),
    );
    let mut faults = BTreeMap::new();
    for function in all() {
        for _ in 0..300 {
            let args: Vec<_> =
                (0..random.random_range(0..=4)).map(|_| choices.choose(&mut random).unwrap().clone()).collect();
            let attempt = || {
                let (name, args) = (function.name, args.clone());
                let bound = match function.kind {
                    Kind::Scalar => call(name, args, &cx),
                    Kind::Aggregate | Kind::Window => window(name, args, false, false, &cx),
                    Kind::Table => table(name, args, &cx)
                        .map(|t| TypedExpr::new(t.rows, HiveType::array(HiveType::Struct(t.columns)))),
                };
                match bound {
                    Ok(bound) => {
                        assert_functions_rebind(&bound.expr, &cx);
                        assert!(evaluate(&bound.expr, &columns).is_none_or(|v| v.data_type() == bound.ty.arrow_type()))
                    }
                    Err(error) => {
                        assert!(matches!(error.kind, ErrorKind::Semantic | ErrorKind::Unsupported), "{error}")
                    }
                }
            };
            if catch_unwind(AssertUnwindSafe(attempt)).is_err() {
                faults.insert(
                    function.name,
                    args.iter().map(|arg| format!("{}: {}", arg.expr, arg.ty)).collect::<Vec<_>>(),
                );
                break;
            }
        }
    }
    assert!(faults.is_empty(), "{faults:?}");
}
