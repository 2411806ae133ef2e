//! Compares every join type and index type with DataFusion's hash join.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Float64Array, Int32Array, Int64Array, StringViewArray};
use arrow::datatypes::{Field, Schema};
use datafusion_common::{JoinSide, JoinType, NullEquality, ScalarValue};
use datafusion_execution::TaskContext;
use datafusion_execution::config::SessionConfig;
use datafusion_expr::Operator;
use datafusion_physical_expr::expressions::{BinaryExpr, Column};
use datafusion_physical_plan::joins::utils::{ColumnIndex, JoinFilter, build_join_schema};
use datafusion_physical_plan::joins::{HashJoinExec, PartitionMode};
use futures::TryStreamExt;
use rand::prelude::*;
use skep_planner::plan::constant::Compiled;

use super::HashJoin;
use crate::operators::gather::gather;
use crate::operators::reshape::{Concatenate, Rows};
use crate::operators::{Exec, execute, node};

fn generate_column(kind: usize, rows: usize, rng: &mut StdRng) -> ArrayRef {
    let (low, high) = (rng.random_range(-6..0), rng.random_range(1..12));
    let values: Vec<_> = (0..rows).map(|_| rng.random_bool(0.9).then(|| rng.random_range(low..high))).collect();
    let values = values.into_iter();
    match kind {
        0 => Arc::new(values.map(|value| value.map(|value: i64| value as i32 * 7)).collect::<Int32Array>()),
        1 => Arc::new(values.map(|value| value.map(|value| value << 40)).collect::<Int64Array>()),
        2 => Arc::new(values.map(|value| value.map(|value| i64::MAX.wrapping_add(value))).collect::<Int64Array>()),
        3 => Arc::new(values.map(|value| value.map(|value| (value as f64 / 3.0).round())).collect::<Float64Array>()),
        _ => Arc::new(values.map(|value| value.map(|value| format!("{value:0>13}"))).collect::<StringViewArray>()),
    }
}

/// Returns two partitions that have a filter column followed by the key columns.
fn generate_input(name: &str, kinds: &[usize], rng: &mut StdRng) -> Exec {
    let mut part = || {
        let rows = *[0, 3, 40].choose(rng).unwrap();
        let columns: Vec<_> = [0].iter().chain(kinds).map(|kind| generate_column(*kind, rows, rng)).collect();
        let field = |(index, column): (usize, &ArrayRef)| {
            Field::new(format!("{name}{index}"), column.data_type().clone(), true)
        };
        let schema = Schema::new(columns.iter().enumerate().map(field).collect::<Vec<_>>());
        node(Rows(columns, rows), Vec::new(), Arc::new(schema), 1)
    };
    let parts = vec![part(), part()];
    let schema = parts[0].schema();
    node(Concatenate { columns: vec![(0..=kinds.len()).collect(); 2], is_aligned: false }, parts, schema, 2)
}

async fn collect_sorted_rows(plan: Exec) -> Vec<String> {
    let task = Arc::new(TaskContext::default().with_session_config(SessionConfig::new().with_batch_size(16)));
    let mut rows = Vec::new();
    for batch in execute(&gather(plan), 0, &task).unwrap().try_collect::<Vec<_>>().await.unwrap() {
        let cells = |row| batch.columns().iter().map(move |column| ScalarValue::try_from_array(column, row).unwrap());
        rows.extend((0..batch.num_rows()).map(|row| format!("{:?}", cells(row).collect::<Vec<_>>())));
    }
    rows.sort();
    rows
}

#[tokio::test]
async fn hash_join_matches_datafusion() {
    use JoinType::*;
    let mut rng = StdRng::seed_from_u64(1);
    for round in 0..600 {
        let kind =
            [Inner, Left, Right, Full, LeftSemi, RightSemi, LeftAnti, RightAnti, LeftMark, RightMark][round % 10];
        let kinds: Vec<_> = (0..rng.random_range(1..3)).map(|_| rng.random_range(0..7) % 5).collect();
        let (build, probe) = (generate_input("b", &kinds, &mut rng), generate_input("p", &kinds, &mut rng));
        let column = |name: &str, index: usize| Arc::new(Column::new(name, index)) as Compiled;
        let keys = |side| (1..=kinds.len()).map(|index| column(&format!("{side}{index}"), index)).collect::<Vec<_>>();
        let filter = rng.random_bool(0.4).then(|| {
            let less = BinaryExpr::new(column("b0", 0), Operator::Lt, column("p0", 1));
            let schema = Schema::new(vec![build.schema().field(0).clone(), probe.schema().field(0).clone()]);
            let columns = [JoinSide::Left, JoinSide::Right].map(|side| ColumnIndex { index: 0, side });
            JoinFilter::new(Arc::new(less), columns.to_vec(), Arc::new(schema))
        });
        let nulls_match = rng.random_bool(0.2);
        let nulls = if nulls_match { NullEquality::NullEqualsNull } else { NullEquality::NullEqualsNothing };
        let (on, mode) = (keys("b").into_iter().zip(keys("p")).collect(), PartitionMode::CollectLeft);
        let (left, right) = (gather(build.clone()), probe.clone());
        let reference_join =
            HashJoinExec::try_new(left, right, on, filter.clone(), &kind, None, mode, nulls, false).unwrap();

        let (schema, columns) = build_join_schema(&build.schema(), &probe.schema(), &kind);
        let (build_keys, probe_keys, runtime_filters) = (keys("b"), keys("p"), Vec::new());
        let hash_join =
            HashJoin { kind, build_keys, probe_keys, nulls_match, filter, columns, runtime_filters, is_shared: true };
        let found = collect_sorted_rows(hash_join.into_plan(build, probe, Arc::new(schema))).await;
        assert_eq!(found, collect_sorted_rows(Arc::new(reference_join)).await, "round {round}: {kind} on {kinds:?}");
    }
}
