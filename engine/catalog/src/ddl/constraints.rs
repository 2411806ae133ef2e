//! Declaring constraints. Inserts enforce NOT NULL, CHECK and DEFAULT; keys are only recorded, as in Hive.

use skep_ddl as ddl;
use skep_metastore::{Constraint, ConstraintKind, Field, Table, TableKey};
use skep_types::{Error, Result};

use super::storage::resolve_column_names;
use crate::catalog::Catalog;

/// Type-checks the expressions that a table stores, so that a mistake fails the DDL and not the first insert.
pub trait ExpressionValidator: Sync {
    fn validate_default(&self, expression: &str) -> Result<()>;

    fn validate_check(&self, table: &Table, condition: &str) -> Result<()>;
}

pub(super) async fn add_constraint(
    catalog: &Catalog,
    table: &mut Table,
    declared: &ddl::Constraint,
    validator: &dyn ExpressionValidator,
) -> Result<()> {
    let own_columns: Vec<Field> = table.all_columns().cloned().collect();
    let columns = resolve_column_names(&own_columns, &declared.columns)?;
    let (kind, prefix) = match &declared.kind {
        ddl::ConstraintKind::PrimaryKey => (ConstraintKind::PrimaryKey, "pk"),
        ddl::ConstraintKind::Unique => (ConstraintKind::Unique, "uk"),
        ddl::ConstraintKind::NotNull => (ConstraintKind::NotNull, "nn"),
        ddl::ConstraintKind::Default(text) => (ConstraintKind::Default(text.clone()), "dc"),
        ddl::ConstraintKind::Check(text) => (ConstraintKind::Check(text.clone()), "ck"),
        ddl::ConstraintKind::ForeignKey { table: name, columns: referenced } => {
            let is_own = catalog.qualify_name(name) == TableKey::new(&table.key.database, &table.key.name);
            let parent = if is_own { table.clone() } else { catalog.get_table(name).await? };
            let parent_columns = resolve_column_names(&parent.all_columns().cloned().collect::<Vec<_>>(), referenced)?;
            if parent_columns.len() != columns.len() {
                return Err(invalid_constraint_error(
                    "The number of foreign key columns should be same as number of parent key columns",
                ));
            }
            (ConstraintKind::ForeignKey { parent: parent.key, parent_columns }, "fk")
        }
    };
    let invalid_expression =
        |text: &str, error: Error| invalid_constraint_error(&format!("in ({text}): {}", error.message));
    match &kind {
        ConstraintKind::Default(text) => {
            validator.validate_default(text).map_err(|error| invalid_expression(text, error))?
        }
        ConstraintKind::Check(text) => {
            validator.validate_check(table, text).map_err(|error| invalid_expression(text, error))?
        }
        _ => {}
    }
    if kind == ConstraintKind::PrimaryKey && table.constraints.iter().any(|other| other.kind == kind) {
        return Err(invalid_constraint_error(&format!("Primary key already exists for: {}", table.key)));
    }
    let is_taken = |name: &String| table.constraints.iter().any(|other| other.name == *name);
    let name = match &declared.name {
        Some(name) if is_taken(&name.name) => {
            return Err(invalid_constraint_error(&format!("Constraint name already exists: {}", name.name)));
        }
        Some(name) => name.name.clone(),
        None => {
            (1..).map(|n| format!("{prefix}_{}_{n}", table.key.name)).find(|name| !is_taken(name)).unwrap_or_default()
        }
    };
    let ddl::Constraint { enabled, validated, rely, .. } = *declared;
    table.constraints.push(Constraint { name, columns, kind, enabled, validated, rely });
    table.constraints.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(())
}

pub(super) fn remove_constraint(table: &mut Table, name: &ddl::Ident) -> Result<()> {
    let index = table.constraints.iter().position(|constraint| constraint.name == name.name);
    table.constraints.remove(
        index.ok_or_else(|| invalid_constraint_error(&format!("The constraint {} does not exist", name.name)))?,
    );
    Ok(())
}

fn invalid_constraint_error(reason: &str) -> Error {
    Error::coded(10326, format!("Invalid Constraint syntax {reason}"))
}
