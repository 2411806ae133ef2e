//! The window functions. Each is evaluated for all partitions of a batch at once.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array, UInt64Array};
use arrow::compute::{concat, take};
use arrow::datatypes::SchemaRef;
use datafusion_common::ScalarValue;
use datafusion_expr::{Accumulator, EmitTo, WindowFrame, WindowFrameUnits, WindowUDF};
use datafusion_physical_expr::PhysicalSortExpr;
use datafusion_physical_expr::aggregate::AggregateFunctionExpr;
use datafusion_physical_plan::WindowExpr;
use datafusion_physical_plan::windows::create_window_expr;
use skep_functions::errors::DataFusionResultExt;
use skep_planner::plan::constant::{Compiled, evaluate, evaluate_all};
use skep_types::Result;

use super::{Window, find_equal_ranges, frames};

pub enum Call {
    RowNumber,
    Rank {
        dense: bool,
    },
    /// `lead`, or `lag` with a negative offset.
    Shift {
        value: Compiled,
        offset: isize,
        default: ScalarValue,
    },
    /// `first_value` or `last_value`.
    Edge {
        value: Compiled,
        last: bool,
        skip_nulls: bool,
        frame: WindowFrame,
    },
    Aggregate(Arc<AggregateFunctionExpr>, WindowFrame),
    /// A DataFusion window function, evaluated on one partition at a time.
    General(WindowUdfCall, Arc<dyn WindowExpr>),
}

/// The definition of a [`Call::General`].
pub struct WindowUdfCall {
    pub function: Arc<WindowUDF>,
    pub name: String,
    pub args: Vec<Compiled>,
    pub order_by: Vec<PhysicalSortExpr>,
    pub frame: WindowFrame,
    pub skip_nulls: bool,
}

impl WindowUdfCall {
    pub fn compile(self, input_schema: SchemaRef) -> Result<Call> {
        let Self { function, name, args, order_by, frame, skip_nulls } = &self;
        let (function, frame) = (function.clone().into(), Arc::new(frame.clone()));
        let expr = create_window_expr(
            &function,
            name.clone(),
            args,
            &[],
            order_by,
            frame,
            input_schema,
            *skip_nulls,
            false,
            None,
        );
        Ok(Call::General(self, expr.map_datafusion_error()?))
    }
}

/// A batch that contains only complete window partitions.
pub struct Partitions<'a> {
    pub window: &'a Window,
    pub rows: &'a RecordBatch,
    pub ranges: Vec<Range<usize>>,
}

