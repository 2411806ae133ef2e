//! Converts sqlparser's expression nodes to ours.
//!
//! Patterns list every field that has a meaning, so that syntax which sqlparser accepts is either converted or rejected.

use sqlparser::ast as sql;

use super::Parser;
use crate::ast::{Call, Expr, ExprKind, Ident};
use crate::tokens::get_span_offset;
use crate::{ParseError, Result};

pub(super) fn make_operator(name: &'static str, operands: Vec<Expr>, offset: usize) -> Expr {
    Expr { kind: ExprKind::Operator(name, operands), offset }
}

pub(super) fn make_call(name: Ident, args: Vec<Expr>) -> ExprKind {
    ExprKind::Call(Box::new(Call { name, args, distinct: false, ignore_nulls: false, over: None }))
}

pub(super) fn negate_if(negated: bool, expr: Expr) -> Expr {
    let offset = expr.offset;
    if negated { make_operator("not", vec![expr], offset) } else { expr }
}

pub(super) fn convert_identifier(identifier: sql::Ident) -> Ident {
    let sql::Ident { value, quote_style, span } = identifier;
    Ident { quoted: quote_style.is_some(), ..Ident::new(value, get_span_offset(span)) }
}

fn get_binary_operator_name(operator: &sql::BinaryOperator) -> Option<&'static str> {
    use sql::BinaryOperator::*;
    Some(match operator {
        Eq => "=",
        NotEq => "<>",
        Spaceship => "<=>",
        Lt => "<",
        LtEq => "<=",
        Gt => ">",
        GtEq => ">=",
        Plus => "+",
        Minus => "-",
        Multiply => "*",
        Divide => "/",
        Modulo => "%",
        StringConcat => "||",
        BitwiseOr => "|",
        BitwiseAnd => "&",
        BitwiseXor => "^",
        _ => return None,
    })
}

impl Parser<'_, '_> {
    /// Converts a result of sqlparser's `parse_subexpr`, which is always a placeholder.
    pub(super) fn convert_expr(&mut self, node: sql::Expr) -> Result<Expr> {
        match node {
            sql::Expr::Value(sql::ValueWithSpan { value: sql::Value::Placeholder(_), span }) => self.take_operand(span),
            _ => Err(self.syntax_error("an expression")),
        }
    }

    fn convert_exprs(&mut self, nodes: impl IntoIterator<Item = sql::Expr>) -> Result<Vec<Expr>> {
        nodes.into_iter().map(|node| self.convert_expr(node)).collect()
    }

    /// Converts a node of sqlparser's `parse_prefix` or `parse_infix`. `at` is the offset of its first token or operator.
    pub(super) fn convert_node(&mut self, node: sql::Expr, offset: usize) -> Result<Expr> {
        use sql::Expr::*;
        let (name, operands, negated) = match node {
            BinaryOp { left, op, right } => {
                let name =
                    get_binary_operator_name(&op).ok_or_else(|| unsupported_at(offset, &format!("Operator {op}")))?;
                (name, self.convert_exprs([*left, *right])?, false)
            }
            UnaryOp { op, expr } => {
                let name = match op {
                    sql::UnaryOperator::Not => "not",
                    sql::UnaryOperator::Minus => "negative",
                    sql::UnaryOperator::Plus => "positive",
                    sql::UnaryOperator::BitwiseNot => "~",
                    _ => return Err(unsupported_at(offset, &format!("Operator {op}"))),
                };
                (name, self.convert_exprs([*expr])?, false)
            }
            IsNull(expr) | IsUnknown(expr) => ("isnull", self.convert_exprs([*expr])?, false),
            IsNotNull(expr) | IsNotUnknown(expr) => ("isnotnull", self.convert_exprs([*expr])?, false),
            IsTrue(expr) => ("istrue", self.convert_exprs([*expr])?, false),
            IsNotTrue(expr) => ("isnottrue", self.convert_exprs([*expr])?, false),
            IsFalse(expr) => ("isfalse", self.convert_exprs([*expr])?, false),
            IsNotFalse(expr) => ("isnotfalse", self.convert_exprs([*expr])?, false),
            IsDistinctFrom(left, right) => ("<=>", self.convert_exprs([*left, *right])?, true),
            IsNotDistinctFrom(left, right) => ("<=>", self.convert_exprs([*left, *right])?, false),
            Between { expr, negated, low, high } => ("between", self.convert_exprs([*expr, *low, *high])?, negated),
            Like { negated, any: false, expr, pattern, escape_char: None } => {
                ("like", self.convert_exprs([*expr, *pattern])?, negated)
            }
            Like { escape_char: Some(_), .. } => return Err(unsupported_at(offset, "LIKE with ESCAPE")),
            Case { operand, conditions, else_result, case_token: _, end_token: _ } => {
                let name = if operand.is_some() { "case" } else { "when" };
                let branches =
                    conditions.into_iter().flat_map(|sql::CaseWhen { condition, result }| [condition, result]);
                let nodes = operand.map(|node| *node).into_iter().chain(branches).chain(else_result.map(|node| *node));
                (name, self.convert_exprs(nodes)?, false)
            }
            Tuple(fields) => ("struct", self.convert_exprs(fields)?, false),
            primary => return Ok(Expr { kind: self.convert_primary(primary, offset)?, offset }),
        };
        Ok(negate_if(negated, make_operator(name, operands, offset)))
    }

