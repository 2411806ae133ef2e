//! TRANSFORM, MAP and REDUCE.

use std::sync::Arc;

use skep_catalog::{Privilege, Resource};
use skep_formats::Format;
use skep_hiveql::ast::{self, RowFormat};
use skep_types::{Column, Error, HiveType, Result};

use super::expr::parse_type_name;
use super::{Binder, NamedColumn};
use crate::context::PlanningContext;
use crate::plan::{Op, ScriptSpec, Var};

impl Binder<'_> {
    /// Returns the operator that pipes `arguments` through `script`, and its output columns.
    pub(super) fn bind_script(&mut self, script: &ast::Script, arguments: Vec<Var>) -> Result<(Op, Vec<NamedColumn>)> {
        let Some(files) = self.cx.script_files.clone() else {
            let error = Error::semantic("TRANSFORM, MAP and REDUCE run programs on the server, and are switched off");
            return Err(error.with_hint("Start the server with --allow-transform, or use the embedded shell."));
        };
        self.require_privilege(Privilege::Administer, Resource::Server);
        let new_column = |name: &str, ty| NamedColumn::new(name, self.vars.create(name, ty));
        let bind_column = |declared: &ast::ColumnDefinition| {
            Ok(new_column(&declared.name.name, declared.ty.as_ref().map_or(Ok(HiveType::String), parse_type_name)?))
        };
        let columns = match script.columns.as_slice() {
            [] => vec![new_column("key", HiveType::String), new_column("value", HiveType::String)],
            columns => columns.iter().map(bind_column).collect::<Result<_>>()?,
        };
        let vars: Vec<_> = columns.iter().map(|column| column.var.clone()).collect();
        // Without an AS clause, everything after the first tab is the value.
        let takes_rest = script.columns.is_empty();
        let script = Arc::new(ScriptSpec {
            command: script.command.clone(),
            input_format: open_text_format(self.cx, script.input_format.as_ref(), &arguments, false)?,
            output_format: open_text_format(self.cx, script.output_format.as_ref(), &vars, takes_rest)?,
            files,
        });
        Ok((Op::Script { script, arguments, vars }, columns))
    }
}

fn open_text_format(
    cx: &PlanningContext,
    row_format: Option<&RowFormat>,
    vars: &[Var],
    takes_rest: bool,
) -> Result<Arc<dyn Format>> {
    let mut descriptor =
        skep_formats::stored_as("textfile").ok_or_else(|| Error::internal("there is no text format"))?;
    let properties = &mut descriptor.properties;
    match row_format {
        None => {
            properties.insert("field.delim".into(), "\t".into());
            properties.insert("serialization.last.column.takes.rest".into(), takes_rest.to_string());
        }
        Some(RowFormat::Delimited(declared)) => properties.extend(declared.iter().cloned()),
        Some(RowFormat::SerDe { class, properties: declared }) => {
            properties.extend(declared.iter().cloned());
            descriptor.serde.clone_from(class);
        }
    }
    let columns: Vec<_> = vars.iter().map(|var| Column::new(&*var.name, var.ty.clone())).collect();
    skep_formats::open(
        &descriptor,
        &columns,
        &skep_formats::Options { output_codec: None, ..cx.catalog.get_format_options() },
    )
}
