//! Turns a closure over columns into a DataFusion function.
//!
//! Two kernels are the same function when their name, types and time zone agree. Constants stay among the arguments
//! even when the closure has compiled them in, so that equal expressions compute the same, and binding the call
//! again rebuilds the closure.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{ArrayRef, ArrowPrimitiveType, AsArray};
use arrow::datatypes::{ArrowNativeType, DataType, Float32Type, Float64Type};
use datafusion_common::ScalarValue;
use datafusion_expr::expr::ScalarFunction;
use datafusion_expr::{ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};
use skep_types::{HiveType, Result, TimeZone};

use crate::TypedExpr;
use crate::batch::{Batch, Row};
use crate::binding::{FunctionBinding, FunctionSignature};
use crate::call::Call;
use crate::errors::to_datafusion;

pub type Compute = Box<dyn Fn(&Batch) -> Result<ArrayRef> + Send + Sync>;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Identity {
    pub signature: FunctionSignature,
    pub zone: TimeZone,
}

impl Identity {
    pub fn new(name: String, args: &[TypedExpr], result: HiveType, zone: TimeZone) -> Self {
        let parameters = args.iter().map(|arg| arg.ty.clone()).collect();
        Self { signature: FunctionSignature { name, parameters, result }, zone }
    }
}

impl Call<'_> {
    /// Binds the call to a closure over whole columns.
    pub fn bind_kernel(
        self,
        ty: HiveType,
        compute: impl Fn(&Batch) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Result<TypedExpr> {
        Ok(self.boxed_kernel(ty, Box::new(compute)))
    }

    fn boxed_kernel(self, ty: HiveType, compute: Compute) -> TypedExpr {
        let identity = Identity::new(self.name, &self.args, ty, self.cx.zone);
        let binding = self.cx.record_binding(&identity.signature, &self.args);
        Kernel { sees_nulls: self.sees_nulls, ..Kernel::new(identity, binding, self.volatile, compute) }
            .apply(self.args)
    }

    /// Binds the call to a closure that returns one row's value. `T` is the native type that holds `ty`.
    pub fn bind_numeric<T: ArrowNativeType>(
        self,
        ty: HiveType,
        value: impl Fn(Row) -> Option<T> + Send + Sync + 'static,
    ) -> Result<TypedExpr> {
        self.bind_kernel(ty, move |batch| batch.map_numbers(&value))
    }

    /// Binds the call to a closure that appends one row's string or binary value to a buffer.
    pub fn bind_bytes(
        self,
        ty: HiveType,
        write: impl Fn(Row, &mut Vec<u8>) -> Option<()> + Send + Sync + 'static,
    ) -> Result<TypedExpr> {
        self.bind_kernel(ty, move |batch| batch.map_bytes(&write))
    }

    /// Binds the call to a closure that picks a part of one of its strings.
    pub fn bind_substring(
        self,
        part: impl for<'r> Fn(Row<'r>) -> Option<&'r str> + Send + Sync + 'static,
    ) -> Result<TypedExpr> {
        self.bind_kernel(HiveType::String, move |batch| batch.map_substrings(&part))
    }
}

pub struct Kernel {
    identity: Identity,
    pub binding: Option<FunctionBinding>,
    signature: Signature,
    sees_nulls: bool,
    compute: Compute,
}

impl Kernel {
    pub fn new(identity: Identity, binding: Option<FunctionBinding>, volatile: bool, compute: Compute) -> Self {
        let signature = Signature::user_defined(if volatile { Volatility::Volatile } else { Volatility::Immutable });
        Self { identity, binding, signature, sees_nulls: false, compute }
    }

    /// The call, or its value if the arguments are constants. A constant call that fails is left to fail when it
    /// runs, since it may stand in a branch that is never taken.
    pub fn apply(self, args: Vec<TypedExpr>) -> TypedExpr {
        let ty = self.identity.signature.result.clone();
        if self.signature.volatility == Volatility::Immutable && args.iter().all(|arg| arg.constant().is_some()) {
            let values: Vec<_> =
                args.iter().filter_map(TypedExpr::constant).cloned().map(ColumnarValue::Scalar).collect();
            if let Ok(ColumnarValue::Scalar(value)) = self.run(&values, 1) {
                return TypedExpr::new(Expr::Literal(value, None), ty);
            }
        }
        let args = args.into_iter().map(|arg| arg.expr).collect();
        TypedExpr::new(
            Expr::ScalarFunction(ScalarFunction::new_udf(Arc::new(ScalarUDF::new_from_impl(self)), args)),
            ty,
        )
    }

    fn run(&self, values: &[ColumnarValue], rows: usize) -> datafusion_common::Result<ColumnarValue> {
        let is_scalar = |value: &ColumnarValue| matches!(value, ColumnarValue::Scalar(_));
        let once = self.signature.volatility == Volatility::Immutable && values.iter().all(is_scalar);
        let arrays = values.iter().map(|value| match value {
            ColumnarValue::Array(array) => Ok((crate::batch::trim_list_values(array), false)),
            ColumnarValue::Scalar(scalar) => Ok((scalar.to_array()?, true)),
        });
        let arrays = arrays.collect::<datafusion_common::Result<Vec<_>>>()?;
        let batch = Batch::new(&arrays, if once { 1 } else { rows }, &self.identity.signature.result, self.sees_nulls);
        let result = canonicalize_nans((self.compute)(&batch).map_err(to_datafusion)?);
        Ok(if once { ColumnarValue::Scalar(ScalarValue::try_from_array(&result, 0)?) } else { result.into() })
    }
}

/// Java has one NaN, which is the largest value. The processor makes NaNs with the sign bit set, which Arrow sorts first.
pub fn canonicalize_nans(array: ArrayRef) -> ArrayRef {
    fn replace_nans<T: ArrowPrimitiveType>(array: &ArrayRef, nan: T::Native) -> Option<ArrayRef> {
        let (floats, is_nan) = (array.as_primitive_opt::<T>()?, |value: &T::Native| value.partial_cmp(value).is_none());
        let has_nan = floats.values().iter().fold(false, |found, value| found | is_nan(value));
        has_nan.then(|| Arc::new(floats.unary::<_, T>(|value| if is_nan(&value) { nan } else { value })) as ArrayRef)
    }
    replace_nans::<Float64Type>(&array, f64::NAN)
        .or_else(|| replace_nans::<Float32Type>(&array, f32::NAN))
        .unwrap_or(array)
}

impl ScalarUDFImpl for Kernel {
    fn name(&self) -> &str {
        &self.identity.signature.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> datafusion_common::Result<Vec<DataType>> {
        Ok(types.to_vec())
    }

    fn return_type(&self, _: &[DataType]) -> datafusion_common::Result<DataType> {
        Ok(self.identity.signature.result.arrow_type())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> datafusion_common::Result<ColumnarValue> {
        self.run(&call.args, call.number_rows)
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.identity.fmt(f)
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        self.identity == other.identity
    }
}

impl Eq for Kernel {}

impl Hash for Kernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity.signature.name.hash(state);
    }
}
