//! Window function calls, their frames, and sort keys.

use arrow::compute::SortOptions;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion_expr::{WindowFrame, WindowFrameBound, WindowFrameUnits};
use datafusion_physical_expr::PhysicalSortExpr;
use serde::{Deserialize, Serialize};
use skep_functions::rebind::find_builtin_window_function;
use skep_types::Result;

use super::decoder::PlanDecoder;
use super::encoder::PlanEncoder;
use super::functions::AggregateCallSpec;
use super::{ExprIndex, ScalarIndex};
use crate::operators::window::{Call, WindowUdfCall};

/// A serialized [`Call`].
#[derive(Serialize, Deserialize)]
pub enum WindowCallSpec {
    RowNumber,
    Rank {
        dense: bool,
    },
    Shift {
        value: ExprIndex,
        offset: isize,
        default: ScalarIndex,
    },
    Edge {
        value: ExprIndex,
        last: bool,
        skip_nulls: bool,
        frame: FrameSpec,
    },
    Aggregate(AggregateCallSpec, FrameSpec),
    General {
        function: String,
        name: String,
        args: Vec<ExprIndex>,
        order_by: Vec<SortKeySpec>,
        frame: FrameSpec,
        skip_nulls: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub struct FrameSpec {
    #[serde(with = "FrameUnitsSpec")]
    units: WindowFrameUnits,
    start: FrameBoundSpec,
    end: FrameBoundSpec,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "WindowFrameUnits")]
enum FrameUnitsSpec {
    Rows,
    Range,
    Groups,
}

#[derive(Serialize, Deserialize)]
enum FrameBoundSpec {
    Preceding(ScalarIndex),
    CurrentRow,
    Following(ScalarIndex),
}

#[derive(Serialize, Deserialize)]
pub struct SortKeySpec {
    expr: ExprIndex,
    descending: bool,
    nulls_first: bool,
}

impl PlanEncoder {
    pub fn encode_window_call(&self, call: &Call) -> Result<WindowCallSpec> {
        Ok(match call {
            Call::RowNumber => WindowCallSpec::RowNumber,
            Call::Rank { dense } => WindowCallSpec::Rank { dense: *dense },
            Call::Shift { value, offset, default } => WindowCallSpec::Shift {
                value: self.add_expr(value)?,
                offset: *offset,
                default: self.add_scalar(default)?,
            },
            Call::Edge { value, last, skip_nulls, frame } => WindowCallSpec::Edge {
                value: self.add_expr(value)?,
                last: *last,
                skip_nulls: *skip_nulls,
                frame: self.encode_frame(frame)?,
            },
            Call::Aggregate(call, frame) => {
                WindowCallSpec::Aggregate(self.encode_aggregate_call(call)?, self.encode_frame(frame)?)
            }
            Call::General(call, _) => WindowCallSpec::General {
                function: call.function.name().into(),
                name: call.name.clone(),
                args: self.add_exprs(&call.args)?,
                order_by: self.encode_sort_keys(&call.order_by)?,
                frame: self.encode_frame(&call.frame)?,
                skip_nulls: call.skip_nulls,
            },
        })
    }

    pub fn encode_sort_keys(&self, keys: &[PhysicalSortExpr]) -> Result<Vec<SortKeySpec>> {
        let encode_key = |key: &PhysicalSortExpr| {
            let SortOptions { descending, nulls_first } = key.options;
            Ok(SortKeySpec { expr: self.add_expr(&key.expr)?, descending, nulls_first })
        };
        keys.iter().map(encode_key).collect()
    }

    fn encode_frame(&self, frame: &WindowFrame) -> Result<FrameSpec> {
        let encode_bound = |bound: &WindowFrameBound| match bound {
            WindowFrameBound::Preceding(offset) => self.add_scalar(offset).map(FrameBoundSpec::Preceding),
            WindowFrameBound::CurrentRow => Ok(FrameBoundSpec::CurrentRow),
            WindowFrameBound::Following(offset) => self.add_scalar(offset).map(FrameBoundSpec::Following),
        };
        Ok(FrameSpec {
            units: frame.units,
            start: encode_bound(&frame.start_bound)?,
            end: encode_bound(&frame.end_bound)?,
        })
    }
}

impl PlanDecoder {
    pub fn decode_window_call(&self, spec: WindowCallSpec, schema: &SchemaRef) -> Result<Call> {
        Ok(match spec {
            WindowCallSpec::RowNumber => Call::RowNumber,
            WindowCallSpec::Rank { dense } => Call::Rank { dense },
            WindowCallSpec::Shift { value, offset, default } => {
                Call::Shift { value: self.get_expr(value, schema)?, offset, default: self.get_scalar(default)? }
            }
            WindowCallSpec::Edge { value, last, skip_nulls, frame } => {
                Call::Edge { value: self.get_expr(value, schema)?, last, skip_nulls, frame: self.decode_frame(frame)? }
            }
            WindowCallSpec::Aggregate(call, frame) => {
                Call::Aggregate(self.decode_aggregate_call(call, schema)?, self.decode_frame(frame)?)
            }
            WindowCallSpec::General { function, name, args, order_by, frame, skip_nulls } => WindowUdfCall {
                function: find_builtin_window_function(&function)?,
                name,
                args: self.get_exprs(&args, schema)?,
                order_by: self.decode_sort_keys(order_by, schema)?,
                frame: self.decode_frame(frame)?,
                skip_nulls,
            }
            .compile(schema.clone())?,
        })
    }

    pub fn decode_sort_keys(&self, keys: Vec<SortKeySpec>, schema: &Schema) -> Result<Vec<PhysicalSortExpr>> {
        let decode_key = |SortKeySpec { expr, descending, nulls_first }| {
            Ok(PhysicalSortExpr::new(self.get_expr(expr, schema)?, SortOptions { descending, nulls_first }))
        };
        keys.into_iter().map(decode_key).collect()
    }

    fn decode_frame(&self, spec: FrameSpec) -> Result<WindowFrame> {
        let decode_bound = |bound| match bound {
            FrameBoundSpec::Preceding(offset) => self.get_scalar(offset).map(WindowFrameBound::Preceding),
            FrameBoundSpec::CurrentRow => Ok(WindowFrameBound::CurrentRow),
            FrameBoundSpec::Following(offset) => self.get_scalar(offset).map(WindowFrameBound::Following),
        };
        Ok(WindowFrame::new_bounds(spec.units, decode_bound(spec.start)?, decode_bound(spec.end)?))
    }
}
