//! Functions that expand to an expression in which their first argument occurs more than once.
//!
//! Copying a small argument leaves a native expression, which the optimizer can prune by. Copying a large one would
//! double the expression at each level of nesting, and copying a volatile one would change the result.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema};
use datafusion_common::DFSchema;
use datafusion_expr::execution_props::ExecutionProps;
use datafusion_expr::ident;
use datafusion_physical_expr::create_physical_expr;
use skep_types::Result;

use crate::TypedExpr;
use crate::binding::is_copyable;
use crate::call::Call;
use crate::errors::DataFusionResultExt;

impl Call<'_> {
    /// Binds the call to the result of `expand`. Unless the first argument [`is_copyable`], that result is evaluated
    /// inside a kernel, which receives each argument once.
    pub fn bind_expansion(self, expand: impl FnOnce(Call) -> Result<TypedExpr>) -> Result<TypedExpr> {
        if self.args.first().is_none_or(|arg| is_copyable(&arg.expr)) {
            return expand(self);
        }
        let (mut fields, mut indices, mut parameters) = (Vec::new(), Vec::new(), Vec::new());
        for (index, arg) in self.args.iter().enumerate() {
            if arg.constant().is_some() {
                parameters.push(arg.clone());
                continue;
            }
            // The alias keeps the rules for comparing a bare column with a literal from applying to an expression.
            let name = index.to_string();
            parameters.push(TypedExpr::new(ident(&name).alias(&name), arg.ty.clone()));
            fields.push(Field::new(name, arg.ty.arrow_type(), true));
            indices.push(index);
        }
        let TypedExpr { expr, ty } = expand(Call::new(self.name.clone(), parameters, self.cx))?;
        let schema = Arc::new(Schema::new(fields));
        let input_schema = DFSchema::try_from(schema.clone()).map_datafusion_error()?;
        let body = create_physical_expr(&expr, &input_schema, &ExecutionProps::new(), &Default::default())
            .map_datafusion_error()?;
        self.bind_kernel(ty, move |batch| {
            let columns = indices.iter().map(|index| batch.column(*index)).collect::<Result<_>>()?;
            let values = body.evaluate(&RecordBatch::try_new(schema.clone(), columns)?);
            values.and_then(|values| values.into_array(batch.rows)).map_datafusion_error()
        })
    }
}
