//! Replaces every NaN read from a file with the positive quiet NaN.
//!
//! Hive treats all NaNs as one value that is larger than any other. Arrow compares and hashes their bits.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, make_array};
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use skep_types::Result;

pub(crate) fn contains_floats(ty: &DataType) -> bool {
    match ty {
        DataType::List(element) => contains_floats(element.data_type()),
        DataType::Struct(fields) => fields.iter().any(|field| contains_floats(field.data_type())),
        DataType::Dictionary(_, values) => contains_floats(values),
        _ => ty.is_floating(),
    }
}

/// Copies values only if there is a NaN among them.
pub(crate) fn canonicalize_nans(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(match array.data_type() {
        DataType::Float32 => replace_nans::<Float32Type>(array, f32::is_nan, f32::NAN),
        DataType::Float64 => replace_nans::<Float64Type>(array, f64::is_nan, f64::NAN),
        ty if contains_floats(ty) => {
            let data = array.to_data();
            let children: Vec<_> = data.child_data().iter().cloned().map(make_array).collect();
            let replaced = children.iter().map(canonicalize_nans).collect::<Result<Vec<_>>>()?;
            if children.iter().zip(&replaced).all(|(child, replaced)| Arc::ptr_eq(child, replaced)) {
                return Ok(array.clone());
            }
            make_array(data.into_builder().child_data(replaced.iter().map(|child| child.to_data()).collect()).build()?)
        }
        _ => array.clone(),
    })
}

fn replace_nans<T>(array: &ArrayRef, is_nan: impl Fn(T::Native) -> bool, nan: T::Native) -> ArrayRef
where
    T: ArrowPrimitiveType,
{
    let floats = array.as_primitive::<T>();
    // Without a branch for each value, the loop is vectorized.
    if !floats.values().iter().fold(false, |found, value| found | is_nan(*value)) {
        return array.clone();
    }
    Arc::new(floats.unary::<_, T>(|value| if is_nan(value) { nan } else { value }))
}
