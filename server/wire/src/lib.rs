//! HiveServer2's protocol, TCLIService, in Thrift's binary encoding: its [`messages`], their framing, and SASL.
//!
//! [`MessageDecoder`] splits a byte stream into messages. [`MessageHeader`] decodes and encodes one message with the
//! `thrift` crate. [`RowSetEncoder`] encodes the reply to FetchResults without building the generated types.
//!
//! This crate does no I/O, so the asynchronous server and the blocking client share all of it.

mod decoder;
mod header;
#[rustfmt::skip]
#[allow(clippy::all)]
pub mod messages;
mod row_set;
pub mod sasl;
mod scanner;
#[cfg(test)]
mod tests;

pub use decoder::MessageDecoder;
pub use header::{Framing, MessageHeader};
pub use row_set::{ColumnKind, RowSetEncoder, write_binary, write_binary_with};
pub use thrift::ApplicationErrorKind;
pub use thrift::protocol::TSerializable;

/// Hive's type names, indexed by TTypeId.
pub const TYPE_NAMES: [&str; 23] = [
    "boolean",
    "tinyint",
    "smallint",
    "int",
    "bigint",
    "float",
    "double",
    "string",
    "timestamp",
    "binary",
    "array",
    "map",
    "struct",
    "uniontype",
    "user_defined",
    "decimal",
    "void",
    "date",
    "varchar",
    "char",
    "interval_year_month",
    "interval_day_time",
    "timestamp with local time zone",
];

fn malformed_message_error(reason: impl std::fmt::Display) -> std::io::Error {
    std::io::Error::new(std::io::ErrorKind::InvalidData, format!("Malformed Thrift message: {reason}"))
}
