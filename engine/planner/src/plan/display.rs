//! The logical plan as EXPLAIN EXTENDED shows it.

use std::fmt;

use super::{Definition, JoinKind, Op, Plan, Var};

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let depth = f.width().unwrap_or(0);
        writeln!(f, "{:depth$}{}", "", self.op)?;
        self.inputs.iter().try_for_each(|input| write!(f, "{input:0$}", depth + 2))
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scan(scan) => write!(f, "Scan {}: {}", scan.table.key, format_list(&scan.filters)),
            Self::Rows { batch, .. } => write!(f, "Rows: {}", batch.num_rows()),
            Self::Spooled { spool, .. } => write!(f, "Spooled: {spool}"),
            Self::Filter(conditions) => write!(f, "Filter: {}", format_list(conditions)),
            Self::Compute(definitions) => write!(f, "Compute: {}", format_definitions(definitions)),
            Self::Expand { vars, variants } => {
                write!(f, "Expand: {} variants of {}", variants.len(), format_names(vars))
            }
            Self::Aggregate { keys, calls } => {
                write!(f, "Aggregate by [{}]: {}", format_names(keys), format_definitions(calls))
            }
            Self::Window(calls) => write!(f, "Window: {}", format_definitions(calls)),
            Self::Unnest { rows, vars, .. } => write!(f, "Unnest {rows}: {}", format_names(vars)),
            Self::Join(join) => {
                match &join.kind {
                    JoinKind::Mark(var) => write!(f, "Mark {}", var.name)?,
                    kind => write!(f, "{kind:?}")?,
                }
                let side = if join.build.left { "first" } else { "second" };
                let (rows, probe_rows) = (join.build.rows, join.build.probe_rows);
                write!(
                    f,
                    " join, {side} input of {rows:.0} rows against {probe_rows:.0}: {}",
                    format_list(&join.conditions)
                )
            }
            Self::Union { vars, .. } => write!(f, "Union: {}", format_names(vars)),
            Self::Sort(order) => write!(f, "Sort: {}", format_list(order)),
            Self::Distribute { keys, order, .. } => {
                write!(f, "Distribute by [{}]: {}", format_names(keys), format_list(order))
            }
            Self::Limit { offset, count } => write!(f, "Limit: {count} after {offset}"),
            Self::Write(target) => write!(f, "Write: {}", target.name()),
            Self::Script { script, .. } => write!(f, "Script: {}", script.command),
        }
    }
}

fn format_list(items: impl IntoIterator<Item = impl fmt::Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn format_names(vars: &[Var]) -> String {
    format_list(vars.iter().map(|var| &var.name))
}

fn format_definitions(definitions: &[Definition]) -> String {
    format_list(definitions.iter().map(|(var, expr)| format!("{} = {expr}", var.name)))
}