    fn convert_primary(&mut self, node: sql::Expr, offset: usize) -> Result<ExprKind> {
        use sql::DateTimeField::{Custom, NoDateTime};
        use sql::Expr::*;
        let get_written_name =
            |parser: &Self| Ident::new(parser.tokens().get(parser.tokens().find_index(offset)).text, offset);
        Ok(match node {
            Identifier(identifier) => ExprKind::Column(convert_identifier(identifier)),
            Value(literal) => match literal.value {
                sql::Value::Null => ExprKind::Null,
                sql::Value::Boolean(value) => ExprKind::Boolean(value),
                sql::Value::Number(text, false) => ExprKind::Number(text),
                sql::Value::SingleQuotedString(text) => ExprKind::String(text),
                value => return Err(unsupported_at(offset, &format!("The literal {value}"))),
            },
            Nested(inner) => self.convert_expr(*inner)?.kind,
            // No unit is a keyword to sqlparser, so all of them are `Custom`.
            Extract { field: Custom(unit), syntax: sql::ExtractSyntax::From, expr } => {
                let unit = self.convert_name(unit)?;
                let function = if unit.name == "week" { Ident::new("weekofyear", unit.offset) } else { unit };
                make_call(function, self.convert_exprs([*expr])?)
            }
            Floor { expr, field: sql::CeilFloorKind::DateTimeField(Custom(unit)) } => {
                let function = Ident::new(format!("floor_{}", self.convert_name(unit)?.name), offset);
                make_call(function, self.convert_exprs([*expr])?)
            }
            Floor { expr, field: sql::CeilFloorKind::DateTimeField(NoDateTime) } => {
                make_call(get_written_name(self), self.convert_exprs([*expr])?)
            }
            Substring { substring_from: None, substring_for: Some(_), .. } => {
                return Err(unsupported_at(offset, "SUBSTRING with FOR but without FROM"));
            }
            Substring { expr, substring_from, substring_for, special: _, shorthand: _ } => {
                let nodes = [Some(expr), substring_from, substring_for].into_iter().flatten().map(|node| *node);
                make_call(get_written_name(self), self.convert_exprs(nodes)?)
            }
            _ => return Err(unsupported_at(offset, &format!("This form of {}", get_written_name(self).written))),
        })
    }

    /// sqlparser accepts a string literal as an identifier, and Hive does not.
    fn convert_name(&self, identifier: sql::Ident) -> Result<Ident> {
        if identifier.quote_style == Some('\'') {
            return Err(self.syntax_error_at(get_span_offset(identifier.span), "a name"));
        }
        Ok(convert_identifier(identifier))
    }

    /// Applies the fields and subscripts of `access_chain` to `expr`, which the running hook has just parsed.
    pub(super) fn convert_access_chain(&mut self, mut expr: Expr, access_chain: Vec<sql::AccessExpr>) -> Result<Expr> {
        let offset = expr.offset;
        for access in access_chain {
            self.record_depth(self.dialect.max_depth.get() + 1)?;
            let kind = match access {
                sql::AccessExpr::Dot(sql::Expr::Identifier(field)) => {
                    ExprKind::Field(Box::new(expr), self.convert_name(field)?)
                }
                sql::AccessExpr::Dot(node) => {
                    return Err(match self.convert_expr(node)? {
                        Expr { kind: ExprKind::Call(_), .. } => unsupported_at(offset, "A qualified function name"),
                        field => self.syntax_error_at(field.offset, "a name"),
                    });
                }
                sql::AccessExpr::Subscript(sql::Subscript::Index { index }) => {
                    ExprKind::Operator("index", vec![expr, self.convert_expr(index)?])
                }
                sql::AccessExpr::Subscript(sql::Subscript::Slice { .. }) => {
                    return Err(unsupported_at(offset, "An array slice"));
                }
            };
            expr = Expr { kind, offset };
        }
        Ok(expr)
    }

