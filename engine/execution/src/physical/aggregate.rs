//! Plans aggregation: a partial step in each partition, then a final step by key.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion_expr::Expr;
use datafusion_physical_expr::aggregate::AggregateFunctionExpr;
use datafusion_physical_plan::aggregates::{AggregateExec, AggregateMode as DataFusionMode, PhysicalGroupBy};
use skep_functions::errors::DataFusionResultExt;
use skep_planner::plan;
use skep_planner::plan::constant::{Compiled, Compiler};
use skep_planner::plan::{Definition, Plan, Var, VarSet, expr};
use skep_settings::keys;
use skep_types::Result;

use super::{PhysicalPlanner, RequiredProperties, Strategy};
use crate::operators::group::{self, AggregateMode, HashAggregate, InputSize, TableLimits};
use crate::operators::{Exec, get_partition_count, node};

impl PhysicalPlanner<'_> {
    pub(super) fn plan_aggregate(
        &mut self,
        input: &Plan,
        keys: &[Var],
        calls: &[Definition],
        required: &RequiredProperties,
    ) -> Result<Exec> {
        let (vars, mut values): (Vec<Var>, Vec<Expr>) = required.filter_definitions(calls).into_iter().cloned().unzip();
        if keys.is_empty() && vars.is_empty() {
            return self.plan_node(&Plan::one_row()?, required);
        }
        let mut key_ids = VarSet::new();
        let keys: Vec<&Var> = keys.iter().filter(|key| key_ids.insert(key.id)).collect();
        let runtime_filters = required.runtime_filters.iter().filter(|(id, _)| key_ids.contains(id)).cloned().collect();
        let below = RequiredProperties {
            vars: &plan::ids(keys.iter().copied()) | &expr::collect_vars(&values),
            runtime_filters,
            in_order: false,
        };
        let input = self.plan_node(input, &below)?;
        let mut input = self.extract_common_subexpressions(input, &mut values)?;

        let key_values: Vec<_> = keys.iter().map(|key| key.expr()).collect();
        let (schema, compiler) = (input.schema(), Compiler::new(&input.schema())?);
        let calls =
            vars.into_iter().zip(values).map(|call| compiler.compile_aggregate(&call)).collect::<Result<Vec<_>>>()?;
        // DataFusion merges thousands of spilled states at a time whatever their size, so list states can exhaust
        // memory.
        let holds_list = |field: &FieldRef| matches!(field.data_type(), DataType::List(_));
        let has_lists =
            calls.iter().any(|(call, _)| call.state_fields().is_ok_and(|state| state.iter().any(holds_list)));
        let uses_own_operator = (self.strategy == Strategy::InMemory || has_lists)
            && !self.uses_datafusion("aggregate")
            && group::supports_key_types(&keys.iter().map(|key| &key.data_type).collect::<Vec<_>>());
        let in_two_steps = get_partition_count(&input) > 1
            && self.cx.settings.get_flag(&keys::MAP_AGGREGATION)
            && !(uses_own_operator && self.strategy == Strategy::Spilling);
        if !in_two_steps && get_partition_count(&input) > 1 {
            input = self.add_exchange(input, &key_values)?;
        }
        if uses_own_operator {
            let positions = keys.iter().map(|key| Ok(schema.index_of(&key.name)?)).collect::<Result<_>>()?;
            return self.plan_hash_aggregate(input, positions, calls, &key_values, in_two_steps);
        }
        let (calls, filters): (Vec<_>, Vec<_>) = calls.into_iter().unzip();
        let names = keys.iter().map(|key| key.name.to_string());
        let group_by = PhysicalGroupBy::new_single(compiler.compile_all(&key_values)?.into_iter().zip(names).collect());
        let step = |mode, group_by, filters, input| -> Result<Exec> {
            Ok(Arc::new(
                AggregateExec::try_new(mode, group_by, calls.clone(), filters, input, schema.clone())
                    .map_datafusion_error()?,
            ))
        };
        if !in_two_steps {
            let mode = if get_partition_count(&input) > 1 {
                DataFusionMode::SinglePartitioned
            } else {
                DataFusionMode::Single
            };
            return step(mode, group_by, filters, input);
        }
        let (final_group_by, no_filters) = (group_by.as_final(), vec![None; filters.len()]);
        let partial = self.add_exchange(step(DataFusionMode::Partial, group_by, filters, input)?, &key_values)?;
        let mode =
            if get_partition_count(&partial) > 1 { DataFusionMode::FinalPartitioned } else { DataFusionMode::Final };
        step(mode, final_group_by, no_filters, partial)
    }

    fn plan_hash_aggregate(
        &self,
        input: Exec,
        keys: Vec<usize>,
        calls: Vec<(Arc<AggregateFunctionExpr>, Option<Compiled>)>,
        key_values: &[Expr],
        in_two_steps: bool,
    ) -> Result<Exec> {
        let settings = &self.cx.settings;
        let interval = settings.get_integer(&keys::MAP_AGGREGATION_INTERVAL).max(1) as usize;
        let trial_rows = (!settings.get_flag(&keys::SKEWED_GROUPS)).then_some(interval);
        let input_size = InputSize { bytes: self.input_bytes, partition_count: self.partition_count };
        let step = if in_two_steps { AggregateMode::Partial } else { AggregateMode::Single };
        let first = HashAggregate {
            step,
            keys,
            calls,
            argument_schema: input.schema(),
            trial_rows,
            input_size,
            limits: TableLimits::new(self.cx, step, input_size),
            divides_first: self.strategy == Strategy::Spilling,
        };
        let limits = TableLimits::new(self.cx, AggregateMode::Final, input_size);
        let last = HashAggregate {
            step: AggregateMode::Final,
            keys: (0..key_values.len()).collect(),
            limits,
            ..first.clone()
        };
        let over = |input: Exec, group: HashAggregate| -> Result<Exec> {
            let (schema, partitions) = (group.create_output_schema(&input.schema())?, get_partition_count(&input));
            Ok(node(group, vec![input], schema, partitions))
        };
        let grouped = over(input, first)?;
        if in_two_steps { over(self.add_exchange(grouped, key_values)?, last) } else { Ok(grouped) }
    }
}
