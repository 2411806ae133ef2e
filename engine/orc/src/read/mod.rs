//! Reading: a file's tail, a stripe's footer and indexes, and a reader for each column.

mod column;
mod file;
mod numbers;
mod runs;
mod stream;
mod strings;
mod stripe;

use std::ops::Range;

use bytes::Bytes;
pub use column::ColumnReader;
pub(crate) use file::HIVE_3;
pub use file::{File, StripeInfo};
pub use numbers::scatter_by_validity;
use skep_types::Result;
pub use stripe::Stripe;

/// Where a file's bytes come from.
pub trait Input: Send + Sync {
    fn size(&self) -> u64;
    /// Exactly the bytes of `range`, or an error.
    fn read(&self, range: Range<u64>) -> Result<Bytes>;
}

impl Input for Bytes {
    fn size(&self) -> u64 {
        self.len() as u64
    }

    fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let bytes = self.get(range.start as usize..range.end as usize);
        bytes.map(|bytes| self.slice_ref(bytes)).ok_or_else(|| crate::corrupt_data_error("a part lies past its end"))
    }
}
