//! Conversion of the parser's errors.

use skep_hiveql::ParseError;
use skep_types::{Error, ErrorKind};

pub fn from_parser(error: ParseError) -> Error {
    let base =
        if error.unsupported { Error::unsupported(error.message) } else { Error::new(ErrorKind::Parse, error.message) };
    Error { hint: error.hint, ..base.with_offset(error.offset) }
}
