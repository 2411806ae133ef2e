//! What a scan asks of a format.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use skep_types::Result;

use crate::{ColumnCache, LiveDictionaries, SharedMalformedReport};

#[derive(Clone)]
pub struct ReadRequest {
    /// Table columns, ascending. If there are none, batches carry only a row count.
    pub projection: Vec<usize>,
    /// Used only to skip parts of a file; rows that fail it may still be returned.
    pub predicate: Option<Predicate>,
    /// Only rows that pass all of these are returned. They run in this order.
    pub filters: Vec<RowFilter>,
    /// The batch size to aim for.
    pub batch_rows: usize,
    /// About how long the ranges are that files are read in. It must be the same for all ranges of a file.
    pub split_bytes: u64,
    /// Where decoded columns are looked for, and kept.
    pub cache: Option<Arc<ColumnCache>>,
    /// The same for all reads of one scan.
    pub dictionaries: Arc<LiveDictionaries>,
    /// Receives the values and lines that are read as NULL because they are malformed.
    pub malformed: SharedMalformedReport,
}

impl ReadRequest {
    /// Every row of these columns.
    pub fn for_columns(projection: Vec<usize>) -> Self {
        Self {
            projection,
            predicate: None,
            filters: Vec::new(),
            batch_rows: 8192,
            split_bytes: 0,
            cache: None,
            dictionaries: Arc::default(),
            malformed: Arc::default(),
        }
    }
}

/// A condition in the form that statistics and bloom filters can refute. Values have their column's Arrow type.
#[derive(Debug, Clone)]
pub enum Predicate {
    And(Vec<Predicate>),
    Or(Vec<Predicate>),
    /// `value` holds one value.
    Compare {
        column: usize,
        op: CompareOp,
        value: ArrayRef,
    },
    In {
        column: usize,
        values: ArrayRef,
    },
    IsNull(usize),
    IsNotNull(usize),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CompareOp {
    Eq,
    NotEq,
    Lt,
    LtEq,
    Gt,
    GtEq,
}

pub type RowTest = Arc<dyn Fn(&RecordBatch) -> Result<BooleanArray> + Send + Sync>;

/// An exact, deterministic test of each row by itself, so that it may run on a dictionary instead. NULL fails.
#[derive(Clone)]
pub struct RowFilter {
    /// The table columns that `test` is given, ascending. They need not be projected.
    pub columns: Vec<usize>,
    pub test: RowTest,
}
