//! Turns a [`GroupsAccumulator`] into a DataFusion aggregate that also works without groups, with DISTINCT and over
//! any window frame.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::compute::concat;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion_common::{Result, ScalarValue};
use datafusion_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility};
use parking_lot::Mutex;
use skep_types::HiveType;

use super::collect::Collector;
use crate::TypedExpr;
use crate::binding::FunctionBinding;
use crate::call::Call;
use crate::kernel::Identity;

pub type Start = Arc<dyn Fn() -> Box<dyn GroupsAccumulator> + Send + Sync>;

impl Call<'_> {
    /// Binds the call to accumulators whose partial state is one column of type `state`.
    pub fn accumulate(self, ty: HiveType, state: HiveType, start: Start) -> skep_types::Result<TypedExpr> {
        if self.distinct && self.args.len() > 1 {
            return Err(skep_types::Error::unsupported(format!("DISTINCT in {}", self.name)));
        }
        let identity = Identity::new(self.name, &self.args, ty.clone(), self.cx.zone);
        let binding = self.cx.record_binding(&identity.signature, &self.args);
        let signature = Signature::user_defined(Volatility::Immutable);
        let aggregate = Aggregate { identity, binding, signature, state, start };
        Ok(super::apply(Arc::new(AggregateUDF::new_from_impl(aggregate)), self.args, self.distinct, ty))
    }
}

pub struct Aggregate {
    identity: Identity,
    pub binding: Option<FunctionBinding>,
    signature: Signature,
    state: HiveType,
    start: Start,
}

impl Aggregate {
    fn start(&self, distinct: bool) -> Start {
        if !distinct {
            return self.start.clone();
        }
        let (element, start) = (self.identity.signature.parameters[0].arrow_type(), self.start.clone());
        Arc::new(move || Box::new(Distinct { seen: Collector::new(element.clone(), true), start: start.clone() }))
    }
}

impl AggregateUDFImpl for Aggregate {
    fn name(&self) -> &str {
        &self.identity.signature.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(types.to_vec())
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.identity.signature.result.arrow_type())
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let ty = if args.is_distinct {
            HiveType::array(self.identity.signature.parameters[0].clone())
        } else {
            self.state.clone()
        };
        Ok(vec![Arc::new(Field::new(format_state_name(args.name, "state"), ty.arrow_type(), true))])
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn default_value(&self, _: &DataType) -> Result<ScalarValue> {
        OneGroup::new(self.start.clone())?.evaluate()
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(self.start(args.is_distinct)())
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(OneGroup::new(self.start(args.is_distinct))?))
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Sliding { start: self.start(args.is_distinct), frame: Vec::new() }))
    }
}

impl fmt::Debug for Aggregate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.identity.fmt(f)
    }
}

impl PartialEq for Aggregate {
    fn eq(&self, other: &Self) -> bool {
        self.identity == other.identity
    }
}

impl Eq for Aggregate {}

impl Hash for Aggregate {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity.signature.name.hash(state);
    }
}

/// The accumulator of a query without GROUP BY, or of a frame that only grows.
struct OneGroup {
    /// The lock is never contended: it only makes the accumulator `Sync`.
    groups: Mutex<Box<dyn GroupsAccumulator>>,
    start: Start,
}

impl OneGroup {
    fn new(start: Start) -> Result<Self> {
        let mut groups = start();
        // Merging no states makes the one group exist.
        let nothing = groups.state(EmitTo::All)?;
        groups.merge_batch(&nothing, &[], 1)?;
        Ok(Self { groups: Mutex::new(groups), start })
    }

    /// The state, which unlike a `GroupsAccumulator` it also keeps.
    fn snapshot(&mut self) -> Result<Vec<ArrayRef>> {
        let state = self.groups.get_mut().state(EmitTo::All)?;
        self.merge_batch(&state)?;
        Ok(state)
    }
}

impl Accumulator for OneGroup {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.groups.get_mut().update_batch(values, &vec![0; values[0].len()], None, 1)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.groups.get_mut().merge_batch(states, &vec![0; states[0].len()], 1)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.groups.get_mut().state(EmitTo::All)?.iter().map(|state| ScalarValue::try_from_array(state, 0)).collect()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut copy = (self.start)();
        copy.merge_batch(&self.snapshot()?, &[0], 1)?;
        ScalarValue::try_from_array(&copy.evaluate(EmitTo::All)?, 0)
    }

    fn size(&self) -> usize {
        self.groups.lock().size()
    }
}

impl fmt::Debug for OneGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("OneGroup")
    }
}

/// The accumulator of a frame whose start moves. It keeps the frame's rows and aggregates them again, which unlike
/// subtracting the rows that leave works for every aggregate and loses no precision.
struct Sliding {
    start: Start,
    frame: Vec<ArrayRef>,
}

impl Accumulator for Sliding {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.frame = match self.frame.as_slice() {
            [] => values.to_vec(),
            frame => frame.iter().zip(values).map(|(old, new)| Ok(concat(&[old, new])?)).collect::<Result<_>>()?,
        };
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let leaving = values[0].len();
        self.frame.iter_mut().for_each(|column| *column = column.slice(leaving, column.len() - leaving));
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut whole = OneGroup::new(self.start.clone())?;
        if !self.frame.is_empty() {
            whole.update_batch(&self.frame)?;
        }
        ScalarValue::try_from_array(&whole.groups.get_mut().evaluate(EmitTo::All)?, 0)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        datafusion_common::internal_err!("a window frame is never aggregated in parts")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        datafusion_common::internal_err!("a window frame is never aggregated in parts")
    }

    fn size(&self) -> usize {
        self.frame.iter().map(|column| column.get_array_memory_size()).sum()
    }
}

impl fmt::Debug for Sliding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Sliding")
    }
}

/// Collects each group's distinct values, and aggregates those at the end.
struct Distinct {
    seen: Collector,
    start: Start,
}

impl GroupsAccumulator for Distinct {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        self.seen.update_batch(values, groups, filter, total)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.seen.merge_batch(states, groups, total)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        self.seen.state(emit)
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        self.seen.convert_to_state(values, filter)
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let sets = self.seen.evaluate(emit)?;
        let sets = sets.as_list::<i32>();
        let groups = sets.offsets().lengths().enumerate().flat_map(|(group, size)| std::iter::repeat_n(group, size));
        let mut inner = (self.start)();
        inner.update_batch(std::slice::from_ref(sets.values()), &groups.collect::<Vec<_>>(), None, sets.len())?;
        inner.evaluate(EmitTo::All)
    }

    fn size(&self) -> usize {
        self.seen.size()
    }
}
