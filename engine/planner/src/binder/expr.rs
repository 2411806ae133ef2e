//! Scalar expressions. Their typing rules are in `skep_functions`; this file resolves names.

use datafusion_expr::Expr;
use skep_functions::{self as functions, Kind, TypedExpr};
use skep_hiveql::ast::{self, ExprKind, Ident};
use skep_settings::keys;
use skep_types::{Error, HiveType, Result};

use super::block::Block;
use super::{Binder, NamedColumn, Scope};
use crate::plan::{constant, expr};

/// The most nodes that a macro call may expand to.
const MAX_MACRO_SIZE: usize = 100_000;

pub(crate) fn parse_type_name(name: &ast::TypeName) -> Result<HiveType> {
    name.text.parse().map_err(|error: Error| error.with_offset(name.offset))
}

pub(super) fn get_function_kind(call: &ast::Call) -> Option<Kind> {
    functions::lookup(&call.name.name).map(|function| function.kind)
}

impl Binder<'_> {
    /// Binds an expression over `scope` that needs no operator under it, such as a default value or a CHECK.
    pub(crate) fn bind_standalone_expr(&mut self, expr: &ast::Expr, scope: Scope) -> Result<TypedExpr> {
        let (value, mut block) = self.bind_in_block(Block::new(scope, 0), |binder| binder.bind_expr(expr))?;
        if block.steps_mut().is_empty() {
            Ok(value)
        } else {
            Err(Error::unsupported("A subquery in this place").with_offset(expr.offset))
        }
    }

    pub(super) fn bind_expr(&mut self, expr: &ast::Expr) -> Result<TypedExpr> {
        self.bind_expr_kind(expr).map_err(|error| error.with_offset(expr.offset))
    }

    fn bind_expr_kind(&mut self, expr: &ast::Expr) -> Result<TypedExpr> {
        if let Some(key) = self.find_group_key(expr)? {
            return Ok(key);
        }
        if let Some(path) = expr.path() {
            return self.bind_column(&path);
        }
        match &expr.kind {
            ExprKind::Null => Ok(functions::null()),
            ExprKind::Boolean(value) => Ok(functions::boolean(*value)),
            ExprKind::Number(text) => functions::number_literal(text),
            ExprKind::String(text) => Ok(functions::string_literal(text)),
            ExprKind::TypedLiteral(ty, text) => {
                let value = self.cast_to(functions::string_literal(text), &parse_type_name(ty)?)?;
                if expr::as_literal(&value.expr).is_some_and(|value| value.is_null()) {
                    return Err(Error::semantic(format!("Unable to convert '{text}' to a {} literal", value.ty)));
                }
                Ok(value)
            }
            ExprKind::Field(inner, name) => functions::field(self.bind_expr(inner)?, &name.name).map(fold_constants),
            ExprKind::Operator(name, args) => {
                let args = self.bind_arguments(args)?;
                self.check_comparison(name, &args)?;
                self.call_function(name, args)
            }
            ExprKind::Call(call) => self.bind_function_call(call),
            ExprKind::Cast(inner, ty) => {
                let value = self.bind_expr(inner)?;
                self.cast_to(value, &parse_type_name(ty)?)
            }
            ExprKind::Subquery(query) => self.bind_scalar_subquery(query),
            ExprKind::Exists(query) => self.bind_exists(query),
            ExprKind::InSubquery(value, query) => self.bind_in_subquery(value, query),
            ExprKind::Star(_) => Err(Error::semantic("* can stand only in a select list or as a function's arguments")),
            ExprKind::Default | ExprKind::Column(_) => {
                Err(Error::semantic("DEFAULT can stand only in INSERT … VALUES"))
            }
        }
    }

    /// Binds a predicate. Like Hive's optimizer, this accepts any value that casts to a boolean.
    pub(super) fn bind_condition(&mut self, expr: &ast::Expr) -> Result<Expr> {
        let value = self.bind_expr(expr)?;
        Ok(self.cast_to(value, &HiveType::Boolean).map_err(|error| error.with_offset(expr.offset))?.expr)
    }

    pub(crate) fn call_function(&self, name: &str, args: Vec<TypedExpr>) -> Result<TypedExpr> {
        let is_constant = args.iter().all(|arg| expr::as_literal(&arg.expr).is_some());
        let value = functions::call(name, args, &self.cx.functions)?;
        Ok(if is_constant { fold_constants(value) } else { value })
    }

    pub(crate) fn cast_to(&self, value: TypedExpr, to: &HiveType) -> Result<TypedExpr> {
        functions::cast(value, to, &self.cx.functions)
    }

    /// Binds arguments, expanding each `*`.
    pub(super) fn bind_arguments(&mut self, args: &[ast::Expr]) -> Result<Vec<TypedExpr>> {
        let mut values = Vec::with_capacity(args.len());
        for arg in args {
            match &arg.kind {
                ExprKind::Star(qualifier) => {
                    values.extend(self.expand_star(qualifier, arg.offset)?.into_iter().map(|(_, value)| value))
                }
                _ => values.push(self.bind_expr(arg)?),
            }
        }
        Ok(values)
    }

    /// The columns of `*` or `t.*`, or the fields of `struct_column.*`, each with its value here.
    pub(super) fn expand_star(&mut self, qualifier: &[Ident], offset: usize) -> Result<Vec<(NamedColumn, TypedExpr)>> {
        let path: Vec<_> = qualifier.iter().collect();
        let columns: Vec<_> = self.current_block()?.scope.get_star_columns(&path).into_iter().cloned().collect();
        if !columns.is_empty() {
            let level = self.blocks.len() - 1;
            let value = |column: NamedColumn| self.get_column_value(level, &column).map(|value| (column, value));
            return columns.into_iter().map(value).collect::<Result<_>>().map_err(|error| error.with_offset(offset));
        }
        let Some(first) = path.first() else {
            return Err(Error::semantic("* needs a FROM clause").with_offset(offset));
        };
        let invalid = || Error::coded(10009, format!("Invalid table alias '{}'", first.written)).with_offset(offset);
        let struct_value = self.bind_column(&path).map_err(|_| invalid())?;
        let HiveType::Struct(fields) = &struct_value.ty else { return Err(invalid()) };
        let field = |field: &skep_types::Column| {
            let value = functions::field(struct_value.clone(), &field.name.to_lowercase())?;
            Ok((NamedColumn::new(field.name.to_lowercase(), self.vars.create(&field.name, field.ty.clone())), value))
        };
        fields.iter().map(field).collect()
    }

    fn bind_column(&mut self, path: &[&Ident]) -> Result<TypedExpr> {
        let (value, used) = self.find_column(path)?;
        let field =
            |value, name: &&Ident| functions::field(value, &name.name).map_err(|error| error.with_offset(name.offset));
        path[used..].iter().try_fold(value, field)
    }

    /// Returns the value that `path` begins with, and the number of its segments that were consumed.
    fn find_column(&mut self, path: &[&Ident]) -> Result<(TypedExpr, usize)> {
        let name = path[0];
        let block = self.current_block()?;
        if let Some(argument) = block.parameters.get(&name.name) {
            return Ok((argument.clone(), 1));
        }
        let names_a_table = path.len() > 1 && block.scope.has_table(&name.name);
        if !names_a_table && let Some((output, _)) = block.outputs.resolve(&path[..1])? {
            return Ok((output.var.typed(), 1));
        }
        let innermost = self.blocks.len() - 1;
        for level in (0..=innermost).rev() {
            let found = self.blocks[level].resolve_column(path).and_then(|found| {
                found.map(|(column, used)| Ok((self.get_column_value(level, column)?, used))).transpose()
            });
            // A select-list alias applies if the name is not a usable column.
            if !matches!(found, Ok(Some(_)))
                && level == innermost
                && !names_a_table
                && let Some(value) = self.resolve_alias(name)?
            {
                return Ok((value, 1));
            }
            if let Some(found) = found.map_err(|error| error.with_offset(name.offset))? {
                return Ok(found);
            }
            if name.name == "grouping__id" && level == innermost {
                return Ok((self.bind_grouping_id()?, 1));
            }
        }
        let nearest = self.blocks.iter().rev().find(|block| block.scope.has_table(&name.name));
        Err(nearest.unwrap_or(&self.blocks[innermost]).scope.missing_column_error(path))
    }

    fn resolve_alias(&mut self, name: &Ident) -> Result<Option<TypedExpr>> {
        // The aliases are out of scope inside their own expressions.
        let aliases = std::mem::take(&mut self.current_block()?.aliases);
        let value =
            aliases.iter().find(|(alias, _)| *alias == name.name).map(|(_, expr)| self.bind_expr(expr)).transpose();
        self.current_block()?.aliases = aliases;
        value
    }

    fn bind_function_call(&mut self, call: &ast::Call) -> Result<TypedExpr> {
        let name = call.name.name.as_str();
        if let Some(window) = &call.over {
            return self.bind_window_call(call, window);
        }
        let user_macro = self.cx.macros.get(name).cloned();
        match (get_function_kind(call), user_macro) {
            (Some(Kind::Aggregate), None) => self.bind_aggregate_call(call),
            _ if call.distinct => Err(Error::semantic(format!("DISTINCT is only for aggregates, and {name} is none"))),
            (_, Some(definition)) => self.expand_macro(&definition, &call.args),
            _ if name == "grouping" => self.bind_grouping_call(&call.args),
            (Some(Kind::Scalar), _) => {
                let args = self.bind_arguments(&call.args)?;
                self.call_function(name, args)
            }
            (Some(Kind::Window), _) => Err(Error::coded(10247, format!("Missing over clause for function : {name}"))),
            (Some(Kind::Table), _) => Err(Error::coded(
                10081,
                "UDTF's are not supported outside the SELECT clause, nor nested in expressions",
            )
            .with_hint(format!("Use LATERAL VIEW {name}(…)."))),
            (None, _) => Err(unknown_function_error(&call.name)),
        }
    }

    fn expand_macro(&mut self, definition: &ast::Macro, args: &[ast::Expr]) -> Result<TypedExpr> {
        let (name, args) = (&definition.name.name, self.bind_arguments(args)?);
        if args.len() != definition.parameters.len() {
            let count = definition.parameters.len();
            return Err(Error::coded(10015, format!("The macro {name} accepts exactly {count} arguments.")));
        }
        let mut block = Block::default();
        for ((parameter, ty), value) in definition.parameters.iter().zip(args) {
            block.parameters.insert(parameter.name.clone(), self.cast_to(value, &parse_type_name(ty)?)?);
        }
        let expanded = self
            .bind_definition(name, |binder| binder.bind_in_block(block, |binder| binder.bind_expr(&definition.body)));
        // Offsets in the body belong to the statement that defined it.
        let (value, mut block) = expanded.map_err(|error| Error { offset: None, ..error })?;
        if !block.steps_mut().is_empty() {
            return Err(Error::unsupported("A subquery in a macro"));
        }
        if expr::count_nodes(&value.expr) > MAX_MACRO_SIZE {
            return Err(Error::semantic(format!("The macro {name} expands to more than {MAX_MACRO_SIZE} terms")));
        }
        Ok(value)
    }

    /// Checks a macro's body by calling it with NULLs.
    pub(crate) fn check_macro(&mut self, definition: &ast::Macro) -> Result<()> {
        let nulls = vec![ast::Expr { kind: ExprKind::Null, offset: 0 }; definition.parameters.len()];
        self.bind_in_block(Block::default(), |binder| binder.expand_macro(definition, &nulls)).map(drop)
    }

    /// The strict check against comparisons that lose a bigint's digits. Like Hive, it lets constants pass.
    fn check_comparison(&self, operator: &str, args: &[TypedExpr]) -> Result<()> {
        let ([left, right], "=" | "<>" | "<" | "<=" | ">" | ">=" | "<=>") = (args, operator) else { return Ok(()) };
        let other = match (&left.ty, &right.ty) {
            (HiveType::BigInt, other) | (other, HiveType::BigInt) if *other == HiveType::Double || other.is_text() => {
                other
            }
            _ => return Ok(()),
        };
        if self.cx.settings().is_strict_check_enabled(&keys::STRICT_TYPES)
            && args.iter().all(|arg| expr::as_literal(&arg.expr).is_none())
        {
            let what = format!("Unsafe compares between different types (bigint and {other})");
            return Err(skep_settings::strict_mode_error(&what, &keys::STRICT_TYPES));
        }
        Ok(())
    }
}

pub(super) fn unknown_function_error(name: &Ident) -> Error {
    let function_names = functions::all().map(|function| function.name);
    Error::coded(10011, format!("Invalid function {}", name.written))
        .with_offset(name.offset)
        .with_suggestion(&name.name, function_names)
}

fn fold_constants(value: TypedExpr) -> TypedExpr {
    TypedExpr { expr: constant::fold(value.expr), ty: value.ty }
}
