//! Common subexpression elimination within one operator.

use std::collections::HashMap;

use datafusion_common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_expr::{Expr, Operator};
use skep_planner::plan::expr;
use skep_types::{HiveType, Result};

use super::{PhysicalPlanner, RequiredProperties, add_columns};
use crate::operators::Exec;

/// Hashing every part of an expression takes time that grows with the square of its depth.
const MAX_SIZE: usize = 2000;

impl PhysicalPlanner<'_> {
    /// Adds a column to `input` for each subexpression that is repeated in `values`, and rewrites them to use it.
    pub(super) fn extract_common_subexpressions(&self, input: Exec, values: &mut [Expr]) -> Result<Exec> {
        if values.iter().map(expr::count_nodes).sum::<usize>() > MAX_SIZE {
            return Ok(input);
        }
        let mut counts: HashMap<&Expr, usize> = HashMap::new();
        let mut repeated = Vec::new();
        for value in &*values {
            // The visitor never fails.
            let _ = value.apply(|node| {
                if matches!(node, Expr::ScalarFunction(_) | Expr::BinaryExpr(_) | Expr::Cast(_) | Expr::Case(_))
                    && !node.is_volatile()
                {
                    let count = counts.entry(node).or_default();
                    *count += 1;
                    if *count == 2 {
                        repeated.push(node.clone());
                    }
                    if *count > 1 {
                        return Ok(TreeNodeRecursion::Jump);
                    }
                }
                // What is evaluated only for some rows may fail on the others.
                let is_conditional = matches!(node, Expr::Case(_))
                    || [Operator::And, Operator::Or].iter().any(|op| expr::as_binary(node, *op).is_some());
                Ok(if is_conditional { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue })
            });
        }
        if repeated.is_empty() {
            return Ok(input);
        }
        let vars = repeated
            .iter()
            .map(|part| self.statement.vars.create_for_call("shared", part, HiveType::Void))
            .collect::<Result<Vec<_>>>()?;
        for value in values {
            *value = expr::replace(std::mem::take(value), |node| {
                repeated.iter().position(|part| part == node).map(|index| vars[index].expr())
            });
        }
        let all_columns = RequiredProperties::from_vars(
            input.schema().fields().iter().map(|field| expr::parse_var_id(field.name())).collect(),
        );
        let input = self.extract_common_subexpressions(input, &mut repeated)?;
        add_columns(input, &all_columns, &vars, &[repeated])
    }
}
