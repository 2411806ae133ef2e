//! An ORC reader and writer for Hive's types.
//!
//! To read, open a [`File`], take one of its [`Stripe`]s, and ask a [`ColumnReader`] for ranges of rows. Nothing is
//! fetched or decompressed until a range needs it, and [`ColumnSummary`] and [`BloomFilter`] tell which ranges can be
//! skipped. To write, fill a [`StripeBuilder`] on each thread and append their stripes to one [`Writer`].

mod bloom;
pub mod calendar;
mod encoding;
mod proto;
mod read;
mod schema;
mod statistics;
mod write;

pub use bloom::BloomFilter;
pub use encoding::{read_varint, unzigzag, write_varint, zigzag};
pub use read::{ColumnReader, File, Input, Stripe, StripeInfo, scatter_by_validity};
pub use statistics::{ColumnSummary, Value};
pub use write::{Dictionary, EncodedStripe, StripeBuilder, WriteOptions, Writer};

pub const MAGIC: &[u8] = b"ORC";

/// 2015-01-01 00:00:00, from which timestamps are counted.
const BASE_SECOND: i64 = 1_420_070_400;

fn corrupt_data_error(cause: impl std::fmt::Display) -> skep_types::Error {
    skep_types::Error::execution(format!("the ORC file is damaged or truncated ({cause})"))
}