    /// Converts a call that sqlparser has parsed up to its OVER clause.
    pub(super) fn convert_function(&mut self, function: sql::Function) -> Result<Call> {
        let sql::Function { name, uses_odbc_syntax, parameters, args, within_group, filter, null_treatment, over } =
            function;
        let (Ok([sql::ObjectNamePart::Identifier(name)]), false, sql::FunctionArguments::None, None) =
            (<[_; 1]>::try_from(name.0), uses_odbc_syntax, parameters, over)
        else {
            return Err(self.unsupported_error("This form of function call", ""));
        };
        let name = convert_identifier(name);
        if !within_group.is_empty() {
            return Err(unsupported_at(name.offset, "WITHIN GROUP"));
        }
        if filter.is_some() {
            return Err(unsupported_at(name.offset, "FILTER on an aggregate function"));
        }
        let sql::FunctionArguments::List(sql::FunctionArgumentList { duplicate_treatment, args, clauses }) = args
        else {
            return Err(unsupported_at(name.offset, "A function call without an argument list"));
        };
        let mut ignore_nulls = null_treatment == Some(sql::NullTreatment::IgnoreNulls);
        for clause in clauses {
            use sql::FunctionArgumentClause::*;
            match clause {
                IgnoreOrRespectNulls(treatment) => ignore_nulls = treatment == sql::NullTreatment::IgnoreNulls,
                OrderBy(_) => return Err(unsupported_at(name.offset, "ORDER BY in an argument list")),
                Where(_) => return Err(unsupported_at(name.offset, "WHERE in an argument list")),
                _ => return Err(unsupported_at(name.offset, "A clause in an argument list")),
            }
        }
        let mut star_offset = None;
        let args = args.into_iter().map(|argument| self.convert_argument(argument, name.offset, &mut star_offset));
        let args = args.collect::<Result<_>>()?;
        let distinct = duplicate_treatment == Some(sql::DuplicateTreatment::Distinct);
        Ok(Call { name, args, distinct, ignore_nulls, over: None })
    }

    /// `star_offset` caches the position of the call's first `*`, which sqlparser does not record.
    fn convert_argument(
        &mut self,
        argument: sql::FunctionArg,
        call_offset: usize,
        star_offset: &mut Option<usize>,
    ) -> Result<Expr> {
        match argument {
            sql::FunctionArg::Unnamed(sql::FunctionArgExpr::Expr(node)) => self.convert_expr(node),
            sql::FunctionArg::Unnamed(sql::FunctionArgExpr::Wildcard) => {
                let offset = *star_offset.get_or_insert_with(|| {
                    let mut tokens = self.tokens().iter_enclosed(self.tokens().find_index(call_offset) + 1);
                    tokens.find(|token| token.text == "*").map_or(call_offset, |token| token.offset)
                });
                Ok(Expr { kind: ExprKind::Star(Vec::new()), offset })
            }
            sql::FunctionArg::Unnamed(sql::FunctionArgExpr::QualifiedWildcard(qualifier)) => {
                let names = qualifier.0.into_iter().map(|part| match part {
                    sql::ObjectNamePart::Identifier(name) if name.quote_style != Some('\'') => {
                        Ok(convert_identifier(name))
                    }
                    _ => Err(self.syntax_error_at(call_offset, "a table or column before .*")),
                });
                let names: Vec<Ident> = names.collect::<Result<_>>()?;
                let offset = names.first().map_or(call_offset, |name| name.offset);
                Ok(Expr { kind: ExprKind::Star(names), offset })
            }
            _ => Err(unsupported_at(call_offset, "A named argument")),
        }
    }
}

fn unsupported_at(offset: usize, feature: &str) -> ParseError {
    ParseError { message: feature.into(), offset, hint: None, unsupported: true }
}
