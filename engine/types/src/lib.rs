//! Hive's types, casts and text forms, on Arrow, and the error that the whole engine shares.

pub mod calendar;
mod cast;
mod coercion;
mod cpu;
pub mod decimal;
mod error;
pub mod hash;
mod hive_type;
pub mod regex_syntax;
mod spans;
pub mod text;
mod views;
mod zone;

pub use cast::{can_cast, cast};
pub use coercion::{common_type, comparison_type, get_precision_and_scale};
pub use cpu::{map_with_avx2, with_avx2};
pub use error::{Error, ErrorKind, Result, find_nearest_name};
pub use hive_type::{Column, HiveType, arrow_schema, create_batch};
pub use spans::SpanBuffer;
pub use views::ViewBuilder;
pub use zone::TimeZone;