impl Partitions<'_> {
    pub fn evaluate(&self, call: &Call) -> Result<ArrayRef> {
        match call {
            Call::RowNumber => {
                Ok(Arc::new(UInt64Array::from_iter_values(self.ranges.iter().flat_map(|run| 1..=run.len() as u64))))
            }
            Call::Rank { dense } => self.compute_rank(*dense),
            Call::Shift { value, offset, default } => {
                let values = concat(&[&evaluate(value, self.rows)?, &default.to_array().map_datafusion_error()?])?;
                let sources = self.ranges.iter().flat_map(|run| {
                    let source = |row: usize| row.checked_add_signed(*offset).filter(|source| run.contains(source));
                    run.clone().map(move |row| source(row).unwrap_or(self.rows.num_rows()) as u32)
                });
                Ok(take(&values, &UInt32Array::from_iter_values(sources), None)?)
            }
            Call::Edge { value, last, skip_nulls, frame } => {
                let values = evaluate(value, self.rows)?;
                let valid: Option<Vec<usize>> =
                    values.logical_nulls().filter(|_| *skip_nulls).map(|nulls| nulls.valid_indices().collect());
                let source = |mut frame: Range<usize>| match &valid {
                    None => {
                        if *last {
                            frame.next_back()
                        } else {
                            frame.next()
                        }
                    }
                    Some(valid) => {
                        let [start, end] =
                            [frame.start, frame.end].map(|row| valid.partition_point(|valid| *valid < row));
                        if *last { valid[start..end].last() } else { valid[start..end].first() }.copied()
                    }
                };
                let sources: UInt32Array =
                    self.compute_frames(frame)?.into_iter().map(|frame| source(frame).map(|row| row as u32)).collect();
                Ok(take(&values, &sources, None)?)
            }
            Call::Aggregate(aggregate, frame) if frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded() => {
                self.aggregate_partitions(aggregate)
            }
            Call::Aggregate(aggregate, frame) => self.aggregate_sliding_frames(aggregate, frame),
            Call::General(_, function) => {
                let each = self
                    .ranges
                    .iter()
                    .map(|run| function.evaluate(&self.rows.slice(run.start, run.len())).map_datafusion_error());
                let results = each.collect::<Result<Vec<_>>>()?;
                Ok(concat(&results.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?)
            }
        }
    }

    fn find_peer_groups(&self) -> Result<Vec<Range<usize>>> {
        find_equal_ranges(&[self.window.partition_by.as_slice(), &self.window.order_by].concat(), self.rows)
    }

    fn compute_frames(&self, frame: &WindowFrame) -> Result<Vec<Range<usize>>> {
        Ok(match self.window.order_by.first().filter(|_| frame.units != WindowFrameUnits::Rows) {
            Some(key) => {
                frames::compute_range_frames(frame, &evaluate(key, self.rows)?, &self.ranges, &self.find_peer_groups()?)
            }
            None => frames::compute_row_frames(frame, &self.ranges),
        })
    }

    fn compute_rank(&self, dense: bool) -> Result<ArrayRef> {
        let mut ranks = Vec::with_capacity(self.rows.num_rows());
        let mut peers = self.find_peer_groups()?.into_iter().peekable();
        for partition in &self.ranges {
            for (index, run) in std::iter::from_fn(|| peers.next_if(|run| run.start < partition.end)).enumerate() {
                let rank = if dense { index } else { run.start - partition.start };
                ranks.extend(std::iter::repeat_n(rank as u64 + 1, run.len()));
            }
        }
        Ok(Arc::new(UInt64Array::from(ranks)))
    }

    /// An aggregate whose frame is the whole partition is a GROUP BY.
    fn aggregate_partitions(&self, aggregate: &Arc<AggregateFunctionExpr>) -> Result<ArrayRef> {
        let groups: Vec<usize> =
            self.ranges.iter().enumerate().flat_map(|(group, run)| std::iter::repeat_n(group, run.len())).collect();
        let mut accumulator = crate::operators::group::create_accumulator(aggregate)?;
        accumulator
            .update_batch(&evaluate_all(&aggregate.expressions(), self.rows)?, &groups, None, self.ranges.len())
            .map_datafusion_error()?;
        let positions = UInt32Array::from_iter_values(groups.into_iter().map(|group| group as u32));
        Ok(take(&accumulator.evaluate(EmitTo::All).map_datafusion_error()?, &positions, None)?)
    }

    /// Frames only advance, so each row is added to the accumulator once and retracted at most once.
    fn aggregate_sliding_frames(&self, aggregate: &AggregateFunctionExpr, frame: &WindowFrame) -> Result<ArrayRef> {
        let args = evaluate_all(&aggregate.expressions(), self.rows)?;
        let part = |rows: Range<usize>| args.iter().map(|arg| arg.slice(rows.start, rows.len())).collect::<Vec<_>>();
        let new = || -> Result<Box<dyn Accumulator>> {
            if frame.start_bound.is_unbounded() {
                aggregate.create_accumulator()
            } else {
                aggregate.create_sliding_accumulator()
            }
            .map_datafusion_error()
        };
        let (mut accumulator, mut current_frame) = (new()?, 0..0);
        let (mut results, mut sources) = (Vec::new(), Vec::with_capacity(self.rows.num_rows()));
        for frame in self.compute_frames(frame)? {
            if results.is_empty() || frame != current_frame {
                if frame.start >= current_frame.end
                    || frame.start < current_frame.start
                    || frame.end < current_frame.end
                {
                    (accumulator, current_frame) = (new()?, frame.start..frame.start);
                }
                if frame.end > current_frame.end {
                    accumulator.update_batch(&part(current_frame.end..frame.end)).map_datafusion_error()?;
                }
                if frame.start > current_frame.start {
                    accumulator.retract_batch(&part(current_frame.start..frame.start)).map_datafusion_error()?;
                }
                results.push(accumulator.evaluate().map_datafusion_error()?);
                current_frame = frame;
            }
            sources.push(results.len() as u32 - 1);
        }
        Ok(take(&ScalarValue::iter_to_array(results).map_datafusion_error()?, &UInt32Array::from(sources), None)?)
    }
}
