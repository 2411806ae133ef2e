//! The predicates with which a scan skips row groups and stripes.

use arrow::array::{ArrayRef, RecordBatch};
use serde::{Deserialize, Serialize};
use skep_formats::{CompareOp, Predicate};
use skep_types::Result;

use super::decoder::PlanDecoder;
use super::encoder::PlanEncoder;

/// A serialized [`Predicate`]. `batch` is the index of a batch whose only column holds the values.
#[derive(Serialize, Deserialize)]
pub enum PredicateSpec {
    And(Vec<PredicateSpec>),
    Or(Vec<PredicateSpec>),
    Compare {
        column: usize,
        #[serde(with = "CompareOpSpec")]
        op: CompareOp,
        batch: usize,
    },
    In {
        column: usize,
        batch: usize,
    },
    IsNull(usize),
    IsNotNull(usize),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "CompareOp")]
enum CompareOpSpec {
    Eq,
    NotEq,
    Lt,
    LtEq,
    Gt,
    GtEq,
}

/// JSON parsers limit nesting. A predicate only saves reading, so deeper levels are replaced by one that always holds.
const MAX_DEPTH: usize = 32;

impl PlanEncoder {
    pub fn encode_predicates(&self, predicates: &[Predicate], depth: usize) -> Result<Vec<PredicateSpec>> {
        let add_array = |array: &ArrayRef| self.add_batch(RecordBatch::try_from_iter([("values", array.clone())])?);
        let encode_predicate = |predicate: &Predicate| {
            Ok(match predicate {
                _ if depth == MAX_DEPTH => PredicateSpec::And(Vec::new()),
                Predicate::And(operands) => PredicateSpec::And(self.encode_predicates(operands, depth + 1)?),
                Predicate::Or(operands) => PredicateSpec::Or(self.encode_predicates(operands, depth + 1)?),
                Predicate::Compare { column, op, value } => {
                    PredicateSpec::Compare { column: *column, op: *op, batch: add_array(value)? }
                }
                Predicate::In { column, values } => PredicateSpec::In { column: *column, batch: add_array(values)? },
                Predicate::IsNull(column) => PredicateSpec::IsNull(*column),
                Predicate::IsNotNull(column) => PredicateSpec::IsNotNull(*column),
            })
        };
        predicates.iter().map(encode_predicate).collect()
    }
}

impl PlanDecoder {
    pub fn decode_predicates(&self, specs: Vec<PredicateSpec>) -> Result<Vec<Predicate>> {
        let get_array = |index| self.get_batch(index).map(|batch| batch.column(0).clone());
        let decode_predicate = |spec| {
            Ok(match spec {
                PredicateSpec::And(operands) => Predicate::And(self.decode_predicates(operands)?),
                PredicateSpec::Or(operands) => Predicate::Or(self.decode_predicates(operands)?),
                PredicateSpec::Compare { column, op, batch } => {
                    Predicate::Compare { column, op, value: get_array(batch)? }
                }
                PredicateSpec::In { column, batch } => Predicate::In { column, values: get_array(batch)? },
                PredicateSpec::IsNull(column) => Predicate::IsNull(column),
                PredicateSpec::IsNotNull(column) => Predicate::IsNotNull(column),
            })
        };
        specs.into_iter().map(decode_predicate).collect()
    }
}
