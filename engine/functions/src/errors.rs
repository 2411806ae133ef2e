//! Conversions between DataFusion's errors and Skep's.

use datafusion_common::DataFusionError;
use skep_types::{Error, Result};

pub fn from_datafusion(error: DataFusionError) -> Error {
    let mut cause: Option<&(dyn std::error::Error + 'static)> = Some(&error);
    while let Some(current) = cause {
        if let Some(original) = current.downcast_ref::<Error>() {
            return original.clone();
        }
        cause = current.source();
    }
    match error.find_root() {
        DataFusionError::ResourcesExhausted(detail) => Error {
            code: Some(OUT_OF_MEMORY),
            ..Error::execution(format!("The statement needs more memory than is free: {detail}"))
                .with_hint("Raise the server's --memory-limit, or run fewer statements at once.")
        },
        DataFusionError::Execution(message) => Error::execution(message),
        root @ (DataFusionError::ArrowError(..) | DataFusionError::IoError(_)) => Error::execution(root.message()),
        root => Error::internal(root.message()),
    }
}

/// The code of a statement that ran out of memory, which Hive uses for a map join that did.
pub const OUT_OF_MEMORY: i32 = 3;

pub fn to_datafusion(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

pub trait DataFusionResultExt<T> {
    fn map_datafusion_error(self) -> Result<T>;
}

impl<T> DataFusionResultExt<T> for datafusion_common::Result<T> {
    fn map_datafusion_error(self) -> Result<T> {
        self.map_err(from_datafusion)
    }
}
