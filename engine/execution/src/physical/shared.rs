//! Subplans that run once for several readers.

use std::sync::Arc;

use datafusion_physical_expr::expressions::Column;
use skep_planner::plan;
use skep_planner::plan::constant::Compiled;
use skep_planner::plan::{Op, Var};
use skep_types::{Error, Result};

use super::{PhysicalPlanner, RequiredProperties, pick_items};
use crate::operators::reshape::Project;
use crate::operators::spool::{ReadSpool, Spool};
use crate::operators::{Exec, get_partition_count, node};

#[derive(Clone)]
pub(super) struct Shared {
    rows: Rows,
    /// The indices of the subplan's columns that are retained.
    retained_columns: Vec<usize>,
}

#[derive(Clone)]
enum Rows {
    Spooled(Arc<Spool>),
    /// On a cluster: the operator that receives them from a stage of their own.
    Staged(Exec),
}

impl PhysicalPlanner<'_> {
    /// The subplans that run in this process, with their numbers.
    pub fn spooled_plans(&self) -> impl Iterator<Item = (usize, &Exec)> {
        self.spools.iter().enumerate().filter_map(|(number, shared)| match &shared.as_ref()?.rows {
            Rows::Spooled(spool) => Some((number, spool.plan())),
            Rows::Staged(_) => None,
        })
    }

    pub(super) fn read_spool(&mut self, number: usize, vars: &[Var], required: &RequiredProperties) -> Result<Exec> {
        let Shared { rows, retained_columns } = match self.spools[number].clone() {
            Some(made) => made,
            None => self.create_spool(number)?,
        };
        let columns: Vec<_> = (0..retained_columns.len())
            .filter(|index| required.vars.contains(&vars[retained_columns[*index]].id))
            .collect();
        let schema = plan::schema(columns.iter().map(|index| &vars[retained_columns[*index]]));
        Ok(match rows {
            Rows::Spooled(spool) => node(
                ReadSpool { number, spool, columns, partition_count: self.partition_count },
                Vec::new(),
                schema,
                self.partition_count,
            ),
            Rows::Staged(rows) => {
                let column = |index| Arc::new(Column::new(rows.schema().field(index).name(), index)) as Compiled;
                node(
                    Project(vec![columns.into_iter().map(column).collect()]),
                    vec![rows.clone()],
                    schema,
                    get_partition_count(&rows),
                )
            }
        })
    }

    /// A spool retains the columns that any of its readers uses.
    fn create_spool(&mut self, number: usize) -> Result<Shared> {
        let statement = self.statement;
        let spool = statement.spools[number].as_ref().ok_or_else(|| Error::internal("a spool is missing"))?;
        let (mut mentioned, mut readers) = (plan::ids(&statement.result_vars), Vec::new());
        mentioned.extend(statement.spools.iter().flatten().flat_map(|spool| plan::ids(&spool.vars)));
        for plan in statement.plans() {
            plan.walk(&mut |node| match &node.op {
                Op::Spooled { spool, vars } if *spool == number => readers.push(vars),
                other => mentioned.extend(other.used_vars()),
            });
        }
        let retained_columns: Vec<_> = (0..spool.vars.len())
            .filter(|index| readers.iter().any(|vars| mentioned.contains(&vars[*index].id)))
            .collect();
        let rows = self.plan_partitions(&spool.plan, &pick_items(&spool.vars, &retained_columns))?;
        let rows =
            if self.is_distributed() { Rows::Staged(self.materialize(rows)) } else { Rows::Spooled(Spool::new(rows)) };
        Ok(self.spools[number].insert(Shared { rows, retained_columns }).clone())
    }
}
