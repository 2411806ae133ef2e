//! The columns that a FROM clause brings into scope, and their resolution by name.

use std::collections::HashSet;

use skep_hiveql::ast::Ident;
use skep_types::{Error, Result};

use crate::plan::Var;

#[derive(Debug, Clone)]
pub(crate) struct NamedColumn {
    pub name: String,
    pub var: Var,
    /// The table or alias that qualifies it.
    pub table: Option<String>,
    /// Set where the table has no alias, so that `db.t.c` works.
    pub database: Option<String>,
    pub visibility: Visibility,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Visibility {
    Normal,
    /// A virtual column, which `*` leaves out.
    Virtual,
    /// One side of a USING column, which must be qualified by its table's name.
    Qualified,
    /// A column that `*` has brought into a subquery under a duplicate name. Only another `*` selects it.
    Shadowed,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Scope {
    pub columns: Vec<NamedColumn>,
}

impl NamedColumn {
    pub fn new(name: impl Into<String>, var: Var) -> Self {
        Self { name: name.into(), var, table: None, database: None, visibility: Visibility::Normal }
    }

    fn matches_qualifier(&self, qualifier: &[&Ident]) -> bool {
        let is = |actual: &Option<String>, name: &Ident| actual.as_ref() == Some(&name.name);
        match qualifier {
            [] => self.visibility != Visibility::Qualified,
            [table] => is(&self.table, table),
            [database, table] => is(&self.database, database) && is(&self.table, table),
            _ => false,
        }
    }
}

impl Scope {
    /// `columns` as the columns of the table `alias`.
    pub fn from_alias(alias: Option<&Ident>, columns: Vec<NamedColumn>) -> Self {
        let table = alias.map(|alias| alias.name.clone());
        let mut names = HashSet::new();
        let rename = |column: NamedColumn| {
            let is_shadowed = !names.insert(column.name.clone()) && column.table.is_some();
            let visibility = if is_shadowed { Visibility::Shadowed } else { Visibility::Normal };
            NamedColumn { table: table.clone(), database: None, visibility, ..column }
        };
        Self { columns: columns.into_iter().map(rename).collect() }
    }

    pub fn concat(mut self, other: Self) -> Self {
        self.columns.extend(other.columns);
        self
    }

    /// Resolves the column that begins `path`, and returns the number of segments consumed; the rest are struct fields.
    /// A table's name has precedence over a struct column's.
    pub fn resolve(&self, path: &[&Ident]) -> Result<Option<(&NamedColumn, usize)>> {
        self.resolve_among(path, |_| true)
    }

    pub fn resolve_among(
        &self,
        path: &[&Ident],
        is_candidate: impl Fn(&NamedColumn) -> bool,
    ) -> Result<Option<(&NamedColumn, usize)>> {
        for length in (1..=path.len().min(3)).rev() {
            let (qualifier, name) = (&path[..length - 1], path[length - 1]);
            let mut matches = self.columns.iter().filter(|column| {
                column.name == name.name
                    && column.visibility != Visibility::Shadowed
                    && column.matches_qualifier(qualifier)
                    && is_candidate(column)
            });
            let Some(first) = matches.next() else { continue };
            if matches.any(|other| other.var.id != first.var.id) {
                let message = format!("Ambiguous column reference {}", name.written);
                return Err(Error::coded(10007, message)
                    .with_offset(name.offset)
                    .with_hint("Put its table's name in front of it."));
            }
            return Ok(Some((first, length)));
        }
        Ok(None)
    }

    /// The columns of `*` or `qualifier.*`.
    pub fn get_star_columns(&self, qualifier: &[&Ident]) -> Vec<&NamedColumn> {
        self.columns
            .iter()
            .filter(|column| column.visibility != Visibility::Virtual && column.matches_qualifier(qualifier))
            .collect()
    }

    pub fn has_table(&self, name: &str) -> bool {
        self.columns.iter().any(|column| column.table.as_deref() == Some(name))
    }

    /// Hive's error for a `path` that is not here.
    pub fn missing_column_error(&self, path: &[&Ident]) -> Error {
        if let [table, column, ..] = path
            && self.has_table(&table.name)
        {
            let names = self.get_star_columns(&[table]).into_iter().map(|column| column.name.as_str());
            let error = Error::coded(10002, format!("Invalid column reference '{}'", column.written));
            return error.with_offset(column.offset).with_suggestion(&column.name, names);
        }
        if matches!(path[0].name.as_str(), "block__offset__inside__file" | "row__offset__inside__block" | "row__id") {
            return Error::unsupported(format!("The virtual column {}", path[0].written)).with_offset(path[0].offset);
        }
        let columns: Vec<_> = self.get_star_columns(&[]).into_iter().map(|column| column.name.as_str()).collect();
        let tables = self.columns.iter().filter_map(|column| column.table.as_deref());
        let (name, possible) = (&path[0].written, columns.join(", "));
        let message =
            format!("Invalid table alias or column reference '{name}': (possible column names are: {possible})");
        Error::coded(10004, message)
            .with_offset(path[0].offset)
            .with_suggestion(&path[0].name, columns.iter().copied().chain(tables))
    }
}
