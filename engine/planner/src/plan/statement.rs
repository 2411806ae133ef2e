//! The plan of a whole statement.

use std::collections::{BTreeMap, BTreeSet};

use skep_catalog::Access;
use skep_metastore::{TableKey, TableKind};
use skep_types::Column;

use super::{Op, Plan, Spool, Var, Vars, WriteTarget};

#[derive(Clone)]
pub struct StatementPlan {
    /// The one plan of a query, or an [`Op::Write`] for each destination of a write.
    pub roots: Vec<Plan>,
    /// The subplans that several readers share. A spool reads only earlier ones, and is `None` once it is inlined.
    pub spools: Vec<Option<Spool>>,
    pub vars: Vars,
    /// The variables of a query's result, and the columns as which clients see them. Empty for a write.
    pub result_vars: Vec<Var>,
    pub result_columns: Vec<Column>,
    /// The tables and views that the statement reads, directly or through views.
    pub input_tables: BTreeMap<TableKey, TableKind>,
    /// The privileges that it needs.
    pub accesses: BTreeSet<Access>,
}

impl StatementPlan {
    pub fn plans(&self) -> impl Iterator<Item = &Plan> {
        self.spools.iter().flatten().map(|spool| &spool.plan).chain(&self.roots)
    }

    pub(crate) fn plans_mut(&mut self) -> (Vec<&mut Plan>, &Vars) {
        (self.spools.iter_mut().flatten().map(|spool| &mut spool.plan).chain(&mut self.roots).collect(), &self.vars)
    }

    /// The destination of each root of a write.
    pub fn write_targets(&self) -> impl Iterator<Item = &WriteTarget> {
        self.roots.iter().filter_map(Plan::as_write_target)
    }

    /// The cost of reading all of its files, in bytes.
    pub fn input_bytes(&self) -> u64 {
        let mut bytes = 0;
        for plan in self.plans() {
            plan.walk(&mut |node| bytes += if let Op::Scan(scan) = &node.op { scan.read_cost() } else { 0 });
        }
        bytes
    }
}

impl Plan {
    pub fn as_write_target(&self) -> Option<&WriteTarget> {
        if let Op::Write(target) = &self.op { Some(target) } else { None }
    }
}
