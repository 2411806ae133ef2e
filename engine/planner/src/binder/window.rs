//! Window functions.

use datafusion_common::ScalarValue;
use datafusion_expr::{Expr, WindowFrame, WindowFrameBound, WindowFrameUnits};
use skep_functions::{self as functions, Kind, TypedExpr};
use skep_hiveql::ast::{self, ExprKind, Frame, FrameBound};
use skep_types::{Error, HiveType, Result};

use super::Binder;
use super::block::Step;
use super::expr::{get_function_kind, unknown_function_error};
use crate::plan::expr;
use crate::plan::window::OverClause;

impl Binder<'_> {
    pub(super) fn bind_window_call(&mut self, call: &ast::Call, window: &ast::Window) -> Result<TypedExpr> {
        if !self.current_block()?.allows_windows {
            return Err(Error::semantic("A window function can stand only in the select list and in ORDER BY"));
        }
        let name = call.name.name.as_str();
        let window = self.resolve_named_window(window, 0)?;
        // Hive lets the OVER clause, unlike the rest of the select list, use that list's aliases.
        let block = self.current_block()?;
        let aliases = std::mem::replace(&mut block.aliases, block.window_aliases.clone());
        let windows = std::mem::take(&mut block.window_aliases);
        let over = self.bind_over_clause(&window);
        let block = self.current_block()?;
        (block.aliases, block.window_aliases) = (aliases, windows);
        let over = over?;
        // In `sum(x - lag(x, 1)) over w`, Hive lets `lag` use the window around it.
        let mut call = call.clone();
        call.args.iter_mut().for_each(|arg| inherit_window(arg, &window));
        let mut args = self.bind_aggregate_arguments(&call)?;
        let value = match get_function_kind(&call) {
            Some(Kind::Aggregate | Kind::Window) => {
                if matches!(name, "rank" | "dense_rank" | "percent_rank" | "cume_dist") {
                    // Hive replaces these functions' arguments by the window's order.
                    args.clear();
                }
                functions::window(name, args, call.distinct, call.ignore_nulls, &self.cx.functions)?
            }
            Some(_) => return Err(Error::semantic(format!("{name} is not a window function"))),
            None => return Err(unknown_function_error(&call.name)),
        };
        let (expr, calls) = self.extract_calls(value.expr, &value.ty, &[], |node| over.apply_to_call(node))?;
        self.current_block()?.steps_mut().extend(calls.into_iter().map(Step::Window));
        Ok(TypedExpr { expr, ty: value.ty })
    }

    /// Fills in what a window inherits from the named one that it builds on.
    fn resolve_named_window(&mut self, window: &ast::Window, depth: usize) -> Result<ast::Window> {
        let Some(name) = &window.base else { return Ok(window.clone()) };
        let named = &self.current_block()?.named_windows;
        let base = named.iter().find(|(existing, _)| existing == name).filter(|_| depth < named.len());
        let missing = || {
            Error::semantic(format!("Window {} is not defined, or is defined by itself", name.written))
                .with_offset(name.offset)
        };
        let base = base.ok_or_else(missing)?.1.clone();
        let base = self.resolve_named_window(&base, depth + 1)?;
        Ok(ast::Window {
            base: None,
            partition_by: if window.partition_by.is_empty() { base.partition_by } else { window.partition_by.clone() },
            order_by: if window.order_by.is_empty() { base.order_by } else { window.order_by.clone() },
            frame: window.frame.or(base.frame),
        })
    }

    fn bind_over_clause(&mut self, window: &ast::Window) -> Result<OverClause> {
        let partition_by = self.bind_arguments(&window.partition_by)?.into_iter().map(|key| key.expr);
        let partition_by = partition_by.filter(|key| expr::as_literal(key).is_none()).collect();
        let mut keys = window.order_by.iter().map(|key| self.bind_expr(&key.expr)).collect::<Result<Vec<_>>>()?;
        let running = Frame { rows: false, start: FrameBound::UnboundedPreceding, end: FrameBound::CurrentRow };
        let mut frame = window.frame.unwrap_or(running);
        if frame.start == FrameBound::UnboundedFollowing
            || frame.end == FrameBound::UnboundedPreceding
            || get_frame_offset(frame.start) > get_frame_offset(frame.end)
        {
            return Err(Error::semantic("Window range invalid, start boundary is greater than end boundary"));
        }
        if !frame.rows && keys.is_empty() {
            // Without an order all rows are peers.
            frame = Frame { rows: true, start: FrameBound::UnboundedPreceding, end: FrameBound::UnboundedFollowing };
        }
        let has_distance = [frame.start, frame.end]
            .iter()
            .any(|bound| matches!(bound, FrameBound::Preceding(_) | FrameBound::Following(_)));
        if !frame.rows && has_distance {
            let [key] = keys.as_mut_slice() else {
                return Err(Error::semantic("Range value based Window Frame can have only 1 Sort Key"));
            };
            // Widened, so that the distance fits the key's type and adding it cannot overflow.
            if key.ty.is_integer() || key.ty == HiveType::Float {
                *key =
                    self.cast_to(key.clone(), if key.ty.is_integer() { &HiveType::BigInt } else { &HiveType::Double })?;
            } else if key.ty == HiveType::Date {
                let days = datafusion_expr::cast(key.expr.clone(), arrow::datatypes::DataType::Int32);
                *key = self.cast_to(TypedExpr { expr: days, ty: HiveType::Int }, &HiveType::BigInt)?;
            }
        }
        let distance = |amount: u64| {
            if frame.rows { Ok(ScalarValue::from(amount)) } else { convert_range_distance(amount, &keys[0].ty) }
        };
        let unbounded = ScalarValue::UInt64(None);
        let bound = |bound| -> Result<_> {
            Ok(match bound {
                FrameBound::UnboundedPreceding => WindowFrameBound::Preceding(unbounded.clone()),
                FrameBound::Preceding(amount) => WindowFrameBound::Preceding(distance(amount)?),
                FrameBound::CurrentRow => WindowFrameBound::CurrentRow,
                FrameBound::Following(amount) => WindowFrameBound::Following(distance(amount)?),
                FrameBound::UnboundedFollowing => WindowFrameBound::Following(unbounded.clone()),
            })
        };
        let units = if frame.rows { WindowFrameUnits::Rows } else { WindowFrameUnits::Range };
        let frame = WindowFrame::new_bounds(units, bound(frame.start)?, bound(frame.end)?);
        let order = keys.into_iter().zip(&window.order_by);
        let order_by = order.map(|(key, written)| self.bind_sort_key(key.expr, written)).collect();
        Ok(OverClause { partition_by, order_by, frame })
    }
}

