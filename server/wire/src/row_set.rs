//! The encoder of a successful FetchResults reply. The generated encoder would need an allocation and a virtual call
//! for each value, so the caller appends each column's values directly to the message.

use std::io::Result;

use thrift::protocol::{TListIdentifier, TMessageType, TSerializable, TType};

use crate::header::{append_encoded, finish_message, write_field_header};
use crate::messages::{Status, StatusCode};
use crate::{Framing, MessageHeader};

/// The variants of [`Column`](crate::messages::Column). Each discriminant is the variant's field ID.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ColumnKind {
    Bool = 1,
    Byte,
    Short,
    Int,
    Long,
    Double,
    String,
    Binary,
}

impl ColumnKind {
    fn element_type(self) -> TType {
        match self {
            Self::Bool => TType::Bool,
            Self::Byte => TType::I08,
            Self::Short => TType::I16,
            Self::Int => TType::I32,
            Self::Long => TType::I64,
            Self::Double => TType::Double,
            Self::String | Self::Binary => TType::String,
        }
    }
}

/// Produces the same bytes as encoding a [`FetchResponse`](crate::messages::FetchResponse).
pub struct RowSetEncoder {
    output: Vec<u8>,
    framing: Framing,
}

impl RowSetEncoder {
    /// Begins the reply to `call`. [`Self::write_column`] must then be called `column_count` times.
    pub fn new(call: &MessageHeader, framing: Framing, start_offset: usize, column_count: usize) -> Result<Self> {
        let mut output = call.with_type(TMessageType::Reply).begin_message(framing)?;
        append_encoded(&mut output, |protocol| {
            write_field_header(protocol, TType::Struct, 1)?;
            Status::new(StatusCode::SUCCESS, None, None, None).write_to_out_protocol(protocol)?;
            // As in Hive, `has_more_rows` is always false, and only an empty row set marks the end of a result.
            write_field_header(protocol, TType::Bool, 2)?;
            protocol.write_bool(false)?;
            write_field_header(protocol, TType::Struct, 3)?;
            write_field_header(protocol, TType::I64, 1)?;
            protocol.write_i64(start_offset as i64)?;
            write_field_header(protocol, TType::List, 2)?;
            protocol.write_list_begin(&TListIdentifier::new(TType::Struct, 0))?;
            write_field_header(protocol, TType::List, 3)?;
            protocol.write_list_begin(&TListIdentifier::new(TType::Struct, column_count as i32))
        })?;
        Ok(Self { output, framing })
    }

    /// Writes one column. `write_values` must append `row_count` values of `kind`: numbers in big-endian order,
    /// booleans as one byte each, and strings with [`write_binary`].
    pub fn write_column(
        &mut self,
        kind: ColumnKind,
        row_count: usize,
        null_bitmap: &[u8],
        write_values: impl FnOnce(&mut Vec<u8>),
    ) -> Result<()> {
        append_encoded(&mut self.output, |protocol| {
            write_field_header(protocol, TType::Struct, kind as i16)?;
            write_field_header(protocol, TType::List, 1)?;
            protocol.write_list_begin(&TListIdentifier::new(kind.element_type(), row_count as i32))
        })?;
        write_values(&mut self.output);
        append_encoded(&mut self.output, |protocol| {
            write_field_header(protocol, TType::String, 2)?;
            protocol.write_bytes(null_bitmap)?;
            // Ends the variant's struct and the union.
            (0..2).try_for_each(|_| protocol.write_field_stop())
        })
    }

    pub fn finish(mut self) -> Result<Vec<u8>> {
        // Ends the row set, the response and the method's result struct.
        append_encoded(&mut self.output, |protocol| (0..3).try_for_each(|_| protocol.write_field_stop()))?;
        finish_message(self.output, self.framing)
    }
}

/// Appends a string or binary value.
#[inline]
pub fn write_binary(value: &[u8], output: &mut Vec<u8>) {
    output.extend_from_slice(&(value.len() as u32).to_be_bytes());
    output.extend_from_slice(value);
}

/// Appends a string or binary value whose content is what `write_content` appends.
#[inline]
pub fn write_binary_with(output: &mut Vec<u8>, write_content: impl FnOnce(&mut Vec<u8>)) {
    output.extend_from_slice(&[0; 4]);
    let start = output.len();
    write_content(output);
    let length = (output.len() - start) as u32;
    output[start - 4..start].copy_from_slice(&length.to_be_bytes());
}
