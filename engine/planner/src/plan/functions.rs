//! The scalar functions that the planner itself adds to a plan. They are plain data, so a plan codec can serialize them.

use std::sync::Arc;

use arrow::array::{AsArray, Int32Array};
use arrow::datatypes::{DataType, Int64Type};
use datafusion_common::Result;
use datafusion_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};
use serde::{Deserialize, Serialize};
use skep_functions::errors::to_datafusion;
use skep_types::hash::compute_bucket_hashes;
use skep_types::{Error, HiveType};

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum PlannerFunction {
    /// Returns the bucket of its arguments, from 0 to `count - 1`.
    BucketNumber { key_types: Vec<HiveType>, version: u8, count: u32 },
    /// `single_row(count, value)` returns `value`, and fails if a scalar subquery's `count` exceeds 1.
    SingleRow,
    /// Accepts one condition for each constraint in `names`. Returns TRUE, or fails if a condition is FALSE.
    EnforceConstraints { names: Vec<String> },
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct PlannerUdf {
    function: PlannerFunction,
    name: String,
    signature: Signature,
}

impl PlannerFunction {
    pub fn into_udf(self) -> ScalarUDF {
        let (name, volatility) = match &self {
            Self::BucketNumber { version, count, .. } => {
                (format!("bucket_v{version}_of_{count}"), Volatility::Immutable)
            }
            Self::SingleRow => ("single_row".into(), Volatility::Immutable),
            // Volatile, so that the optimizer leaves it above every filter of the query.
            Self::EnforceConstraints { .. } => ("enforce_constraints".into(), Volatility::Volatile),
        };
        ScalarUDF::new_from_impl(PlannerUdf { function: self, name, signature: Signature::user_defined(volatility) })
    }

    pub fn from_udf(udf: &ScalarUDF) -> Option<&Self> {
        udf.inner().downcast_ref::<PlannerUdf>().map(|udf| &udf.function)
    }
}

impl ScalarUDFImpl for PlannerUdf {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(types.to_vec())
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(match self.function {
            PlannerFunction::BucketNumber { .. } => DataType::Int32,
            PlannerFunction::SingleRow => types[1].clone(),
            PlannerFunction::EnforceConstraints { .. } => DataType::Boolean,
        })
    }

    fn invoke_with_args(&self, ScalarFunctionArgs { args, .. }: ScalarFunctionArgs) -> Result<ColumnarValue> {
        match &self.function {
            PlannerFunction::BucketNumber { key_types, version, count } => {
                let keys: Vec<_> = ColumnarValue::values_to_arrays(&args)?.into_iter().zip(key_types.clone()).collect();
                let hashes = compute_bucket_hashes(&keys, *version);
                let numbers = hashes.into_iter().map(|hash| ((hash & i32::MAX) as u32 % count) as i32);
                Ok(ColumnarValue::Array(Arc::new(Int32Array::from_iter_values(numbers))))
            }
            PlannerFunction::SingleRow => {
                if args[0].to_array(1)?.as_primitive::<Int64Type>().iter().flatten().any(|count| count > 1) {
                    return Err(to_datafusion(Error::execution(
                        "Scalar subquery expression returns more than one row.",
                    )));
                }
                Ok(args[1].clone())
            }
            PlannerFunction::EnforceConstraints { names } => {
                let results = ColumnarValue::values_to_arrays(&args)?;
                match results.iter().zip(names).find(|(result, _)| result.as_boolean().false_count() > 0) {
                    Some((_, name)) => {
                        let message = format!("Either CHECK or NOT NULL constraint violated! {name}");
                        Err(to_datafusion(Error::execution(message)))
                    }
                    None => Ok(ColumnarValue::Scalar(true.into())),
                }
            }
        }
    }
}