/// Whether two window functions can share one sort.
pub(super) fn has_same_sort_order(first: &Expr, second: &Expr) -> bool {
    let (Expr::WindowFunction(first), Expr::WindowFunction(second)) = (first, second) else { return false };
    first.params.partition_by == second.params.partition_by && first.params.order_by == second.params.order_by
}

fn inherit_window(expr: &mut ast::Expr, window: &ast::Window) {
    match &mut expr.kind {
        ExprKind::Call(call) if call.over.is_none() && matches!(call.name.name.as_str(), "lag" | "lead") => {
            call.over = Some(window.clone());
        }
        ExprKind::Call(call) => call.args.iter_mut().for_each(|arg| inherit_window(arg, window)),
        ExprKind::Operator(_, args) => args.iter_mut().for_each(|arg| inherit_window(arg, window)),
        ExprKind::Cast(inner, _) => inherit_window(inner, window),
        _ => {}
    }
}

fn get_frame_offset(bound: FrameBound) -> i64 {
    match bound {
        FrameBound::UnboundedPreceding => i64::MIN,
        FrameBound::Preceding(amount) => -(amount as i64),
        FrameBound::CurrentRow => 0,
        FrameBound::Following(amount) => amount as i64,
        FrameBound::UnboundedFollowing => i64::MAX,
    }
}

/// A RANGE distance in the key's own type. Hive counts a timestamp's in seconds.
fn convert_range_distance(amount: u64, key: &HiveType) -> Result<ScalarValue> {
    let scaled = |digits: u8| 10i128.checked_pow(digits.into()).and_then(|unit| unit.checked_mul(amount.into()));
    let value = match (key, key.arrow_type()) {
        (HiveType::BigInt, _) => Some(ScalarValue::from(amount as i64)),
        _ if key.is_text() || *key == HiveType::Boolean => Some(ScalarValue::from(amount)),
        (HiveType::Double, _) => Some(ScalarValue::from(amount as f64)),
        (_, arrow::datatypes::DataType::Decimal128(precision, scale)) => {
            let digits = if let HiveType::Decimal(_, digits) = key { *digits } else { 9 };
            scaled(digits).map(|units| ScalarValue::Decimal128(Some(units), precision, scale))
        }
        _ => None,
    };
    value.ok_or_else(|| Error::semantic(format!("A RANGE of {amount} cannot be measured on a key of type {key}")))
}
